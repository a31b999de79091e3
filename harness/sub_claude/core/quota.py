"""What is known of an account's quota, and what follows from each kind of failure."""

import math
from typing import Literal

import msgspec

from sub_claude.core.job import Limit

# limit: quota is used up. throttle and outage pass. sign_in and billing need the user. request is the job's own fault.
Kind = Literal["limit", "throttle", "outage", "sign_in", "billing", "request"]

STALE_AFTER = {"five_hour": 5 * 3600, "seven_day": 24 * 3600}
SECONDS_BETWEEN_PACED_STARTS = 0.5
PACED_FOR = 10.0
LONGEST_PATIENT_WAIT = 15 * 60
SETBACKS_TO_GIVE_UP = {"limit": 12, "throttle": 6}
_BACK_OFF = {"limit": (30.0, 1800.0), "throttle": (2.0, 120.0), "outage": (15.0, 300.0)}


class ApiFailure(msgspec.Struct, frozen=True):
    kind: Kind
    code: str
    message: str
    resets_at: float | None = None
    window: str | None = None
    model: str = ""  # The model family that a limit names, if it names one.


class Window(msgspec.Struct, frozen=True):
    used_percent: float
    resets_at: float | None
    seen_at: float


class Rest(msgspec.Struct, frozen=True):
    kind: Kind
    limit: Limit


class Health(msgspec.Struct):
    """One account, as one executable has seen it."""

    windows: dict[str, Window] = {}
    rests: dict[str, Rest] = {}  # By model family; "" holds back every model.
    out: ApiFailure | None = None  # Takes no job until the user has mended it.
    strikes: int = 0
    next_start: float = 0
    cost_usd: float = 0
    default_model: str = ""

    def used_percent(self, window: str, now: float) -> float | None:
        """None when there is no reading, or it is too old to mean anything."""
        seen = self.windows.get(window)
        if seen is None or now - seen.seen_at > STALE_AFTER.get(window, math.inf):
            return None
        return None if seen.resets_at is not None and seen.resets_at <= now else seen.used_percent

    def fullest(self, now: float) -> Window | None:
        known = [self.windows[name] for name in STALE_AFTER if self.used_percent(name, now) is not None]
        return max(known, key=lambda window: window.used_percent, default=None)

    def rest_for(self, model: str | None, now: float) -> Rest | None:
        name = (model or self.default_model).lower()
        binding = [rest for family, rest in self.rests.items() if family in name and rest.limit.retry_at > now]
        return max(binding, key=lambda rest: rest.limit.retry_at, default=None)

    def has_limited_model(self, now: float) -> bool:
        return any(family and rest.limit.retry_at > now for family, rest in self.rests.items())

    def record_start(self, now: float) -> None:
        """Starts are spaced out after a rest: a crowd at the reset gets throttled."""
        if any(0 <= now - rest.limit.retry_at < PACED_FOR for rest in self.rests.values()):
            self.next_start = now + SECONDS_BETWEEN_PACED_STARTS

    def record_failure(self, failure: ApiFailure, now: float, model: str | None = None) -> None:
        """`model` is what the job asked for, which may be an alias for the family that a limit names."""
        if failure.model not in (asked := (model or self.default_model).lower()):
            self.record_failure(msgspec.structs.replace(failure, model=asked), now, model)
        if failure.kind in ("sign_in", "billing"):
            self.out = failure
        elif failure.resets_at is not None and failure.resets_at > now:
            self.rests[failure.model] = Rest("limit", Limit(failure.message, failure.resets_at, failure.resets_at))
            if failure.window:
                self.windows[failure.window] = Window(100, failure.resets_at, now)
        elif failure.kind in _BACK_OFF:
            resting = self.rests.get(failure.model)
            if resting is None or resting.limit.retry_at <= now:  # Jobs that fail together are one strike.
                first, longest = _BACK_OFF[failure.kind]
                retry_at = now + min(first * 2 ** min(self.strikes, 10), longest)
                resets_at = None if failure.kind == "limit" else retry_at
                self.rests[failure.model] = Rest(failure.kind, Limit(failure.message, retry_at, resets_at))
                self.strikes += 1


def should_continue(failure: ApiFailure, setbacks: int, profiles: int) -> bool:
    """Whether a turn goes on, later or elsewhere, after its nth setback in a row, with that many profiles allowed."""
    if failure.kind in SETBACKS_TO_GIVE_UP:
        return setbacks < SETBACKS_TO_GIVE_UP[failure.kind] + profiles
    if failure.kind == "outage":
        return setbacks < profiles
    # A profile that is out takes no job, so these cannot bounce.
    return failure.kind != "request" and profiles > 0


def is_worth_waiting_for(limit: Limit, now: float) -> bool:
    return limit.resets_at is not None and limit.resets_at - now <= LONGEST_PATIENT_WAIT
