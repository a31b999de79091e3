"""Finds the accounts that clausona, or the ~/.claude-<name> habit, has set up. It only reads."""

import glob
import os
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from sub_claude.claude.accounts import SECRET_VARIABLES, user_home
from sub_claude.core.config import Config, Profile
from sub_claude.errors import SubClaudeError
from sub_claude.fleet.config_file import checked_profile
from sub_claude.user_files import json_object_or_empty, read_json_object, table


class _Secret(msgspec.Struct):
    source: str = "keychain"
    name: str | None = None
    run: str | None = None


class _Api(msgspec.Struct, rename="camel"):
    base_url: str
    secret: _Secret = msgspec.field(default_factory=_Secret)


class _Entry(msgspec.Struct, rename="camel"):
    config_dir: str
    is_primary: bool = False
    api: _Api | None = None
    env: dict[str, str] | tuple[()] | None = None


class _Fleet(msgspec.Struct, rename="camel"):
    workers: list[str] = []
    routing: list[str] = []
    max_usage: float | None = None
    retire: str | None = None
    permissions: dict[str, Any] = {}


@dataclass
class Found:
    profiles: dict[str, Profile] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict, repr=False)
    """By profile name: the keys that clausona keeps in a file of its own."""
    fleet: dict[str, Any] = field(default_factory=dict)
    """By their keys in config.toml."""
    notes: list[str] = field(default_factory=list)


def find(env: Mapping[str, str]) -> Found:
    found, home = Found(), user_home(env)
    folder = os.path.join(home, ".clausona")
    entries = table(_read(os.path.join(folder, "profiles.json")), "profiles")
    for identifier, entry in entries.items():
        try:
            _add_entry(found, identifier, entry, home)
        except ValueError as error:
            found.notes.append(f"skipped {identifier!r}: {error}")
    # A skipped entry's directory must not come back as a subscription.
    listed = {os.path.realpath(str(table(entries, identifier).get("configDir"))) for identifier in entries}
    for directory in sorted(glob.glob(os.path.join(glob.escape(home), ".claude-*"))):
        if os.path.realpath(directory) not in listed and os.path.isfile(os.path.join(directory, ".claude.json")):
            try:
                _add(found, os.path.basename(directory).removeprefix(".claude-"), Profile(config_dir=directory))
            except ValueError as error:
                found.notes.append(f"skipped {directory!r}: {error}")
    _add_fleet(found, folder)
    if os.path.exists(routes := os.path.join(folder, "routes.json")):
        found.notes.append(f"the routes in {routes} were not imported; see `sub-claude fleet set --help` for rules")
    return found


def leave_out_known(found: Found, config: Config) -> None:
    """Importing again changes no profile, and makes no worker of one that only has the same name."""

    def identity(profile: Profile) -> tuple[str | None, str | None]:
        return profile.config_dir and os.path.realpath(profile.config_dir), profile.base_url

    known = {identity(profile): name for name, profile in config.profiles.items()}
    taken = {name.lower() for name in config.profiles}
    ours: dict[str, str] = {}
    for name, profile in list(found.profiles.items()):
        if identity(profile) in known:
            ours[name] = known[identity(profile)]
            found.notes.append(f"skipped {name!r}: it is already profile {ours[name]}")
            del found.profiles[name]
        elif name.lower() in taken:
            found.notes.append(f"skipped {name!r}: another profile has that name")
            del found.profiles[name]
        else:
            ours[name] = name
    if workers := [ours[name] for name in found.fleet.pop("workers", []) if name in ours]:
        found.fleet["workers"] = workers


def _read(path: str) -> dict[str, Any]:
    try:
        return read_json_object(path)
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise SubClaudeError("config", f"cannot read {path}: {error}; nothing was imported") from None


def _add(found: Found, name: str, profile: Profile) -> None:
    if name.lower() in map(str.lower, found.profiles):
        raise ValueError("another profile has that name")
    found.profiles[name] = checked_profile(name, profile)


def _add_entry(found: Found, identifier: str, raw: Any, home: str) -> None:
    tool, _, name = identifier.rpartition(":")  # Version 1 has bare names.
    tool = (isinstance(raw, dict) and raw.get("tool")) or tool or "claude"
    if tool != "claude":
        raise ValueError("Codex workers are not supported yet" if tool == "codex" else f"{tool!r} is an unknown tool")
    entry = msgspec.convert(raw, _Entry)
    if raw.get("kind") == "api" and not entry.api:
        raise ValueError("it is an API profile without an endpoint")
    variables = dict(entry.env or {})
    secrets = sorted(SECRET_VARIABLES.intersection(variables))
    is_default = entry.is_primary and os.path.normpath(entry.config_dir) == os.path.join(home, ".claude")
    # The path stays as it is spelled: on macOS the sign-in is filed under its hash.
    fields: dict[str, Any] = {"config_dir": None if is_default else entry.config_dir}
    key = None
    if entry.api:
        fields["base_url"] = entry.api.base_url
        variables.pop("ANTHROPIC_BASE_URL", None)
        secret = entry.api.secret
        if secret.source == "env":
            fields["key_env"] = secret.name or ""
        elif secret.source == "command":
            fields["key_command"] = secret.run or ""
        elif sys.platform == "darwin":
            fields["key_command"] = shlex.join(
                ["security", "find-generic-password", "-s", f"clausona-{identifier}", "-w"]
            )
        else:
            key = json_object_or_empty(os.path.join(home, ".clausona", "secrets.json")).get(identifier, "")
    _add(found, name, Profile(model=variables.pop("ANTHROPIC_MODEL", None) or None, env=variables, **fields))
    if key and isinstance(key, str):
        found.keys[name] = key
    elif key is not None:
        found.notes.append(f"no key was found for {name}; store one with `sub-claude profile login {name}`")
    if secrets:
        found.notes.append(f"profile {name} sets {', '.join(secrets)}, which config.toml now holds as plain text")


def _add_fleet(found: Found, folder: str) -> None:
    path = os.path.join(folder, "fleet.json")
    if not os.path.exists(path):
        path = os.path.join(folder, "superset-fleet.json")
    try:
        fleet = msgspec.convert(_read(path), _Fleet)
    except msgspec.ValidationError as error:
        found.notes.append(f"skipped {path}: {error}")
        return
    names = {name.lower(): name for name in found.profiles}
    workers = [names.get(worker.lower().removeprefix("claude:")) for worker in fleet.workers]
    settings = {
        "workers": [worker for worker in workers if worker],
        "guidance": fleet.routing,
        "max-usage": fleet.max_usage if fleet.max_usage and 0 < fleet.max_usage <= 100 else None,
        "retire": fleet.retire if fleet.retire in ("ask", "auto") else None,
    }
    found.fleet = {key: value for key, value in settings.items() if value}
    if fleet.routing:
        found.notes.append("routing rules in plain words are shown to the orchestrator as guidance, and not enforced")
    if mode := fleet.permissions.get("claude"):
        advice = "give it to a profile with `sub-claude profile set NAME --permission-mode MODE`"
        found.notes.append(f"the workers' permission mode {mode!r} was not imported; {advice}")
