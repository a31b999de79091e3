"""wait, result, capture, status, list and events."""

import math
from collections import OrderedDict
from typing import Any

import trio

from sub_claude import protocol
from sub_claude.claude.turn import TurnTracker
from sub_claude.core.job import Job
from sub_claude.daemon import views
from sub_claude.daemon.call import Call
from sub_claude.daemon.handlers.registry import handles
from sub_claude.daemon.ledger import EVERYONE
from sub_claude.daemon.parking import describe_limit
from sub_claude.daemon.unread import mark_unread, needs_attention, news_signal, next_up
from sub_claude.errors import SubClaudeError

LIST_BATCH = 500

# The job that each recent bare wait was given, for a client that lost the reply and asks again.
_given: OrderedDict[str, str] = OrderedDict()


@handles(protocol.Wait)
async def wait(call: Call, request: protocol.Wait) -> object:
    timeout = math.inf if request.timeout is None else request.timeout
    if request.job is None:
        job = await _next_to_end(call, request, timeout)
        return await _outcome(call, job, None, request.verbosity, request.usage)
    job = call.find(request.job)
    if request.turn is not None and not 1 <= request.turn <= job.turns:
        raise SubClaudeError("unknown_id", f"job {job.id} has no turn {request.turn}")
    changed, told = call.daemon.ledger.signal(job.id), set[str]()

    def is_over() -> bool:
        return (job.has_ended_turn(request.turn) if request.turn else job.ended) or needs_attention(job, request)

    def news() -> list[str]:
        notes = job.notes if request.turn in (None, job.turn) else []
        waiting = [f"{describe_limit(job.limit)}; waiting"] if job.limit and not is_over() else []
        if job.state == "queued" and call.daemon.pools.is_jammed():
            waiting.append("it is queued behind blocked jobs, which hold every process; see `sub-claude list --all`")
        if job.state == "queued" and (cause := call.daemon.pools.paused_by):
            waiting.append(f"it stays queued for now: {cause.message}")
        return [note for note in notes + waiting if note not in told]

    follower = _Follower(call, job, request.turn) if request.follow else None
    with trio.move_on_after(timeout) as patience:
        while True:
            await changed.until(lambda: is_over() or news() or (follower and follower.is_behind()))
            for note in news():
                told.add(note)
                await call.note(f"job {job.id}: {note}")
            if follower:
                await follower.catch_up()
            if is_over():
                break
    if call.daemon.ledger.get(job.id) is None:
        raise SubClaudeError("unknown_id", f"job {job.id} was cleaned away")
    timed_out = patience.cancelled_caught and not is_over()
    if follower and request.replay:
        await follower.replay()
    outcome = await _outcome(call, job, request.turn, request.verbosity, request.usage, request.peek)
    return outcome | {"timed_out": timed_out}


class _Follower:
    """Sends a turn's text as it comes."""

    def __init__(self, call: Call, job: Job, turn: int | None) -> None:
        self._call, self._job, self._turn = call, job, turn
        self._tracker: TurnTracker | None = None
        self._sent = 0
        self._saw_it_live = False

    def _current(self) -> TurnTracker | None:
        slot = self._call.daemon.pools.slot_of(self._job)
        return slot.runner.tracker if slot and slot.runner and self._turn in (None, self._job.turn) else None

    def is_behind(self) -> bool:
        is_new = self._current() not in (None, self._tracker)
        return is_new or (self._tracker is not None and len(self._tracker.stream) > self._sent)

    async def catch_up(self) -> None:
        while self.is_behind():
            if self._tracker and len(self._tracker.stream) > self._sent:
                text, self._sent = "".join(self._tracker.stream[self._sent :]), len(self._tracker.stream)
                await self._call.send(text)
            else:
                self._tracker, self._sent = self._current(), 0
                self._saw_it_live = True

    async def replay(self) -> None:
        """The text of a turn that was over before we came, as it would have been streamed."""
        if self._saw_it_live or not self._job.ended or self._turn not in (None, self._job.turn):
            return
        texts: list[str] = []
        for entry in self._call.daemon.store.entries(self._job.id):
            if entry.kind == "prompt":
                texts.clear()
            elif entry.kind == "text" and entry.text:
                texts.append(entry.text if not texts or texts[-1].endswith("\n") else f"\n{entry.text}")
        if texts:
            await self._call.send("".join(texts))


