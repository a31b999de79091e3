"""approve, deny, answer, stop, cancel, clean, offload, pin, unpin, input and key."""

import time
from collections.abc import Sequence

import trio

from sub_claude import protocol
from sub_claude.claude.chrome import Dialog
from sub_claude.core.job import ANYONE, Failure, Job, Request
from sub_claude.daemon import views
from sub_claude.daemon.call import Call
from sub_claude.daemon.handlers.registry import handles
from sub_claude.daemon.residence import bring_into_slot, forget_jobs, vacate
from sub_claude.daemon.state import Daemon
from sub_claude.errors import SubClaudeError
from sub_claude.terminal import keys

SECONDS_BETWEEN_KEYS = 0.06  # Closer than this, Escape and the next key read as one.


@handles(protocol.Respond)
async def respond(call: Call, request: protocol.Respond) -> object:
    daemon, job = call.daemon, call.find_to_steer(request.job)
    if job.state == "limited" and request.verdict == "approve" and request.request is None:
        call.require_user("end a rest")
        daemon.accounts.end_rests(job)
        return views.describe(daemon, job)
    if job.request is None:
        raise SubClaudeError("refused", f"job {job.id} is {job.state}, and has no request to answer")
    if request.verdict != "deny" and job.request.kind != "question":
        call.require_user("approve a request")
    # Without --request, the reply is to the last request that this caller was shown, or else anyone.
    last_shown = job.shown.get(call.caller) or job.shown.get(ANYONE) or job.request.id
    if (last_shown if request.request is None else request.request) != job.request.id:
        job.show_request(call.caller)
        raise SubClaudeError(
            "refused",
            f"that request is gone, and job {job.id} now asks this (request {job.request.id}):\n{job.request.text}",
        )
    job.show_request(call.caller)
    if job.id not in daemon.pools.parking.jobs and (slot := daemon.pools.slot_of(job)):
        slot.attendant.respond(job, request.verdict, request.words)
    else:
        _respond_without_slot(daemon, job, job.request, request)
    return views.describe(daemon, job)


def _respond_without_slot(daemon: Daemon, job: Job, asked: Request, reply: protocol.Respond) -> None:
    """A job that waits for trust or a sign-in has given its process up."""
    is_trust, is_yes = asked.kind == "trust", reply.verdict == "approve"
    if reply.verdict == "answer":
        dialog = Dialog(asked.text, tuple(asked.options), 0)
        if (label := dialog.find(" ".join(reply.words))) is None:
            raise SubClaudeError("refused", f"use `sub-claude approve {job.id}` or `deny` for this request")
        is_yes = label == dialog.trust
    if not is_yes:
        daemon.pools.give_up(job, SubClaudeError("denied", f"{job.cwd} was not trusted" if is_trust else asked.text))
    elif is_trust:
        with daemon.pools.batch():
            daemon.pools.parking.trust(job.cwd)
    else:
        for profile in daemon.pools.parking.profiles_in_need(job):
            daemon.accounts.mend(profile)


@handles(protocol.Stop)
async def stop(call: Call, request: protocol.Stop) -> object:
    daemon = call.daemon
    if request.job is None:
        jobs = [job for job in call.jobs_to_steer(request.scope) if not job.ended]
        await stop_jobs(daemon, jobs)
        return [views.describe(daemon, job) for job in jobs]
    job = call.find_to_steer(request.job)
    jobs = daemon.ledger.with_descendants([job]) if request.scope == "tree" else [job]
    if job.has_ended_turn(request.turn) if request.turn else all(one.ended for one in jobs):
        raise SubClaudeError("refused", f"job {job.id} is not running, so there is nothing to stop")
    if request.turn in job.followups and request.turn:
        daemon.ledger.close_turn(job, request.turn, "cancelled", error=Failure("cancelled", "it was cancelled"))
    elif request.turn:
        await stop_jobs(daemon, [job], keep_followups=True)
    else:
        await stop_jobs(daemon, jobs)
    return [views.describe(daemon, job, request.turn)]


async def stop_jobs(daemon: Daemon, jobs: Sequence[Job], keep_followups: bool = False) -> None:
    """Returns once their turns have ended."""
    pools, turns = daemon.pools, [(job, job.turn) for job in jobs if not job.ended]
    with pools.batch():
        for job, _ in turns:
            if not keep_followups:
                pools.drop_followups(job, "the job was stopped")
            if (slot := pools.slot_of(job)) and slot.runner:
                slot.runner.stop(Failure("stopped", "it was stopped"))
            else:
                pools.end_unfinished(job, "by request")
    for job, turn in turns:
        await daemon.ledger.signal(job.id).until(lambda: job.has_ended_turn(turn))  # noqa: B023


