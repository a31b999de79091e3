"""Carries out the scheduler's decisions: queues jobs, starts and ends slots, and parks jobs that have no quota."""

import contextlib
import functools
import itertools
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

import trio

from sub_claude.changes import Signal
from sub_claude.core import routing, scheduler
from sub_claude.core.config import Config
from sub_claude.core.job import Failure, Job, State
from sub_claude.core.scheduler import PoolSettings, PoolState, SlotState, Waiting
from sub_claude.daemon.accounts import Launch, needs_of
from sub_claude.daemon.parking import Parking
from sub_claude.daemon.slot import Slot
from sub_claude.errors import CannotWrite, SubClaudeError, explained
lazy from sub_claude.daemon.state import Daemon

LONGEST_SLEEP = 60  # Deadlines are wall-clock times, and a laptop may have slept through ours.
SECONDS_TO_PAUSE = 2

log = logging.getLogger(__name__)


@dataclass
class Load:
    """A wish to have an ended job in a slot, to look at it or type into it."""

    job: Job
    env: dict[str, str]
    error: SubClaudeError | None = None


@dataclass
class _Pass:
    """What one look at the queues has found out."""

    config: Config
    running: Counter[str]
    warm: set[str]
    routes: dict[tuple[object, ...], routing.Route] = field(default_factory=dict)
    launches: dict[str, tuple[Launch, str]] = field(default_factory=dict)
    aside: list[tuple[Job, routing.Route | SubClaudeError]] = field(default_factory=list)


