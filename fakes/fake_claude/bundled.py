"""The cassettes and scenarios that ship with the package."""

from pathlib import Path


def cassette_path(name: str) -> Path:
    """A bundled cassette, such as "failover". Its replies are synthetic."""
    return _find("cassettes", name, ".yaml")


def scenario_path(name: str) -> Path:
    """The bundled scenario from which the cassette of that name was recorded."""
    return _find("scenarios", name, ".toml")


def _find(kind: str, name: str, suffix: str) -> Path:
    package = Path(__file__).parent
    # A wheel has them inside the package, a checkout at its top.
    root = package if (package / "fixtures").is_dir() else package.parents[1]
    paths = {path.stem: path for path in sorted(root.glob(f"fixtures/{kind}/*{suffix}"))}
    if name not in paths:
        raise FileNotFoundError(f"{name!r} is not one of the bundled {kind}: {', '.join(paths)}")
    return paths[name]
