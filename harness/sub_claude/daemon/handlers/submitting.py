"""start and followup."""

import copy
import math
import os
import time
from typing import Any

import msgspec

from sub_claude import protocol
from sub_claude.claude import delivery, executable
from sub_claude.core import limits, nesting, routing
from sub_claude.core.job import Job, Options, Prompt
from sub_claude.core.scheduler import PoolSettings
from sub_claude.daemon import reviews, views
from sub_claude.daemon.accounts import needs_of
from sub_claude.daemon.call import Call
from sub_claude.daemon.handlers.registry import handles
from sub_claude.errors import SubClaudeError
from sub_claude.fleet import checkout

TITLE_CHARACTERS = 60


@handles(protocol.Start)
async def start(call: Call, request: protocol.Start) -> object:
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
async def followup(call: Call, request: protocol.Followup) -> object:
    daemon, job = call.daemon, call.find_to_steer(request.job)
    is_first_verified = (request.options.check or request.options.review) and not job.baseline
    baseline = await checkout.take_baseline(job.cwd, call.job_env) if is_first_verified else job.baseline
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
    after.baseline = baseline
    if request.options != Options():
        if not job.ended:
            raise SubClaudeError("refused", f"job {job.id} is {job.state}, so its options cannot change now")
        kept = msgspec.structs.replace(job.options, env=daemon.extra_envs.get(job.extra_env))
        asked = msgspec.structs.replace(request.options, tags=kept.tags + request.options.tags, name=kept.name)
        if call.worker:
            nesting.child_options(call.worker.launch.options, asked)
        _apply_options(call, after, asked.over(kept))
        reviews.require_allowed(daemon.config.read(), after)
    if routing.allowed_profiles(daemon.config.read(), needs_of(after)) == [routing.PLAIN]:
        daemon.accounts.check_credential(after, call.job_env)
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


async def draft_job(call: Call, asked: Options, defaults: PoolSettings | None = None) -> Job:
    """The job that this caller would get with these options, checked, but with no id and not stored."""
    daemon, cwd, parent = call.daemon, call.origin.cwd, call.parent
    if not os.path.isdir(cwd):
        raise SubClaudeError("usage", f"{cwd} is not a directory")
    config = daemon.config.read()
    job = Job(
        id="",
        created_at=time.time(),
        pool=call.project,
        cwd=cwd,
        caller=call.caller,
        title="",
        executable=parent.executable if parent else executable.find(call.origin.env, cwd),
        options=Options(),
        routed=parent.routed if parent else bool(config.fleet.workers),
    )
    if call.worker and parent:
        job.parent, job.root, job.depth = parent.id, parent.root or parent.id, parent.depth + 1
        job.ceiling = [name for name in routing.allowed_profiles(config, needs_of(parent)) if name]
        job.routed = bool(job.ceiling)
        options = nesting.child_options(call.worker.launch.options, asked)
    else:
        settings = defaults or daemon.pools.settings.get(job.pool, PoolSettings())
        options = asked.over(msgspec.structs.replace(settings.defaults, env=daemon.extra_envs.get(settings.extra_env)))
    _apply_options(call, job, options)
    job.credential = daemon.accounts.credential_of(job, call.job_env)
    routing.allowed_profiles(config, needs_of(job))
    reviews.require_allowed(config, job)
    await executable.check_version(job.executable, call.job_env)
    return job


def _apply_options(call: Call, job: Job, options: Options) -> None:
    texts = [options.model, options.allowed_tools, options.tools, options.append_system_prompt, *options.claude_args]
    for text in [*filter(None, [*texts, options.check]), *options.env, *options.env.values()]:
        if "\0" in text or len(text.encode()) > limits.OPTION_BYTES:
            raise SubClaudeError("limit", f"an option may have at most {limits.OPTION_BYTES} bytes, and no NUL")
    if options.check is not None and not options.check.strip():
        raise SubClaudeError("usage", "the check is empty, so it could never fail; give a command")
    if (options.check_retries or 0) > limits.CHECK_RETRIES:
        raise SubClaudeError("limit", f"a failed check is fed back at most {limits.CHECK_RETRIES} times")
    if any(not name or "=" in name for name in options.env):
        raise SubClaudeError("usage", "--env takes NAME=VALUE")
    if options.name is not None and not 0 < len(options.name) <= limits.NAME_CHARACTERS:
        raise SubClaudeError("limit", f"a name has 1 to {limits.NAME_CHARACTERS} characters")
    if options.profiles == (routing.AUTO,):
        job.routed, options = bool(call.daemon.config.read().profiles), msgspec.structs.replace(options, profiles=())
    job.extra_env = call.keep_env(options.env)
    job.options = msgspec.structs.replace(options, env={})


def _check_prompt(call: Call, prompt: Prompt) -> None:
    if len(prompt.text.encode()) > limits.PROMPT_BYTES:
        raise SubClaudeError(
            "limit", f"a prompt may be at most {limits.PROMPT_BYTES // 2**20} MiB; name a file instead"
        )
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
