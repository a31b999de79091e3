"""The jobs. Every change of state goes through here, to be stored, logged and announced in that order."""

import contextlib
import logging
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from weakref import WeakValueDictionary

from sub_claude.changes import Signal
from sub_claude.core.job import Failure, Job, Prompt, State, Turn
from sub_claude.daemon.store import Store
from sub_claude.daemon.vault import Vault
from sub_claude.errors import UNKNOWN_JOB, SubClaudeError

EVERYONE = ""

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self, store: Store, environments: Vault) -> None:
        self.store, self._environments = store, environments
        self.active = {job.id: job for job in store.jobs("active ORDER BY seq")}
        # Whoever holds a job holds the same object as everyone else.
        self._known: WeakValueDictionary[str, Job] = WeakValueDictionary(self.active)
        self._unsaved: dict[str, Job] = {}
        self._open_blocks = 0
        self._signals: WeakValueDictionary[str, Signal] = WeakValueDictionary()

    def signal(self, subject: str) -> Signal:
        """For a job's id, a caller, or EVERYONE."""
        return self._signals.setdefault(subject, Signal())

    def announce(self, *subjects: str) -> None:
        for subject in subjects:
            if signal := self._signals.get(subject):
                signal.notify()

    def where(self, condition: str, *values: object) -> list[Job]:
        return [self._known.setdefault(job.id, job) for job in self.store.jobs(condition, *values)]

    def get(self, job_id: str) -> Job | None:
        return self._known.get(job_id) or next(iter(self.where("id = ?", job_id)), None)

    def resolve(self, reference: str, caller: str, pool: str) -> Job:
        """By name (this project's before others', then the caller's, then the newest), or by an id's start."""
        if named := self.where(
            "name = ? ORDER BY pool = ? DESC, caller = ? DESC, seq DESC LIMIT 1", reference, pool, caller
        ):
            return named[0]
        is_prefix = re.fullmatch("[0-9a-f]{1,7}", reference)
        matches = self.where("id >= ? AND id < ? LIMIT 2", reference, reference + "g") if is_prefix else []
        if len(matches) > 1:
            raise SubClaudeError("unknown_id", f"several job IDs start with {reference}; give more of it")
        if not matches:
            raise SubClaudeError("unknown_id", f"{UNKNOWN_JOB} {reference!r}; see `sub-claude list --all`")
        return matches[0]

    def with_descendants(self, jobs: Iterable[Job]) -> list[Job]:
        found = {job.id: job for job in jobs}
        unvisited = list(found)
        while unvisited:
            for child in self.where("parent = ? ORDER BY seq", unvisited.pop()):
                if child.id not in found:
                    found[child.id] = child
                    unvisited.append(child.id)
        return list(found.values())

    def new_id(self) -> str:
        while self.get(job_id := secrets.token_hex(4)):
            pass
        return job_id

    def add_turn(self, job: Job, after: Job, prompt: Prompt, env: dict[str, str], key: str | None) -> None:
        """Stores a prompt together with `after`, the job as it is with that prompt. If that fails, nothing changes."""
        environment = self._environments.put(env)
        after.updated_at = time.time()
        try:
            with self.store.all_or_nothing():
                self.store.put_job(after)
                self.store.put_turn(job.id, Turn(number=after.turns, environment=environment))
                self.store.put_prompt(job.id, after.turns, prompt, key)
                if after.turn == after.turns:  # One that waits behind another has its event when that has ended.
                    self._add_event(after, "queued")
        except BaseException:
            self._environments.release(environment)
            raise
        for name in job.__struct_fields__:
            setattr(job, name, getattr(after, name))
        self.active[job.id] = self._known[job.id] = job
        self.announce(job.id, job.caller, EVERYONE)

    def change(self, job: Job, state: State) -> None:
        job.move_to(state)
        job.updated_at = time.time()
        if job.ended:
            self.active.pop(job.id, None)
        else:
            self.active[job.id] = job
        log.info("job %s: %s%s", job.id, state, f" ({job.error.code})" if job.error else "")
        self._add_event(job, state)
        self.save(job)
        self.announce(job.id, job.caller, EVERYONE)

    def save(self, job: Job) -> None:
        if self._known.get(job.id) is not job:  # Forgotten meanwhile.
            return
        self.store.put_job(job)
        self._unsaved[job.id] = job  # Until it is committed, the only true copy must not be dropped and read again.
        self._commit()

    @contextlib.contextmanager
    def one_commit(self) -> Iterator[None]:
        """For many changes in a row. The block must not await, so that nobody hears of one before it is stored."""
        self._open_blocks += 1
        try:
            yield
        finally:
            self._open_blocks -= 1
            self._commit()

    def _commit(self) -> None:
        if self._unsaved and not self._open_blocks:
            self.store.commit()
            if not self.store.trouble:
                self._unsaved.clear()

    def note(self, job: Job, text: str) -> None:
        job.notes = [*job.notes, text]
        self._add_event(job, "note", note=text)
        self.announce(job.id, EVERYONE)

    def close_turn(
        self, job: Job, number: int, state: State, response: str | None = None, error: Failure | None = None
    ) -> None:
        try:
            stored = self.store.turn(job.id, number)
            self._environments.release(stored.environment)
            response = stored.response if response is None else response  # Kept there while it was being verified.
        except SubClaudeError:
            log.warning("job %s: turn %d is unreadable", job.id, number)
        is_current = number == job.turn
        notes = job.notes if is_current else []
        turn = Turn(number=number, state=state, response=response, error=error, notes=notes)
        turn.check, turn.review = (job.check, job.review) if is_current else (None, None)
        self.store.put_turn(job.id, turn)
        if is_current:
            job.error, job.unread = error, True
            self.change(job, state)
        else:
            job.followups = [other for other in job.followups if other != number]
            self.save(job)
            self.announce(job.id)

    def forget(self, jobs: Iterable[Job]) -> None:
        ids = [job.id for job in jobs]
        with self.store.all_or_nothing():
            for job_id in ids:
                self.store.forget(job_id)
        for job_id in ids:
            self._known.pop(job_id, None)

    def _add_event(self, job: Job, event: str, **details: object) -> None:
        about = {"id": job.id, "turn": job.turn, "parent": job.parent, "caller": job.caller, "profile": job.profile}
        details |= {name: value for name in ("error", "request", "limit") if (value := getattr(job, name))}
        self.store.add_event({"time": time.time(), "event": event, **about, **details})
