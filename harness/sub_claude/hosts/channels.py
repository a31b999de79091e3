"""Many connections over one pair of pipes.

ssh's own ControlMaster would start a shell and a Python for each call, and sshd allows it only ten at once.
"""

import contextlib
import itertools
import math
import resource
import struct
from collections import deque
from collections.abc import Callable

import trio

from sub_claude.changes import Signal

SECONDS_BETWEEN_PINGS = 3
WINDOW_BYTES = 2**20  # Sent and not yet read, for each channel: a reader that stalls holds up no other.
WANTED_DESCRIPTORS = 4096

_HEADER = struct.Struct("!cII")  # Kind, channel, and a number of bytes.
_OPEN, _DATA, _READ, _CLOSE, _PING = b"o", b"d", b"r", b"c", b"p"


class Channel(trio.abc.Stream):
    def __init__(self, trunk: Trunk, number: int) -> None:
        self._trunk, self._number = trunk, number
        self._arrived: deque[bytes] = deque()
        self._unread_by_peer = 0
        self._is_closed = False
        self._changed = Signal()

    def take(self, kind: bytes, size: int, data: bytes) -> None:
        if kind == _DATA:
            self._arrived.append(data)
        elif kind == _READ:
            self._unread_by_peer -= size
        elif kind == _CLOSE:
            self._is_closed = True
        self._changed.notify()

    async def wait_send_all_might_not_block(self) -> None:
        await self._changed.until(lambda: self._is_closed or self._unread_by_peer < WINDOW_BYTES)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self.wait_send_all_might_not_block()
        if self._is_closed:
            raise trio.BrokenResourceError
        self._unread_by_peer += len(data)
        self._trunk.post(_DATA, self._number, len(data), bytes(data))

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await self._changed.until(lambda: self._arrived or self._is_closed)
        if not self._arrived:
            return b""
        data = self._arrived.popleft()
        self._trunk.post(_READ, self._number, len(data))
        return data

    async def aclose(self) -> None:
        if self._trunk.channels.pop(self._number, None):
            self._trunk.post(_CLOSE, self._number)


class Trunk:
    """One end opens channels, and the other is told of each through `on_open`."""

    def __init__(self, reading: int, writing: int, on_open: Callable[[Channel], object] = lambda _: None) -> None:
        self._reader, self._writer = trio.lowlevel.FdStream(reading), trio.lowlevel.FdStream(writing)
        self._on_open = on_open
        self._post, self._posted = trio.open_memory_channel[bytes](math.inf)
        self._numbers = itertools.count(1)
        self.channels: dict[int, Channel] = {}
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(WANTED_DESCRIPTORS, hard)), hard))

    def open(self) -> Channel:
        number = next(self._numbers)
        self.channels[number] = Channel(self, number)
        self.post(_OPEN, number)
        return self.channels[number]

    def post(self, kind: bytes, number: int, size: int = 0, data: bytes = b"") -> None:
        self._post.send_nowait(_HEADER.pack(kind, number, size) + data)

    async def run(self, seconds_of_silence: float) -> None:
        """Returns when the other end has gone, or has sent nothing for that long."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write)
                nursery.start_soon(self._ping)
                await self._read(seconds_of_silence)
                nursery.cancel_scope.cancel()
        except* trio.BrokenResourceError:
            pass

    async def _write(self) -> None:
        async for packet in self._posted:
            waiting = self._posted.statistics().current_buffer_used
            await self._writer.send_all(b"".join([packet, *(self._posted.receive_nowait() for _ in range(waiting))]))

    async def _ping(self) -> None:
        while True:
            self.post(_PING, 0)
            await trio.sleep(SECONDS_BETWEEN_PINGS)

    async def _read(self, seconds_of_silence: float) -> None:
        pending = bytearray()
        with trio.move_on_after(seconds_of_silence) as silence:
            async for chunk in self._reader:
                silence.deadline = trio.current_time() + seconds_of_silence
                pending += chunk
                while len(pending) >= _HEADER.size:
                    kind, number, size = _HEADER.unpack_from(pending)
                    if kind not in (_OPEN, _DATA, _READ, _CLOSE, _PING):  # Something else writes to the session.
                        return
                    if len(pending) < (end := _HEADER.size + (size if kind == _DATA else 0)):
                        break
                    if kind == _OPEN:
                        self.channels[number] = Channel(self, number)
                        self._on_open(self.channels[number])
                    elif channel := self.channels.get(number):
                        channel.take(kind, size, bytes(pending[_HEADER.size : end]))
                    del pending[:end]


async def pour(source: trio.abc.ReceiveStream, sink: trio.abc.SendStream, then: trio.CancelScope) -> None:
    """Copies until either has gone, then cancels."""
    with contextlib.suppress(trio.BrokenResourceError):
        async for chunk in source:
            await sink.send_all(chunk)
    then.cancel()
