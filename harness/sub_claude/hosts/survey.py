"""Asking several hosts at once, so that one which is slow or out of reach delays no other."""

import _thread
import time
from _queue import Empty, SimpleQueue
lazy from collections.abc import Iterator
lazy from typing import Any, Self

from sub_claude.client import LOCAL
from sub_claude.errors import SubClaudeError, explained
lazy from sub_claude.hosts.remote import Member
lazy from sub_claude.hosts.router import OnItem, Router

SECONDS_TO_ANSWER = 8.0
SECONDS_FOR_A_SILENT_HOST = 0.25  # One that missed its time before. Its link goes on trying behind our back.


class Answer:
    """One host's: `items` are what it streamed before its `result`. With an `error` there is no result."""

    def __init__(self, host: str) -> None:
        self.host = host
        self.items: list[Any] = []
        self.result: Any = None
        self.error: SubClaudeError | None = None


class Survey:
    """Calls in threads of their own. What they report is read, and their notes are told, in the caller's thread."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._reports: SimpleQueue[tuple[Member, str, Any]] = SimpleQueue()
        self.asking: dict[str, Member] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.asking):
            self.drop(name)

    def ask(self, name: str, operation: str, fields: dict[str, Any]) -> None:
        self.drop(name)
        member = self.asking[name] = self._router.new_member(name)
        member.on_note = lambda note: self._reports.put((member, "note", note))
        member.on_outage = lambda: self._reports.put((member, "outage", None))
        _thread.start_new_thread(self._run, (member, operation, fields))

    def drop(self, name: str) -> None:
        if member := self.asking.pop(name, None):
            member.abandon()

    def _run(self, member: Member, operation: str, fields: dict[str, Any]) -> None:
        def pass_on(item: Any) -> None:
            self._reports.put((member, "item", item))

        try:
            report = "result", self._router.call_on(member, operation, pass_on, fields)
        except Exception as error:
            report = "error", explained(error)
        member.close()
        self._router.members.discard(member)
        self._reports.put((member, *report))

    def next_report(self, until: float | None) -> tuple[str, str, Any] | None:
        """The host, the kind (item, outage, result or error) and the value. None at the time `until`."""
        while True:
            try:
                left = None if until is None else max(until - time.monotonic(), 0)
                member, kind, value = self._reports.get(timeout=left)
            except Empty:
                return None
            if self.asking.get(member.name) is not member:
                continue
            if kind == "note":
                self._router.client.on_note(value)
                continue
            if kind in ("result", "error"):
                del self.asking[member.name]
            if kind == "error" and self._router.client.is_abandoned:
                raise value
            return member.name, kind, value


def ask(
    router: Router, names: list[str], operation: str, fields: dict[str, Any], timeout: float | None = SECONDS_TO_ANSWER
) -> Iterator[Answer]:
    """An answer for each host, as they come. `timeout` is for another host to say something."""
    answers, began = {name: Answer(name) for name in names}, time.monotonic()
    silent = set(filter(router.records.is_silent, names))
    deadlines = {
        name: began + (min(timeout, SECONDS_FOR_A_SILENT_HOST) if name in silent else timeout)
        for name in names
        if name != LOCAL and timeout is not None
    }
    with Survey(router) as survey:
        for name in names:
            survey.ask(name, operation, fields)
        while survey.asking:
            if report := survey.next_report(min(deadlines.values(), default=None)):
                name, kind, value = report
            else:
                name, kind = min(deadlines, key=deadlines.__getitem__), "error"
                value = SubClaudeError("unreachable", f"host {name}: unreachable (no answer yet)")
                survey.drop(name)
                if name not in silent:  # Or a host that is merely slow would never get its full time again.
                    router.records.set_silent(name, True)
            if kind == "item":
                answers[name].items.append(value)
                if name in deadlines and timeout:
                    deadlines[name] = time.monotonic() + timeout
            elif kind != "outage":
                deadlines.pop(name, None)
                setattr(answers[name], kind, value)
                yield answers.pop(name)


def list_on(router: Router, names: list[str], on_item: OnItem, fields: dict[str, Any]) -> int:
    count = 0
    for answer in ask(router, names, "list", fields):
        for batch in answer.items if on_item else ():
            on_item(batch)  # type: ignore[misc]
        if answer.error and answer.host == LOCAL:
            raise answer.error
        if answer.error:
            router.client.on_note(f"{answer.error.message}. Its jobs are not listed")
        count += answer.result or 0
    return count


def act_on(router: Router, names: list[str], operation: str, fields: dict[str, Any]) -> list[Any]:
    """Fails if any host does, once the others have acted."""
    answers = list(ask(router, names, operation, fields, None))
    if errors := [answer.error for answer in answers if answer.error]:
        done = ", ".join(answer.host for answer in answers if not answer.error)
        messages = [error.message for error in errors] + [f"It was done on: {done}"] * bool(done)
        raise SubClaudeError(errors[0].code, ". ".join(messages))
    return [item for answer in answers for item in answer.result]
