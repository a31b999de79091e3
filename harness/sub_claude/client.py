"""The Python API, which the command line, the MCP server and the pytest plugin all use. See docs/python.md."""

import os
import time
lazy from collections.abc import Callable, Iterator, Mapping
lazy from typing import Any, Self

from sub_claude import local, paths, wire
from sub_claude.errors import SubClaudeError
from sub_claude.resuming import Resumption
lazy from sub_claude.hosts import survey
lazy from sub_claude.hosts.placing import rooms_for
lazy from sub_claude.hosts.router import Router
lazy from sub_claude.hosts.survey import Answer

type Job = dict[str, Any]

# These are asked again of a new daemon when one dies. A prompt carries a key, so that it still makes one turn.
REPEATABLE = {"start", "followup", "wait", "result", "capture", "status", "list", "pool_status", "pool_list"}
REPEATABLE |= {"profile_list", "fleet_show"}
REPEATABLE |= {"delegate"}
REPEATABLE |= {"whoami", "room", "watch", "mark_read", "is_daemon_running", "daemon_status"}
REPEATABLE |= {"report", "diff", "plan"}
_ATTEMPTS = 20  # One death can cost two: a dying daemon may still accept a connection.
_SECONDS_OF_A_SOUND_DAEMON = 2

UNFINISHED = ("queued", "processing", "blocked", "limited")
LOCAL, AUTO = "local", "auto"  # In place of a host's name.


