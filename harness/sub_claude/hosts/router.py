"""Sends each of a client's calls to the host, or the hosts, that it concerns."""

lazy from collections.abc import Callable, Iterable
lazy from typing import Any

from sub_claude.claude.environment import SLOT_TOKEN
from sub_claude.client import AUTO, LOCAL, UNFINISHED
from sub_claude.errors import UNKNOWN_JOB, SubClaudeError
from sub_claude.hosts import registry
from sub_claude.hosts.records import Records, is_id
from sub_claude.hosts.remote import Member, Remote
lazy from sub_claude.client import Client
lazy from sub_claude.hosts import survey
lazy from sub_claude.hosts.placing import start_anywhere
lazy from sub_claude.hosts.waiting import next_to_end

type OnItem = Callable[[Any], None] | None


class Router:
    def __init__(self, client: Client) -> None:
        self.client, self.records = client, Records(client)
        self.members: set[Member] = set()  # All that may have a connection, in any thread.
        self._kept: dict[str, Member] = {}
        self._is_worker: bool | None = None

    @property
    def fixed_host(self) -> str | None:
        return None if self.client.host == AUTO else self.client.host

    def close(self) -> None:
        for member in self._kept.values():
            member.close()

    def abandon(self) -> None:
        for member in list(self.members):
            member.abandon()

    def is_worker(self) -> bool:
        """No other daemon knows a worker's limits, so its calls stay here. Ours knows one that dropped its token."""
        if self._is_worker is None:
            here = self.member(LOCAL)
            has_token = SLOT_TOKEN in self.client.env
            self._is_worker = has_token or (here.is_daemon_running() and here.call("whoami")["is_worker"])
        return self._is_worker

    def require_user(self) -> None:
        if self.is_worker():
            raise SubClaudeError("refused", "a worker cannot use other hosts; ask the session that started you")

    def others(self, among: Iterable[str] | None = None) -> list[str]:
        """The hosts that this caller may span."""
        wanted = None if among is None else set(among)
        names = [name for name in registry.read(self.client.env) if wanted is None or name in wanted]
        return [] if not names or self.is_worker() else names

    def hosts_in_scope(self, scope: str | None) -> list[str]:
        if self.fixed_host:
            return [self.fixed_host]
        used = None if scope == "all" else self.records.used_hosts()
        return [LOCAL, *(self.others(used) if used != [] else ())]

    def new_member(self, name: str) -> Member:
        if name == LOCAL:
            member = Member(self.client)
        else:
            host = registry.find(registry.read(self.client.env), name)
            self.require_user()
            member = Remote(self.client, host, self.records)
        self.members.add(member)
        if self.client.is_abandoned:
            member.abandon()
        return member

    def member(self, name: str) -> Member:
        if name not in self._kept:
            self._kept[name] = self.new_member(name)
        self._kept[name].on_note = self.client.on_note
        return self._kept[name]

    def member_for(self, reference: str | None) -> Member:
        """For a request whose replies the caller reads itself."""
        if reference is None or self.fixed_host:
            return self.member(self.fixed_host or LOCAL)
        return self.member(self.call("status", None, {"job": reference})["host"])

    def call(self, operation: str, on_item: OnItem, fields: dict[str, Any]) -> Any:
        if isinstance(reference := fields.get("job"), str):
            return self._call_about(reference, operation, on_item, fields)
        if operation == "wait":
            return next_to_end(self, fields)
        if operation in ("start", "delegate") and self.client.host == AUTO:
            return start_anywhere(self, operation, fields)
        scope = fields.get("scope", "own")
        spans = operation == "list" or (operation in ("stop", "clean") and scope != "all")
        shows_others = operation == "list" and scope != "own"  # Also a tree has other callers' jobs.
        if spans and len(names := self.hosts_in_scope("all" if shows_others else "own")) > 1:
            if operation == "list":
                return survey.list_on(self, names, on_item, fields)
            return survey.act_on(self, names, operation, fields)
        return self.call_on(self.member(self.fixed_host or LOCAL), operation, on_item, fields)

    def _call_about(self, reference: str, operation: str, on_item: OnItem, fields: dict[str, Any]) -> Any:
        if self.fixed_host:
            return self.call_on(self.member(self.fixed_host), operation, on_item, fields)
        known = self._recorded_host(reference)
        try:
            return self.call_on(self.member(known or LOCAL), operation, on_item, fields)
        except SubClaudeError as error:
            if UNKNOWN_JOB not in error.message or error.code != "unknown_id":
                raise
            if not (known := self._search(reference, [n for n in (LOCAL, *self.others()) if n != (known or LOCAL)])):
                raise
        return self.call_on(self.member(known), operation, on_item, fields)

    def _recorded_host(self, reference: str) -> str | None:
        if known := self.records.host_of(reference):
            return known if known == LOCAL or self.others([known]) else None
        sharing = set() if is_id(reference) else self.records.hosts_with_prefix(reference)
        if not sharing or not (hosts := self.others(sharing)):
            return None
        if self._search(reference, [LOCAL]):
            hosts.append(LOCAL)
        return _only(hosts, reference)

    def _search(self, reference: str, names: list[str]) -> str | None:
        """The host of a job that we have no record of."""
        found, out_of_reach = [], []
        for answer in survey.ask(self, names, "status", {"job": reference}):
            if not answer.error and answer.result["id"] == reference:
                if answer.host != LOCAL:
                    self.records.place_job(reference, answer.host)
                return answer.host
            if not answer.error:
                found.append(answer.host)
            elif answer.error.code != "unknown_id":
                out_of_reach.append(answer.error)
            elif UNKNOWN_JOB not in answer.error.message:  # It fits several jobs there.
                raise answer.error
        for error in out_of_reach:
            self.client.on_note(error.message)
        return _only(found, reference) if found else None

    def call_on(self, member: Member, operation: str, on_item: OnItem, fields: dict[str, Any]) -> Any:
        """Also keeps the records by which later calls find their host."""
        records, host = self.records, member.name
        is_remote, submits = host != LOCAL, operation in ("start", "followup", "delegate")
        if is_remote and submits:
            records.use(host)  # First, so that `list` finds the job even if we never hear of it.
            fields = fields | {"key": fields.get("key") or member.new_key()}
        if is_remote and operation == "wait" and fields.get("job"):
            # The host may answer into a link that is dead, so the result stays unread until we have it.
            result = member.call(operation, on_item, **fields | {"peek": True})
            if not fields.get("peek"):
                self._confirm(member, result)
        else:
            result = member.call(operation, on_item, **fields)
        if operation in ("start", "delegate") and result["name"]:
            records.place_name(result["name"], host)
        if is_remote and submits:
            records.expect(result, host)
        elif is_remote and operation in ("wait", "result") and result["state"] not in UNFINISHED:
            records.received(result["id"], host)
        elif is_remote and operation == "clean":
            for job in result:
                records.forget_job(job, host)
        return result

    def _confirm(self, member: Member, job: dict[str, Any]) -> None:
        try:
            if job["state"] not in UNFINISHED:
                member.call("mark_read", job=job["id"], turn=job["turn"])
        except SubClaudeError as error:
            self.client.on_note(f"{error.message}. A bare `wait` may give job {job['id']} again")


def _only(hosts: list[str], reference: str) -> str:
    if len(hosts) > 1:
        where = " and ".join(sorted(hosts))
        raise SubClaudeError("unknown_id", f"{reference!r} fits jobs on {where}; give the id, or pass --host")
    return hosts[0]
