"""profile list."""

import os
import time
from typing import Any

lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

from sub_claude.cli import output
from sub_claude.cli.parser import Arguments
from sub_claude.client import Client

_HEADINGS = ["PROFILE", "ACCOUNT", "STATE", "JOBS", "5-HOUR", "WEEKLY", "AGE", "COST"]
_COLOURS = {"ready": "green", "full": "yellow", "resting": "yellow", "out": "red"}


def list_profiles(client: Client, arguments: Arguments) -> None:
    profiles = client.call("profile_list")
    if arguments.json:
        for profile in profiles:
            output.json_line(profile)
    elif not profiles:
        output.note("there are no profiles; see `sub-claude profile add --help` and `sub-claude profile import`")
    else:
        rows = [_row(profile) for profile in profiles]
        _draw(rows) if os.isatty(1) else output.table([_HEADINGS, *rows])
        for profile in profiles:
            for remark in remarks_on(profile):
                output.line(output.one_line(f"{profile['name']}: {remark}"))


def _row(profile: dict[str, Any]) -> list[str]:
    role = " (main)" if profile["main"] else " (worker)" if profile["worker"] else ""
    jobs = str(profile["running"]) + (f"/{profile['max_jobs']}" if profile["max_jobs"] else "")
    known = [profile["name"] + role, profile["base_url"] or profile["email"] or "unknown", profile["state"], jobs]
    if profile["kind"] == "api":
        return [*known, "-", "-", "-", f"${profile['cost_usd']:.2f}"]
    windows = [profile["usage"][name] for name in ("five_hour", "seven_day")]
    ages = [window["age_seconds"] for window in windows if window["age_seconds"] is not None]
    return [*known, *map(_usage, windows), age(max(ages)) if ages else "-", "-"]


def _usage(window: dict[str, Any]) -> str:
    if window["used_percent"] is None:
        return "unknown"
    return f"{window['used_percent']:.0f}%" + (f", resets {when(window['resets_at'])}" if window["resets_at"] else "")


def remarks_on(profile: dict[str, Any]) -> list[str]:
    remarks = [f"{profile['out']['reason']}; {profile['out']['mend']}"] if profile["out"] else []
    for rest in profile["rests"]:
        who = f"{rest['model']} jobs rest" if rest["model"] else "rests"
        unknown = "" if rest["resets_at"] else "; the reset time is unknown"
        remarks.append(f"{who} until {when(rest['retry_at'])}{unknown} ({rest['reason']})")
    return remarks


def when(instant: float) -> str:
    local = time.localtime(instant)
    return time.strftime("%H:%M" if local[:3] == time.localtime()[:3] else "%b %d %H:%M", local)


def age(seconds: int) -> str:
    return f"{seconds}s" if seconds < 60 else f"{seconds // 60}m" if seconds < 3600 else f"{seconds // 3600}h"


def _draw(rows: list[list[str]]) -> None:
    table = Table(*(Column(heading, overflow="fold") for heading in _HEADINGS), box=None, pad_edge=False)
    for row in rows:
        cells = [Text(output.one_line(cell), style="dim" if cell in ("unknown", "-") else "") for cell in row]
        state = _HEADINGS.index("STATE")
        cells[state].stylize(_COLOURS[row[state]])
        table.add_row(*cells)
    Console().print(table)