class Client:
    """One caller in one directory. It keeps its connection, so give each thread its own.

    With `host`, every call goes to that machine; with "auto", each new job goes to one that has room. Otherwise a call
    goes where its job is. `cwd` is always a directory here: `host_dir` names one there, in place of the host's mapping.
    """

    def __init__(
        self,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        on_note: Callable[[str], None] | None = None,
        *,
        host: str | None = None,
        host_dir: str | None = None,
    ) -> None:
        if "" in (host, host_dir) or "\0" in (host_dir or ""):
            raise SubClaudeError("usage", "a host and its directory need a name; see `sub-claude host list`")
        self.host, self.host_dir = host, host_dir
        self.is_abandoned = False
        self._router: Router | None = None
        self.env = dict(os.environ if env is None else env)
        try:
            self.cwd = os.path.realpath(cwd or os.getcwd())
        except FileNotFoundError:
            raise SubClaudeError("usage", "the current directory no longer exists; cd elsewhere, or pass -C") from None
        self.on_note = on_note or (lambda note: None)
        self._connection: wire.Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
        if self._router:
            self._router.close()

    def abandon(self) -> None:
        """For another thread to call: ends the call in progress, and all later ones, with the error `abandoned`."""
        self.is_abandoned = True
        if connection := self._connection:
            connection.interrupt()
        if self._router:
            self._router.abandon()

    def copy(self) -> Client:
        """The same caller, on a connection of its own."""
        return self.on(self.host, self.host_dir)

    def on(self, host: str | None, host_dir: str | None = None) -> Client:
        """The same caller, on another host."""
        return Client(self.cwd, self.env, self.on_note, host=host, host_dir=host_dir)

    @property
    def is_remote(self) -> bool:
        return self.host not in (None, LOCAL, AUTO)

    def hosts(self) -> list[str]:
        """Those that `ask_all` asks: this client's own if it has one, else "local" and all the others."""
        return router.hosts_in_scope("all") if (router := self._routing()) else [LOCAL]

    def ask_all(self, operation: str, *, patience: float = 8, **fields: Any) -> Iterator[Answer]:
        """Asks every host at once, and yields an answer for each as it comes: `host`, `items`, `result`, `error`.

        A host that is silent for `patience` seconds gets the error `unreachable`, and next time is hardly waited for.
        """
        return survey.ask(self._own_router(), self.hosts(), operation, fields, patience)

    def rooms(self, **options: Any) -> list[dict[str, Any]]:
        """The hosts that could run a job with these options, in the order of "auto": `host`, `cwd`, `size`, `free`."""
        return rooms_for(self._own_router(), options, patient=True)

    def directory_on_host(self, path: str) -> str:
        """What the host makes of a path: a relative one is taken as here and then mapped, any other as -C is."""
        named = path if path.startswith(("/", "~")) else None
        with Client(
            self.cwd if named else os.path.join(self.cwd, path), self.env, host=self.host, host_dir=named
        ) as there:
            return str(there.call("room")["cwd"])

    @staticmethod
    def new_key() -> str:
        return os.urandom(12).hex()

    def start(self, prompt: str, data: str = "", *, slash: bool = False, **options: Any) -> Job:
        """`data` follows the prompt after a blank line, and no @path in it attaches a file."""
        return self.submit("start", prompt=compose(prompt, data, slash), options=options)

    def followup(
        self, job: str, prompt: str, data: str = "", *, queue: bool = False, slash: bool = False, **options: Any
    ) -> Job:
        return self.submit("followup", job=job, prompt=compose(prompt, data, slash), queue=queue, options=options)

    def submit(self, operation: str, **fields: Any) -> Job:
        job: Job = self.call(operation, **{"key": self.new_key(), **fields})
        return job

    def wait(self, job: str | None = None, *, timeout: float | None = None, **fields: Any) -> Job:
        """The job once it has ended or needs attention; after a timeout, as it is then. Look at its `state`.

        With no `job`, a timeout raises."""
        waited: Job = self.call("wait", job=job, timeout=timeout, key=self.new_key(), **fields)
        return waited

    def status(self, job: str, **fields: Any) -> Job:
        found: Job = self.call("status", job=job, **fields)
        return found

    def call(self, operation: str, on_item: Callable[[Any], None] | None = None, **fields: Any) -> Any:
        """Makes any request of `sub_claude.protocol`. `on_item` gets what a streaming one sends before its end."""
        if router := self._routing():
            return router.call(operation, on_item, fields)
        resumption, quick_failures = Resumption(operation, fields, on_item, self.on_note), 0
        while quick_failures < _ATTEMPTS:
            sent, began = False, time.monotonic()
            try:
                connection = self._send(operation, resumption.fields)
                sent = True
                return resumption.finish(self._read_reply(connection, resumption.item))
            except ConnectionError:
                self.close()
                self._refuse_if_abandoned()
                if sent and operation not in REPEATABLE:
                    break
            except BaseException as error:
                self.close()
                if not (isinstance(error, SubClaudeError) and error.code == "daemon_replaced"):
                    raise
                self.on_note(error.message)
            # A long wait may outlive many daemons. Only those that end at once are a sign that none will answer.
            quick_failures = 1 if time.monotonic() - began > _SECONDS_OF_A_SOUND_DAEMON else quick_failures + 1
            resumption.restart()
        raise SubClaudeError("daemon_died", "the daemon ended before it had answered; see `sub-claude logs`")

    def begin(self, operation: str, **fields: Any) -> wire.Connection:
        """Sends a request, and leaves the replies to the caller."""
        router = self._routing()
        return (router.member_for(fields.get("job")) if router else self)._send(operation, fields)

    def _routing(self) -> Router | None:
        """None where there are no other hosts, at the cost of one system call."""
        is_routed = self.is_remote or self.host_dir or os.path.exists(paths.hosts_file(self.env))
        return self._own_router() if is_routed else None

    def _own_router(self) -> Router:
        if self._router is None:
            self._router = Router(self)
        return self._router

    def _refuse_if_abandoned(self) -> None:
        if self.is_abandoned:
            raise SubClaudeError("abandoned", "the call was abandoned")

    def _send(self, operation: str, fields: dict[str, Any]) -> wire.Connection:
        self._refuse_if_abandoned()
        if self._connection is None:
            self._connection = self.connect()
            self._refuse_if_abandoned()
        self._connection.send({"version": wire.VERSION, "op": operation, "from": self.origin(), "fields": fields})
        return self._connection

    def connect(self) -> wire.Connection:
        return local.reach_daemon(self.env)

    def is_daemon_running(self) -> bool:
        if router := self._routing():
            return router.member_for(None).is_daemon_running()
        self._connection = self._connection or local.find_daemon(self.env)
        return self._connection is not None

    def stop_daemon(self) -> bool:
        """Returns once it and its slots have ended; False if there was none."""
        if router := self._routing():
            return router.member_for(None).stop_daemon()
        if not self.is_daemon_running():
            return False
        self.call("daemon_stop")
        try:
            while self._connection:
                self._connection.receive()
        except ConnectionError:
            self.close()
        return True

    def origin(self) -> dict[str, Any]:
        session = self.env.get("CLAUDE_CODE_SESSION_ID")
        caller = self.env.get("SUB_CLAUDE_CALLER") or (session and f"claude:{session}")
        return {"cwd": self.cwd, "env": self.env, "caller": caller or None, "session": os.getsid(0)}

    def _read_reply(self, connection: wire.Connection, on_item: Callable[[Any], None] | None) -> Any:
        while "result" not in (frame := connection.receive()):
            if "error" in frame:
                raise SubClaudeError(frame["error"]["code"], frame["error"]["message"])
            if "note" in frame:
                self.on_note(frame["note"])
            elif on_item:
                on_item(frame["item"])
        return frame["result"]


def state_of(job: Job) -> str:
    """With `finished` for both `finished(idle)` and `finished(offloaded)`."""
    return str(job["state"].partition("(")[0])


def compose(typed: str, data: str = "", slash: bool = False) -> dict[str, Any]:
    text = f"{typed}\n\n{data}" if typed and data else typed or data
    return {"text": text, "typed": typed if "@" in typed else "", "slash": slash}
