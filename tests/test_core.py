"""The scheduler and routing, driven through random histories with no process and no clock."""

import itertools
from collections import Counter

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from sub_claude.core import routing, scheduler
from sub_claude.core.config import Config, Fleet, Profile, Rule
from sub_claude.core.job import Limit
from sub_claude.core.quota import ApiFailure, Health, Window
from sub_claude.core.scheduler import PoolSettings, PoolState, SlotState, Waiting

CONFIG = Config(
    fleet=Fleet(main="boss", workers=["boss", "a", "b", "c"], rules=[Rule(tag="private", profiles=["b", "boss"])]),
    profiles={"boss": Profile(), "a": Profile(max_jobs=2), "b": Profile(), "c": Profile(), "unlisted": Profile()},
)
# What each kind of job asks for, and the only profiles that it may get.
KINDS = [
    ({}, {routing.PLAIN}),
    ({"routed": True}, {"a", "b", "c"}),
    ({"routed": True, "tags": ("private",)}, {"b"}),
    ({"named": ("boss", "a")}, {"boss", "a"}),
    ({"named": ("c", "b"), "tags": ("private",)}, {"b"}),
    ({"routed": True, "ceiling": ("c", "unlisted")}, {"c"}),
]
PICK = st.integers(0, 1000)


class Fleets(RuleBasedStateMachine):
    @initialize(sizes=st.lists(st.integers(1, 3), min_size=1, max_size=3), cap=st.integers(1, 6))
    def open_pools(self, sizes, cap):
        self.now, self.cap, self.ids = 1000.0, cap, map(str, itertools.count())
        self.pools = [
            PoolState(str(n), PoolSettings(size=size, ttl=0), expected={"- 0"}) for n, size in enumerate(sizes)
        ]
        self.slots, self.jobs, self.granted, self.ended = [], {}, {}, set()
        self.unwritten = set()
        self.health = {name: Health() for name in (*CONFIG.profiles, routing.PLAIN)}

    def in_phase(self, *phases):
        return [slot for slot in self.slots if slot.phase in phases]

    def submit(self, job):
        pool, kind, parent, _ = self.jobs[job]
        self.ended.discard(job)
        pool.enqueue(Waiting(job, parent, self.now, (KINDS.index(kind), parent)))

    def route(self, job, is_owed):
        running = Counter(slot.identity.split()[0].strip("-") for slot in self.in_phase("busy", "blocked"))
        return routing.choose(
            CONFIG,
            routing.Needs(**self.jobs[job][1][0], is_owed=is_owed),
            self.health.get,
            {}.get,
            running,
            (),
            self.now,
        )

    def wants(self, waiting, is_owed):
        route = self.route(waiting.job, is_owed)
        if not isinstance(route, routing.Chosen):
            return None
        self.granted[waiting.job] = f"{route.profile or '-'} {self.jobs[waiting.job][3]}", route.profile
        return self.granted[waiting.job][0]

    def dispatch(self):
        for _ in range(500):
            match scheduler.next_action(self.pools, self.slots, self.wants, self.cap, self.now, self.unwritten):
                case None:
                    return
                case scheduler.Run(pool, waiting, slot, lent):
                    identity, profile = self.granted[waiting.job]
                    assert waiting.job not in self.unwritten
                    assert profile in self.jobs[waiting.job][1][1]
                    assert not self.health[profile].rest_for(None, self.now)
                    if slot is None:
                        assert lent or len(self.slots) - len(self.in_phase("closing")) < self.cap
                        self.slots.append(slot := SlotState(pool.key, identity))
                    assert (slot.identity, slot.pool) == (identity, pool.key)
                    assert slot.job == waiting.job or (slot.job is None and slot.reusable)
                    pool.dequeue(waiting.job)
                    slot.take(waiting, lent, self.now)
                case scheduler.Clear(slot):
                    assert slot.phase == "idle" and slot.reusable
                    assert not slot.is_held(self.now) or any(slot.job in pool.queue for pool in self.pools)
                    slot.let_go("starting")
                case scheduler.Close(slot, _):
                    assert slot.phase not in ("busy", "blocked")
                    slot.let_go("closing")
                case scheduler.Prestart(pool):
                    self.slots.append(SlotState(pool.key, "- 0"))
        raise AssertionError("the scheduler goes round in circles")

    @rule(pool=PICK, kind=st.sampled_from(KINDS), parent=st.none() | PICK, env=st.integers(0, 1))
    def start(self, pool, kind, parent, env):
        busy = self.in_phase("busy")
        parent = busy[parent % len(busy)].job if busy and parent is not None else None
        self.jobs[job := next(self.ids)] = (self.pools[pool % len(self.pools)], kind, parent, env)
        self.submit(job)

    @precondition(lambda self: self.ended)
    @rule(pick=PICK)
    def follow_up(self, pick):
        self.submit(sorted(self.ended)[pick % len(self.ended)])

    @precondition(lambda self: self.slots)
    @rule(pick=PICK, event=st.sampled_from(["step", "step", "step", "leak", "block", "pin", "die", "limit"]))
    def happen(self, pick, event):
        slot = self.slots[pick % len(self.slots)]
        if event == "leak" and slot.job and slot.phase == "busy":
            slot.reusable = False
        elif event == "block" and slot.phase == "busy":
            slot.phase = "blocked"
        elif event == "pin" and slot.job:
            slot.pinned_until = self.now + 50
        elif event in ("die", "limit") and slot.phase == "busy":
            job, profile = slot.job, slot.identity.split()[0].strip("-")
            slot.let_go("closing")
            self.ended.add(job)
            if event == "limit":
                self.health[profile].record_failure(ApiFailure("limit", "rate_limit", "", self.now + 100), self.now)
                self.submit(job)
        else:
            self.step(slot)

    def step(self, slot):
        if slot.phase == "closing":
            self.slots.remove(slot)
        elif slot.leaving:
            self.unwritten.add(slot.leaving)
            slot.leaving = None
        elif slot.phase == "busy":
            slot.phase, slot.last_used = "idle", self.now
            self.ended.add(slot.job)
        else:
            slot.phase = {"starting": "fresh", "blocked": "busy"}.get(slot.phase, slot.phase)

    @rule(seconds=st.sampled_from([1, 60, 2000]))
    def let_time_pass(self, seconds):
        self.now += seconds
        self.unwritten.clear()

    @rule(pool=PICK, size=st.integers(1, 3))
    def resize(self, pool, size):
        self.pools[pool % len(self.pools)].settings = PoolSettings(size=size, ttl=0)

    @invariant()
    def no_job_is_lost_or_in_two_places(self):
        self.dispatch()
        queued = [job for pool in self.pools for job in pool.queue]
        working = [slot.job for slot in self.in_phase("busy", "blocked")]
        assert sorted([*queued, *working, *self.ended]) == sorted(self.jobs)
        in_slots = [job for slot in self.slots for job in (slot.job, slot.leaving) if job]
        assert len(in_slots) == len(set(in_slots))

    def teardown(self):
        """Nobody starves, even though every parent keeps its slot until its children have ended."""
        self.health = {name: Health() for name in self.health}
        for _ in range(20 + 10 * len(self.jobs)):
            self.let_time_pass(60)
            self.dispatch()
            waiting_parents = {self.jobs[job][2] for job in self.jobs.keys() - self.ended}
            for slot in list(self.slots):
                if slot.leaving or slot.phase != "busy" or slot.job not in waiting_parents:
                    self.step(slot)
        assert self.ended == self.jobs.keys()


