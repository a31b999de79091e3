"""The worktrees of jobs: each is made together with its job, and retired only when nothing runs in it."""

import contextlib
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from typing import Any

import msgspec
import trio

from sub_claude.claude.environment import SLOT_TOKEN
from sub_claude.core import work
from sub_claude.core.job import Job
from sub_claude.core.work import Baseline, Worktree
from sub_claude.errors import SubClaudeError
from sub_claude.fleet import checkout, worktrees
from sub_claude.fleet.checkout import Checkout
lazy from sub_claude.daemon.state import Daemon

_UNBORN = "unborn_worktree"


class Worktrees:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._folder = os.path.realpath(os.path.join(daemon.home, "worktrees"))
        # Git trips over a worktree that another git has half made or half removed.
        self._turns: dict[str, trio.StrictFIFOLock] = defaultdict(trio.StrictFIFOLock)
        self._retiring: set[str] = set()

    def holds(self, directory: str) -> bool:
        return _is_within(directory, self._folder)

    def require_usable(self, job: Job) -> None:
        if job.worktree and job.worktree.retired_at is not None:
            raise SubClaudeError(
                "refused",
                f"job {job.id} was retired, so it has no directory to run in; its work is on the branch "
                f"{job.worktree.branch}, and a new job can go on from there",
            )
        if any(_is_within(job.cwd, path) for path in self._retiring):
            raise SubClaudeError("refused", f"the worktree at {job.cwd} is being retired")

    @contextlib.asynccontextmanager
    async def preparing(self, job: Job, env: dict[str, str], is_repeat: Callable[[], object]) -> AsyncIterator[None]:
        """Gives a new job its baseline and worktree. Unless the block stores the job, nothing of them is left."""
        if not job.options.worktree:
            if job.options.check or job.options.review:
                job.baseline = await checkout.take_baseline(job.cwd, env)
            yield
            return
        store, slug = self._daemon.store, work.slug(job.options.name or job.title)
        env = env | {SLOT_TOKEN: f"{self._daemon.marker}git"}  # So that the next daemon ends it, should this one die.
        async with self._turns[job.pool]:
            if is_repeat():
                yield
                return
            source = await worktrees.source_of(job.cwd, env)
            branch = await worktrees.free_branch(source, env, slug)
            job.worktree = Worktree(path=os.path.join(self._folder, f"{slug}-{job.id}"), branch=branch)
            with store.all_or_nothing():
                store.put_record(_UNBORN, job.id, (source, job.worktree))
            try:
                job.origin = job.cwd
                job.baseline, job.cwd = await worktrees.create(source, job.worktree, job.origin, env)
                if left_out := await worktrees.include_ignored(source.top, job.worktree.path, env):
                    why = "only uncommitted rules ignore them, so the worker could commit them; commit your .gitignore"
                    job.notes = [f"{worktrees.some_of(left_out)} not copied into the worktree: {why}"]
                yield
            finally:
                await self._settle(job.id, source, job.worktree, env)

    async def recover(self) -> None:
        for job_id, (source, worktree) in self._daemon.store.records(_UNBORN, tuple[Baseline, Worktree]).items():
            await self._settle(job_id, source, worktree, dict(os.environ))

    async def _settle(self, job_id: str, source: Baseline, worktree: Worktree, env: dict[str, str]) -> None:
        if self._daemon.ledger.get(job_id) is None:
            with trio.CancelScope(shield=True):
                await worktrees.undo_creation(source, worktree, env)
        self._daemon.store.drop_record(_UNBORN, job_id)
        self._daemon.store.commit()

    async def inspect(self, job: Job, env: dict[str, str]) -> Checkout | None:
        """None outside git."""
        baseline = job.baseline or await checkout.baseline_in_hindsight(job.cwd, env, job.created_at)
        worktree = job.worktree
        if baseline and worktree and (worktree.retired_at is not None or not os.path.lexists(worktree.path)):
            return await Checkout.remains(baseline, env, worktree.branch, worktree.retired_at)
        return await Checkout.open(baseline, env) if baseline else None

    async def retire(
        self, job: Job, env: dict[str, str], dry_run: bool = False, checked: str | None = None
    ) -> dict[str, Any]:
        """`checked` is the commit that has just passed its check, for a job that is ending and retires by itself."""
        if (worktree := job.worktree) is None:
            raise SubClaudeError("refused", f"job {job.id} has no worktree")

        async def look() -> tuple[Checkout, list[str]]:
            self._require_unused(job, worktree.path, is_ending=checked is not None)
            found = await self.inspect(job, env)
            assert found
            if checked and found.head != checked:
                raise SubClaudeError("refused", "its last commit is not the one that passed the check")
            ignored = await worktrees.require_nothing_to_lose(found, worktree)
            self._require_unused(job, worktree.path, is_ending=checked is not None)
            return found, ignored

        try:
            async with self._turns[job.pool]:
                found, ignored = await look()
                if not dry_run:
                    self._retiring.add(worktree.path)
                    try:
                        await self._end_slots(worktree.path)
                        found, ignored = await look()  # What ran there could write until now.
                        with trio.CancelScope(shield=True):
                            await worktrees.remove(found)
                    finally:
                        self._retiring.remove(worktree.path)
                    job.worktree = msgspec.structs.replace(worktree, retired_at=found.head or "")
                    self._daemon.ledger.save(job)
        except SubClaudeError as error:
            raise SubClaudeError(error.code, f"job {job.id} was not retired: {error.message}") from None
        return {"id": job.id, **(describe(job) or {}), "ignored": ignored}

    def _require_unused(self, job: Job, path: str, is_ending: bool) -> None:
        if job.worktree and job.worktree.retired_at is not None:
            raise SubClaudeError("refused", "its worktree has been removed already")
        for other in self._daemon.ledger.active.values():
            if _is_within(other.cwd, path) and not (other is job and is_ending and not job.followups):
                who = "it" if other is job else f"job {other.id}, in its worktree,"
                raise SubClaudeError("refused", f"{who} is still running ({other.state}); wait for it, or stop it")
        if any(state.viewers and _is_within(slot.launch.cwd, path) for state, slot in self._daemon.pools.slots.items()):
            raise SubClaudeError("refused", "someone is attached to it")

    async def _end_slots(self, path: str) -> None:
        pools = self._daemon.pools
        with pools.batch():
            pools.retire_slots(lambda launch: _is_within(launch.cwd, path), "its worktree is retired")
            inside = [slot for slot in pools.slots.values() if _is_within(slot.launch.cwd, path)]
            for slot in inside:
                if slot.job and slot.job.id in pools.loads:
                    pools.give_up(slot.job, SubClaudeError("refused", f"the worktree at {path} is being retired"))
                slot.close("its worktree is retired")
        await pools.changed.until(lambda: not any(slot.state in pools.slots for slot in inside))


def describe(job: Job) -> dict[str, Any] | None:
    if job.worktree is None:
        return None
    return {"path": job.worktree.path, "branch": job.worktree.branch, "retired": job.worktree.retired_at is not None}


def describe_leftover(job: Job) -> str | None:
    """For a job that is being forgotten."""
    if job.worktree is None or not os.path.lexists(job.worktree.path):
        return None
    return (
        f"the worktree of job {job.id} stays at {job.worktree.path}, on the branch {job.worktree.branch}; "
        "`git worktree remove` removes it"
    )


def _is_within(directory: str, top: str) -> bool:
    return f"{directory}/".startswith(f"{top}/")
