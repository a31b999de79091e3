"""A client of one host's daemon, which rides out a dropped connection."""

import _socket
import os
import sys
import time
lazy import fcntl
lazy import subprocess
lazy from collections.abc import Callable
lazy from typing import Any

from sub_claude import local, wire
from sub_claude.client import AUTO, LOCAL, REPEATABLE, Client
from sub_claude.core.limits import PROMPT_BYTES, too_long
from sub_claude.errors import SubClaudeError
from sub_claude.hosts import registry
from sub_claude.resuming import Resumption
lazy from sub_claude.hosts import ssh
lazy from sub_claude.hosts.records import Records

SECONDS_OF_OUTAGE_FOR_A_WAIT = 900
SECONDS_OF_OUTAGE = 60
SECONDS_PAST_A_TIMEOUT = 5  # For the answer to a wait that has timed out there.
LONGEST_PAUSE = 5
MOST_REPLACEMENTS = 4

_LOST = "the connection was lost"
_NEED_A_DIRECTORY = {"start", "pool_init", "pool_resize", "pool_status", "pool_stop", "pool_gc"}
_NEED_A_DIRECTORY |= {"plan", "delegate", "reset_conversations"}


class Member(Client):
    """Speaks to one daemon, whatever job is named. This base class is this machine's."""

    def __init__(self, owner: Client, name: str = LOCAL) -> None:
        super().__init__(owner.cwd, owner.env, owner.on_note, host=name, host_dir=owner.host_dir)
        self.name = name
        self.on_outage: Callable[[], None] = lambda: None
        if name == LOCAL and owner.host_dir:
            self.cwd = os.path.realpath(owner.host_dir)

    def _routing(self) -> None:
        return None

    def call(self, operation: str, on_item: Callable[[Any], None] | None = None, **fields: Any) -> Any:
        return self._marked(self._ask(operation, on_item and (lambda item: on_item(self._marked(item))), fields))

    def _ask(self, operation: str, on_item: Callable[[Any], None] | None, fields: dict[str, Any]) -> Any:
        return super().call(operation, on_item, **fields)

    def _marked(self, value: Any) -> Any:
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                item["host"] = self.name
        return value


