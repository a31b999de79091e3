"""daemon status, daemon stop, events and logs."""

from typing import Any

from sub_claude.cli import output
from sub_claude.cli.parser import Arguments
from sub_claude.client import Client
from sub_claude.plurals import counted

_NOT_RUNNING = {"running": False, "pid": None}


def daemon_status(client: Client, arguments: Arguments) -> None:
    found: dict[str, Any] = client.call("daemon_status") if client.is_daemon_running() else _NOT_RUNNING
    if arguments.json:
        output.json_line(found)
    elif found["running"]:
        jobs = ", ".join(f"{number} {state}" for state, number in found["jobs"].items()) or "no unfinished jobs"
        pools, slots = counted(found["pools"], "pool"), counted(found["slots"], "slot")
        output.line(f"daemon running: pid {found['pid']}, {pools}, {slots}, {jobs}")
    else:
        output.line("daemon not running")


def daemon_stop(client: Client, arguments: Arguments) -> None:
    was_running = client.stop_daemon()
    if arguments.json:
        output.json_line(_NOT_RUNNING)
    else:
        output.line("daemon stopped" if was_running else "daemon not running")


def events(client: Client, arguments: Arguments) -> None:
    def show(batch: list[object]) -> None:
        for event in batch:
            output.json_line(event)

    client.call("events", show, **arguments.given("follow", "after"))


def logs(client: Client, arguments: Arguments) -> None:
    def show(text: str) -> None:
        for line in text.splitlines():
            output.json_line({"line": line}) if arguments.json else output.line(line)

    client.call("logs", show, **arguments.given("follow", "lines"))
