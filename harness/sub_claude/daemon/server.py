"""The socket: reads requests, works out who sent each, and runs its handler for as long as the client stays."""

import contextlib
import json
import logging
import os
import time
from typing import Any

import msgspec
import trio

from sub_claude import wire
from sub_claude.changes import Signal
from sub_claude.claude.environment import SLOT_TOKEN
from sub_claude.core import limits
from sub_claude.daemon.call import Call, Send
from sub_claude.daemon.handlers import HANDLERS
from sub_claude.daemon.slot import Slot
from sub_claude.daemon.state import Daemon
from sub_claude.errors import SubClaudeError, explained, first_cause
from sub_claude.protocol import Envelope, Origin
from sub_claude.terminal import processes
from sub_claude.terminal.system import peer_of

log = logging.getLogger(__name__)
_encode = msgspec.json.Encoder().encode
_STOPPED = _encode({"error": {"code": "daemon_stopped", "message": "the daemon was stopped; queued jobs are kept"}})


class Server:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self.calls: set[trio.CancelScope] = set()
        self.last_call_at = time.time()
        self._call_ended = Signal()
        self._sessions: dict[int, str] = {}

    async def serve(self, listener: trio.SocketListener) -> None:
        await trio.serve_listeners(self._serve_connection, [listener])

    async def dismiss_clients(self) -> None:
        """Tells those still waiting that the daemon was stopped, or they would start another."""
        for call in self.calls:
            call.cancel()
        await self._call_ended.until(lambda: not self.calls, 1)

    async def _serve_connection(self, stream: trio.SocketStream) -> None:
        uid, pid = peer_of(stream.socket)
        if uid != os.getuid():
            log.warning("refused a connection from uid %d", uid)
            return

        async def send(frame: bytes) -> None:
            await stream.send_all(frame + b"\n")

        async def answer_all(frames: trio.MemoryReceiveChannel[bytes]) -> None:
            async for frame in frames:
                await self._answer(frame, pid, send, frames)

        try:
            async with trio.open_nursery() as nursery:
                incoming, frames = trio.open_memory_channel[bytes](0)
                nursery.start_soon(answer_all, frames)
                await _read_frames(stream, incoming)
                nursery.cancel_scope.cancel()  # The client has gone, and its wait with it.
        except* trio.BrokenResourceError:
            pass
        except* SubClaudeError as errors:
            with trio.move_on_after(1), contextlib.suppress(trio.BrokenResourceError):
                await send(_error_frame(errors))

    async def _answer(self, frame: bytes, pid: int, send: Send, frames: trio.MemoryReceiveChannel[bytes]) -> None:
        scope, call = trio.CancelScope(), None
        self.calls.add(scope)
        try:
            with scope:
                try:
                    envelope = self._open(frame)
                    shape, handler = HANDLERS[envelope.op]
                    origin, worker = envelope.origin, self._slot_of(pid, envelope.origin)
                    call = Call(self._daemon, origin, self._name_of(origin, worker), worker, send, frames)
                    with call.cleanup:
                        reply = _encode({"result": await handler(call, _convert(envelope.fields, shape))})
                except Exception as error:
                    if isinstance(first_cause(error), trio.BrokenResourceError):
                        raise
                    reply = _error_frame(error)
            await send(_STOPPED if scope.cancelled_caught else reply)
        except BaseException:
            if call:
                call.undo()
            raise
        finally:
            self.calls.remove(scope)
            self.last_call_at = time.time()
            self._call_ended.notify()

    def _open(self, frame: bytes) -> Envelope:
        try:
            parsed = json.loads(frame)  # Unlike msgspec, it carries the stray bytes that a variable may hold.
            version = parsed["version"]
        except ValueError, KeyError, TypeError, RecursionError:
            raise SubClaudeError("usage", "this is not a sub-claude request") from None
        if self._daemon.stopping.is_set():
            raise SubClaudeError("daemon_replaced", "the daemon is stopping, so another is started")
        if version != wire.VERSION and parsed.get("op") not in ("daemon_stop", "daemon_status"):
            versions = f"the daemon is version {wire.VERSION} and this client {str(version)[:40]!r}"
            if self._daemon.ledger.active or self._daemon.store.waits_for_room():
                raise SubClaudeError("version", f"{versions}; let its jobs finish, or run `sub-claude daemon stop`")
            self._daemon.stopping.set()
            raise SubClaudeError("daemon_replaced", f"{versions}, so it is replaced")
        envelope: Envelope = _convert(parsed, Envelope)
        if envelope.op not in HANDLERS:
            raise SubClaudeError("usage", f"unknown request {envelope.op[:40]!r}")
        return envelope

    def _slot_of(self, pid: int, origin: Origin) -> Slot | None:
        """The slot that a caller runs in. Its token finds one that was orphaned, its ancestry one that has no token."""
        slots = self._daemon.pools.slots.values()
        token = origin.env.get(SLOT_TOKEN, "")
        by_pid = {slot.pid: slot for slot in slots}
        found = next((by_pid[pid] for pid in processes.ancestry(pid) if pid in by_pid), None) if slots else None
        found = found or next((slot for slot in slots if slot.token == token), None)
        if found is None and token.startswith(self._daemon.marker):
            raise SubClaudeError("refused", "the job that started this process has ended")
        return found

    def _name_of(self, origin: Origin, worker: Slot | None) -> str:
        if worker:
            if worker.resident is None:
                raise SubClaudeError("refused", "this process belongs to a slot that has no job")
            return f"job:{worker.resident.id}"
        if origin.caller:
            return origin.caller
        # Session numbers are reused, so the name includes when its leader started, remembered past the leader's end.
        if (started := processes.started_at(origin.session) if origin.session > 0 else None) is not None:
            self._sessions[origin.session] = f"session:{origin.session}@{started:.2f}"
        return self._sessions.get(origin.session, f"session:{origin.session}")


async def _read_frames(stream: trio.SocketStream, frames: trio.MemorySendChannel[bytes]) -> None:
    pending = bytearray()
    while chunk := await stream.receive_some(2**18):
        first, *others = chunk.split(b"\n")
        pending += first
        if len(pending) > limits.FRAME_BYTES:
            raise SubClaudeError("limit", f"a request may be at most {limits.FRAME_BYTES // 2**20} MiB")
        for part in others:
            await frames.send(bytes(pending))
            pending = bytearray(part)


def _convert(value: object, shape: type[Any]) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise SubClaudeError("usage", f"bad request: {str(error)[:300]}") from None


def _error_frame(error: BaseException) -> bytes:
    known = explained(error)
    return _encode({"error": {"code": known.code, "message": known.message}})
