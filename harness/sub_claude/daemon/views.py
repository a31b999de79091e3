"""Jobs as clients see them: the JSON object, and the output at each verbosity."""

from typing import Any

import msgspec

from sub_claude.core.job import ENDED, Entry, Failure, Job
from sub_claude.daemon import worktrees
from sub_claude.daemon.parking import describe_limit
from sub_claude.daemon.state import Daemon
from sub_claude.protocol import Verbosity

SECONDS_FOR_STATUS_LINE = 1.0

_LABELS = {"prompt": "user", "text": "assistant", "tool_call": "tool", "tool_result": "result", "notice": "notice"}


def describe(daemon: Daemon, job: Job, turn: int | None = None, with_response: bool = True) -> dict[str, Any]:
    """The job as of one turn: by default its current one."""
    number, slot = turn or job.turn, daemon.pools.slot_of(job)
    state, error, notes, response = job.state, job.error, job.notes, None
    is_current = number == job.turn
    if not is_current or (with_response and state in ENDED):
        stored = daemon.store.turn(job.id, number)
        state, error, notes, response = stored.state, stored.error, stored.notes, stored.response
    verified = job if is_current else stored
    request, limit = (job.request, job.limit) if is_current else (None, None)
    return {
        "id": job.id,
        "name": job.options.name,
        "state": f"finished({'idle' if slot else 'offloaded'})" if state == "finished" else state,
        "prompt": job.title,
        "turn": number,
        "turns": job.turns,
        "response": response,
        "error": Failure("out_of_quota", describe_limit(limit)) if limit else error,
        "request": request,
        "limit": limit,
        "notes": notes,
        "background": job.background if slot else [],
        "profile": job.profile,
        "why": job.why,
        "tags": job.options.tags,
        "cwd": job.cwd,
        "pool": job.pool,
        "slot": slot.number if slot else None,
        "pid": slot.pid if slot else None,
        "session_id": job.session_id,
        "parent": job.parent,
        "caller": job.caller,
        "usage": msgspec.structs.replace(job.usage) if job.session_id else None,
        "worktree": worktrees.describe(job),
        "check": verified.check,
        "review": verified.review,
        "created_at": job.created_at,
        "updated_at": job.updated_at,
    }


async def settle_usage(daemon: Daemon, job: Job) -> None:
    """Tokens and cost are known once the status line has run, or the process has let go of the conversation."""
    for slot in list(daemon.pools.slots.values()):
        if job.id in (slot.state.job, slot.state.leaving) and job.ended:
            await slot.changed.until(lambda: not slot.awaits_status_line, SECONDS_FOR_STATUS_LINE)  # noqa: B023
    await daemon.pools.changed.until(lambda: job.id not in daemon.pools.unwritten, SECONDS_FOR_STATUS_LINE)
    await daemon.meter.count(job)


async def output(daemon: Daemon, job: Job, verbosity: Verbosity, turn: int | None = None) -> tuple[str, bool]:
    """The text, and whether it is a snapshot and not the live terminal."""
    slot = next((slot for slot in daemon.pools.slots.values() if slot.resident is job), None)
    tracker = slot.tui.turn if slot else None
    running = tracker if tracker and not tracker.ending else None
    if verbosity == "response":
        if job.has_ended_turn(turn or job.turn):
            return daemon.store.turn(job.id, turn or job.turn).response or "", False
        is_ours = slot and slot.runner and slot.runner.tracker is running and turn in (None, job.turn)
        return running.latest_text if running and is_ours else "", False
    if verbosity == "raw":
        if slot:
            await slot.changed.until(lambda: not slot.is_painting)
            if slot.resident is job:
                return slot.tui.text_with_answer(), False
        if (screen := daemon.store.screen(job.id)) is not None:
            return screen, True
    entries = daemon.store.entries(job.id) + (running.unrecorded() if running else [])
    if verbosity == "conversation":
        entries = [entry for entry in entries if entry.kind in ("prompt", "text")]
    text = "\n\n".join(_labelled(entry) for entry in entries if entry.text)
    # With no screen saved, after a crash or for an old job, the record stands in for it.
    return (text.replace("\x1b", ""), bool(text)) if verbosity == "raw" else (text, False)


def _labelled(entry: Entry) -> str:
    return f"[{_LABELS[entry.kind]}]\n{entry.text.rstrip()}"
