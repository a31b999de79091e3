"""overview: everything that `top` shows, in one reply."""

import itertools
import time
from collections import Counter
from typing import Any

import trio

from sub_claude import protocol
from sub_claude.core.job import Job
from sub_claude.daemon import views
from sub_claude.daemon.call import Call
from sub_claude.daemon.handlers.registry import handles
from sub_claude.daemon.pool_views import describe_pool
from sub_claude.daemon.profile_views import describe_profile

WAITING_JOBS_SHOWN = 50  # Of each state.
ENDED_JOBS_SHOWN = 10
SECONDS_BETWEEN_FRAMES = 0.5


@handles(protocol.Overview)
async def overview(call: Call, request: protocol.Overview) -> object:
    """With `follow`, items are overviews."""
    while request.follow:
        await call.send(_overview(call))
        await trio.sleep(SECONDS_BETWEEN_FRAMES)
    return _overview(call)


def _overview(call: Call) -> dict[str, Any]:
    daemon, config = call.daemon, call.daemon.pools.config()
    active = daemon.ledger.active.values()

    def glance(job: Job) -> dict[str, Any]:
        return views.describe(daemon, job, with_response=False)

    def first(state: str) -> list[dict[str, Any]]:
        return [glance(job) for job in itertools.islice((j for j in active if j.state == state), WAITING_JOBS_SHOWN)]

    in_slots = sum(state.job is not None for state in daemon.pools.slots)
    ended = daemon.ledger.where(
        "NOT trimmed AND NOT active ORDER BY updated_at DESC LIMIT ?", ENDED_JOBS_SHOWN + in_slots
    )
    return {
        "time": time.time(),
        "jobs": Counter(job.state for job in active),
        "pools": [describe_pool(daemon, key) for key in sorted(daemon.pools.running)],
        "blocked": first("blocked"),
        "limited": first("limited"),
        "ended": [glance(job) for job in ended if not daemon.pools.slot_of(job)][:ENDED_JOBS_SHOWN],
        "profiles": [describe_profile(call, config, name) for name in config.profiles],
    }
