"""The loopback HTTP server that hooks are posted to. Each process has a secret path, so nobody else can forge one."""

import contextlib
import json
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterator

import h11
import msgspec
import trio

from sub_claude.claude.hooks import Hook, Reply

Receiver = Callable[[Hook], Awaitable[Reply]]

LARGEST_HOOK = 256 * 2**20
SECONDS_TO_IDENTIFY = 30

log = logging.getLogger(__name__)
_decoder = msgspec.json.Decoder(Hook)


def decode_hook(body: bytes | bytearray) -> Hook:
    try:
        return _decoder.decode(body)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        # JavaScript cuts strings between the halves of an emoji, which msgspec refuses.
        return _decoder.decode(json.dumps(json.loads(body), ensure_ascii=False).encode(errors="replace"))


class HookServer:
    def __init__(self) -> None:
        self._receivers: dict[bytes, Receiver] = {}
        self._port = 0

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self._port = listeners[0].socket.getsockname()[1]
        task_status.started()
        await trio.serve_listeners(self._serve_connection, listeners)

    @contextlib.contextmanager
    def url_for(self, receiver: Receiver) -> Iterator[str]:
        path = f"/{secrets.token_hex(16)}"
        self._receivers[path.encode()] = receiver
        try:
            yield f"http://127.0.0.1:{self._port}{path}"
        finally:
            del self._receivers[path.encode()]

    async def _serve_connection(self, stream: trio.SocketStream) -> None:
        http = h11.Connection(h11.SERVER)
        with contextlib.suppress(h11.ProtocolError, trio.BrokenResourceError), trio.CancelScope() as stranger:
            stranger.relative_deadline = SECONDS_TO_IDENTIFY
            while isinstance(request := await _next_event(http, stream), h11.Request):
                receiver = self._receivers.get(request.target)
                if receiver is None:
                    return
                stranger.deadline = float("inf")
                body = bytearray()
                while isinstance(part := await _next_event(http, stream), h11.Data):
                    body += part.data
                    if len(body) > LARGEST_HOOK:
                        return
                try:
                    reply = msgspec.json.encode(await receiver(decode_hook(body)))
                except ValueError as error:
                    log.warning("unreadable hook: %s", error)
                    reply = b"{}"
                headers = [("content-type", "application/json"), ("content-length", str(len(reply)))]
                events = (h11.Response(status_code=200, headers=headers), h11.Data(reply), h11.EndOfMessage())
                await stream.send_all(b"".join(http.send(event) or b"" for event in events))
                http.start_next_cycle()


async def _next_event(http: h11.Connection, stream: trio.SocketStream) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(await stream.receive_some(2**18))
    return event
