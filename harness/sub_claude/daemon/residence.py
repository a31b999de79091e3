"""Bringing a job into a slot, and taking it out of one, at a client's request."""

from collections.abc import Sequence

from sub_claude.core import scheduler
from sub_claude.core.job import Job
from sub_claude.daemon import worktrees
from sub_claude.daemon.call import Call
from sub_claude.daemon.pools import Load
from sub_claude.daemon.slot import Slot
from sub_claude.errors import SubClaudeError

SECONDS_TO_LOAD = 120


async def forget_jobs(call: Call, jobs: Sequence[Job]) -> None:
    daemon, pools = call.daemon, call.daemon.pools
    daemon.store.require_committed()
    with pools.batch():
        for job in jobs:
            if not job.ended:
                pools.abort(job, "it was cleaned away")
            elif slot := pools.slot_of(job):
                vacate(slot)
            pools.give_up(job, SubClaudeError("unknown_id", f"job {job.id} was cleaned away"))
    await pools.changed.until(lambda: not any(map(pools.is_leaving, jobs)))
    daemon.ledger.forget(job for job in jobs if job.ended and not pools.slot_of(job))
    daemon.extra_envs.sweep()
    for leftover in filter(None, map(worktrees.describe_leftover, jobs)):
        await call.note(leftover)


def vacate(slot: Slot) -> None:
    action = scheduler.offload(slot.state)
    if isinstance(action, scheduler.Close):
        slot.close(action.reason)
    else:
        slot.clear()


async def bring_into_slot(call: Call, job: Job) -> Slot:
    """The job's slot, once its process is up. An offloaded job is loaded first."""
    pools = call.daemon.pools
    wish = pools.loads.get(job.id)
    if job.ended and not wish and not pools.slot_of(job):
        if job.session_id is None:
            raise SubClaudeError("refused", f"job {job.id} never began a conversation; use `followup`")
        if not job.profile:
            call.daemon.accounts.check_credential(job, call.job_env)
        pools.load(wish := Load(job, call.job_env))
    if wish and not await pools.changed.until(lambda: job.id not in pools.loads, SECONDS_TO_LOAD):
        if not pools.slot_of(job):
            pools.withdraw(job)
        raise SubClaudeError("refused", f"no slot came free for job {job.id}; see `sub-claude pool status`")
    if wish and wish.error:
        raise wish.error
    slot = pools.slot_of(job)
    if slot:
        await slot.changed.until(lambda: slot.job is not job or slot.resident is job or job.state == "blocked")
    if slot is None or slot.job is not job:
        raise SubClaudeError("refused", f"job {job.id} is {job.state}, and has no slot yet")
    return slot
