"""Planning and running tasks. A task's key is the same in every run, so a daemon never starts it twice."""

import hashlib
import json
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from sub_claude import paths
from sub_claude.client import AUTO, UNFINISHED, Client, compose, state_of
from sub_claude.core.job import Failure
from sub_claude.errors import HALTS, SubClaudeError
from sub_claude.fleet.project import project_of
from sub_claude.hosts.remote import SECONDS_OF_OUTAGE_FOR_A_WAIT
from sub_claude.task_file import Task, read_tasks, waves
from sub_claude.user_files import json_object_or_empty, save_private

__all__ = ["Outcome", "Run", "Task", "read_tasks"]

AT_ONCE = 32
SECONDS_BETWEEN_LOOKS = 0.25


@dataclass
class Outcome:
    """How a task stands."""

    task: Task
    job: dict[str, Any] | None = None
    error: Failure | None = None  # Why it has no job, or we cannot learn of it.
    is_earlier: bool = False  # An earlier run started it.

    @property
    def state(self) -> str:
        """Its job's, else `pending`, `skipped` or `error`."""
        if self.error:
            return "skipped" if self.error.code == "skipped" else "error"
        return state_of(self.job) if self.job else "pending"

    @property
    def has_ended(self) -> bool:
        return self.state not in ("pending", *UNFINISHED)

    @property
    def is_stuck(self) -> bool:
        """It waits for the user, or for a reset that `wait` would not stay for."""
        return self.state in ("blocked", "limited") and self.job is not None and not self.job.get("timed_out")


