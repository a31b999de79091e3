"""--host auto: which machine gets a new job."""

import os
import time
lazy from typing import Any

from sub_claude.client import LOCAL
from sub_claude.errors import SubClaudeError
from sub_claude.hosts.remote import Remote
from sub_claude.hosts.survey import SECONDS_FOR_A_SILENT_HOST, SECONDS_TO_ANSWER, Survey
lazy from sub_claude.client import Job
lazy from sub_claude.hosts.router import Router

SECONDS_FOR_A_BETTER_OFFER = 0.15


def start_anywhere(router: Router, operation: str, fields: dict[str, Any]) -> Job:
    rooms = rooms_for(router, fields.get("options", {}), delegated=operation == "delegate")
    *better, last = [room["host"] for room in rooms]
    for host in better:
        try:
            return router.call_on(router.member(host), operation, None, fields)  # type: ignore[no-any-return]
        except SubClaudeError as error:
            if error.code != "unreachable":  # Only then do we know that the host never got the job.
                raise
    return router.call_on(router.member(last), operation, None, fields)  # type: ignore[no-any-return]


def rooms_for(
    router: Router, options: dict[str, Any], patient: bool = False, delegated: bool = False
) -> list[dict[str, Any]]:
    """The hosts that can run such a job, the best first. Unless `patient`, a free slot ends the wait for slow ones."""
    rooms: list[dict[str, Any]] = []
    obstacles: dict[str, str] = {}
    names, records, began = [LOCAL, *router.others()], router.records, time.monotonic()
    own_rules: list[list[str]] = []
    if router.fixed_host:
        names = [router.fixed_host]
    elif router.client.host_dir is not None and not os.path.isdir(router.client.host_dir):
        obstacles[names.pop(0)] = f"host {LOCAL}: there is no directory {router.client.host_dir}"
        with router.client.on(LOCAL, None) as here:
            own_rules = here.call("room", options=options)["rules"]
    with Survey(router) as survey:
        for name in names:
            survey.ask(name, "room", {"options": options, "delegated": delegated})
        members, until = dict(survey.asking), began + SECONDS_TO_ANSWER
        while survey.asking:
            if rooms and all(map(records.is_silent, survey.asking)):
                until = min(until, began + SECONDS_FOR_A_SILENT_HOST)
            if not (report := survey.next_report(None if LOCAL in survey.asking else until)):
                break
            host, kind, value = report
            if host == LOCAL and kind == "error":  # Without our rules, no host is known to be allowed.
                raise value
            if host == LOCAL and kind == "result":
                own_rules = value["rules"]
            if kind == "error":
                obstacles[host] = value.message
            elif kind == "result" and (obstacle := _obstacle(router, members[host], value)):
                obstacles[host] = f"host {host}: {obstacle}"
            elif kind == "result":
                rooms.append(value)
                if value["free"] and not patient:
                    until = min(until, time.monotonic() + SECONDS_FOR_A_BETTER_OFFER)
        for host in survey.asking:
            obstacles[host] = f"host {host}: unreachable (no answer yet)"
            if host != LOCAL and time.monotonic() >= began + SECONDS_TO_ANSWER:
                records.set_silent(host, True)
    for room in rooms:
        if broken := next((rule for rule in own_rules if not set(room["allowed"]) <= set(rule)), None):
            obstacles[room["host"]] = (
                f"host {room['host']}: a rule here allows only {', '.join(broken)}, and it would not keep to that"
            )
    rooms = [room for room in rooms if room["host"] not in obstacles]
    if not rooms:
        raise SubClaudeError("no_host", "\n  ".join(["no host can run this job:", *sorted(obstacles.values())]))
    for obstacle in obstacles.values() if patient else ():
        router.client.on_note(f"left out {obstacle}")
    return sorted(rooms, key=lambda r: (not r["has_quota"], -r["free"], r["jobs"] / r["size"], names.index(r["host"])))


def _obstacle(router: Router, member: object, room: dict[str, Any]) -> str | None:
    is_guess = not router.fixed_host and isinstance(member, Remote) and member.is_guessing_directory
    if is_guess and not room["is_checkout"]:
        # Every machine has a /tmp and a home, with other files in them.
        return f"this project is not mapped, and {room['cwd']} is no git checkout there"
    return str(room["obstacle"]) if room["obstacle"] else None
