"""--help, drawn from the table of commands."""

from collections.abc import Iterable

from sub_claude.cli.commands import COMMANDS, EVERYWHERE
from sub_claude.cli.parser import Option

_INTRODUCTION = """Run many Claude Code sessions from one caller, on a warm pool.

  id=$(sub-claude start "refactor the auth module")
  sub-claude wait "$id"
  git diff | sub-claude -v response start "review this" --block
"""
_EXITS = """Exit: 0 done, 1 failed, 2 bad usage, 3 blocked on a request, 4 unknown id or refused, 75 out of quota,
124 not finished yet. `sub-claude COMMAND --help` has more."""


def _columns(rows: Iterable[tuple[str, str]]) -> str:
    rows = list(rows)
    width = max(len(left) for left, _ in rows)
    return "\n".join(f"  {left:<{width}}  {right}" for left, right in rows)


def _options(title: str, options: Iterable[Option]) -> str:
    rows = [(option.usage.replace(" --", ", --"), option.summary) for option in options]
    return f"\n{title}:\n{_columns(rows)}\n" if rows else ""


def help_for(name: str) -> str:
    everywhere = _options("Options of every command", EVERYWHERE)
    if command := COMMANDS.get(name):
        usage = " ".join(filter(None, ("usage: sub-claude", name, command.words, "[OPTIONS]")))
        summary = command.summary[0].upper() + command.summary[1:]
        return f"{usage}\n\n{summary}.\n{_options('Options', command.options)}{everywhere}".rstrip()
    listed = [command for command in COMMANDS.values() if not name or command.name.startswith(f"{name} ")]
    table = _columns((f"{command.name} {command.words}", command.summary) for command in listed)
    if name:
        return f"usage: sub-claude {name} COMMAND\n\nCommands:\n{table}"
    return f"usage: sub-claude COMMAND [OPTIONS]\n\n{_INTRODUCTION}\nCommands:\n{table}\n{everywhere}\n{_EXITS}"
