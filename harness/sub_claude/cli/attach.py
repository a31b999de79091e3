"""attach: shows a slot's terminal in ours, and gives ours back as it was on every way out."""

import contextlib
import os
import select
import signal
import termios
import tty
from collections.abc import Iterator

from sub_claude.cli import output
from sub_claude.cli.parser import Arguments
from sub_claude.client import Client
from sub_claude.errors import SubClaudeError
from sub_claude.wire import Connection

# Ctrl+], also as terminals send it when Claude Code has switched on the kitty protocol or modifyOtherKeys.
_DETACH_KEYS = (b"\x1d", b"\x1b[93;5u", b"\x1b[27;5;93~")
_QUIT_KEYS = (b"\x03", b"\x1b[99;5u", b"\x1b[27;5;99~", b"q")  # For a viewer who cannot type anyway.
_FOCUS_REPORTS = (b"\x1b[I", b"\x1b[O")
_ENTER_SCREEN = b"\x1b[?1049h"
_LEAVE_SCREEN = (
    b"\x18\x1b[?2026l\x1b[<99u\x1b[>4;0m\x1b[?2004l\x1b[?1004l\x1b[?2031l\x1b[?2027l"
    b"\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[r\x1b[0m\x1b[?1049l\x1b[?25h"
)
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def attach(client: Client, arguments: Arguments) -> None:
    output.note(attach_to(client, arguments.job, bool(arguments.read_only)))


def attach_to(client: Client, job: str, read_only: bool = False) -> str:
    """Returns why it ended."""
    if not (os.isatty(0) and os.isatty(1)):
        raise SubClaudeError("usage", "attach needs a terminal; `sub-claude capture` prints the screen")
    client.status(job)
    try:
        connection = client.begin("attach", job=job, size=_window(), read_only=read_only)
        first = connection.receive()
        if "error" in first:
            raise SubClaudeError(**first["error"])
        with _signals() as signals, _raw_terminal():
            output.write_bytes(first.get("item", "").encode("latin-1"))
            return _relay(connection, signals, _DETACH_KEYS + (_QUIT_KEYS if read_only else ()))
    except ConnectionError:
        raise SubClaudeError("daemon_died", "the connection to the daemon was lost") from None
    finally:
        client.close()


def _relay(connection: Connection, signals: int, detach_keys: tuple[bytes, ...]) -> str:
    while True:
        ready = select.select([0, signals, connection.fileno()], [], [], 0 if connection.has_frame else None)[0]
        if signals in ready:
            if set(os.read(signals, 64)) - {signal.SIGWINCH}:
                return "detached by a signal"
            connection.send({"size": _window()})
        if 0 in ready:
            keys = b""
            with contextlib.suppress(OSError):
                keys = os.read(0, 65536)
            end = min((keys.index(key) for key in detach_keys if key in keys), default=None)
            if keys[:end] and keys not in _FOCUS_REPORTS:
                connection.send({"keys": keys[:end].decode("latin-1")})
            if end is not None or not keys:
                return "detached"
        if connection.has_frame or connection.fileno() in ready:
            frame = connection.receive()
            if "error" in frame:
                raise SubClaudeError(**frame["error"])
            if "result" in frame:
                return str(frame["result"])
            output.write_bytes(frame.get("item", "").encode("latin-1"))


def _window() -> tuple[int, int]:
    cols, rows = os.get_terminal_size(1)
    return min(cols or 80, 1000), min(rows or 24, 1000)


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    saved = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSANOW)
        output.write_bytes(_ENTER_SCREEN)
        yield
    finally:
        with contextlib.suppress(termios.error, SubClaudeError, output.ReaderGone):  # The terminal itself may be gone.
            termios.tcsetattr(0, termios.TCSADRAIN, saved)
            output.write_bytes(_LEAVE_SCREEN)


@contextlib.contextmanager
def _signals() -> Iterator[int]:
    """A descriptor on which signals arrive as bytes."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    handlers = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGWINCH, *_ENDING_SIGNALS)}
    before = signal.set_wakeup_fd(writer)
    try:
        yield reader
    finally:
        signal.set_wakeup_fd(before)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        os.close(reader)
        os.close(writer)
