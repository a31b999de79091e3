"""How Claude Code words each API failure, and what it notes about it in the transcript."""

import time

from fake_claude.tui import Json

UNIFIED = "anthropic-ratelimit-unified"
_LIMITS = {
    "five_hour": ("5-hour", {"limit_kind": "session"}),
    "seven_day": ("weekly", {"limit_kind": "weekly"}),
    "seven_day_opus": ("Opus", {"limit_kind": "model", "limit_model": "Opus"}),
    "seven_day_sonnet": ("Sonnet", {"limit_kind": "model", "limit_model": "Sonnet"}),
}


class ApiFailure(Exception):
    """`error` is the StopFailure hook's word for it, and `fields` go on the transcript's record."""

    def __init__(self, error: str, text: str, *, retry_after: float | None = None, **fields: object) -> None:
        super().__init__(text)
        self.error, self.text = error, text
        self.retry_after = retry_after
        """The least wait before another try, or None if there is no point in one."""
        self.fields: Json = fields

    @property
    def status(self) -> int | None:
        return self.fields.get("apiErrorStatus")


def clock_time(when: float) -> str:
    local = time.localtime(when)
    minutes = f":{local.tm_min:02}" if local.tm_min else ""
    day = f"{time.strftime('%b', local)} {local.tm_mday}, " if when - time.time() > 86400 else ""
    return f"{day}{local.tm_hour % 12 or 12}{minutes}{'am' if local.tm_hour < 12 else 'pm'}"


def server_side(what: str, host: str) -> str:
    advice = "This is a server-side issue, usually temporary — try again in a moment."
    return f"API Error: {what.removesuffix('.')}. {advice} If it persists, check your inference gateway ({host})."


def from_response(status: int, headers: dict[str, str], error: Json, is_subscription: bool, host: str) -> ApiFailure:
    message = str(error.get("message", ""))
    fields: Json = {"apiErrorStatus": status, "apiErrorType": error.get("type")}
    fields["apiErrorParams"] = {"server_message": message}
    asked = headers.get("retry-after", "")
    wait = int(asked) if asked.isdecimal() else 0
    retry_after = wait if wait <= 60 else None
    if status == 429:
        words = "Server is temporarily limiting requests (not your usage limit)" if is_subscription else None
        text = f"API Error: {words or 'Request rejected (429)'} · {message}"
        return ApiFailure("rate_limit", text, retry_after=retry_after, apiErrorIsTransient=is_subscription, **fields)
    if status >= 500:
        return ApiFailure("server_error", server_side(f"{status} {message}", host), retry_after=retry_after, **fields)
    if status == 401:
        text = f"Please run /login · API Error: 401 {message}"
        return ApiFailure("authentication_failed", text, retry_after=retry_after, **fields)
    if status == 403:
        return ApiFailure("authentication_failed", f"API Error: 403 {message}", apiError="request_forbidden", **fields)
    if "credit balance is too low" in message:
        return ApiFailure("billing_error", "Credit balance is too low", **fields)
    if "prompt is too long" in message.lower():
        return ApiFailure("invalid_request", "Prompt is too long", **fields)
    return ApiFailure("unknown", f"API Error: {status} {message}", **fields)


def usage_limit(headers: dict[str, str], error: Json, *, is_early: bool) -> ApiFailure:
    window, resets_at = headers.get(f"{UNIFIED}-representative-claim", ""), int(headers.get(f"{UNIFIED}-reset", 0))
    name, kind = _LIMITS.get(window, ("usage", {"limit_kind": "usage"}))
    name = "session" if is_early and window == "five_hour" else name
    text = f"You've hit your {name} limit · resets {clock_time(resets_at)} ({time.localtime(resets_at).tm_zone})"
    limit = {"status": "rejected", "resetsAt": resets_at, "rateLimitType": window, "isUsingOverage": False}
    return ApiFailure(
        "rate_limit",
        text,
        apiError="usage_limit_reached",
        apiErrorParams={"rate_limit_info": limit, **kind, "plan_limit_line": text},
        quotaLimits=limit | {"unifiedRateLimitFallbackAvailable": False},
        apiErrorStatus=429,
        apiErrorType=error.get("type"),
    )
