"""Usage windows that run down and reset, and the headers that report them to Claude Code."""

import math
import re

import msgspec

from fake_claude.reply import Reply, error_reply
from fake_claude.scenario import Quota

UNIFIED = "anthropic-ratelimit-unified"
_HEADER_NAME_OF = {"five_hour": "5h", "seven_day": "7d"}
_LIMIT_MESSAGE = "This request would exceed your account's rate limit. Please try again later."


class Meter(msgspec.Struct):
    """One quota in use."""

    quota: Quota
    used: int
    resets_at: int

    @classmethod
    def start(cls, quota: Quota, now: float) -> Meter:
        # Whole seconds, as in the headers: a client that returns at the stated time must find the quota reset.
        return cls(quota, quota.used, math.ceil(now + quota.resets_in))

    def at(self, now: float) -> Meter | None:
        """This meter, or the next window's. A quota of no requests means "used up", and ends at its reset."""
        if now < self.resets_at:
            return self
        return Meter(self.quota, 0, math.ceil(now + self.quota.resets_in)) if self.quota.requests else None

    def covers(self, model: str) -> bool:
        return re.search(self.quota.model, model) is not None

    @property
    def utilization(self) -> float:
        return min(1.0, self.used / self.quota.requests) if self.quota.requests else 1.0


def usage_headers(meters: list[Meter], status: str = "allowed") -> dict[str, str]:
    if not meters:
        return {}
    tightest = max(meters, key=lambda meter: (meter.utilization, meter.resets_at))
    headers = {
        f"{UNIFIED}-status": status,
        f"{UNIFIED}-reset": str(tightest.resets_at),
        f"{UNIFIED}-representative-claim": tightest.quota.window,
    }
    for meter in meters:
        if name := _HEADER_NAME_OF.get(meter.quota.window):
            headers[f"{UNIFIED}-{name}-status"] = status if meter.utilization == 1 else "allowed"
            headers[f"{UNIFIED}-{name}-utilization"] = str(round(meter.utilization, 4))
            headers[f"{UNIFIED}-{name}-reset"] = str(meter.resets_at)
    return headers


def limit_reply(meters: list[Meter], now: float, message: str | None = None) -> Reply:
    """The 429 for `meters`, of which at least one is used up."""
    headers = usage_headers(meters, "rejected")
    headers["retry-after"] = str(math.ceil(int(headers[f"{UNIFIED}-reset"]) - now))
    return error_reply(429, message or _LIMIT_MESSAGE, headers)
