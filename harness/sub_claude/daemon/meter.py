"""Tokens and cost for each job."""

import logging

import trio

from sub_claude.claude import transcript
from sub_claude.core.job import Job
from sub_claude.errors import explained
lazy from sub_claude.daemon.state import Daemon

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")

log = logging.getLogger(__name__)


class Meter:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    async def count(self, job: Job) -> None:
        """Reads only what the transcript has gained, so a turn costs the same however long the conversation is."""
        try:
            await self._count(job)
        except Exception as error:  # One job's transcript must not end its slot, or the daemon.
            log.warning("job %s: its usage was not counted: %s", job.id, explained(error).message)

    async def _count(self, job: Job) -> None:
        before = job.counted
        if job.transcript is None:
            return
        reading = await trio.to_thread.run_sync(transcript.read_usage, job.transcript, before)
        if job.counted is not before or reading.counted == before:  # Another count was quicker, or nothing is new.
            return
        job.counted, job.has_thinking = reading.counted, job.has_thinking or reading.has_thinking
        for name in _TOKENS:
            setattr(job.usage, name, getattr(job.usage, name) + getattr(reading.added, name))
        self.set_cost(job, reading.added.cost_usd)
        self._daemon.ledger.save(job)

    def set_cost(self, job: Job, total: float | None) -> None:
        """`total` is Claude Code's figure for the job's current session, which it carries across resumes."""
        known = job.usage.cost_usd or 0
        if total is not None and job.earlier_cost + total >= known:
            job.usage.cost_usd = job.earlier_cost + total
            account = self._daemon.accounts.key_of(job, job.profile or "")
            self._daemon.accounts.health(account).cost_usd += job.usage.cost_usd - known
            self._daemon.accounts.save(account)
