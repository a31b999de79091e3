"""start and followup."""

import copy
import math
from typing import Any

import msgspec

from sub_claude import protocol
from sub_claude.claude import accounts, delivery
from sub_claude.core import limits, nesting, routing
from sub_claude.core.job import Job, Options, Prompt
from sub_claude.daemon import reviews, views
from sub_claude.daemon.accounts import needs_of
from sub_claude.daemon.call import Call
from sub_claude.daemon.drafts import apply_options, draft_job, pool_defaults
from sub_claude.daemon.handlers.registry import handles
from sub_claude.errors import SubClaudeError
from sub_claude.fleet import checkout

TITLE_CHARACTERS = 60


@handles(protocol.Start)
async def start(call: Call, request: protocol.Start) -> dict[str, Any]:
    daemon = call.daemon
    _check_prompt(call, request.prompt)
    job = await draft_job(call, request.options)
    if repeated := _repeated(call, request.key):
        return repeated
    _check_room(call, job)
    job.id, job.title = daemon.ledger.new_id(), _title(request.prompt.text)
    async with daemon.worktrees.preparing(job, call.job_env, lambda: daemon.store.submission(request.key)):
        if repeated := _repeated(call, request.key):  # Its twin came first while git ran.
            return repeated
        daemon.ledger.add_turn(job, job, request.prompt, call.job_env, request.key)
        daemon.pools.enqueue(job)
    return _accepted(call, job, 1)


@handles(protocol.Followup)
async def followup(call: Call, request: protocol.Followup) -> dict[str, Any]:
    daemon, job = call.daemon, call.find_to_steer(request.job)
    is_first_verified = (request.options.check or request.options.review) and not job.baseline
    baseline = await checkout.take_baseline(job.cwd, call.job_env) if is_first_verified else None
    if repeated := _repeated(call, request.key):
        return repeated
    _check_prompt(call, request.prompt)
    if not job.ended and not request.queue:
        raise SubClaudeError("refused", f"job {job.id} is {job.state}; wait for it, or pass --queue")
    if len(job.followups) >= limits.QUEUED_FOLLOWUPS:
        raise SubClaudeError("limit", f"job {job.id} already has {limits.QUEUED_FOLLOWUPS} followups queued")
    daemon.worktrees.require_usable(job)
    if request.options.worktree and not job.worktree:
        raise SubClaudeError("refused", f"job {job.id} began without a worktree, and cannot move into one")
    after = copy.copy(job)
    if baseline:
        after.baseline = msgspec.structs.replace(baseline, is_late=job.session_id is not None)
    is_anew = request.anew and not call.worker
    changes = msgspec.structs.replace(request.options, worktree=None)  # That was settled when it began.
    if changes != Options() or is_anew:
        if not job.ended:
            raise SubClaudeError("refused", f"job {job.id} is {job.state}, so its options cannot change now")
        kept = msgspec.structs.replace(job.options, env=daemon.extra_envs.get(job.extra_env))
        if is_anew:
            kept = msgspec.structs.replace(pool_defaults(daemon, job.pool), worktree=kept.worktree)
        asked = msgspec.structs.replace(changes, name=job.options.name)
        if call.worker:
            nesting.child_options(call.worker.launch.options, asked)
        call.cleanup.callback(daemon.extra_envs.sweep)  # A value that is replaced may be a secret.
        apply_options(call, after, asked.over(kept))
        reviews.require_allowed(daemon.config.read(), after)
    if routing.allowed_profiles(daemon.config.read(), needs_of(after)) == [routing.PLAIN]:
        daemon.accounts.check_credential(after, call.job_env)
    after.setup_env = accounts.setup_variables(call.job_env | daemon.extra_envs.get(after.extra_env))
    after.turns += 1
    was_ended = job.ended
    if was_ended:
        after.begin_turn(after.turns)
        after.move_to("queued")
    else:
        after.followups = [*job.followups, after.turns]
    daemon.ledger.add_turn(job, after, request.prompt, call.job_env, request.key)
    number = job.turns
    if was_ended:
        daemon.pools.enqueue(job)
    return _accepted(call, job, number)


def _check_prompt(call: Call, prompt: Prompt) -> None:
    if len(prompt.text.encode()) > limits.PROMPT_BYTES:
        raise limits.too_long("the prompt")
    if delivery.is_blank(prompt.text):
        raise SubClaudeError("usage", "the prompt is empty; give it as arguments, with --file, or on stdin")
    if prompt.slash:
        call.require_user("pass --slash")
        if not prompt.text.startswith("/"):
            raise SubClaudeError("usage", "with --slash, the prompt starts with /")


def _check_room(call: Call, job: Job) -> None:
    store = call.daemon.store
    if len(call.daemon.ledger.active) >= limits.QUEUED_JOBS:
        raise SubClaudeError("limit", f"{limits.QUEUED_JOBS} jobs are unfinished, which is the limit; wait for some")
    if job.depth > limits.DEPTH:
        raise SubClaudeError("limit", f"jobs nest at most {limits.DEPTH} deep; do this task yourself")
    if job.parent and len(store.job_ids("parent = ? AND active", job.parent)) >= limits.CHILDREN:
        raise SubClaudeError("limit", f"a job may have {limits.CHILDREN} unfinished children; wait for some")
    if root := call.daemon.ledger.get(job.root) if job.root else None:
        # Counted on the root, so that cleaning them up makes no room.
        if root.descendants >= limits.DESCENDANTS:
            raise SubClaudeError("limit", f"job {root.id} has had its limit of {limits.DESCENDANTS} jobs below it")
        root.descendants += 1
        call.daemon.ledger.save(root)


def _title(prompt: str) -> str:
    words = " ".join(prompt.lstrip()[: 10 * TITLE_CHARACTERS].split())
    return words if len(words) <= TITLE_CHARACTERS else f"{words[: TITLE_CHARACTERS - 3]}..."


def _repeated(call: Call, key: str | None) -> dict[str, Any] | None:
    earlier = call.daemon.store.submission(key)
    return _accepted(call, call.find(earlier[0]), earlier[1]) if earlier else None


def _accepted(call: Call, job: Job, turn: int) -> dict[str, Any]:
    pool = call.daemon.pools.running.get(job.pool)
    queued, pressure = len(pool.queue) if pool and job.id in pool.queue else 0, None
    if pool and queued >= (pool.settings.pressure_threshold or math.ceil(pool.settings.size / 2)):
        pressure = "over_threshold" if pool.settings.pressure_threshold else "high"
    return views.describe(call.daemon, job, turn) | {"queued": queued, "pressure": pressure}
