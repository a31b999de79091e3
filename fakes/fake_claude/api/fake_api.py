"""FakeApi: the server's life in a background thread, its request log and its controls."""

import os
import socket
import threading
from collections.abc import Callable
from typing import Any, Self

import msgspec
import trio

from fake_claude.api.request import Request
from fake_claude.api.server import serve
from fake_claude.conversation import read_conversation
from fake_claude.engine import Engine
from fake_claude.reply import Reply, count_tokens, error_reply
from fake_claude.scenario import ScenarioSource, load_scenario


class FakeApi:
    """Serves on 127.0.0.1 inside a `with` block. Its methods may be called from any thread."""

    def __init__(
        self, scenario: ScenarioSource = None, cassette: str | os.PathLike[str] | None = None, port: int = 0
    ) -> None:
        self.port = port
        self._engine = Engine(load_scenario(scenario))
        self._log: list[Request] = []
        self._changed = threading.Condition()  # Guards the engine and the log.
        self._gates_moved = trio.Event()
        self._running = trio.CancelScope()
        self._token: trio.lowlevel.TrioToken | None = None

    def __enter__(self) -> Self:
        listening = socket.create_server(("127.0.0.1", self.port), backlog=1024)
        self.port = listening.getsockname()[1]
        started = threading.Event()

        async def run() -> None:
            self._token = trio.lowlevel.current_trio_token()
            with listening, self._running:
                started.set()
                await serve(listening, self._respond, self._pass_gate)

        self._thread = threading.Thread(target=trio.run, args=[run], name="fake-api", daemon=True)
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *exception: object) -> None:
        self._in_server(self._running.cancel)
        self._token = None
        self._thread.join()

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
        engine = Engine(load_scenario(scenario))
        with self._changed:
            self._engine = engine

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
        with self._changed:
            self._engine.set_quota(name, **fields)

    def reset_quota(self, name: str) -> None:
        """Act as if a credential's reset time had come."""
        with self._changed:
            self._engine.reset_quota(name)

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
        with self._changed:
            request.profile = self._engine.scenario.profile_of(request.credential)
            reply = self._answer(request)
            request.status = reply.status
            self._log.append(request)
            self._changed.notify_all()
        return reply

    def _answer(self, request: Request) -> Reply:
        if request.method == "HEAD":
            return Reply()
        if request.method != "POST" or request.path not in ("/v1/messages", "/v1/messages/count_tokens"):
            return error_reply(404, f"fake-api does not serve {request.method} {request.path}")
        try:
            body = request.body
            request.conversation = read_conversation(body)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            return error_reply(400, f"Not a Messages API request: {error}")
        if request.path.endswith("count_tokens"):
            request.kind = "count_tokens"
            return Reply(body={"input_tokens": count_tokens(body)})
        request.kind = request.conversation.kind
        return self._engine.answer(request.conversation, request.profile, count_tokens(body))
