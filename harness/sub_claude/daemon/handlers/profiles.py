"""The commands that change profiles, and the one that readies a profile for a `claude` of the user's own."""

import json
import os
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import msgspec
import trio

from sub_claude import protocol
from sub_claude.claude import accounts, executable
from sub_claude.core.config import Config, Profile
from sub_claude.daemon.call import Call
from sub_claude.daemon.fleet_changes import changing
from sub_claude.daemon.handlers.registry import handles
from sub_claude.daemon.profile_views import account_of, describe_profile, warnings_of_twins
from sub_claude.errors import SubClaudeError
from sub_claude.files import write_private
from sub_claude.fleet import clausona, config_dirs, keys, launching
from sub_claude.fleet.config_file import Document

_JOB_DEFAULTS = ("model", "effort", "permission-mode", "tools", "allowed-tools")
_CAN_BE_UNSET = (*_JOB_DEFAULTS, "max-jobs", "key-env", "key-command")


def _find(config: Config, name: str) -> Profile:
    if name not in config.profiles:
        raise SubClaudeError("config", f"there is no profile {name!r}; see `sub-claude profile list`")
    return config.profiles[name]


def _has_stored_key(profile: Profile) -> bool:
    return bool(profile.base_url and not profile.key_env and not profile.key_command)


def _as_table(profile: Profile) -> Document:
    return {key: value for key, value in msgspec.to_builtins(profile).items() if value not in (None, {})}


@handles(protocol.ProfileList)
async def list_profiles(call: Call, request: protocol.ProfileList) -> object:
    config = call.daemon.config.read()
    if request.name is not None:
        _find(config, request.name)
    return [describe_profile(call, config, name) for name in config.profiles if request.name in (None, name)]


@handles(protocol.ProfileAdd)
async def add(call: Call, request: protocol.ProfileAdd) -> object:
    daemon, name, profile = call.daemon, request.name, request.profile
    async with changing(call) as notes:
        if name in daemon.config.read().profiles:
            raise SubClaudeError("usage", f"there is a profile {name} already; change it with `sub-claude profile set`")
        directory = profile.config_dir or config_dirs.own_directory(name, daemon.home)

        def edit(document: Document) -> None:
            document.setdefault("profiles", {})[name] = {"config-dir": directory} | _as_table(profile)

        checked = daemon.config.preview(edit).profiles[name]
        if profile.config_dir and not os.path.isdir(os.path.expanduser(directory)):
            raise SubClaudeError("usage", f"{directory} is not a directory; without --config-dir, one is made for you")
        if not profile.config_dir and os.path.lexists(directory) and not config_dirs.is_ours(directory, daemon.home):
            raise SubClaudeError("usage", f"{directory} exists, and we did not make it; name it with --config-dir")
        if request.dry_run:
            return None
        if _has_stored_key(checked) != (request.key is not None):
            raise SubClaudeError("usage", "an API profile, and no other, takes one of key, key-env and key-command")
        if request.key is not None:
            notes += await keys.store_key(name, request.key, daemon.home, call.origin.env)
        await trio.to_thread.run_sync(config_dirs.prepare, checked, daemon.home, call.origin.env, call.origin.cwd)
        config = daemon.config.edit(edit)
        daemon.accounts.mend(name, forget=True)
        notes += _cautions(call, profile) + warnings_of_twins(config, name, call.origin.env)
    return describe_profile(call, config, name)


