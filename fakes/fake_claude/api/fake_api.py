"""FakeApi: the server's life in a background thread, its request log and its controls."""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, BinaryIO, Self

import msgspec
import trio

from fake_claude.api.cassette import CassetteError
from fake_claude.api.control import CONTROL_PREFIX, control
from fake_claude.api.player import Player
from fake_claude.api.recorder import Recorder
from fake_claude.api.request import Request
from fake_claude.api.server import serve
from fake_claude.engine import Engine
from fake_claude.reply import Reply, count_tokens, error_reply
from fake_claude.scenario import ScenarioError, ScenarioSource, load_scenario

StrPath = str | os.PathLike[str]


class FakeApi:
    """Serves on 127.0.0.1 inside a `with` block. Its methods may be called from any thread.

    `cassette` is a file or the name of a bundled one. It is replayed, or with `record` (the URL of an API)
    it is written. `log` is a file that gets a line of JSON for each request.
    """

    def __init__(
        self,
        scenario: ScenarioSource = None,
        cassette: StrPath | None = None,
        port: int = 0,
        *,
        record: str | None = None,
        log: StrPath | None = None,
    ) -> None:
        if record is not None and cassette is None:
            raise CassetteError("Recording needs a cassette file to write.")
        self.port = port
        self._recorder = Recorder(record, cassette) if record is not None and cassette is not None else None
        self._player = Player(cassette) if record is None and cassette is not None else None
        self._log: list[Request] = []
        self._log_path = log
        self._log_file: BinaryIO | None = None
        self._changed = threading.Condition()  # Guards the engine and the log.
        self._token: trio.lowlevel.TrioToken | None = None
        self.load(scenario)

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            listening = resources.enter_context(socket.create_server(("127.0.0.1", self.port), backlog=1024))
            self.port = listening.getsockname()[1]
            if self._log_path is not None:
                descriptor = os.open(self._log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                self._log_file = resources.enter_context(open(descriptor, "ab", buffering=0))
            if self._recorder:
                resources.enter_context(self._recorder.writer)
            resources.enter_context(self._serving(listening))
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    @contextmanager
    def _serving(self, listening: socket.socket) -> Iterator[None]:
        started, running = threading.Event(), trio.CancelScope()

        async def run() -> None:
            self._token = trio.lowlevel.current_trio_token()
            self._gates_moved = trio.Event()
            started.set()
            async with self._recorder.client if self._recorder else nullcontext():
                with running:
                    await serve(listening, self._respond, self._pass_gate)

        thread = threading.Thread(target=trio.run, args=[run], name="fake-api", daemon=True)
        thread.start()
        started.wait()
        try:
            yield
        finally:
            self._in_server(running.cancel)
            self._token = None
            thread.join()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def requests(self) -> list[Request]:
        """The requests of turns so far, in order of arrival. One that is held at a gate is already here."""
        with self._changed:
            return [request for request in self._log if request.kind == "turn"]

    @property
    def side_requests(self) -> list[Request]:
        """Everything else: titles, compaction, token counts, probes."""
        with self._changed:
            return [request for request in self._log if request.kind != "turn"]

    def wait_for(self, predicate: Callable[[Request], object], timeout: float = 10) -> Request:
        """The first entry of `requests` that satisfies `predicate`, once there is one."""
        with self._changed:
            found = self._changed.wait_for(lambda: next(filter(predicate, self.requests), None), timeout)
        if found is None:
            prompts = [request.prompt[:80] for request in self.requests[-10:]]
            raise TimeoutError(f"No matching request came in {timeout} s. The last prompts: {prompts}")
        return found

    def load(self, scenario: ScenarioSource) -> None:
        """Swap the scenario. Quotas, `times` and gates start afresh; the log stays."""
        loaded = load_scenario(scenario)
        if loaded.rules or loaded.quota:
            self._require_no_cassette()
        with self._changed:
            self._engine = Engine(loaded)

    def open_gate(self, name: str) -> None:
        """Release the replies held at a gate, and let later ones through."""
        with self._changed:
            self._engine.open_gate(name)
        self._in_server(self._wake_held_replies)

    def close_gate(self, name: str) -> None:
        with self._changed:
            self._engine.close_gate(name)

    def set_quota(self, name: str, **fields: Any) -> None:
        """Start a new window for a credential. Takes the keys of a `[quota.NAME]` table."""
        self._require_no_cassette()
        with self._changed:
            self._engine.set_quota(name, **fields)

    def reset_quota(self, name: str) -> None:
        """Act as if a credential's reset time had come."""
        with self._changed:
            self._engine.reset_quota(name)

    def _require_no_cassette(self) -> None:
        if self._player or self._recorder:
            raise ScenarioError("Rules and quotas cannot be combined with a cassette, which gives every answer.")

    def _in_server(self, action: Callable[[], object]) -> None:
        if self._token:
            self._token.run_sync_soon(action)

    def _wake_held_replies(self) -> None:
        self._gates_moved.set()
        self._gates_moved = trio.Event()

    async def _pass_gate(self, name: str) -> None:
        while True:
            with self._changed:
                if self._engine.gate_is_open(name):
                    return
            await self._gates_moved.wait()

    async def _respond(self, request: Request) -> Reply:
        if request.path.startswith(CONTROL_PREFIX):
            # While recording, the log holds real conversations, and any local user can reach the port.
            return (
                error_reply(404, "The controls are off while recording.") if self._recorder else control(self, request)
            )
        request.profile = self._engine.scenario.profile_of(request.credential)
        try:
            request.classify()
        except (ValueError, RecursionError) as error:
            reply = error_reply(400, f"Not a Messages API request: {error}")
        else:
            reply = await self._recorder.forward(request) if self._recorder else self._answer(request)
        request.status, request.error = reply.status, reply.error_message
        if self._log_file:
            self._log_file.write(msgspec.json.encode(request.summary()) + b"\n")
        with self._changed:
            self._log.append(request)
            self._changed.notify_all()
        return reply

    def _answer(self, request: Request) -> Reply:
        if request.method == "HEAD":
            return Reply()
        if request.kind == "other":
            return error_reply(404, f"fake-api does not serve {request.method} {request.path}")
        input_tokens = count_tokens(request.content)
        if request.kind == "count_tokens":
            return Reply(body={"input_tokens": input_tokens})
        if self._player:
            return self._player.answer(request)
        with self._changed:
            return self._engine.answer(request.conversation, request.profile, input_tokens)
