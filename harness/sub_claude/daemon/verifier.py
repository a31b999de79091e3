"""What comes between a worker's answer and the end of its turn: the check, the review, and retiring by itself."""

import contextlib

import trio
from msgspec.structs import replace

from sub_claude.claude.accounts import SECRET_VARIABLES
from sub_claude.claude.environment import SLOT_TOKEN
from sub_claude.core import work
from sub_claude.core.job import STOPPED_WITH_DAEMON, Failure, Job, Prompt
from sub_claude.daemon import reviews
from sub_claude.errors import SubClaudeError, explained
from sub_claude.fleet import checks, git, worktrees
lazy from sub_claude.daemon.slot import Slot
lazy from sub_claude.daemon.state import Daemon
lazy from sub_claude.daemon.turns import TurnRunner


class Verifier:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._concluding: dict[str, tuple[Job, int]] = {}

    def is_judging(self, slot: Slot) -> bool:
        """Whether its job has answered, and waits for its check or review."""
        tracker = slot.runner and slot.runner.tracker
        if slot.job is None or slot.job.state != "processing":
            return False
        return slot.job.id in self._concluding or bool(slot.job.options.check and tracker and tracker.ending)

    async def verify(self, slot: Slot, runner: TurnRunner, answer: str) -> None:
        """The job keeps its slot through the check, so the pool's size bounds checks too, and frees it for a review."""
        job, pools = runner.job, self._daemon.pools
        if slot.runner is not runner:
            return
        self._keep_claim(job, answer)
        slot.awaits_status_line = True
        if job.options.check:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._check, slot, job, job.options.check, nursery.cancel_scope)
                await slot.changed.until(lambda: runner.stop_reason)
                nursery.cancel_scope.cancel()
        if slot.runner is not runner:
            return
        slot.rest()
        slot.is_painting = True
        if runner.stop_reason:
            pools.end_turn(job, "stopped", error=runner.stop_reason)
        elif job.check is None or job.check.passed:
            self._concluding[job.id] = job, job.turn
            self._daemon.nursery.start_soon(self._conclude, job, job.turn, slot.launch.caller_env)
            pools.dispatch()
        elif job.check.attempt <= (job.options.check_retries or 0):
            self._feed_back(job, job.check)
        else:
            pools.end_turn(job, "error", error=Failure("check_failed", work.describe_failure(job.check)))

    def wind_down(self) -> None:
        for job, turn in list(self._concluding.values()):
            if not job.has_ended_turn(turn):
                self._daemon.pools.end_turn(job, "stopped", error=STOPPED_WITH_DAEMON)
        reviews.abandon_all(self._daemon)

    def _keep_claim(self, job: Job, answer: str | None) -> None:
        """It becomes the turn's response however the turn ends, also by a crash."""
        store = self._daemon.store
        store.put_turn(job.id, replace(store.turn(job.id, job.turn), response=answer))
        store.commit()

    async def _check(self, slot: Slot, job: Job, command: str, waiting: trio.CancelScope) -> None:
        commit, dirty = None, False
        with contextlib.suppress(SubClaudeError, OSError):  # The report says what is wrong with the repository.
            if found := await self._daemon.worktrees.inspect(job, slot.launch.caller_env):
                commit, dirty = found.head, bool((await found.status()).uncommitted)
        time_limit = job.options.check_timeout or work.DEFAULT_CHECK_SECONDS
        result = await checks.run_check(command, job.cwd, self._check_env(slot, job), time_limit)
        if slot.job is job:
            job.check = replace(result, commit=commit, dirty=dirty, attempt=job.check.attempt + 1 if job.check else 1)
            self._daemon.ledger.save(job)
        waiting.cancel()

    def _check_env(self, slot: Slot, job: Job) -> dict[str, str]:
        """It runs the worker's code, so it gets no key, and the slot's token makes it a worker in our eyes."""
        hidden = SECRET_VARIABLES | {profile.key_env for profile in self._daemon.pools.config().profiles.values()}
        env = {name: value for name, value in slot.launch.caller_env.items() if name not in hidden}
        env |= slot.launch.options.env | {SLOT_TOKEN: slot.token}
        return git.unbound(env) if job.worktree else env

    def _feed_back(self, job: Job, check: work.Check) -> None:
        """Within the same turn, so that whoever waits for it gets the last word."""
        self._keep_claim(job, None)
        self._daemon.store.put_prompt(job.id, job.turn, Prompt(work.feedback(check)), None)
        job.sent, job.interrupted, job.setbacks = False, False, 0
        count = f"{check.attempt} of {job.options.check_retries}"
        self._daemon.ledger.note(job, f"its check {check.outcome}, and the worker is told so ({count})")
        self._daemon.pools.enqueue(job, first=True)

    async def _conclude(self, job: Job, turn: int, env: dict[str, str]) -> None:
        daemon, failure = self._daemon, None
        try:
            if job.options.review and not job.has_ended_turn(turn):
                await reviews.review(daemon, job, job.options.review, env)
            if not job.has_ended_turn(turn) and daemon.pools.config().fleet.retire == "auto":
                await self._retire(job, env)
        except Exception as error:
            known = explained(error)
            failure = Failure(known.code, known.message)
        if self._concluding.get(job.id) == (job, turn):
            del self._concluding[job.id]
        if not job.has_ended_turn(turn):
            daemon.pools.end_turn(job, "error" if failure else "finished", error=failure)

    async def _retire(self, job: Job, env: dict[str, str]) -> None:
        if job.worktree is None or job.check is None or job.followups:
            return
        if job.check.dirty or job.check.commit is None:
            said = "its worktree stays: the check ran with uncommitted files"
        elif job.review and job.review.verdict != "approve":
            said = "its worktree stays: the review did not approve"
        else:
            try:
                retired = await self._daemon.worktrees.retire(job, env, checked=job.check.commit)
                lost = f"; these ignored files went with it: {worktrees.some_of(retired['ignored'])}"
                said = f"its worktree was retired, and the branch {retired['branch']} stays"
                said += lost if retired["ignored"] else ""
            except SubClaudeError as error:
                said = error.message
        self._daemon.ledger.note(job, said)