TestFleets = Fleets.TestCase
TestFleets.settings = settings(
    max_examples=150,
    stateful_step_count=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def test_an_old_or_missing_reading_is_unknown_and_not_zero():
    now = 1_000_000.0
    health = Health(windows={"seven_day": Window(40, now + 9999, seen_at=now - 54 * 3600)})
    assert (health.used_percent("five_hour", now), health.used_percent("seven_day", now)) == (None, None)
    assert health.used_percent("seven_day", now - 53 * 3600) == 40


def test_without_a_reset_time_rests_grow_and_jobs_that_fail_together_count_once():
    health, now, rests = Health(), 0.0, []
    for _ in range(8):
        for _ in range(3):
            health.record_failure(ApiFailure("limit", "rate_limit", "no time given"), now)
        limit = health.rest_for(None, now).limit
        assert limit.resets_at is None
        rests.append(limit.retry_at - now)
        now = limit.retry_at
    assert rests == [30, 60, 120, 240, 480, 960, 1800, 1800]


def test_workers_that_are_all_past_max_usage_wait_for_the_first_reset():
    healths = {
        name: Health(windows={"five_hour": Window(95, reset, 0)})
        for name, reset in zip("abc", (300, 100, 200), strict=True)
    }
    route = routing.choose(CONFIG, routing.Needs(routed=True), healths.get, {}.get, {}, (), 1)
    assert isinstance(route, Limit)
    assert route.resets_at == 100


def test_a_job_gets_the_empty_process_that_has_run_most_or_else_the_oldest():
    pool, waiting = PoolState("pool", PoolSettings(size=3)), Waiting("job", None, 0, "kind")
    pool.enqueue(waiting)
    _, oldest, used = slots = [SlotState("pool", "same", "fresh", last_used=at) for at in (3, 1, 2)]

    def chosen():
        return scheduler.next_action([pool], slots, lambda *_: "same", 3, 5, ()).slot

    assert chosen() is oldest
    used.take(Waiting("earlier", None, 0, "kind"), False, 2)
    used.let_go("starting")
    assert chosen() is oldest
    used.phase = "fresh"
    assert chosen() is used
