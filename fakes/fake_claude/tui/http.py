"""One plain HTTP POST, for the API and for hooks. There is no TLS, so the fake cannot spend a real quota."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from typing import NamedTuple
from urllib.parse import urlsplit

lazy import h11  # Slow to import, and not needed until the first prompt.

from fake_claude.tui import Json


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    chunks: AsyncIterator[bytes]

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks])


@contextlib.asynccontextmanager
async def post(url: str, headers: dict[str, str], payload: Json) -> AsyncIterator[Response]:
    """Raises OSError when the connection fails or breaks, and ValueError for a URL or header that cannot be sent."""
    parts = urlsplit(url)
    if parts.scheme != "http" or not parts.hostname:
        raise ValueError(f"fake-claude calls only http:// addresses, not {parts.scheme}://{parts.hostname or ''}")
    body = json.dumps(payload).encode()
    fields = {"host": parts.netloc, "content-type": "application/json", "content-length": str(len(body))}
    fields |= {name.lower(): value for name, value in headers.items()}
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    http = h11.Connection(h11.CLIENT)
    try:
        head = http.send(h11.Request(method="POST", target=target, headers=list(fields.items())))
    except h11.LocalProtocolError:
        raise ValueError("the address or a header has characters that HTTP does not allow") from None
    reader, writer = await asyncio.open_connection(parts.hostname, parts.port or 80)

    async def next_event() -> object:
        try:
            while (event := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await reader.read(1 << 18))
        except h11.RemoteProtocolError as error:
            raise ConnectionResetError(str(error)) from None
        return event

    async def chunks() -> AsyncIterator[bytes]:
        while isinstance(event := await next_event(), h11.Data):
            yield bytes(event.data)

    try:
        writer.write(head + body)
        while not isinstance(start := await next_event(), h11.Response):
            pass
        received = {name.decode(): value.decode("latin-1") for name, value in start.headers}
        yield Response(start.status_code, received, chunks())
    finally:
        writer.close()
