"""Which job a bare wait gives next."""

import time

from sub_claude import protocol
from sub_claude.changes import Signal
from sub_claude.core import quota
from sub_claude.core.job import Job
from sub_claude.daemon.call import Call
from sub_claude.daemon.ledger import EVERYONE


def needs_attention(job: Job, request: protocol.Wait) -> bool:
    if job.limit is None:
        return job.state == "blocked"
    on_limit = request.on_limit or job.options.on_limit
    return on_limit == "fail" or (on_limit is None and not quota.is_worth_waiting_for(job.limit, time.time()))


def news_signal(call: Call, request: protocol.Wait) -> Signal:
    """Tells of each change that a bare wait may care about."""
    if request.scope != "own":
        call.require_user("take other callers' results")
    return call.daemon.ledger.signal(call.caller if request.scope == "own" else EVERYONE)


def next_up(call: Call, request: protocol.Wait) -> tuple[str, Job | None]:
    """How things stand for a bare wait (ready, running, stuck or empty), and the job that it would give now."""
    ledger, is_own = call.daemon.ledger, request.scope == "own"
    mine, values = ("caller = ? AND", [call.caller]) if is_own else ("", [])
    if unread := ledger.where(f"{mine} unread ORDER BY updated_at LIMIT 1", *values):
        return "ready", unread[0]
    active = [job for job in ledger.active.values() if not is_own or job.caller == call.caller]
    stuck = [job for job in active if needs_attention(job, request)]
    if unseen := [job for job in stuck if job.request and job.request.id != job.shown.get(call.caller)]:
        return "ready", unseen[0]
    if len(stuck) < len(active):
        return "running", None
    # One that was shown before comes up again only when nothing else can, since waiting would then never end.
    return ("stuck", stuck[0]) if stuck else ("empty", None)


def mark_unread(call: Call, job: Job, turn: int, unread: bool) -> None:
    """A worker that reads another caller's job leaves the result for that caller's bare wait."""
    if job.turn == turn and job.ended and job.unread != unread and call.may_steer(job):
        job.unread = unread
        call.daemon.ledger.save(job)
