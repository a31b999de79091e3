"""run: the user's own commands, which are shell scripts."""

import glob
import os
import re

from sub_claude import paths
from sub_claude.cli import outcomes, output
from sub_claude.cli.handing_over import become
from sub_claude.cli.helptext import help_for
from sub_claude.cli.parser import Arguments
from sub_claude.client import Client
from sub_claude.errors import SubClaudeError
from sub_claude.fleet.project import top_level

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")


def run(client: Client, arguments: Arguments) -> None:
    folders = {
        "project": os.path.join(top_level(client.cwd), ".sub-claude", "commands"),
        "global": os.path.join(paths.home_dir(client.env), "commands"),
    }
    if arguments.list:
        _list(folders, bool(arguments.json))
    elif arguments.script is None:
        output.line(help_for("run"))
    else:
        _replace_process(_find(folders, arguments.script), arguments)


def _find(folders: dict[str, str], name: str) -> str:
    if not _NAME.fullmatch(name):
        raise SubClaudeError("usage", f"{name!r} is no script name: use letters, digits, - and _")
    for folder in folders.values():
        if _is_script(path := os.path.join(folder, f"{name}.sh")):
            return path
    raise SubClaudeError("usage", f"there is no executable {name}.sh in {' or '.join(folders.values())}")


def _is_script(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _replace_process(script: str, arguments: Arguments) -> None:
    env = os.environ | {"SUB_CLAUDE_VERBOSITY": outcomes.verbosity(arguments)}
    try:
        become([script, *arguments.args], env)
    except OSError as error:
        raise SubClaudeError(
            "usage", f"cannot run {script}: {error.strerror}; check its #! line and line ends"
        ) from None


def _list(folders: dict[str, str], as_json: bool) -> None:
    scripts = [
        (scope, path)
        for scope, folder in folders.items()
        for path in sorted(glob.glob(os.path.join(glob.escape(folder), "*.sh")))
        if _is_script(path)
    ]
    if not scripts:
        raise SubClaudeError("no_scripts", f"no scripts; put an executable NAME.sh in {' or '.join(folders.values())}")
    for scope, path in scripts:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            found = next(filter(None, (re.match(r"#\s*[Dd]escription:(.*)", line) for line in file)), None)
        name, description = os.path.basename(path).removesuffix(".sh"), found[1].strip() if found else ""
        if as_json:
            output.json_line({"name": name, "scope": scope, "description": description, "path": path})
        else:
            output.line(f"  {name:<20} ({scope})  {description}".rstrip())
