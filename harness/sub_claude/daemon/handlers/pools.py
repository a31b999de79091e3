"""The pool commands."""

from typing import Any

import msgspec

from sub_claude import protocol
from sub_claude.core import limits, routing
from sub_claude.core.job import Options
from sub_claude.core.scheduler import PoolSettings
from sub_claude.daemon.accounts import needs_of
from sub_claude.daemon.call import Call
from sub_claude.daemon.drafts import draft_job
from sub_claude.daemon.handlers.registry import handles
from sub_claude.daemon.pool_views import describe_pool, pool_id
from sub_claude.daemon.residence import forget_jobs
from sub_claude.daemon.state import Daemon
from sub_claude.errors import SubClaudeError

NOT_WARM = "a SessionStart hook matches only one of `startup` and `clear`; let it match both, for faster starts"


def _existing(call: Call) -> str:
    if call.project not in call.daemon.pools.settings:
        raise SubClaudeError("refused", f"{call.project} has no pool; `sub-claude pool init` or `start` makes one")
    return call.project


@handles(protocol.PoolInit)
async def init(call: Call, request: protocol.PoolInit) -> object:
    call.require_user("change a pool")
    daemon, pools, key = call.daemon, call.daemon.pools, call.project
    if (request.size or 0) > limits.POOL_SIZE:
        raise SubClaudeError("limit", f"a pool has at most {limits.POOL_SIZE} slots")
    before = pools.settings.get(key, PoolSettings())
    given = {name: getattr(request, name) for name in ("size", "idle_timeout", "ttl", "pressure_threshold")}
    # Trust is given once, to this directory: as a default it would reach every repository below it.
    defaults = msgspec.structs.replace(request.options.over(before.defaults), env={}, name=None, trust=False)
    extra_env = daemon.extra_envs.get(before.extra_env) | request.options.env
    settings = msgspec.structs.replace(
        before,
        **{name: value for name, value in given.items() if value is not None},
        sized_by_user=before.sized_by_user or request.size is not None,
        defaults=defaults,
        extra_env=call.keep_env(extra_env),
    )
    model = await draft_job(call, Options(trust=request.options.trust), settings)
    config = daemon.config.read()
    profiles = routing.allowed_profiles(config, needs_of(model))
    launches = [daemon.accounts.launch(model, profile, call.job_env, config) for profile in profiles]
    if not all(launch.can_be_warm for launch in launches):
        await call.note(f"no slot is kept warm, since {NOT_WARM}")
    pools.configure(key, settings)
    call.cleanup.callback(daemon.extra_envs.sweep)  # A value that is replaced may be a secret.
    was_stopped, pool = key not in pools.running, pools.open(key)
    pool.failed_launches, pool.prestart_after, pools.templates[key] = 0, 0, launches
    pools.launch_errors.pop(key, None)
    for slot in pools.slots_in(key):
        if slot.state.phase in ("starting", "fresh") and slot.state.identity not in {new.identity for new in launches}:
            slot.close("the pool has new settings")
    trials = [pools.try_out(pool, launch) for launch in launches[:1] if not launch.can_be_warm]
    pools.dispatch()

    def is_settled() -> bool:
        # With nothing starting or closing, the scheduler has started all that it may.
        is_calm = not any(slot.state.phase in ("starting", "closing") for slot in pools.slots_in(key))
        return key in pools.launch_errors or is_calm

    await pools.changed.until(is_settled)
    for slot in trials:
        slot.close("no slot is kept warm")
        await pools.changed.until(lambda: slot.state not in pools.slots)  # noqa: B023
    if error := pools.launch_errors.pop(key, None):
        pools.templates.pop(key, None)
        is_unused = all(slot.job is None for slot in pools.slots_in(key))
        if was_stopped and is_unused and all(job.pool != key for job in daemon.ledger.active.values()):
            await _stop(daemon, key, "it could not start")
        raise SubClaudeError(error.code, f"the pool could not start: {error.message}")
    return describe_pool(daemon, key)


@handles(protocol.PoolResize)
async def resize(call: Call, request: protocol.PoolResize) -> object:
    _existing(call)
    return await init(call, protocol.PoolInit(size=request.size))


@handles(protocol.PoolStatus)
async def status(call: Call, request: protocol.PoolStatus) -> object:
    return describe_pool(call.daemon, _existing(call))


@handles(protocol.PoolList)
async def list_pools(call: Call, request: protocol.PoolList) -> object:
    return [describe_pool(call.daemon, key) for key in sorted(call.daemon.pools.settings)]


@handles(protocol.PoolStop)
async def stop(call: Call, request: protocol.PoolStop) -> object:
    call.require_user("stop a pool")
    await _stop(call.daemon, _existing(call))
    return describe_pool(call.daemon, call.project)


async def _stop(daemon: Daemon, key: str, why: str = "its pool was stopped") -> None:
    ending = daemon.pools.slots_in(key)
    daemon.pools.stop(key, why)
    await daemon.pools.changed.until(lambda: not any(slot.state in daemon.pools.slots for slot in ending))


async def _destroy(call: Call, key: str) -> dict[str, Any]:
    daemon = call.daemon
    await _stop(daemon, key)
    jobs = daemon.ledger.where("pool = ?", key)
    if key not in daemon.pools.running:  # Or someone has started a job there meanwhile.
        with daemon.store.all_or_nothing():
            daemon.store.drop_record("pool", key)
        daemon.pools.settings.pop(key, None)
    await forget_jobs(call, jobs)
    return {"id": pool_id(key), "project": key, "jobs": len(jobs)}


@handles(protocol.PoolDestroy)
async def destroy(call: Call, request: protocol.PoolDestroy) -> object:
    call.require_user("destroy a pool")
    keys = [key for key in call.daemon.pools.settings if request.all or request.pool in (key, pool_id(key))]
    if not keys and not request.all:
        raise SubClaudeError("unknown_id", f"there is no pool {request.pool!r}; see `sub-claude pool list`")
    return [await _destroy(call, key) for key in keys]


@handles(protocol.PoolGc)
async def collect(call: Call, request: protocol.PoolGc) -> object:
    call.require_user("forget pools")
    daemon = call.daemon
    in_use = {call.project, *daemon.pools.running, *(job.pool for job in daemon.ledger.active.values())}
    return [await _destroy(call, key) for key in list(daemon.pools.settings) if key not in in_use]
