"""Which profile a job runs on, and why."""

import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from sub_claude.core.config import Config, Rule
from sub_claude.core.job import Limit
from sub_claude.core.quota import ApiFailure, Health
from sub_claude.errors import SubClaudeError

AUTO = "auto"
PLAIN = ""  # Stands for no profile: `claude` as the caller's shell would run it.
UNKNOWN_USAGE = 50.0  # An account with no reading ranks as half used.


@dataclass(frozen=True)
class Needs:
    """All that routing knows of a job."""

    named: tuple[str, ...] = ()
    routed: bool = False
    tags: tuple[str, ...] = ()
    directories: tuple[str, ...] = ()
    ceiling: tuple[str, ...] | None = None
    current: str | None = None
    keyless: tuple[str, ...] = ()
    is_owed: bool = False  # Its parent may be waiting for it, and must not be what keeps it under a profile's cap.
    reviewer: str | None = None  # It must not do the work that it is to judge.


@dataclass
class Chosen:
    profile: str
    why: str


@dataclass
class Later:
    """A profile will have room when one of its jobs ends, or at this time."""

    at: float


@dataclass
class NeedsUser:
    failures: dict[str, ApiFailure]


Route = Chosen | Later | Limit | NeedsUser


def binding_rules(config: Config, tags: Collection[str], directories: Collection[str]) -> list[Rule]:
    def covers(rule: Rule) -> bool:
        top = rule.directory and os.path.join(rule.directory, "")
        return rule.tag in tags or any(top and os.path.join(path, "").startswith(top) for path in directories)

    return [rule for rule in config.fleet.rules if covers(rule)]


def allowed_profiles(config: Config, needs: Needs) -> list[str]:
    """Never empty: `[PLAIN]` for a job without profiles, and an error where none is left."""
    fleet, rules = config.fleet, binding_rules(config, needs.tags, needs.directories)
    if unknown := [name for name in needs.named if name not in config.profiles]:
        raise SubClaudeError(
            "config", f"there is no profile {unknown[0]!r}; pass a --profile from `sub-claude profile list`"
        )
    if needs.named:
        wanted = list(needs.named)
    elif needs.routed or rules:
        listed = fleet.workers or (rules[0].profiles if rules else list(config.profiles))
        wanted = [name for name in listed if name != fleet.main or len(listed) == 1]
    else:
        return [PLAIN]
    allowed = [name for name in wanted if all(name in rule.profiles for rule in rules)]
    allowed = [name for name in allowed if needs.ceiling is None or name in needs.ceiling]
    allowed = [name for name in allowed if name != needs.reviewer]
    if not allowed:
        bounds = [f"{'tag ' + r.tag if r.tag else r.directory} is bound to {', '.join(r.profiles)}" for r in rules]
        if needs.reviewer in wanted:
            bounds.append(f"{needs.reviewer} is to review it")
        if needs.ceiling is not None:
            bounds.append(f"its parent is bound to {', '.join(needs.ceiling) or 'no profile'}")
        raise SubClaudeError(
            "config",
            f"no profile is allowed for this job among [{', '.join(wanted)}]: "
            f"{'; '.join(bounds) or 'there are no workers'}. See `sub-claude fleet show`",
        )
    return allowed


def choose(
    config: Config,
    needs: Needs,
    health_of: Callable[[str], Health],
    model_on: Callable[[str], str | None],
    running: Mapping[str, int],
    warm: Collection[str],
    now: float,
) -> Route:
    allowed = allowed_profiles(config, needs)
    allowed = [name for name in allowed if name not in needs.keyless] or allowed
    resting: dict[str, Limit] = {}
    full: dict[str, Limit] = {}
    out: dict[str, ApiFailure] = {}
    for name in allowed:
        health, profile = health_of(name), config.profiles.get(name)
        if health.out and profile:
            out[name] = health.out
        elif rest := health.rest_for(model_on(name), now):
            resting[name] = rest.limit
        elif profile and (window := health.fullest(now)) and window.used_percent >= config.fleet.max_usage:
            reason = f"{window.used_percent:g}% used, and max-usage is {config.fleet.max_usage:g}"
            full[name] = Limit(reason, window.resets_at or now + 600, window.resets_at)
    skipped = {name: failure.message for name, failure in out.items()}
    skipped |= {name: limit.reason for name, limit in (resting | full).items()}
    # The user's words beat max-usage, once the other profiles that they named are gone.
    usable = [name for name in allowed if name not in skipped] or (list(full) if needs.named else [])
    if not usable:
        if not (limits := resting | full):
            return NeedsUser(out)
        name, limit = min(limits.items(), key=lambda item: item[1].retry_at)
        return Limit(f"{name}: {limit.reason}" if name else limit.reason, limit.retry_at, limit.resets_at)

    def opens_at(name: str) -> float:
        cap = config.profiles[name].max_jobs if name and not needs.is_owed else None
        return math.inf if cap and running.get(name, 0) >= cap else health_of(name).next_start

    if needs.current in usable:
        usable = [needs.current]
    ready = [name for name in usable if opens_at(name) <= now]
    if not ready:
        return Later(min(map(opens_at, usable)))
    if needs.current in ready:
        best, why = needs.current, "its conversation is there"
    elif needs.named:
        best, why = ready[0], "the first usable profile of those named"
    else:
        best, why = _most_headroom(ready, health_of, running, warm, now)
    return Chosen(best, "; ".join([why, *(f"{name} skipped: {skipped[name]}" for name in skipped if name != best)]))


def _most_headroom(
    names: Sequence[str],
    health_of: Callable[[str], Health],
    running: Mapping[str, int],
    warm: Collection[str],
    now: float,
) -> tuple[str, str]:
    used = {name: window.used_percent for name in names if (window := health_of(name).fullest(now))}

    def share(name: str) -> float:
        """The headroom that one more job would have to itself, in steps coarse enough for warmth to break ties."""
        return round((100 - used.get(name, UNKNOWN_USAGE)) / (running.get(name, 0) + 1) / 5)

    best = max(names, key=lambda name: (share(name), -running.get(name, 0), name in warm))
    usage = f"{used[best]:g}% used" if best in used else "usage unknown"
    return best, f"most headroom per job ({usage}, {running.get(best, 0)} running)"