class Run:
    """Runs with another `label` have nothing in common."""

    def __init__(self, client: Client, tasks: list[Task], label: str = "") -> None:
        self._owner, self._tasks = client, tasks
        self._scope = project_of(client.cwd), client.host_dir, label
        self._clients: dict[tuple[str | None, str | None], Client] = {}
        self._places: dict[Task, Client] = {}
        self._outages: dict[Client, tuple[float, float]] = {}  # Since when, and when to try again.
        self.outcomes = {task.name: Outcome(task) for task in tasks}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for client in self._clients.values():
            client.close()

    def plan(self) -> list[dict[str, Any]]:
        """For each task: `name`, `after`, `host`, `profile`, `why`, `error`, and the `job` of an earlier run."""
        planned: dict[Task, dict[str, Any]] = {}
        for wave in waves(self._tasks):
            groups: dict[Client, list[Task]] = {}
            offers: dict[str, Client] = {}
            for task in wave:
                if (client := self._place_of(task)) is None:
                    alike = repr(task.options | {"name": None})
                    client = offers[alike] = offers.get(alike) or self._best_offer(task)
                groups.setdefault(client, []).append(task)
            for client, tasks in groups.items():
                entries = client.call("plan", jobs=[task.options for task in tasks], keys=list(map(self._key, tasks)))
                for task, entry in zip(tasks, entries, strict=True):
                    planned[task] = entry | {"name": task.name, "after": task.after, "host": client.host}
        return [planned[task] for task in self._tasks]

    def run(
        self, at_once: int = AT_ONCE, timeout: float | None = None, on_change: Callable[[Outcome], None] | None = None
    ) -> list[Outcome]:
        """Returns when every task has ended, or is stuck, or waits for one that is. Jobs go on after a timeout."""
        deadline, tell = time.monotonic() + (math.inf if timeout is None else timeout), on_change or (lambda _: None)
        self._pick_up(tell)
        in_order = [self.outcomes[task.name] for wave in waves(self._tasks) for task in wave]
        while True:
            running = [outcome for outcome in in_order if outcome.state in UNFINISHED]
            for outcome in in_order:
                if outcome.state == "pending" and self._advance(outcome, has_room=len(running) < at_once):
                    running += [] if outcome.has_ended else [outcome]
                    tell(outcome)
            moving, left = [outcome for outcome in running if not outcome.is_stuck], deadline - time.monotonic()
            if not moving or left <= 0:
                return list(self.outcomes.values())
            for outcome in [moving[0], *(other for other in running if other is not moving[0])]:
                if self._look_at(outcome, min(left, SECONDS_BETWEEN_LOOKS) if outcome is moving[0] else 0):
                    tell(outcome)

    def report(self, outcome: Outcome) -> dict[str, Any] | None:
        """As `sub-claude report` gives it; None for a task with no job."""
        if outcome.job is None or outcome.error:
            return None
        return dict(self._places[outcome.task].call("report", job=outcome.job["id"]))

    def _pick_up(self, tell: Callable[[Outcome], None]) -> None:
        """A mistake in any task stops the run before it has started one."""
        planned = self.plan()
        if faulty := next((entry for entry in planned if entry["error"]), None):
            raise SubClaudeError(faulty["error"]["code"], f"task {faulty['name']!r}: {faulty['why']}; none was started")
        for entry in planned:
            outcome = self.outcomes[entry["name"]]
            if entry["job"] and self._place_of(outcome.task):
                outcome.job, outcome.is_earlier = {"id": entry["job"], "state": "pending", "notes": []}, True
                self._look_at(outcome, 0)
                if self._never_ran(outcome):
                    outcome.job, outcome.is_earlier = outcome.job | {"state": "pending"}, False
                else:
                    tell(outcome)

    def _never_ran(self, outcome: Outcome) -> bool:
        """Its prompt has reached no model, as when the pool was stopped while it was queued."""
        job, client = outcome.job, self._places[outcome.task]
        if job is None or outcome.error or outcome.state not in ("cancelled", "error") or job["session_id"]:
            return False
        return not client.call("capture", job=job["id"], verbosity="conversation")["output"]

    def _advance(self, outcome: Outcome, has_room: bool) -> bool:
        task, earlier = outcome.task, [self.outcomes[name] for name in outcome.task.after]
        if failed := next((other for other in earlier if other.has_ended and other.state != "finished"), None):
            outcome.error = Failure("skipped", f"{failed.task.name} did not succeed")
            return True
        if not has_room or not all(other.has_ended for other in earlier):
            return False
        try:
            client, prompt, key = self._place_of(task) or self._settle(task), compose("", task.prompt), self._key(task)
            if job := outcome.job:
                outcome.job = client.submit(
                    "followup",
                    job=job["id"],
                    prompt=prompt,
                    options=task.options,
                    anew=True,
                    key=f"{key}:{job['turn']}",
                )
            else:
                outcome.job = client.submit("start", prompt=prompt, options=task.options, key=key)
            self._look_at(outcome, 0)
        except SubClaudeError as error:
            _blame_task(outcome, error)
        return True

    def _look_at(self, outcome: Outcome, timeout: float) -> bool:
        """Whether it has news."""
        before = outcome.job
        assert before is not None
        client = self._places[outcome.task]
        away_since, next_try = self._outages.get(client, (time.monotonic(), 0))
        if time.monotonic() < next_try:
            time.sleep(timeout)
            return False
        try:
            outcome.job = now = client.wait(before["id"], timeout=timeout)
            self._outages.pop(client, None)
            if before["state"] != "pending" and now["error"] and (code := now["error"]["code"]) in HALTS:
                raise SubClaudeError(code, f"{HALTS[code]}; run the file again to go on")
        except SubClaudeError as error:
            is_away = error.code == "timeout" and "request" in before  # Its host is out of reach, and its job goes on.
            if is_away and time.monotonic() - away_since < SECONDS_OF_OUTAGE_FOR_A_WAIT:
                self._outages[client] = away_since, time.monotonic() + min(time.monotonic() - away_since + 1, 30)
                note = f"host {client.host} is out of reach; trying again"
                outcome.job = before | {"notes": list(dict.fromkeys([*before["notes"], note]))}
            else:
                _blame_task(outcome, error)
            return True
        return any(before.get(field) != now[field] for field in ("state", "request", "notes"))

    def _key(self, task: Task) -> str:
        return hashlib.sha256(ascii((self._scope, task.identity or (task.name, task.prompt))).encode()).hexdigest()

    def _client(self, host: str | None, directory: str | None) -> Client:
        if (host, directory) not in self._clients:
            self._clients[host, directory] = self._owner.on(host, directory)
            self._clients[host, directory].on_note = lambda note: None  # Each look would repeat them.
        return self._clients[host, directory]

    def _place_of(self, task: Task) -> Client | None:
        """None for one that may go to any host, and has not gone yet."""
        host = task.host or self._owner.host
        if task not in self._places:
            if host != AUTO:
                is_owners = host == self._owner.host
                self._places[task] = self._client(host, self._owner.host_dir if is_owners else None)
            elif settled := json_object_or_empty(self._record_of(task)):
                self._places[task] = self._client(settled["host"], settled["cwd"])
        return self._places.get(task)

    def _best_offer(self, task: Task) -> Client:
        directory = self._owner.host_dir if self._owner.host == AUTO else None
        room = self._client(AUTO, directory).rooms(**task.options)[0]
        return self._client(room["host"], room["cwd"])

    def _settle(self, task: Task) -> Client:
        """Only the host that has a task knows its key, so the choice is written down before that host is asked."""
        client = self._places[task] = self._best_offer(task)
        try:
            save_private(self._record_of(task), json.dumps({"host": client.host, "cwd": client.host_dir}))
        except OSError as error:
            raise SubClaudeError("config", f"cannot keep state in {error.filename}: {error.strerror}") from None
        return client

    def _record_of(self, task: Task) -> str:
        return os.path.join(paths.state_dir(self._owner.env), "task-hosts", self._key(task))


def _blame_task(outcome: Outcome, error: SubClaudeError) -> None:
    if error.code in (*HALTS, "abandoned"):
        raise error
    outcome.error = Failure(error.code, error.message)
