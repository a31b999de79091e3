"""Prompts on a schedule."""

import asyncio
import time

from fake_claude.tui import Json
from fake_claude.tui.session import Prompt, Session

_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6))


def _values(field: str, low: int, high: int) -> set[int]:
    values: set[int] = set()
    for part in field.split(","):
        span, _, step = part.partition("/")
        first, _, last = (f"{low}-{high}" if span == "*" else span).partition("-")
        values.update(range(int(first), int(last or first) + 1, int(step or 1)))
    return values


def next_time(schedule: str) -> float:
    """Raises ValueError unless `schedule` has five valid fields and comes up within a year."""
    minutes, hours, days, months, weekdays = (
        _values(field, *limits) for field, limits in zip(schedule.split(), _RANGES, strict=True)
    )
    start = when = (int(time.time()) // 60 + 1) * 60
    while when < start + 366 * 86400:
        at = time.localtime(when)
        is_day = at.tm_mday in days and at.tm_mon in months and (at.tm_wday + 1) % 7 in {day % 7 for day in weekdays}
        if not is_day or at.tm_hour not in hours:
            when += (60 - at.tm_min) * 60
        elif at.tm_min in minutes:
            return when
        else:
            when += 60
    raise ValueError("it does not come up within a year")


async def keep_schedule(session: Session, summary: Json) -> None:
    while True:
        await asyncio.sleep(summary["next_fire_at"] / 1000 - time.time() + 0.1)
        session.enqueue(Prompt(summary["prompt"], "scheduled-task"))
        if not summary["recurring"]:
            del session.crons[summary["id"]]
            return
        summary["next_fire_at"] = next_time(summary["schedule"]) * 1000
