"""A bare wait over several hosts. It watches them all, which takes nothing, and then takes one result from one."""

import time
lazy from typing import Any

from sub_claude.client import LOCAL
from sub_claude.errors import SubClaudeError
from sub_claude.hosts.survey import SECONDS_TO_ANSWER, Survey
lazy from sub_claude.client import Job
lazy from sub_claude.hosts.router import Router

SECONDS_BETWEEN_LOOKS_FOR_NEW_HOSTS = 1
SECONDS_TO_SAY_WHAT_IS_READY = 3


def next_to_end(router: Router, fields: dict[str, Any]) -> Job:
    fields = fields | {"key": fields.get("key") or router.client.new_key()}
    timeout, began = fields.get("timeout"), time.monotonic()
    with Survey(router) as survey:
        watch = _Watch(router, survey, fields)
        while True:
            watch.look_over_hosts()
            if host := watch.choose():
                if job := watch.take(host):
                    return job
                continue
            until = time.monotonic() + SECONDS_BETWEEN_LOOKS_FOR_NEW_HOSTS
            if timeout is not None:  # However short it is, each host gets to say what it has already.
                end = began + (max(timeout, SECONDS_TO_SAY_WHAT_IS_READY) if watch.has_unheard_host() else timeout)
                if time.monotonic() >= end:
                    raise SubClaudeError("timeout", f"no job has ended in {timeout:g} s; they go on")
                until = min(until, end)
            if report := survey.next_report(until):
                watch.learn(*report)


class _Watch:
    """A host stands at ready, running, stuck or empty, as its daemon says; or at unheard, away or failed."""

    def __init__(self, router: Router, survey: Survey, fields: dict[str, Any]) -> None:
        self._router, self._survey, self._fields = router, survey, fields
        self._standings: dict[str, str] = {}
        self._due: dict[str, float] = {}
        self._jobs: dict[str, str] = {}
        self._errors: dict[str, SubClaudeError] = {}
        self._expected_before: dict[str, list[str]] = {}

    def look_over_hosts(self) -> None:
        for host in self._router.hosts_in_scope(self._fields.get("scope")):
            if host not in self._standings:
                self._begin(host)
            elif host != LOCAL and self._standings[host] == "unheard" and time.monotonic() > self._due[host]:
                self._router.records.set_silent(host, True)

    def _begin(self, host: str) -> None:
        self._due[host] = time.monotonic() + SECONDS_TO_ANSWER
        self._standings[host], self._expected_before[host] = "unheard", self._router.records.expected_from(host)
        self._survey.ask(
            host, "watch", {key: self._fields[key] for key in ("scope", "on_limit") if key in self._fields}
        )

    def learn(self, host: str, kind: str, value: Any) -> None:
        if kind == "item":
            self._standings[host], self._jobs[host] = value["standing"], value["job"]
            if value["standing"] == "empty":  # Someone else has read them, or cleaned them away.
                for job in self._expected_before.pop(host, ()):
                    self._router.records.received(job, host)
        elif kind == "outage":
            self._standings[host] = "away"
        elif host == LOCAL or self._router.fixed_host:
            raise value
        else:
            self._standings[host], self._errors[host] = "failed", value
            self._router.client.on_note(value.message)

    def _owes_us(self, host: str) -> bool:
        return bool(self._router.fixed_host or self._router.records.expected_from(host))

    def _is_worth_waiting_for(self, host: str) -> bool:
        standing = self._standings[host]
        if standing == "unheard":
            return self._owes_us(host) or not self._router.records.is_silent(host)
        return standing == "running" or (standing == "away" and self._owes_us(host))

    def has_unheard_host(self) -> bool:
        return any(s == "unheard" and not self._router.records.is_silent(h) for h, s in self._standings.items())

    def _first(self, wanted: str) -> str | None:
        return next((host for host, standing in self._standings.items() if standing == wanted), None)

    def choose(self) -> str | None:
        """The host to take from, or None to go on waiting. As on one host, a stuck job comes last."""
        if (host := self._first("ready")) or any(map(self._is_worth_waiting_for, self._standings)):
            return host
        if host := self._first("stuck"):
            return host
        if host := next(filter(self._owes_us, self._errors), None):
            raise self._errors[host]
        missed = ", ".join(host for host, standing in self._standings.items() if standing != "empty")
        why = f"no result is due from {missed}, which could not be asked" if missed else "every result has been printed"
        raise SubClaudeError("nothing_to_wait_for", f"nothing to wait for: {why}")

    def take(self, host: str) -> Job | None:
        try:
            job: Job = self._router.call_on(self._router.member(host), "wait", None, self._fields | {"timeout": 0})
        except SubClaudeError as error:
            if error.code == "connection_lost":
                advice = f"`sub-claude wait {self._jobs[host]}` prints the result that it had"
                raise SubClaudeError("timeout", f"host {host} went out of reach; {advice}") from None
            if error.code not in ("timeout", "nothing_to_wait_for", "unreachable"):
                raise
            self._begin(host)  # Another wait was quicker, or the host has just gone.
            return None
        if host != LOCAL:
            self._router.records.place_job(job["id"], host)
        return job
