"""Which job runs in which slot. `next_action` gives one step; the caller applies it and asks again."""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from sub_claude.core.job import Options
from sub_claude.core.limits import DEFAULT_POOL_SIZE

# starting: launching or clearing, soon fresh. idle: holds a conversation between turns.
Phase = Literal["starting", "fresh", "busy", "blocked", "idle", "closing"]

FAILED_LAUNCHES_TO_GIVE_UP = 3
HEAD_START = 0.25  # Seconds in which a turn that has just begun need not share the processor with work done ahead.


class PoolSettings(msgspec.Struct, frozen=True, kw_only=True):
    size: int = DEFAULT_POOL_SIZE
    sized_by_user: bool = False
    idle_timeout: float = 1800  # For both timers, 0 is never.
    ttl: float = 7200
    pressure_threshold: int = 0
    defaults: Options = Options()
    extra_env: str | None = None


@dataclass(eq=False)
class Waiting:
    job: str
    parent: str | None
    since: float
    kind: Hashable  # If one job of a kind cannot start now, none can.


@dataclass(eq=False)
class SlotState:
    pool: str
    identity: str
    phase: Phase = "starting"
    job: str | None = None
    parent: str | None = None  # Of that job.
    leaving: str | None = None  # A job whose conversation the process has yet to let go of.
    lent_to: str | None = None  # The running job that this extra slot was owed to.
    reusable: bool = True  # Nothing can leak past /clear.
    has_background_work: bool = False
    pinned_until: float = 0
    viewers: int = 0
    last_used: float = 0
    turns: int = 0  # Claude Code gets faster as its code is compiled, so the most practised process goes first.

    def is_held(self, now: float) -> bool:
        return self.job is not None and (self.viewers > 0 or self.pinned_until > now)

    def is_free(self, now: float) -> bool:
        return self.phase in ("starting", "fresh") or (self.phase == "idle" and not self.is_held(now))

    def take(self, waiting: Waiting, lent: bool, now: float) -> None:
        self.phase, self.job, self.parent, self.last_used = "busy", waiting.job, waiting.parent, now
        self.lent_to = waiting.parent if lent else None
        self.turns += 1

    def let_go(self, phase: Literal["starting", "closing"]) -> None:
        self.phase, self.leaving, self.job, self.pinned_until = phase, self.leaving or self.job, None, 0


@dataclass(eq=False)
class PoolState:
    key: str
    settings: PoolSettings
    queue: OrderedDict[str, Waiting] = field(default_factory=OrderedDict)
    children: dict[str, Waiting] = field(default_factory=dict)  # The part of the queue that workers started.
    kinds: Counter[Hashable] = field(default_factory=Counter)
    expected: Collection[str] = ()  # The identities that its next jobs are likely to need, and that can be launched.
    failed_launches: int = 0
    prestart_after: float = 0
    last_active: float = 0

    def enqueue(self, waiting: Waiting, first: bool = False) -> None:
        self.dequeue(waiting.job)
        self.queue[waiting.job] = waiting
        self.kinds[waiting.kind] += 1
        self.queue.move_to_end(waiting.job, last=not first)
        if waiting.parent:
            self.children[waiting.job] = waiting

    def dequeue(self, job: str) -> None:
        self.children.pop(job, None)
        if waiting := self.queue.pop(job, None):
            self.kinds[waiting.kind] -= 1
            if not self.kinds[waiting.kind]:
                del self.kinds[waiting.kind]

    def launch_failed(self, now: float) -> None:
        self.failed_launches += 1
        self.prestart_after = now + 0.25 * 2 ** min(self.failed_launches, 6)


@dataclass
class Run:
    """Run the job in this slot, or with None in a new one."""

    pool: PoolState
    waiting: Waiting
    slot: SlotState | None
    lent: bool


@dataclass
class Clear:
    slot: SlotState


@dataclass
class Close:
    slot: SlotState
    reason: str


@dataclass
class Prestart:
    pool: PoolState


@dataclass
class Expire:
    pool: PoolState


Action = Run | Clear | Close | Prestart | Expire
# The launch identity that a waiting job needs, or None if it cannot start now. The flag: its parent is owed a slot.
Wants = Callable[[Waiting, bool], str | None]


