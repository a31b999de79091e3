"""The job that a caller would get: its own options over its pool's or its parent's, checked."""

import os
import time

import msgspec

from sub_claude.claude import accounts, executable
from sub_claude.core import limits, nesting, routing
from sub_claude.core.job import Job, Options
from sub_claude.core.scheduler import PoolSettings
from sub_claude.daemon import reviews
from sub_claude.daemon.accounts import needs_of
from sub_claude.daemon.call import Call
from sub_claude.daemon.state import Daemon
from sub_claude.errors import SubClaudeError


async def draft_job(call: Call, asked: Options, settings: PoolSettings | None = None) -> Job:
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
        options = asked.over(pool_defaults(daemon, job.pool, settings))
    apply_options(call, job, options)
    job.credential = daemon.accounts.credential_of(job, call.job_env)
    job.setup_env = accounts.setup_variables(call.job_env | options.env)
    routing.allowed_profiles(config, needs_of(job))
    reviews.require_allowed(config, job)
    await executable.check_version(job.executable, call.job_env)
    return job


def apply_options(call: Call, job: Job, options: Options) -> None:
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


async def draft_delegated(call: Call, asked: Options) -> tuple[Job, Options]:
    """For a task of the MCP server's, whose `auto` keeps to the pool's profiles and spares the main one.

    Also gives the options to start it with.
    """
    config = call.daemon.config.read()
    if asked.profiles not in ((), (routing.AUTO,)):
        return await draft_job(call, asked), asked
    named = () if call.worker else pool_defaults(call.daemon, call.project).profiles
    profiles = tuple(name for name in named if name != config.fleet.main) or named or (routing.AUTO,)
    job = await draft_job(call, asked := msgspec.structs.replace(asked, profiles=profiles))
    if config.fleet.main in routing.allowed_profiles(config, needs_of(job)) and len(config.profiles) > 1:
        raise SubClaudeError(
            "refused",
            f"the pool, workers and rules leave only the main profile, {config.fleet.main}, and `auto` never spends "
            "its quota; name it as the worker if the user wants that, or see `sub-claude fleet show`",
        )
    return job, asked


async def foresee(call: Call, asked: Options, is_delegated: bool) -> Job:
    """The draft that `Delegate` would make, or else `Start`."""
    return (await draft_delegated(call, asked))[0] if is_delegated else await draft_job(call, asked)


def pool_defaults(daemon: Daemon, pool: str, settings: PoolSettings | None = None) -> Options:
    """`settings` are for a pool that is about to get them."""
    settings = settings or daemon.pools.settings.get(pool, PoolSettings())
    return msgspec.structs.replace(settings.defaults, env=daemon.extra_envs.get(settings.extra_env))