@handles(protocol.ProfileSet)
async def change(call: Call, request: protocol.ProfileSet) -> object:
    daemon, name, changes = call.daemon, request.name, _as_table(request.profile)
    async with changing(call) as notes:
        before = _find(daemon.config.read(), name)
        sources = [request.key is not None, "key-env" in changes, "key-command" in changes]
        if "config-dir" in changes or (not before.base_url and (any(sources) or "base-url" in changes)):
            raise SubClaudeError("usage", f"{name} cannot become another kind of account; add a new profile for that")
        if sum(sources) > 1:
            raise SubClaudeError("usage", "give only one of key, key-env and key-command")

        def edit(document: Document) -> None:
            table = document["profiles"][name]
            for key in (*request.unset, *(("key-env", "key-command") if any(sources) else ())):
                _unset(table, key)
            table |= changes | ({"env": table.get("env", {}) | changes["env"]} if "env" in changes else {})

        after = daemon.config.preview(edit).profiles[name]
        if request.key is not None:
            notes += await keys.store_key(name, request.key, daemon.home, call.origin.env)
        elif _has_stored_key(after) and not _has_stored_key(before):
            raise SubClaudeError("usage", f"{name} would have no key; give it --key-stdin, --key-env or --key-command")
        config = daemon.config.edit(edit)
        if _has_stored_key(before) and not _has_stored_key(after):
            notes += await keys.delete_key(name, daemon.home, call.origin.env)
        if any(sources) or (after.base_url, after.env) != (before.base_url, before.env):
            daemon.accounts.mend(name, forget=after.base_url != before.base_url)
        elif after != before:
            daemon.pools.retire_slots(lambda launch: launch.profile_name == name, "its profile has changed")
            daemon.pools.reconsider()
        notes += _cautions(call, request.profile)
    return describe_profile(call, config, name)


def _unset(table: Document, key: str) -> None:
    if key.startswith("env."):
        if table.get("env", {}).pop(key.removeprefix("env."), None) is None:
            raise SubClaudeError("usage", f"the profile does not set {key!r}")
    elif key in _CAN_BE_UNSET:
        table.pop(key, None)
    else:
        raise SubClaudeError("usage", f"--unset takes one of {', '.join(_CAN_BE_UNSET)} or env.NAME, not {key!r}")


def _cautions(call: Call, profile: Profile) -> list[str]:
    notes = []
    if secrets := sorted(accounts.SECRET_VARIABLES.intersection(profile.env)):
        notes.append(f"{', '.join(secrets)} is plain text in config.toml, and tools may see it; --api hides a key")
    if keys.lacks_variable(profile, call.origin.env):
        notes.append("the variable named by --key-env is not set here; a job on this profile needs it")
    url = urlsplit(profile.base_url or "")
    if url.scheme == "http" and url.hostname not in ("localhost", "127.0.0.1", "::1"):
        notes.append(f"the key and your prompts travel to {url.hostname} unencrypted; use https if you can")
    if url.path.rstrip("/").endswith(("/v1", "/v1/messages")):
        notes.append(f"Claude Code adds /v1/messages to the URL, so it will call {url.path.rstrip('/')}/v1/messages")
    return notes


@handles(protocol.ProfileRemove)
async def remove(call: Call, request: protocol.ProfileRemove) -> object:
    daemon, name = call.daemon, request.name
    async with changing(call) as notes:
        config = daemon.config.read()
        profile = _find(config, name)
        _require_unused(call, config, name)
        others = {os.path.realpath(p.config_dir) for n, p in config.profiles.items() if n != name and p.config_dir}
        directory = profile.config_dir or ""
        deletes = config_dirs.is_ours(directory, daemon.home) and os.path.realpath(directory) not in others
        plan = {"name": name, "config_dir": profile.config_dir, "deletes_config_dir": deletes}
        if request.dry_run:
            return plan
        after = daemon.config.edit(_without(name))
        daemon.accounts.mend(name, forget=True)

        def slots() -> list[Any]:
            return [slot for slot in daemon.pools.slots.values() if slot.launch.profile_name == name]

        for slot in slots():
            slot.close("its profile was removed")
        await daemon.pools.changed.until(lambda: not slots(), 30)  # Claude Code writes to its directory as it ends.
        if _has_stored_key(profile):
            notes += await keys.delete_key(name, daemon.home, call.origin.env)
        if deletes:
            await trio.to_thread.run_sync(config_dirs.remove, directory, daemon.home)
        if config.fleet.workers and not after.fleet.workers:
            notes.append("it was the last worker: a job without --profile now runs as plain `claude` would")
    return plan


