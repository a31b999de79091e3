"""Jobs that hold no slot because they cannot start: out of quota, or waiting for a sign-in or for trust."""

import math
import secrets
import time

import msgspec

from sub_claude.core import routing
from sub_claude.core.job import Job, Limit, Request
from sub_claude.errors import SubClaudeError
lazy from sub_claude.daemon.state import Daemon


def describe_limit(limit: Limit) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(limit.retry_at))
    timing = f"resets at {when}" if limit.resets_at else f"the reset time is unknown; next try at {when}"
    return f"out of quota ({limit.reason}); {timing}"


class Parking:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self.jobs: dict[str, Job] = {}
        self.next_at = math.inf

    def add(self, job: Job, route: routing.Route) -> None:
        ledger, pools = self._daemon.ledger, self._daemon.pools
        if isinstance(route, Limit) and job.options.on_limit == "fail":
            pools.give_up(job, SubClaudeError("out_of_quota", describe_limit(route)))
            return
        pools.withdraw(job)
        self.jobs[job.id] = job
        if isinstance(route, Limit):
            job.limit = route
            self.next_at = min(self.next_at, route.retry_at)
            ledger.change(job, "limited")
        elif isinstance(route, routing.NeedsUser):
            lines = [f"profile {name}: {self.how_to_mend(name)}" for name in route.failures]
            lines = [
                f"{line} ({failure.message})" for line, failure in zip(lines, route.failures.values(), strict=True)
            ]
            self.add_blocked(job, Request(id=secrets.token_hex(3), kind="sign_in", text="\n".join(lines)))

    def add_blocked(self, job: Job, request: Request) -> None:
        self.jobs[job.id], job.request = job, request
        self._daemon.ledger.change(job, "blocked")

    def trust(self, folder: str) -> None:
        """The user has trusted it, which answers for every job that is on its way there."""
        for job in [job for job in self._daemon.ledger.active.values() if job.cwd == folder]:
            job.options = msgspec.structs.replace(job.options, trust=True)
            self._daemon.ledger.save(job)
        self._daemon.pools.reconsider()

    def how_to_mend(self, name: str) -> str:
        profile = self._daemon.pools.config().profiles.get(name)
        if profile and profile.base_url:
            return f"check its key and balance, then run `sub-claude profile login {name}`"
        return f"run `sub-claude profile login {name}`"

    def profiles_in_need(self, job: Job) -> list[str]:
        route = self._daemon.pools.route(job, self._daemon.pools.survey())
        return list(route.failures) if isinstance(route, routing.NeedsUser) else []

    def remove(self, job: Job) -> None:
        self.jobs.pop(job.id, None)

    def release(self, everything: bool = False) -> None:
        """Queues the jobs whose time has come, oldest first. Any that still cannot run will be parked again."""
        now = time.time()
        if not everything and now < self.next_at:
            return
        due = [job for job in self.jobs.values() if everything or (job.limit and job.limit.retry_at <= now)]
        for job in sorted(due, key=lambda job: job.created_at, reverse=True):
            self.remove(job)
            self._daemon.pools.enqueue(job, first=True)
        self.next_at = min((job.limit.retry_at for job in self.jobs.values() if job.limit), default=math.inf)