class Pools:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self.settings = daemon.store.records("pool", PoolSettings)  # Of stopped pools too.
        self.running: dict[str, PoolState] = {}
        self.slots: dict[SlotState, Slot] = {}
        self.templates: dict[str, list[Launch]] = {}  # What each pool starts ahead of need.
        self.launch_errors: dict[str, SubClaudeError] = {}
        self.loads: dict[str, Load] = {}
        self.unwritten: set[str] = set()
        self.parking = Parking(daemon)
        self.changed = Signal()
        self.paused_by: CannotWrite | None = None
        self._paused_until = math.inf
        self._config = Config()
        self._batches = 0
        self._alarm = trio.CancelScope()
        self._wake_at = math.inf

    def configure(self, key: str, settings: PoolSettings) -> None:
        with self._daemon.store.all_or_nothing():
            self._daemon.store.put_record("pool", key, settings)
        self.settings[key] = settings
        if key in self.running:
            self.running[key].settings = settings

    def open(self, key: str) -> PoolState:
        if key not in self.settings:
            self.settings[key] = PoolSettings()
            self._daemon.store.put_record("pool", key, self.settings[key])
        pool = self.running.setdefault(key, PoolState(key, self.settings[key]))
        pool.last_active = time.time()
        return pool

    def slots_in(self, key: str) -> list[Slot]:
        return sorted((slot for slot in self.slots.values() if slot.state.pool == key), key=lambda slot: slot.number)

    def slot_of(self, job: Job) -> Slot | None:
        return next((slot for state, slot in self.slots.items() if state.job == job.id), None)

    def is_jammed(self) -> bool:
        blocked = sum(state.phase == "blocked" for state in self.slots)
        return blocked > 0 and blocked >= scheduler.process_cap(
            self.running.values(), self.config().fleet.max_processes
        )

    def is_leaving(self, job: Job) -> bool:
        return job.id in self.unwritten or any(state.leaving == job.id for state in self.slots)

    def enqueue(self, job: Job, first: bool = False) -> None:
        if job.state != "queued":
            self._daemon.ledger.change(job, "queued")
        self.loads.pop(job.id, None)
        self.open(job.pool).enqueue(Waiting(job.id, job.parent, time.time(), (_routing_key(job), job.parent)), first)
        self.dispatch()

    def load(self, wish: Load) -> None:
        self.loads[wish.job.id] = wish
        self.open(wish.job.pool).enqueue(Waiting(wish.job.id, None, time.time(), wish.job.id), first=True)
        self.dispatch()

    def withdraw(self, job: Job) -> None:
        self.loads.pop(job.id, None)
        self.parking.remove(job)
        if pool := self.running.get(job.pool):
            pool.dequeue(job.id)

    def end_turn(self, job: Job, state: State, response: str | None = None, error: Failure | None = None) -> None:
        self.withdraw(job)
        if job.pool in self.running:
            self.running[job.pool].last_active = time.time()
        self._daemon.ledger.close_turn(job, job.turn, state, response, error)
        if job.followups:
            failed = job.turn
            job.begin_turn(job.followups[0])
            if error:  # Whoever waits for the job gets only its last turn.
                self._daemon.ledger.note(job, f"turn {failed} ended with no answer: {error.message}")
            job.followups = job.followups[1:]
            self.enqueue(job)
        else:
            self.dispatch()

    def abort(self, job: Job, why: str, code: str | None = None) -> None:
        """Ends the job's turns now, and its process with them."""
        with self.batch():
            self.drop_followups(job, why, code)
            if slot := self.slot_of(job):
                slot.close(why)
            if not job.ended:
                self.end_unfinished(job, why, code)

    def end_unfinished(self, job: Job, why: str, code: str | None = None) -> None:
        never_ran = job.state in ("queued", "limited") and not job.interrupted
        state: State = "cancelled" if never_ran else "stopped"
        self.end_turn(job, state, error=Failure(code or state, f"it was {state} ({why})"))

    def drop_followups(self, job: Job, why: str, code: str | None = None) -> None:
        for number in job.followups:
            self._daemon.ledger.close_turn(
                job, number, "cancelled", error=Failure(code or "cancelled", f"it was cancelled ({why})")
            )

    def stop(self, key: str, why: str) -> None:
        with self.batch():
            for job in [job for job in self._daemon.ledger.active.values() if job.pool == key]:
                self.abort(job, why, "pool_stopped")
            for slot in self.slots_in(key):
                slot.close(why)
            for wish in [wish for wish in self.loads.values() if wish.job.pool == key]:
                self.give_up(wish.job, SubClaudeError("refused", why))
            self.running.pop(key, None)
            self.templates.pop(key, None)
            log.info("pool %s stopped: %s", key, why)

    def retire_slots(self, is_outdated: Callable[[Launch], bool], why: str) -> None:
        """Such processes take no further job."""
        for key, launches in self.templates.items():
            self.templates[key] = [launch for launch in launches if not is_outdated(launch)]
        for state, slot in self.slots.items():
            if is_outdated(slot.launch):
                state.identity, state.reusable = "", False
                if state.is_free(time.time()):
                    slot.close(why)

    def reconsider(self) -> None:
        """After a change to the profiles or the fleet."""
        with self.batch():
            self.parking.release(everything=True)

    def give_up(self, job: Job, error: SubClaudeError) -> None:
        if wish := self.loads.get(job.id):
            wish.error = error
            self.withdraw(job)
            self.changed.notify()
        elif not job.ended:
            self.end_turn(job, "error", error=Failure(error.code, error.message))

    def pause(self, cause: CannotWrite) -> None:
        """Queued jobs stay queued for a while, since each would only fail in turn."""
        self.paused_by, self._paused_until = cause, time.time() + SECONDS_TO_PAUSE
        self._daemon.ledger.announce(*self._daemon.ledger.active)

    def _review_pause(self) -> None:
        store = self._daemon.store
        if time.time() >= self._paused_until:
            self.paused_by, self._paused_until = None, math.inf
            store.commit()
        if isinstance(store.trouble, CannotWrite) and not self.paused_by:
            self.pause(store.trouble)

    def config(self) -> Config:
        """The last one that could be read: a slip in an editor must not fail the jobs that wait."""
        with contextlib.suppress(SubClaudeError):
            self._config = self._daemon.config.read()
        return self._config

    async def keep_time(self) -> None:
        while True:
            with trio.CancelScope() as self._alarm:
                self.dispatch()
                await trio.sleep_forever()

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        """Makes no decision until the block has ended."""
        with self._holding_back():
            yield
        self.dispatch()

    @contextlib.contextmanager
    def _holding_back(self) -> Iterator[None]:
        self._batches += 1
        try:
            with self._daemon.ledger.one_commit():
                yield
        finally:
            self._batches -= 1

    def dispatch(self) -> None:
        if self._batches:
            return
        self._review_pause()
        with self._holding_back():
            self._wake_at = self._paused_until
            if not self._daemon.stopping.is_set():
                self.parking.release()
                while self._step():
                    pass
        now = time.time()
        wake_at = min(
            self._wake_at, self.parking.next_at, scheduler.next_deadline(self.running.values(), self.slots, now)
        )
        self._alarm.deadline = trio.current_time() + min(max(wake_at - now, 0.01), LONGEST_SLEEP)
        self.changed.notify()

    def survey(self) -> _Pass:
        profiles = [(state.phase, slot.launch.profile_name) for state, slot in self.slots.items()]
        running = Counter(name for phase, name in profiles if phase in ("busy", "blocked"))
        return _Pass(
            self.config(), running, {name for phase, name in profiles if phase in ("starting", "fresh", "idle")}
        )

    def route(self, job: Job, seen: _Pass, is_owed: bool = False) -> routing.Route:
        alike = (_routing_key(job), is_owed)
        if alike not in seen.routes:
            seen.routes[alike] = self._daemon.accounts.route(job, seen.config, seen.running, seen.warm, is_owed)
        return seen.routes[alike]

    def _step(self) -> bool:
        seen = self.survey()
        for pool in self.running.values():
            pool.expected = {launch.identity for launch in self._usable_templates(pool.key)}
        cap = scheduler.process_cap(self.running.values(), seen.config.fleet.max_processes)
        action = scheduler.next_action(
            self.running.values(), self.slots, functools.partial(self._wants, seen), cap, time.time(), self.unwritten
        )
        match action:
            case scheduler.Run():
                self._run(action, *seen.launches[action.waiting.job])
            case scheduler.Clear(state):
                self.slots[state].clear()
            case scheduler.Close(state, reason):
                wanted = next(reversed(seen.launches.values()), None)
                differences = self.slots[state].launch.differences(wanted[0]) if wanted else []
                self.slots[state].close(f"{reason}; they differ in {', '.join(differences)}" if differences else reason)
            case scheduler.Prestart(pool):
                have = Counter(slot.launch.identity for slot in self.slots_in(pool.key))
                self._prestart(pool, min(self._usable_templates(pool.key), key=lambda launch: have[launch.identity]))
            case scheduler.Expire(pool):
                for slot in self.slots_in(pool.key):
                    slot.close("its pool was unused for its ttl")
                del self.running[pool.key]
                self.templates.pop(pool.key, None)
        for job, obstacle in {job.id: (job, obstacle) for job, obstacle in seen.aside}.values():
            if isinstance(obstacle, SubClaudeError):
                self.give_up(job, obstacle)
            else:
                self.parking.add(job, obstacle)
        return bool(action or seen.aside)

    def _prestart(self, pool: PoolState, template: Launch) -> None:
        """The process will read the user's files as they are now, so it must not get the identity of older ones."""
        templates, accounts = self.templates[pool.key], self._daemon.accounts
        try:
            launch = accounts.launch(template.job, template.profile_name, template.caller_env, self.config())
        except SubClaudeError, OSError:
            templates.remove(template)
            return
        if launch.identity == template.identity:
            self._add_slot(pool, launch)
        else:
            templates[templates.index(template)] = launch

    def try_out(self, pool: PoolState, launch: Launch) -> Slot:
        """A process that takes no job. It shows that the launch works, and answers the question of trust."""
        slot = self._add_slot(pool, launch)
        slot.state.identity = ""
        return slot

    def _usable_templates(self, key: str) -> list[Launch]:
        def is_usable(launch: Launch) -> bool:
            health = self._daemon.accounts.health(launch.account)
            is_out = launch.profile and health.out
            return launch.can_be_warm and not is_out and not health.rest_for(launch.model, time.time())

        return list(filter(is_usable, self.templates.get(key, ())))

    def _wants(self, seen: _Pass, waiting: Waiting, is_owed: bool) -> str | None:
        wish = self.loads.get(waiting.job)
        if self.paused_by and not wish:
            return None
        job = wish.job if wish else self._daemon.ledger.active[waiting.job]
        try:
            route = routing.Chosen(job.profile or "", job.why or "") if wish else self.route(job, seen, is_owed)
            if isinstance(route, routing.Chosen):
                if route.profile and route.profile not in seen.config.profiles:
                    raise SubClaudeError("config", f"its profile {route.profile} has been removed")
                environment = None if wish else self._daemon.store.turn(job.id, job.turn).environment
                env = wish.env if wish else self._daemon.environments.get(environment)
                launch = self._daemon.accounts.launch(job, route.profile, env, seen.config)
                launch = self._sparing_its_process(job, launch)
                seen.launches[job.id] = launch, route.why
                return launch.identity
        except Exception as error:  # One job's trouble must not stop the others from being dispatched.
            seen.aside.append((job, explained(error)))
            return None
        if isinstance(route, routing.Later):
            self._wake_at = min(self._wake_at, route.at)
        else:
            seen.aside.append((job, route))
        return None

    def _sparing_its_process(self, job: Job, launch: Launch) -> Launch:
        """A new skill or setting is no reason to end a process that is pinned, watched, or running a server."""
        slot = self.slot_of(job)
        is_in_use = slot and (slot.state.has_background_work or slot.state.is_held(time.time()))
        if slot and is_in_use and launch.differs_only_in_setup(slot.launch):
            return slot.launch
        return launch

    def _run(self, action: scheduler.Run, launch: Launch, why: str) -> None:
        pool, waiting = action.pool, action.waiting
        slot = self.slots[action.slot] if action.slot else self._add_slot(pool, launch)
        pool.dequeue(waiting.job)
        slot.state.take(waiting, action.lent, time.time())
        if wish := self.loads.get(waiting.job):
            slot.assign(wish.job, launch)
            return
        job = self._daemon.ledger.active[waiting.job]
        moved_from, job.profile, job.why = job.profile, launch.profile_name or None, why if launch.profile else None
        if moved_from and moved_from != job.profile:
            self._daemon.ledger.note(job, f"moved from profile {moved_from} to {job.profile}: {why}")
            left = self.config().profiles.get(moved_from)
            if job.has_thinking and left and launch.profile and left.base_url != launch.profile.base_url:
                self._daemon.ledger.note(
                    job, "its earlier thinking is left out if this endpoint refuses the signatures"
                )
        self._daemon.accounts.health(launch.account).record_start(time.time())
        self._daemon.ledger.change(job, "processing")
        slot.assign(job, launch)

    def remember(self, job: Job, launch: Launch) -> None:
        """A launch that has just worked is the best guess at what the pool's next jobs need."""
        if pool := self.running.get(job.pool):
            pool.failed_launches = 0
            if job.is_review or self._daemon.worktrees.holds(launch.cwd):  # No other job will want one like it.
                return
            others = [other for other in self.templates.get(job.pool, ()) if other.profile_name != launch.profile_name]
            self.templates[job.pool] = [launch, *(other for other in others if other.profile and launch.profile)]

    def _add_slot(self, pool: PoolState, launch: Launch) -> Slot:
        taken = {slot.number for slot in self.slots_in(pool.key)}
        number = next(number for number in itertools.count() if number not in taken)
        state = SlotState(pool.key, launch.identity, reusable=launch.can_be_warm, last_used=time.time())
        slot = Slot(self._daemon, state, launch, number)
        self.slots[slot.state] = slot
        self._daemon.nursery.start_soon(slot.run)
        return slot


def _routing_key(job: Job) -> Hashable:
    """Jobs that share it get the same route."""
    return (
        needs_of(job),
        job.executable,
        job.credential,
        job.options.model,
        job.options.claude_args,
        *job.setup_env.items(),
    )