def _require_unused(call: Call, config: Config, name: str) -> None:
    jobs = call.daemon.ledger.active.values()
    if busy := [job.id for job in jobs if job.profile == name or name in job.options.profiles]:
        listed = ", ".join(busy[:5]) + ", ..." * (len(busy) > 5)
        raise SubClaudeError("refused", f"{name} has unfinished jobs ({listed}); wait for them, or stop them")
    for rule in config.fleet.rules:
        if set(rule.profiles) == {name}:  # Dropping the rule would let its jobs run anywhere.
            problem = f"{name} is the only profile of the rule for {rule.tag or rule.directory}"
            raise SubClaudeError("refused", f"{problem}; change or remove that first, with `sub-claude fleet set rule`")


def _without(name: str) -> Callable[[Document], None]:
    def edit(document: Document) -> None:
        del document["profiles"][name]
        fleet = document.get("fleet", {})
        for names in (fleet.get("workers", []), *(rule["profiles"] for rule in fleet.get("rules", []))):
            names[:] = [other for other in names if other != name]
        if fleet.get("main") == name:
            del fleet["main"]

    return edit


@handles(protocol.ProfileLogin)
async def login(call: Call, request: protocol.ProfileLogin) -> object:
    daemon, name, env = call.daemon, request.name, call.origin.env
    async with changing(call) as notes:
        config = daemon.config.read()
        profile = _find(config, name)
        if profile.base_url:
            await keys.resolve_key(name, profile, daemon.home, env)
        # Another account has another quota.
        daemon.accounts.mend(name, forget=account_of(profile, env) != request.account_before)
        notes += warnings_of_twins(config, name, env)
    return describe_profile(call, config, name)


@handles(protocol.ProfileLaunch)
async def launch(call: Call, request: protocol.ProfileLaunch) -> object:
    call.require_user("run claude on a profile")
    home, env, cwd, config = call.daemon.home, call.origin.env, call.origin.cwd, call.daemon.config.read()
    profile, claude = _find(config, request.name), executable.find(env, cwd)
    key_file = await launching.write_key(request.name, profile, home, env, request.folder)
    settings = await launching.prepare(profile, config, home, env, cwd, key_file, request.settings)
    write_private(settings_file := os.path.join(request.folder, "settings.json"), json.dumps(settings))
    wanted, table = accounts.profile_environment(profile, config, env), _as_table(profile)
    return {
        "executable": claude,
        "settings_file": settings_file,
        "flags": [f"--{key}={table[key]}" for key in _JOB_DEFAULTS if key in table],
        "unset": [name for name in env if name not in wanted],
        "set": {name: value for name, value in wanted.items() if env.get(name) != value},
        "account": account_of(profile, env),
    }


@handles(protocol.ProfileImport)
async def import_profiles(call: Call, request: protocol.ProfileImport) -> object:
    daemon, env = call.daemon, call.origin.env
    async with changing(call) as notes:
        found = clausona.find(env)
        clausona.leave_out_known(found, daemon.config.read())
        notes += found.notes

        def edit(document: Document) -> None:
            for name, profile in found.profiles.items():
                document.setdefault("profiles", {})[name] = _as_table(profile)
            for key, value in found.fleet.items():
                if key not in document.setdefault("fleet", {}):
                    document["fleet"][key] = value
                    notes.append(f"the fleet's {key} is now {json.dumps(value, ensure_ascii=False)}")

        config = daemon.config.edit(edit)
        for name in found.profiles:
            try:
                notes += await keys.store_key(name, found.keys[name], daemon.home, env) if name in found.keys else []
            except SubClaudeError as error:
                notes.append(f"{error.message}. Store the key of {name} with `sub-claude profile login {name}`")
            daemon.accounts.mend(name, forget=True)
            notes += warnings_of_twins(config, name, env)
        daemon.pools.reconsider()
    return [describe_profile(call, config, name) for name in found.profiles]