@handles(protocol.Cancel)
async def cancel(call: Call, request: protocol.Cancel) -> object:
    job, pools = call.find_to_steer(request.job), call.daemon.pools
    is_waiting = job.state in ("queued", "limited")
    if not is_waiting and not job.followups:
        advice = "" if job.ended else f"; to interrupt it, use `sub-claude stop {job.id}`"
        raise SubClaudeError("refused", f"job {job.id} is {job.state}, not queued{advice}")
    pools.drop_followups(job, "by request")
    if is_waiting:
        pools.end_turn(job, "cancelled", error=Failure("cancelled", "it was cancelled"))
    return views.describe(call.daemon, job)


@handles(protocol.Clean)
async def clean(call: Call, request: protocol.Clean) -> object:
    ledger = call.daemon.ledger
    named = call.jobs_to_steer(request.scope) if request.job is None else [call.find_to_steer(request.job)]
    if request.completed:
        named = [job for job in named if job.ended]
    targets = ledger.with_descendants(named)
    may_stop = {job.id for job in (targets if request.force_all else named if request.force and request.job else [])}
    if running := [job for job in targets if not job.ended and job.id not in may_stop]:
        flag = "--force" if request.job and running == named else "--force-all"
        raise SubClaudeError("refused", f"job {running[0].id} is {running[0].state}; wait for it, or pass {flag}")
    await forget_jobs(call, targets)
    return [job.id for job in targets]


@handles(protocol.Offload)
async def offload(call: Call, request: protocol.Offload) -> object:
    job, pools = call.find_to_steer(request.job), call.daemon.pools
    if not job.ended:
        raise SubClaudeError("refused", f"job {job.id} is {job.state}; wait for it or stop it first")
    if (slot := pools.slot_of(job)) and slot.state.phase == "idle":
        vacate(slot)
        pools.dispatch()
    await pools.changed.until(lambda: not pools.is_leaving(job))
    return views.describe(call.daemon, job)


@handles(protocol.Pin)
async def pin(call: Call, request: protocol.Pin) -> object:
    job = call.find_to_steer(request.job)
    slot = await bring_into_slot(call, job)
    slot.state.pinned_until = time.time() + request.seconds
    call.daemon.pools.dispatch()
    return views.describe(call.daemon, job)


@handles(protocol.Unpin)
async def unpin(call: Call, request: protocol.Unpin) -> object:
    job = call.find_to_steer(request.job)
    if slot := call.daemon.pools.slot_of(job):
        slot.state.pinned_until = 0
        call.daemon.pools.dispatch()
    return views.describe(call.daemon, job)


async def _type(call: Call, reference: str, strokes: Sequence[bytes]) -> object:
    call.require_user("type into a slot")
    job = call.find(reference)
    if not call.daemon.pools.slot_of(job):
        advice = f"; load it with `sub-claude pin {job.id}`" if job.ended else ""
        raise SubClaudeError("refused", f"job {job.id} is not in a slot{advice}")
    slot = await bring_into_slot(call, job)
    for index, stroke in enumerate(strokes):
        if index:
            await trio.sleep(SECONDS_BETWEEN_KEYS)
        if slot.job is job and not await slot.type_by_hand(stroke):
            raise SubClaudeError("refused", "its work is being checked or reviewed; type when that has ended")
    return views.describe(call.daemon, job)


@handles(protocol.Input)
async def type_input(call: Call, request: protocol.Input) -> object:
    job = call.find(request.job)
    slot = call.daemon.pools.slot_of(job)
    if job.request or (slot and slot.resident and slot.tui.asking()):  # A dialog would take the Enter as a yes.
        raise SubClaudeError("refused", f"job {job.id} has a dialog open; use approve, deny, answer or key")
    was_ended, turn = job.ended, job.turn
    await _type(call, request.job, [keys.paste(request.text) + keys.ENTER])
    if was_ended and not request.text.lstrip().startswith(("/", "!")):
        await call.daemon.ledger.signal(job.id).until(lambda: job.turn > turn, 2)  # So that a `wait` next finds it.
    return views.describe(call.daemon, job)


@handles(protocol.Key)
async def press(call: Call, request: protocol.Key) -> object:
    return await _type(call, request.job, [keys.encode_key(name) for name in request.keys])
