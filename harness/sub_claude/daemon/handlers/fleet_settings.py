"""fleet show and fleet set."""

import os

from msgspec.structs import asdict

from sub_claude import protocol
from sub_claude.daemon.call import Call
from sub_claude.daemon.fleet_changes import changing
from sub_claude.daemon.handlers.registry import handles
from sub_claude.errors import SubClaudeError
from sub_claude.fleet.config_file import Document


@handles(protocol.FleetShow)
async def show(call: Call, request: protocol.FleetShow) -> object:
    return asdict(call.daemon.config.read().fleet)


@handles(protocol.FleetSet)
async def change(call: Call, request: protocol.FleetSet) -> object:
    def edit(document: Document) -> None:
        fleet = document.setdefault("fleet", {})
        for key, value in request.settings.items():
            fleet.pop(key, None) if value is None else fleet.update({key: value})
        if request.rule:
            _set_rule(fleet, request.rule.tag, request.rule.directory, request.rule.profiles)
        if request.add_guidance and request.add_guidance not in fleet.get("guidance", []):
            fleet.setdefault("guidance", []).append(request.add_guidance)
        if request.remove_guidance:
            if request.remove_guidance > len(fleet.get("guidance", [])):
                raise SubClaudeError(
                    "usage", f"there is no guidance {request.remove_guidance}; see `sub-claude fleet show`"
                )
            del fleet["guidance"][request.remove_guidance - 1]

    async with changing(call) as notes:
        fleet = call.daemon.config.edit(edit).fleet
        call.daemon.pools.reconsider()
        if {"main", "workers"} & request.settings.keys() and fleet.main in fleet.workers and len(fleet.workers) > 1:
            notes.append(f"{fleet.main} is the main profile, so it gets only the jobs that name it")
    return asdict(fleet)


def _set_rule(fleet: Document, tag: str | None, directory: str | None, profiles: list[str]) -> None:
    def subject(tag: str | None, directory: str | None) -> tuple[str | None, str | None]:
        return tag, directory and os.path.realpath(os.path.expanduser(directory))

    rules = fleet.setdefault("rules", [])
    same = [rule for rule in rules if subject(rule.get("tag"), rule.get("directory")) == subject(tag, directory)]
    if not profiles and not same:
        raise SubClaudeError("usage", f"there is no rule for {tag or directory}; see `sub-claude fleet show`")
    rules[:] = [rule for rule in rules if rule not in same]
    if profiles:
        wanted = {"tag": tag, "directory": directory, "profiles": profiles}
        rules.append({key: value for key, value in wanted.items() if value})