def offload(slot: SlotState) -> Clear | Close:
    return Clear(slot) if slot.reusable else Close(slot, "its last job changed it in a way that /clear keeps")


def process_cap(pools: Iterable[PoolState], configured: int) -> int:
    return max(configured, sum(pool.settings.size for pool in pools if pool.settings.sized_by_user))


def next_action(
    pools: Collection[PoolState],
    slots: Collection[SlotState],
    wants: Wants,
    cap: int,
    now: float,
    unwritten: Collection[str],
) -> Action | None:
    """`unwritten` are jobs that have left a slot, which has yet to finish their transcripts."""
    scene = _Scene(slots, cap, now, unwritten)
    # The pool with the least work goes first, so that at the cap a long queue cannot starve another project.
    waiting_pools = sorted(
        (pool for pool in pools if pool.queue),
        key=lambda pool: (scene.occupied(pool), next(iter(pool.queue.values())).since),
    )
    for pool in waiting_pools:
        if action := scene.serve(pool, wants):
            return action
    return next((action for pool in pools if (action := scene.tidy(pool))), None)


def next_deadline(pools: Iterable[PoolState], slots: Collection[SlotState], now: float) -> float:
    """When time alone may next change the answer of `next_action`."""
    times = [slot.pinned_until for slot in slots]
    times += [slot.last_used + HEAD_START for slot in slots if slot.phase == "busy"]
    for pool in pools:
        times += [pool.prestart_after, pool.last_active + pool.settings.ttl]
        times += [slot.last_used + pool.settings.idle_timeout for slot in slots if slot.pool == pool.key]
    return min((time for time in times if time > now), default=math.inf)


