"""A profile as callers see it. Workers may look too, so there is no key, key command or variable's value."""

import time
from collections.abc import Mapping
from typing import Any

from sub_claude.claude import accounts, executable
from sub_claude.claude.state_file import Account, signed_in_account
from sub_claude.core.config import Config, Profile
from sub_claude.core.quota import STALE_AFTER, Health
from sub_claude.daemon.accounts import profile_key
from sub_claude.daemon.call import Call
from sub_claude.errors import SubClaudeError


def describe_profile(call: Call, config: Config, name: str) -> dict[str, Any]:
    profile, health, now = config.profiles[name], _health(call, name), time.time()
    rests = [
        {"model": model or None, "kind": rest.kind, "reason": rest.limit.reason}
        | {"resets_at": rest.limit.resets_at, "retry_at": rest.limit.retry_at}
        for model, rest in health.rests.items()
        if rest.limit.retry_at > now
    ]
    fullest = health.fullest(now)
    states = {
        "out": health.out,
        "resting": any(rest["model"] is None for rest in rests),
        "full": fullest and fullest.used_percent >= config.fleet.max_usage,
    }
    account = account_of(profile, call.origin.env)
    return {
        "name": name,
        "kind": "api" if profile.base_url else "subscription",
        "main": name == config.fleet.main,
        "worker": name in config.fleet.workers,
        "state": next((state for state, applies in states.items() if applies), "ready"),
        "running": call.daemon.pools.survey().running[name],
        "usage": {window: _window(health, window, now) for window in (*STALE_AFTER, *health.windows)},
        "cost_usd": health.cost_usd if profile.base_url else None,
        "rests": rests,
        "out": health.out and {"reason": health.out.message, "mend": call.daemon.pools.parking.how_to_mend(name)},
        "email": account and account.email,
        "key": profile.base_url and ("env" if profile.key_env else "command" if profile.key_command else "stored"),
        "env": sorted(profile.env),
        **{field: getattr(profile, field) for field in ("config_dir", "base_url", "model", "effort", "max_jobs")},
        **{field: getattr(profile, field) for field in ("permission_mode", "tools", "allowed_tools")},
    }


def _health(call: Call, name: str) -> Health:
    try:
        claude = call.worker.launch.executable if call.worker else executable.find(call.origin.env, call.origin.cwd)
    except SubClaudeError:
        return Health()
    return call.daemon.accounts.health(profile_key(name, claude))


def _window(health: Health, window: str, now: float) -> dict[str, float | None]:
    """A reading that no longer counts keeps its age, which says why the usage is unknown."""
    seen = health.windows.get(window)
    return {
        "used_percent": health.used_percent(window, now),
        "resets_at": seen.resets_at if seen and (seen.resets_at or 0) > now else None,
        "age_seconds": max(round(now - seen.seen_at), 0) if seen else None,
    }


def account_of(profile: Profile, env: Mapping[str, str]) -> Account | None:
    return None if profile.base_url else signed_in_account(accounts.state_file(profile.config_dir, env))


def warnings_of_twins(config: Config, name: str, env: Mapping[str, str]) -> list[str]:
    """A browser that is still signed in gives a second profile the first one's account."""
    profile = config.profiles[name]
    account = account_of(profile, env)
    others = {f"profile {other}": config.profiles[other] for other in config.profiles if other != name}
    if all(other.config_dir for other in config.profiles.values()):
        others["your plain `claude`"] = Profile()
    twins = [label for label, other in others.items() if account_of(other, env) == account]
    if not account or not twins:
        return []
    return [f"{name} is the same account ({account.email}) as {' and '.join(twins)}, so they share one quota"]