class Remote(Member):
    def __init__(self, owner: Client, host: registry.Host, records: Records) -> None:
        super().__init__(owner, host.name)
        self._host, self._records = host, records
        self._is_chosen_by_us = owner.host == AUTO
        self._needs_directory = False
        self._deadline: float | None = None
        self._home = os.path.realpath(self.env.get("HOME") or os.path.expanduser("~"))

    @property
    def is_guessing_directory(self) -> bool:
        return self.host_dir is None and self._host.mapped(self.cwd, self._home) is None

    def origin(self) -> dict[str, Any]:
        """All that a host learns of the caller."""
        path = self.cwd if self.host_dir is None else self.host_dir
        mapped = self._host.mapped(path, self._home)
        if mapped and (self.host_dir is None or self._is_chosen_by_us):
            candidates: list[str | None] = [mapped]
        else:  # Our shell has expanded the ~ of `-C ~/x` to our home, which is not the host's.
            at_home = [registry.rebase(path, home, "~") for home in (self._home, self.env.get("HOME") or self._home)]
            candidates = [path, mapped, *at_home]
        return {
            "caller": self._records.caller(),
            "directories": list(dict.fromkeys(filter(None, candidates))),
            "needs_directory": self._needs_directory,
        }

    def _send(self, operation: str, fields: dict[str, Any]) -> wire.Connection:
        acts_on_pool = operation in ("stop", "clean") and fields.get("scope") == "all"
        self._needs_directory = operation in _NEED_A_DIRECTORY or acts_on_pool
        if self._connection:
            self._limit_time(self._connection)
        return super()._send(operation, fields)

    def connect(self) -> wire.Connection:
        self._host = registry.find(registry.read(self.env), self.name)  # It may have been removed during a wait.
        record = self._records.link_to(self._host)
        self._connection = connection = local.connect_to(record) or self._start_link(record)
        self._refuse_if_abandoned()
        self._limit_time(connection)
        self._read_reply(connection, None)
        self._records.set_silent(self.name, False)
        return connection

    def _limit_time(self, connection: wire.Connection) -> None:
        left = None if self._deadline is None else max(self._deadline - time.monotonic(), 0) + SECONDS_PAST_A_TIMEOUT
        connection.set_timeout(left if left is None or left < 2**30 else None)

    def _start_link(self, record: str) -> wire.Connection:
        command = [sys.executable, "-P", "-m", "sub_claude.hosts.link", record, self._host.destination, self._host.bin]
        try:
            os.makedirs(os.path.dirname(record), mode=0o700, exist_ok=True)
            turn = open(f"{record}.lock", "w")  # noqa: SIM115
        except OSError as error:
            raise SubClaudeError("config", f"cannot keep state in {error.filename}: {error.strerror}") from None
        with turn:
            fcntl.flock(turn, fcntl.LOCK_EX)  # Of the callers that race, the rest find the first one's link.
            if connection := local.connect_to(record):
                return connection
            ours, theirs = _socket.socketpair()
            try:
                started = subprocess.run(
                    command,
                    cwd="/",
                    env=ssh.environment(self.env),
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    start_new_session=True,  # With no terminal, nothing that ssh runs can prompt.
                    check=False,
                )
            finally:
                theirs.close()
        if started.returncode:
            ours.close()
            said = started.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise SubClaudeError("system", f"cannot start the process that keeps its connection: {said}")
        return wire.Connection(ours)

    def is_daemon_running(self) -> bool:
        return bool(self.call("is_daemon_running"))

    def _ask(self, operation: str, on_item: Callable[[Any], None] | None, fields: dict[str, Any]) -> Any:
        if operation in ("start", "followup", "delegate") and len(fields["prompt"]["text"]) > PROMPT_BYTES:
            raise too_long("the prompt")
        resumption, tell = Resumption(operation, fields, on_item, self.on_note), self.on_note
        self.on_note = resumption.note
        try:
            return resumption.finish(self._persist(operation, resumption))
        except SubClaudeError as error:
            if error.code in ("version", "daemon_replaced"):  # The relay may be older than an upgrade there.
                self._records.hang_up(self._host)
            raise SubClaudeError(error.code, f"host {self.name}: {error.message}") from None
        finally:
            self.on_note, self._deadline = tell, None

    def _persist(self, operation: str, resumption: Resumption) -> Any:
        """Asks until there is an answer, for as long as asking again is safe and of use."""
        fields = resumption.fields
        only_looks = operation in ("watch", "events") or bool(fields.get("peek"))
        is_waiting = only_looks and (operation != "events" or bool(fields.get("follow")))
        self._deadline = resumption.deadline if is_waiting else None
        patience = SECONDS_OF_OUTAGE_FOR_A_WAIT if is_waiting else SECONDS_OF_OUTAGE
        was_sent, failures, replacements, outage_began = False, 0, 0, 0.0
        while True:
            sent_at = None
            try:
                connection = self._send(operation, fields)
                was_sent, sent_at = True, time.monotonic()
                return self._read_reply(connection, resumption.item)
            except (ConnectionError, TimeoutError) as error:
                self.close()
                cause = _LOST if isinstance(error, ConnectionError) else "it does not answer"
            except BaseException as error:
                self.close()
                if not isinstance(error, SubClaudeError) or error.code not in ("unreachable", "daemon_replaced"):
                    raise
                if error.code == "daemon_replaced":
                    was_sent = was_sent and operation in REPEATABLE  # This one was turned down unread.
                    if (replacements := replacements + 1) > MOST_REPLACEMENTS:
                        raise
                elif not is_waiting and not (was_sent and fields.get("key")):
                    raise
                cause = error.message
            self._refuse_if_abandoned()
            now = time.monotonic()
            if was_sent and not only_looks and operation not in REPEATABLE:
                raise SubClaudeError("connection_lost", f"{cause} before the answer came; see whether it took effect")
            if not failures or (sent_at and now - sent_at > LONGEST_PAUSE):
                failures, outage_began = 0, now
            if failures or cause != _LOST:  # Otherwise it may be no more than a kept connection that had closed.
                if (left := min(outage_began + patience, self._deadline or float("inf")) - now) <= 0:
                    raise _giving_up(cause, is_waiting, was_sent)
                if failures < 2:
                    resumption.note(f"host {self.name}: {cause}; trying again")
                self.on_outage()
                failures = max(failures, 1)
                time.sleep(min(0.05 * 2**failures, LONGEST_PAUSE, left))
            failures = min(failures + 1, 10)
            resumption.restart()


def _giving_up(cause: str, is_waiting: bool, was_sent: bool) -> SubClaudeError:
    if is_waiting:
        return SubClaudeError("timeout", f"{cause}. Its jobs go on, so wait again later")
    if was_sent:
        return SubClaudeError("connection_lost", f"{cause}. It may have the request: see `sub-claude list` later")
    return SubClaudeError("unreachable", cause)
