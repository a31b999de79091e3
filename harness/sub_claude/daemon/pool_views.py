"""Pools as clients see them."""

import hashlib
import itertools
import os
import time
from typing import Any

from sub_claude.daemon import views
from sub_claude.daemon.state import Daemon

QUEUED_JOBS_SHOWN = 50


def pool_id(key: str) -> str:
    return hashlib.sha256(os.fsencode(key)).hexdigest()[:8]


def describe_pool(daemon: Daemon, key: str) -> dict[str, Any]:
    settings, pool, now = daemon.pools.settings[key], daemon.pools.running.get(key), time.time()
    queue = [
        job for job in map(daemon.ledger.get, itertools.islice(pool.queue if pool else (), QUEUED_JOBS_SHOWN)) if job
    ]
    slots = [
        {
            "slot": slot.number,
            "state": slot.state.phase,
            "pid": slot.pid,
            "profile": slot.launch.profile_name or None,
            "cwd": slot.launch.cwd,
            "job": slot.job and views.describe(daemon, slot.job, with_response=False),
            "pinned_for": max(round(slot.state.pinned_until - now), 0),
            "viewers": slot.state.viewers,
        }
        for slot in daemon.pools.slots_in(key)
    ]
    return {
        "id": pool_id(key),
        "project": key,
        "state": "running" if pool else "stopped",
        **{name: getattr(settings, name) for name in ("size", "idle_timeout", "ttl", "pressure_threshold", "defaults")},
        "slots": slots,
        "queued": len(pool.queue) if pool else 0,
        "queue": [{"id": job.id, "prompt": job.title} for job in queue],
        "parked": sum(job.pool == key for job in daemon.pools.parking.jobs.values()),
    }