class _Scene:
    def __init__(self, slots: Collection[SlotState], cap: int, now: float, unwritten: Collection[str]) -> None:
        self.slots = [slot for slot in slots if slot.phase != "closing"]
        self.cap, self.now = cap, now
        self.leaving = {*unwritten, *(slot.leaving for slot in slots)}
        self.holding = {slot.job: slot for slot in self.slots if slot.job}
        working = [slot for slot in self.slots if slot.phase in ("busy", "blocked")]
        self.running = {slot.job for slot in working if slot.job}
        self.served_parents = {slot.parent for slot in working if slot.phase == "busy"}

    def of(self, pool: PoolState) -> list[SlotState]:
        return [slot for slot in self.slots if slot.pool == pool.key]

    def counted(self, pool: PoolState) -> list[SlotState]:
        """The slots that count against the pool's size."""
        return [slot for slot in self.of(pool) if slot.phase != "blocked" and slot.lent_to not in self.running]

    def occupied(self, pool: PoolState) -> int:
        return sum(not slot.is_free(self.now) for slot in self.counted(pool))

    def serve(self, pool: PoolState, wants: Wants) -> Action | None:
        held_back: set[Hashable] = set()
        for waiting, lent in self.admissible(pool):
            if len(held_back) == len(pool.kinds):
                break
            if waiting.job in self.leaving or waiting.kind in held_back:
                continue
            if (identity := wants(waiting, self.is_owed(waiting))) is None:
                held_back.add(waiting.kind)
            elif action := self.place(pool, waiting, identity, lent):
                return action
            elif not lent and waiting.job not in self.holding:
                break
        return None

    def is_owed(self, waiting: Waiting) -> bool:
        return waiting.parent in self.running and waiting.parent not in self.served_parents

    def admissible(self, pool: PoolState) -> Iterator[tuple[Waiting, bool]]:
        """The jobs that the pool has room for, best claim first, and whether that room is an owed extra slot."""
        for slot in self.of(pool):
            if slot.job and slot.job in pool.queue and slot.is_held(self.now):
                yield pool.queue[slot.job], False
        has_room = self.occupied(pool) < pool.settings.size
        if not has_room or not self.can_get_process():
            for waiting in pool.children.values():
                if self.is_owed(waiting):
                    yield waiting, True
        if has_room:
            for waiting in pool.queue.values():
                yield waiting, False

    def can_get_process(self) -> bool:
        return len(self.slots) < self.cap or any(slot.is_free(self.now) for slot in self.slots)

    def place(self, pool: PoolState, waiting: Waiting, identity: str, lent: bool) -> Action | None:
        if resident := self.holding.get(waiting.job):
            if resident.phase != "idle":
                return None
            return Run(pool, waiting, resident, lent) if resident.identity == identity else offload(resident)
        free = [slot for slot in self.of(pool) if slot.is_free(self.now)]
        alike = [slot for slot in free if slot.identity == identity]
        if empty := [slot for slot in alike if slot.phase != "idle"]:
            readiest = min(empty, key=lambda slot: (slot.phase != "fresh", -slot.turns, slot.last_used))
            return Run(pool, waiting, readiest, lent)
        if lent and (earlier := next((slot for slot in free if slot.lent_to == waiting.parent), None)):
            return Clear(earlier) if earlier in alike and earlier.reusable else Close(earlier, "its loan is over")
        has_vacancy = lent or len(self.counted(pool)) < pool.settings.size
        if has_vacancy and len(self.slots) < self.cap:
            return Run(pool, waiting, None, lent)
        if clearable := [slot for slot in alike if slot.reusable]:
            return Clear(self.least_needed(clearable, pool))
        replaceable = [slot for slot in (self.slots if has_vacancy else self.counted(pool)) if slot.is_free(self.now)]
        if replaceable:
            return Close(self.least_needed(replaceable, pool), f"job {waiting.job} needs another process")
        # An owed slot may pass the cap, or parents that fill it would wait for ever. The depth limit bounds that.
        return Run(pool, waiting, None, lent) if lent else None

    def least_needed(self, slots: list[SlotState], pool: PoolState) -> SlotState:
        return min(
            slots,
            key=lambda slot: (slot.has_background_work, slot.job in pool.queue, slot.phase == "idle", slot.last_used),
        )

    def tidy(self, pool: PoolState) -> Action | None:
        settings, slots, counted = pool.settings, self.of(pool), self.counted(pool)
        free = [slot for slot in counted if slot.is_free(self.now)]
        unused = not pool.queue and all(slot.is_free(self.now) for slot in slots)
        if unused and settings.ttl and self.now >= pool.last_active + settings.ttl:
            return Expire(pool)
        if free and (len(counted) > settings.size or len(self.slots) > self.cap):
            return Close(self.least_needed(free, pool), "there are more slots than allowed")
        idle = [slot for slot in free if slot.phase == "idle" and slot.job not in pool.queue]
        for slot in idle:
            if settings.idle_timeout and self.now >= slot.last_used + settings.idle_timeout:
                return offload(slot)
        can_prestart = pool.expected and pool.failed_launches < FAILED_LAUNCHES_TO_GIVE_UP
        if len(counted) < settings.size and len(self.slots) < self.cap:
            # Two at a time: a crowd of launches slows the job that is waiting for one.
            calm = sum(slot.phase == "starting" for slot in slots) < 2 and self.now >= pool.prestart_after
            return Prestart(pool) if calm and can_prestart else None
        has_newcomer = any(slot.phase == "busy" and self.now < slot.last_used + HEAD_START for slot in slots)
        if settings.size == 1 or has_newcomer:
            return None
        return self.make_spare(pool, [slot for slot in idle if not slot.has_background_work], bool(can_prestart))

    def make_spare(self, pool: PoolState, idle: list[SlotState], can_prestart: bool) -> Action | None:
        """A cleared slot for the next job. Another identity keeps one of its own, or two callers would take turns."""
        empty = [slot for slot in self.of(pool) if slot.phase in ("starting", "fresh")]
        if not empty:
            return offload(self.least_needed(idle, pool)) if idle else None
        if any(slot.identity in pool.expected for slot in empty):
            return None
        alike = Counter(slot.identity for slot in empty)
        if can_prestart and (surplus := [slot for slot in empty if alike[slot.identity] > 1]):
            return Close(self.least_needed(surplus, pool), "recent jobs need another process")
        useful = [slot for slot in idle if slot.identity in pool.expected]
        return offload(self.least_needed(useful, pool)) if len(useful) > 1 else None
