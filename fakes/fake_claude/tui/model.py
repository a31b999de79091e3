"""Asks the model: over HTTP or in process, with Claude Code's retries."""

import asyncio
import contextlib
import functools
import itertools
import json
import os
import signal
import time
from collections.abc import AsyncIterator, Callable
from urllib.parse import urlsplit

from fake_claude.tui import Json, failures, http
from fake_claude.tui.account import Credential, find_credential
from fake_claude.tui.config import Config, fake_home, state_path
from fake_claude.tui.failures import UNIFIED, ApiFailure
from fake_claude.tui.switches import scenario, scenario_path
from fake_claude.tui.transcript import NO_USAGE
lazy from fake_claude.engine import Engine
lazy from fake_claude.reply import Reply, encode_event


class Draft:
    """A response as it streams in. `blocks` holds those that are complete."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self.message: Json = {}
        self.blocks: list[Json] = []
        self.open_block: Json | None = None
        self.is_whole = False
        self._pieces: list[str] = []
        self._on_text = on_text

    def feed(self, event: Json) -> None:
        kind, delta = event.get("type"), event.get("delta", {})
        if kind == "message_start":
            self.message, self.open_block = event["message"], None
        elif kind == "content_block_start":
            self.open_block, self._pieces = dict(event["content_block"]), []
        elif kind == "content_block_delta" and self.open_block is not None:
            if "signature" in delta:
                self.open_block["signature"] = delta["signature"]
            self._pieces.append(delta.get("text") or delta.get("thinking") or delta.get("partial_json") or "")
            if "text" in delta:
                self._on_text(delta["text"])
        elif kind == "content_block_stop":
            self.close_block()
        elif kind == "message_delta":
            usage = {key: count for key, count in event.get("usage", {}).items() if count is not None}
            self.message = self.message | delta | {"usage": self.message["usage"] | usage}
        elif kind == "message_stop":
            self.is_whole = True

    def close_block(self) -> None:
        if block := self.open_block:
            joined = "".join(self._pieces)
            if block["type"] in ("text", "thinking"):
                block[block["type"]] += joined
            elif joined:
                block["input"] = json.loads(joined)
            self.blocks.append(block)
        self.open_block = None

    def take_whole(self, message: Json) -> None:
        self.message, self.blocks, self.is_whole = message, message["content"], True
        self._on_text(self.text)

    @property
    def text(self) -> str:
        return "".join(block["text"] for block in self.blocks if block["type"] == "text")


class Model:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._url = config.env.get("ANTHROPIC_BASE_URL", "").rstrip("/")
        self.host = urlsplit(self._url).netloc
        self.rate_limits: Json = {}
        self.seconds = 0.0

    @functools.cached_property
    def credential(self) -> Credential:
        return find_credential(self._config)

    async def ask(self, body: Json, headers: dict[str, str], draft: Draft) -> None:
        """Fill `draft`, or raise ApiFailure once the retries are spent."""
        if not self.credential.headers:
            raise ApiFailure(
                "authentication_failed", "Not logged in · Please run /login", **self._code("no_credential")
            )
        retries, overloads = self._config.number("CLAUDE_CODE_MAX_RETRIES", 10), 0
        for attempt in itertools.count():
            try:
                return await self._try(body, headers, draft)
            except ApiFailure as failure:
                overloads = overloads + 1 if failure.status == 529 else 0
                if overloads == 3 and "opus" in body["model"]:
                    text = failures.server_side("Repeated 529 Overloaded errors", self.host)
                    raise ApiFailure("server_error", text) from None
                if failure.error == "unknown" and failure.status and attempt < 3 and "`signature`" not in failure.text:
                    continue
                if failure.retry_after is None:
                    raise
                if attempt < retries:
                    backoff = self._config.switches.retry_delay * min(2**attempt, 64)
                    await asyncio.sleep(max(backoff, failure.retry_after))
                elif draft.message and body["stream"]:
                    body = body | {"stream": False}
                else:
                    raise

    async def _try(self, body: Json, headers: dict[str, str], draft: Draft) -> None:
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._config.number("API_TIMEOUT_MS", 600_000) / 1000) as deadline:
                async with self._send(body, headers) as response:
                    deadline.reschedule(None)
                    await self._receive(response, draft)
        except TimeoutError:
            raise ApiFailure("server_error", "Request timed out.", retry_after=0) from None
        except ConnectionRefusedError:
            text = "API Error: Connection refused — a firewall or proxy may be blocking it (ECONNREFUSED)"
            raise ApiFailure("server_error", text, retry_after=0) from None
        except OSError:
            if draft.blocks:
                text = "API Error: Connection lost mid-response. The response above may be incomplete."
                raise ApiFailure("server_error", text, **self._code("connection_failed")) from None
            raise ApiFailure("server_error", "API Error: Connection dropped (ECONNRESET)", retry_after=0) from None
        except ValueError as error:
            raise ApiFailure("unknown", f"API Error: {error}") from None
        finally:
            self.seconds += time.monotonic() - started

    async def _receive(self, response: http.Response, draft: Draft) -> None:
        if "x-fake-claude-crash" in response.headers:
            os.kill(os.getpid(), signal.SIGKILL)
        self._note_usage(response.headers)
        if response.status != 200:
            content = await response.read()
            try:
                error = dict(json.loads(content)["error"])
            except ValueError, KeyError, TypeError:
                error = {"message": content.decode(errors="replace")}
            raise self._failure(response.status, response.headers, error)
        if "event-stream" not in response.headers.get("content-type", ""):
            return draft.take_whole({"content": [], "usage": NO_USAGE} | dict(json.loads(await response.read())))
        unfinished = b""
        async for chunk in response.chunks:
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for event in (json.loads(line[5:]) for line in lines if line.startswith(b"data:")):
                if event.get("type") == "error":
                    raise self._failure(529, {}, event["error"])
                draft.feed(event)
        if not draft.is_whole:
            raise ConnectionResetError

    def _code(self, name: str) -> Json:
        return {} if self._config.switches.is_early else {"apiError": name}

    def _failure(self, status: int, headers: dict[str, str], error: Json) -> ApiFailure:
        if status == 429 and self.credential.is_subscription and headers.get(f"{UNIFIED}-status") == "rejected":
            return failures.usage_limit(headers, error, is_early=self._config.switches.is_early)
        return failures.from_response(
            status, headers, error, self.credential.is_subscription, self.host or "in process"
        )

    def _note_usage(self, headers: dict[str, str]) -> None:
        if self.credential.is_subscription and f"{UNIFIED}-status" in headers:
            self.rate_limits = {
                window: {
                    "used_percentage": round(float(headers[f"{UNIFIED}-{short}-utilization"]) * 100, 1),
                    "resets_at": int(headers[f"{UNIFIED}-{short}-reset"]),
                }
                for window, short in (("five_hour", "5h"), ("seven_day", "7d"))
                if f"{UNIFIED}-{short}-utilization" in headers
            }

    def _send(self, body: Json, headers: dict[str, str]) -> contextlib.AbstractAsyncContextManager[http.Response]:
        if not self._url:
            return self._answer_in_process(body)
        lines = self._config.env.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines()
        custom = {
            name.strip(): value.strip() for name, colon, value in (line.partition(":") for line in lines) if colon
        }
        agent = f"claude-cli/{self._config.switches.version} (external, cli)"
        fixed = {"anthropic-version": "2023-06-01", "user-agent": agent, "x-app": "cli"}
        return http.post(f"{self._url}/v1/messages?beta=true", fixed | headers | self.credential.headers | custom, body)

    @functools.cached_property
    def _engine(self) -> Engine:
        path = scenario_path()
        return Engine(scenario(), state_path(fake_home(), path) if path else None)

    def warm_up(self) -> None:
        """Do the slow imports of the first request ahead of it."""
        import h11  # noqa: F401

        if not self._url:
            _ = self._engine

    @contextlib.asynccontextmanager
    async def _answer_in_process(self, body: Json) -> AsyncIterator[http.Response]:
        reply = self._engine.respond(body, self.credential.api_key or self.credential.bearer)
        while reply.gate and not self._engine.gate_is_open(reply.gate):  # noqa: ASYNC110 (another process opens it)
            await asyncio.sleep(0.02)
        await (asyncio.Event().wait() if reply.hang else asyncio.sleep(reply.delay))
        content_type = {"content-type": "text/event-stream" if reply.events else "application/json"}
        yield http.Response(reply.status, reply.headers | content_type, _paced(reply))


async def _paced(reply: Reply) -> AsyncIterator[bytes]:
    for event in reply.events:
        if reply.chunk_delay and event["type"] == "content_block_delta":
            await asyncio.sleep(reply.chunk_delay)
        yield encode_event(event)
    if reply.cut:
        raise ConnectionResetError
    if not reply.events:
        yield json.dumps(reply.body).encode()
