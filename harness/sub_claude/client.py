"""The Python API, which the command line, the MCP server and the pytest plugin all use. See docs/python.md."""

from __future__ import annotations

import os

from sub_claude import local, wire
from sub_claude.errors import SubClaudeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, Self

    Job = dict[str, Any]

# These are asked again of a new daemon when one dies. A prompt carries a key, so that it still makes one turn.
_REPEATABLE = {"start", "followup", "wait", "result", "capture", "status", "list", "pool_status", "pool_list"}
_REPEATABLE |= {"profile_list", "fleet_show"}
_ATTEMPTS = 5


class Client:
    """One caller in one directory. It keeps its connection, so give each thread its own."""

    def __init__(
        self,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        on_note: Callable[[str], None] | None = None,
    ) -> None:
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

    def copy(self) -> Client:
        """The same caller, on a connection of its own."""
        return Client(self.cwd, self.env, self.on_note)

    def start(self, prompt: str, data: str = "", *, slash: bool = False, **options: Any) -> Job:
        """`data` follows the prompt after a blank line, and no @path in it attaches a file."""
        return self.submit("start", prompt=compose(prompt, data, slash), options=options)

    def followup(
        self, job: str, prompt: str, data: str = "", *, queue: bool = False, slash: bool = False, **options: Any
    ) -> Job:
        return self.submit("followup", job=job, prompt=compose(prompt, data, slash), queue=queue, options=options)

    def submit(self, operation: str, **fields: Any) -> Job:
        job: Job = self.call(operation, **{"key": os.urandom(12).hex(), **fields})
        return job

    def wait(self, job: str | None = None, *, timeout: float | None = None, **fields: Any) -> Job:
        """The job once it has ended or needs attention; after a timeout, as it is then. Look at its `state`."""
        waited: Job = self.call("wait", job=job, timeout=timeout, key=os.urandom(12).hex(), **fields)
        return waited

    def status(self, job: str, **fields: Any) -> Job:
        found: Job = self.call("status", job=job, **fields)
        return found

    def call(self, operation: str, on_item: Callable[[Any], None] | None = None, **fields: Any) -> Any:
        """Makes any request of `sub_claude.protocol`. `on_item` gets what a streaming one sends before its end."""
        for _ in range(_ATTEMPTS):
            sent = False
            try:
                connection = self.begin(operation, **fields)
                sent = True
                return self._read_reply(connection, on_item)
            except ConnectionError:
                self.close()
                if sent and operation not in _REPEATABLE:
                    break
            except BaseException as error:
                self.close()
                if not (isinstance(error, SubClaudeError) and error.code == "daemon_replaced"):
                    raise
                self.on_note(error.message)
        raise SubClaudeError("daemon_died", "the daemon ended before it had answered; see `sub-claude logs`")

    def begin(self, operation: str, **fields: Any) -> wire.Connection:
        """Sends a request, and leaves the replies to the caller."""
        if self._connection is None:
            self._connection = self.connect()
        self._connection.send({"version": wire.VERSION, "op": operation, "from": self.origin(), "fields": fields})
        return self._connection

    def connect(self) -> wire.Connection:
        return local.reach_daemon(self.env)

    def is_daemon_running(self) -> bool:
        self._connection = self._connection or local.find_daemon(self.env)
        return self._connection is not None

    def stop_daemon(self) -> bool:
        """Returns once it and its slots have ended; False if there was none."""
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


def compose(typed: str, data: str = "", slash: bool = False) -> dict[str, Any]:
    text = f"{typed}\n\n{data}" if typed and data else typed or data
    return {"text": text, "typed": typed if "@" in typed else "", "slash": slash}
