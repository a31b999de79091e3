"""fleet show and fleet set."""

from collections.abc import Callable
from typing import Any

from sub_claude.cli import output
from sub_claude.cli.parser import Arguments, converted, names, one_of, positive
from sub_claude.cli.profiles import absolute
from sub_claude.client import Client
from sub_claude.errors import SubClaudeError


def _percentage(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = 0
    if not 0 < number <= 100:
        raise ValueError("a percentage above 0, up to 100")
    return int(number) if number == int(number) else number


_SETTINGS: dict[str, Callable[[str], object]] = {
    "main": str,
    "workers": names,
    "max-usage": _percentage,
    "retire": one_of("ask", "auto"),
    "handover": one_of("resume", "fresh"),
    "max-processes": positive,
    "keep-days": positive,
}


def show(client: Client, arguments: Arguments) -> None:
    _print(client.call("fleet_show"), arguments)


def change(client: Client, arguments: Arguments) -> None:
    key = "rule" if arguments.key == "rules" else arguments.key
    converted("fleet set", one_of(*_SETTINGS, "rule", "guidance"), key)
    value = ("," if key in ("workers", "rule") else " ").join(arguments.value)
    if key != "rule" and (arguments.tag or arguments.in_directory):
        raise SubClaudeError("usage", "--tag and --directory belong to `fleet set rule`")
    request: dict[str, Any]
    if key == "guidance" and arguments.remove:
        request = {"remove_guidance": converted("fleet set guidance --remove", positive, value)}
    elif bool(arguments.value) == bool(arguments.remove) or (key == "guidance" and not value.strip()):
        raise SubClaudeError("usage", f"`fleet set {key}` takes either a value or --remove")
    elif key == "guidance":
        request = {"add_guidance": value.strip()}
    elif key == "rule":
        if client.is_remote and arguments.in_directory:  # A rule for our path would bind no job there.
            arguments.in_directory = client.directory_on_host(arguments.in_directory)
        request = {"rule": _rule(arguments, [] if arguments.remove else converted("fleet set rule", names, value))}
    else:
        request = {"settings": {key: None if arguments.remove else converted(key, _SETTINGS[key], value)}}
    _print(client.call("fleet_set", **request), arguments)


def _rule(arguments: Arguments, profiles: list[str]) -> dict[str, Any]:
    if bool(arguments.tag) == bool(arguments.in_directory):
        usage = "a rule is `fleet set rule A[,B...]` with either --tag TAG or --directory DIR"
        raise SubClaudeError("usage", f"{usage}; one in plain words is `fleet set guidance TEXT`")
    subject = {"tag": arguments.tag} if arguments.tag else {"directory": absolute(arguments.in_directory)}
    return subject | {"profiles": profiles}


def _print(fleet: dict[str, Any], arguments: Arguments) -> None:
    if arguments.json:
        output.json_line(fleet)
        return
    shown = fleet | {"workers": ", ".join(fleet["workers"]), "max_usage": f"{fleet['max_usage']:g}"}
    rows = [[key, str(shown[key.replace("-", "_")] or "none")] for key in _SETTINGS]
    for rule in fleet["rules"]:
        subject = " or ".join(f"{kind} {rule[kind]}" for kind in ("tag", "directory") if rule[kind])
        rows.append(["rule", f"{subject}: only {', '.join(rule['profiles'])}"])
    rows += [[f"guidance {number}", f"{text} (not enforced)"] for number, text in enumerate(fleet["guidance"], 1)]
    output.table(rows)
