"""HTTP/1.1 over trio and h11: reads requests, and delivers replies at their pace."""

import math
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import h11
import trio

from fake_claude.api.request import Request
from fake_claude.reply import Reply, encode_event, error_reply, new_id

MAX_REQUEST_BYTES = 32 * 1024 * 1024  # The real API's limit.

Respond = Callable[[Request], Awaitable[Reply]]
PassGate = Callable[[str], Awaitable[None]]


async def serve(listening: socket.socket, respond: Respond, pass_gate: PassGate) -> None:
    async def handle(stream: trio.SocketStream) -> None:
        with suppress(trio.BrokenResourceError):
            await _Connection(stream, respond, pass_gate).run()

    # trio sets TCP_NODELAY on every stream.
    await trio.serve_listeners(handle, [trio.SocketListener(trio.socket.from_stdlib_socket(listening))])


class _Connection:
    def __init__(self, stream: trio.SocketStream, respond: Respond, pass_gate: PassGate) -> None:
        self._stream = stream
        self._respond = respond
        self._pass_gate = pass_gate
        self._http = h11.Connection(h11.SERVER)

    async def run(self) -> None:
        try:
            while request := await self._read_request():
                reply = await self._respond(request)
                if reply.gate or reply.delay or reply.chunk_delay or reply.hang or reply.cut:
                    await self._send_paced(reply)
                else:
                    await self._send_whole(reply, with_body=request.method != "HEAD")
                if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                    return
                self._http.start_next_cycle()
        except h11.RemoteProtocolError as error:
            with suppress(h11.LocalProtocolError):
                await self._send_whole(error_reply(error.error_status_hint, str(error), {"connection": "close"}))

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            if self._http.they_are_waiting_for_100_continue:
                await self._send(h11.InformationalResponse(status_code=100, headers=[]))
            self._http.receive_data(await self._stream.receive_some(1 << 18))
        return event

    async def _read_request(self) -> Request | None:
        head = await self._next_event()
        if not isinstance(head, h11.Request):
            return None
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        _check_size(int(headers.get("content-length", 0)))
        content = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            content += event.data
            _check_size(len(content))
        return Request(head.method.decode(), head.target.decode("latin-1"), headers, bytes(content), time.time())

    async def _send(self, *events: h11.Event) -> None:
        await self._stream.send_all(b"".join(self._http.send(event) or b"" for event in events))

    async def _send_whole(self, reply: Reply, *, with_body: bool = True) -> None:
        content = reply.content
        head = _head(reply, {"content-length": str(len(content))})
        await self._send(head, h11.Data(content if with_body else b""), h11.EndOfMessage())

    async def _send_paced(self, reply: Reply) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._cancel_on_hangup, nursery.cancel_scope)
            if reply.gate:
                await self._pass_gate(reply.gate)
            await trio.sleep(math.inf if reply.hang else reply.delay)
            with suppress(trio.BrokenResourceError):
                if reply.events:
                    await self._send_events(reply)
                elif not reply.cut:
                    await self._send_whole(reply)
            nursery.cancel_scope.cancel()

    async def _send_events(self, reply: Reply) -> None:
        await self._send(_head(reply, {}))
        for event in reply.events:
            if event["type"] == "content_block_delta":
                await trio.sleep(reply.chunk_delay)
            await self._send(h11.Data(encode_event(event)))
        if not reply.cut:
            await self._send(h11.EndOfMessage())

    async def _cancel_on_hangup(self, scope: trio.CancelScope) -> None:
        with suppress(trio.BrokenResourceError):
            while data := await self._stream.receive_some():
                self._http.receive_data(data)
        scope.cancel()


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise h11.RemoteProtocolError("The request is larger than 32 MB.", error_status_hint=413)


def _head(reply: Reply, framing: dict[str, str]) -> h11.Response:
    headers = {"request-id": new_id("req")} | reply.headers | {"content-type": reply.content_type} | framing
    return h11.Response(status_code=reply.status, headers=list(headers.items()))
