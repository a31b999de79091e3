"""The conformance report: `python -m fake_claude.contract.report [VERSION] [CASE...]`."""

import argparse
import sys
import textwrap
import traceback
from pathlib import Path

from fake_claude import real_claude
from fake_claude.contract.cases import CASES
from fake_claude.contract.stage import FAKE
from fake_claude.contract.trace import Trace, differences, play


def check(name: str, real: Path, version: str) -> tuple[str, list[str]]:
    """A case's verdict, and the lines that explain it."""
    traces: list[Trace] = []
    for label, executable in (("fake", FAKE), ("real", real)):
        try:
            traces.append(play(CASES[name], executable, version))
        except Exception:
            return f"FAILS on the {label}", traceback.format_exc(limit=-3).splitlines()
    if found := differences(*traces):
        return "DIFFERS", found
    return "same", [", ".join(f"{len(lines)} {aspect}" for aspect, lines in traces[1].items() if lines)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="conformance", description="Compare fake-claude with a real Claude Code.")
    parser.add_argument(
        "version", nargs="?", default=real_claude.PINNED, help="installed with npm (default: %(default)s)"
    )
    parser.add_argument("cases", nargs="*", metavar="case", help="default: all of them")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"no case is called {unknown[0]!r}; there are: {', '.join(CASES)}")
    try:
        real = real_claude.install(options.version)
    except (real_claude.NpmMissing, real_claude.InstallFailed) as error:
        sys.exit(f"conformance: {error}")
    names, agreed = options.cases or list(CASES), 0
    print(f"fake-claude against Claude Code {options.version}")
    for name in names:
        verdict, lines = check(name, real, options.version)
        agreed += verdict == "same"
        details = f"  {lines[0]}" if verdict == "same" else "\n" + textwrap.indent("\n".join(lines), "    ")
        print(f"{name:<35} {verdict}{details}", flush=True)
    print(f"{agreed} of {len(names)} cases agree")
    return int(agreed < len(names))


if __name__ == "__main__":
    sys.exit(main())
