"""The client's end of the protocol: one JSON object a line.

It uses the C modules behind `json` and `socket`, since importing those two would double a command's run time.
"""

import _json
import _socket
lazy import json  # Only to say what is wrong, which the scanner cannot without it.
lazy from typing import Any

from sub_claude import __version__

VERSION = f"{__version__}/2"  # Raise the last part whenever a request or reply changes.


class _Parsing:
    strict, parse_float, parse_int, parse_constant = True, float, int, float

    def __getattr__(self, hook: str) -> None:
        """The scanner asks for each hook by name. We set none."""


def _refuse(value: object) -> None:
    raise TypeError(f"{value!r} cannot be sent to the daemon")


_scan = _json.make_scanner(_Parsing())  # type: ignore[arg-type]
_write = _json.make_encoder(None, _refuse, _json.encode_basestring_ascii, None, ": ", ", ", False, False, False)


def dumps(value: object) -> str:
    return "".join(_write(value, 0))


def loads(text: str) -> Any:
    try:
        value, end = _scan(text, 0)
        if end == len(text):
            return value
    except StopIteration, SystemError, ValueError, RecursionError:
        pass

    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


class Connection:
    """Frames over a connected stream socket."""

    def __init__(self, socket: _socket.socket) -> None:
        self._socket = socket
        self._buffer = bytearray()

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def interrupt(self) -> None:
        """Makes a `receive` in another thread fail."""
        try:  # noqa: SIM105  # contextlib is slow to import.
            self._socket.shutdown(_socket.SHUT_RDWR)
        except OSError:
            pass

    def set_timeout(self, seconds: float | None) -> None:
        self._socket.settimeout(seconds)

    def send(self, frame: dict[str, Any]) -> None:
        self._socket.sendall(dumps(frame).encode() + b"\n")

    @property
    def has_frame(self) -> bool:
        """Whether `receive` would return without reading."""
        return b"\n" in self._buffer

    def receive(self) -> dict[str, Any]:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            if not (chunk := self._socket.recv(65536)):
                raise ConnectionResetError("the other end closed the connection")
            self._buffer += chunk
        line = self._buffer[:end].decode()
        del self._buffer[: end + 1]
        frame: dict[str, Any] = _scan(line, 0)[0]
        return frame
