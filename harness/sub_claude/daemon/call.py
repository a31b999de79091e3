"""What a handler knows of the request's sender, and its way to speak to them before the result."""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import msgspec
import trio

from sub_claude.claude.environment import inheritable
from sub_claude.core.job import Job
from sub_claude.core.nesting import refuse_worker
from sub_claude.fleet.project import project_of
from sub_claude.protocol import Origin, Scope
lazy from sub_claude.daemon.slot import Slot
lazy from sub_claude.daemon.state import Daemon

Send = Callable[[bytes], Awaitable[None]]


@dataclass
class Call:
    daemon: Daemon
    origin: Origin
    caller: str
    worker: Slot | None  # The slot that the caller runs in.
    send_frame: Send
    frames: trio.MemoryReceiveChannel[bytes]
    undo: Callable[[], None] = lambda: None

    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def keep_env(self, env: dict[str, str]) -> str | None:
        """The name of a file with these variables. It outlasts this call only if a job or pool then names it."""
        name = self.daemon.extra_envs.put(env) if env else None
        self.cleanup.callback(self.daemon.extra_envs.release, name)
        return name

    async def note(self, text: str) -> None:
        await self.send_frame(msgspec.json.encode({"note": text}))

    async def send(self, item: object) -> None:
        await self.send_frame(msgspec.json.encode({"item": item}))

    @functools.cached_property
    def project(self) -> str:
        return project_of(self.origin.cwd)

    @property
    def parent(self) -> Job | None:
        return self.worker.resident if self.worker else None

    @property
    def job_env(self) -> dict[str, str]:
        """A worker's jobs get what its own was given: it cannot add to that, and its tools may not see all of it."""
        return self.worker.launch.caller_env if self.worker else inheritable(self.origin.env)

    def require_user(self, action: str) -> None:
        if self.worker:
            raise refuse_worker(action)

    def find(self, reference: str) -> Job:
        ledger = self.daemon.ledger
        return ledger.get(reference) or ledger.resolve(reference, self.caller, self.project)

    def find_to_steer(self, reference: str) -> Job:
        job = self.find(reference)
        if not self.may_steer(job):
            raise refuse_worker(f"steer job {job.id}, which it did not start")
        return job

    def may_steer(self, job: Job) -> bool:
        above: Job | None = job
        while self.parent and above and above.parent != self.parent.id and not above.is_review:
            above = self.daemon.ledger.get(above.parent) if above.parent else None
        # A review hangs below the job that it judges, and has rights that the user gave, not that job.
        return self.parent is None or (above is not None and not above.is_review)

    def jobs_to_steer(self, scope: Scope) -> list[Job]:
        """`all` is this project's pool."""
        ledger = self.daemon.ledger
        if scope == "all":
            self.require_user("act on the whole pool")
            return ledger.where("pool = ? ORDER BY seq", self.project)
        own = ledger.where("caller = ? ORDER BY seq", self.caller)
        return ledger.with_descendants(own) if scope == "tree" else own
