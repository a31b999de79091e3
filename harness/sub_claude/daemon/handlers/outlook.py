"""What a client asks before it chooses among several daemons. None of it takes a result or starts a job."""

import os
from collections import Counter

from sub_claude import protocol, wire
from sub_claude.core import routing
from sub_claude.core.scheduler import PoolSettings
from sub_claude.daemon.accounts import needs_of
from sub_claude.daemon.call import Call
from sub_claude.daemon.drafts import foresee
from sub_claude.daemon.handlers.registry import handles
from sub_claude.daemon.unread import mark_unread, news_signal, next_up
from sub_claude.errors import SubClaudeError
from sub_claude.fleet.project import top_level


@handles(protocol.Whoami)
async def whoami(call: Call, request: protocol.Whoami) -> object:
    return {"caller": call.caller, "is_worker": call.worker is not None}


@handles(protocol.Room)
async def room(call: Call, request: protocol.Room) -> object:
    daemon, config, cwd = call.daemon, call.daemon.config.read(), call.origin.cwd
    settings = daemon.pools.settings.get(call.project, PoolSettings())
    working = [job for job in daemon.ledger.active.values() if job.state in ("queued", "processing")]
    jobs = sum(job.pool == call.project for job in working)
    processes = max(config.fleet.max_processes, settings.size if settings.sized_by_user else 0)
    free, obstacle, has_quota = max(min(settings.size - jobs, processes - len(working)), 0), None, False
    allowed, tags = None, request.options.over(settings.defaults).tags
    rules = routing.binding_rules(config, tags, (cwd, call.project))
    try:
        draft = await foresee(call, request.options, request.delegated)
        reviewers = [draft.options.review] if draft.options.review else []  # A rule binds whoever sees the code.
        allowed = routing.allowed_profiles(config, needs_of(draft)) + reviewers
        running = Counter(job.profile or "" for job in working if job.state == "processing")
        route = daemon.accounts.route(draft, config, running, ())
        has_quota = isinstance(route, routing.Chosen | routing.Later)
        is_at_max_jobs = isinstance(route, routing.Later) and route.at == float("inf")
        free = free if has_quota and not is_at_max_jobs else 0
    except SubClaudeError as error:
        obstacle = error.message
    return {
        "version": wire.VERSION,
        "profiles": list(config.profiles),
        "cwd": cwd,
        "is_checkout": os.path.isdir(cwd) and os.path.exists(os.path.join(top_level(cwd), ".git")),
        "size": settings.size,
        "jobs": jobs,
        "free": free,
        "has_quota": has_quota,
        "obstacle": obstacle,
        "allowed": allowed,
        "rules": [rule.profiles for rule in rules],
    }


@handles(protocol.Watch)
async def watch(call: Call, request: protocol.Watch) -> object:
    wait = protocol.Wait(scope=request.scope, on_limit=request.on_limit)
    changed, told = news_signal(call, wait), dict[str, str | None]()

    def now() -> dict[str, str | None]:
        standing, job = next_up(call, wait)
        return {"standing": standing, "job": job.id if job else None}

    while True:
        await changed.until(lambda: now() != told)
        await call.send(told := now())


@handles(protocol.MarkRead)
async def mark_read(call: Call, request: protocol.MarkRead) -> object:
    mark_unread(call, call.find(request.job), request.turn, False)
    return None
