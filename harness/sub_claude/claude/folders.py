"""Under which paths Claude Code files what it knows of a folder. Seen on 2.1.358."""

import os


def project_root(cwd: str) -> str:
    """The main checkout of the repository that `cwd` is in, also from a worktree; else `cwd` itself."""
    lineage, in_repository = _lineage(cwd)
    return _main_checkout(lineage[-1]) if in_repository else lineage[0]


def trust_sources(cwd: str) -> list[str]:
    """The folders whose trust covers `cwd`: its project, and its ancestors up to the top of a repository."""
    return [project_root(cwd), *_lineage(cwd)[0]]


def _lineage(cwd: str) -> tuple[list[str], bool]:
    folders = [os.path.realpath(cwd)]
    while not os.path.exists(os.path.join(folders[-1], ".git")):
        if folders[-1] == "/":
            return folders, False
        folders.append(os.path.dirname(folders[-1]))
    return folders, True


def _main_checkout(top: str) -> str:
    link = os.path.join(top, ".git")
    private = _path_in(link, prefix="gitdir: ")
    common = private and _path_in(os.path.join(private, "commondir"))
    if not private or not common:
        return top
    # Any folder can claim to be a worktree. It is one only if the repository lists it.
    if os.path.dirname(private) != os.path.join(common, "worktrees") or _path_in(f"{private}/gitdir") != link:
        return top
    return os.path.dirname(common) if os.path.basename(common) == ".git" else common


def _path_in(file: str, prefix: str = "") -> str | None:
    if not os.path.isfile(file):
        return None
    try:
        with open(file, "rb") as opened:
            named = os.fsdecode(opened.readline(8192)).strip().removeprefix(prefix)
        return os.path.realpath(os.path.join(os.path.dirname(file), named))
    except OSError, ValueError:
        return None