async def _next_to_end(call: Call, request: protocol.Wait, timeout: float) -> Job:
    if request.key and request.key in _given:
        return call.find(_given[request.key])
    found: list[Job] = []

    def look() -> bool:
        standing, job = next_up(call, request)
        found[:] = [job] if job else []
        return standing != "running"

    if not await news_signal(call, request).until(look, timeout):
        raise SubClaudeError("timeout", f"no job has ended in {timeout:g} s; they go on")
    if not found:
        raise SubClaudeError("nothing_to_wait_for", "nothing to wait for: every result has been printed")
    if request.key:
        _given[request.key] = found[0].id
        if len(_given) > 1000:
            _given.popitem(last=False)
    return found[0]


async def _outcome(
    call: Call, job: Job, turn: int | None, verbosity: protocol.Verbosity, usage: bool, peek: bool = False
) -> dict[str, Any]:
    daemon, number = call.daemon, turn or job.turn
    daemon.store.require_committed()
    described = views.describe(daemon, job, number)
    if number in job.followups:  # What holds up the turn ahead is why this one has no answer.
        ahead = views.describe(daemon, job)
        described |= {name: ahead[name] for name in ("request", "limit", "error")}
    if described["request"]:
        job.show_request(call.caller)
    if job.unread and job.turn == number and not peek:
        mark_unread(call, job, number, False)  # Before anything can yield, so that two bare waits never take one job.
        call.undo = lambda: mark_unread(call, job, number, True)
    text = None
    if described["state"].startswith("finished"):
        text = described["response"] if verbosity == "response" else (await views.output(daemon, job, verbosity))[0]
    if usage:
        await views.settle_usage(daemon, job)
        described["usage"] = job.usage if job.session_id else None
    return described | {"output": text}


@handles(protocol.Result)
async def result(call: Call, request: protocol.Result) -> object:
    job = call.find(request.job)
    if not job.has_ended_turn(request.turn or job.turn) and job.state in ("queued", "processing"):
        raise SubClaudeError("refused", f"job {job.id} is {job.state}; use `wait` for its result, or `capture` to look")
    return await _outcome(call, job, request.turn, request.verbosity, request.usage)


@handles(protocol.Capture)
async def capture(call: Call, request: protocol.Capture) -> object:
    job = call.find(request.job)
    text, is_snapshot = await views.output(call.daemon, job, request.verbosity, request.turn)
    if is_snapshot:
        await call.note(f"job {job.id} is not in a slot, so this is a snapshot")
    elif job.state == "queued" and not text:
        await call.note(f"job {job.id} is queued, and has no output yet")
    return views.describe(call.daemon, job, request.turn) | {"output": text}


@handles(protocol.Status)
async def status(call: Call, request: protocol.Status) -> object:
    job = call.find(request.job)
    if request.usage:
        await views.settle_usage(call.daemon, job)
    if request.turn in (None, job.turn):
        job.show_request(call.caller)
    return views.describe(call.daemon, job, request.turn)


@handles(protocol.List)
async def list_jobs(call: Call, request: protocol.List) -> object:
    """Items are batches of jobs, oldest first."""
    ledger = call.daemon.ledger
    condition, values = "1", list[object]()
    if request.scope == "own":
        condition, values = "caller = ?", [call.caller]
    elif request.scope == "tree":
        below = "SELECT id FROM jobs WHERE caller = ? OR pool = ? UNION SELECT jobs.id FROM jobs, t WHERE parent = t.id"
        condition, values = f"id IN (WITH RECURSIVE t(id) AS ({below}) SELECT id FROM t)", [call.caller, call.project]
    ids = call.daemon.store.job_ids(f"{condition} ORDER BY seq", *values)
    for first in range(0, len(ids), LIST_BATCH):
        batch = ids[first : first + LIST_BATCH]
        jobs = ledger.where(f"id IN ({','.join('?' * len(batch))}) ORDER BY seq", *batch)
        await call.send([views.describe(call.daemon, job, None, request.responses) for job in jobs])
    return len(ids)


@handles(protocol.Events)
async def events(call: Call, request: protocol.Events) -> object:
    """Items are batches of events."""
    store, after, changed = call.daemon.store, request.after, call.daemon.ledger.signal(EVERYONE)
    while True:
        if request.follow:
            await changed.until(lambda: store.events(after))  # noqa: B023
        if not (batch := store.events(after)):
            return after
        after = batch[-1]["seq"]
        await call.send(batch)
