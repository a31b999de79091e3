"""Taking over the user's terminal, and giving it back as it was on every way out."""

import contextlib
import os
import signal
import termios
import tty
from collections.abc import Iterator

from sub_claude.cli import output
from sub_claude.errors import SubClaudeError

_ENTER_SCREEN = b"\x1b[22;0t\x1b[?1049h"
# Switches off every mode that Claude Code may have switched on, and brings the window's title back.
_LEAVE_SCREEN = (
    b"\x18\x1b[?2026l\x1b[<99u\x1b[>4;0m\x1b[?2004l\x1b[?1004l\x1b[?2031l\x1b[?2027l"
    b"\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?7h\x1b[r\x1b[0m\x1b[?1049l\x1b[?25h\x1b[23;0t"
)
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def is_interactive() -> bool:
    return os.isatty(0) and os.isatty(1)


def window() -> tuple[int, int]:
    try:
        cols, rows = os.get_terminal_size(1)
    except OSError:  # It has hung up, as the next read will show.
        cols = rows = 0
    return min(cols or 80, 1000), min(rows or 24, 1000)


def read_keys() -> bytes:
    """Nothing if the terminal is gone."""
    try:
        return os.read(0, 65536)
    except OSError:
        return b""


def ending_signal(signals: int) -> int | None:
    """Reads what has arrived. None means that the window has changed size."""
    return next((number for number in os.read(signals, 64) if number in _ENDING_SIGNALS), None)


@contextlib.contextmanager
def taken_over() -> Iterator[int]:
    """Raw keys and a screen of our own. Yields a descriptor on which signals arrive as bytes."""
    with _signals() as signals:
        saved = termios.tcgetattr(0)
        try:
            tty.setraw(0, termios.TCSANOW)
            output.write_bytes(_ENTER_SCREEN)
            yield signals
        finally:
            with contextlib.suppress(termios.error, SubClaudeError, output.ReaderGone):  # It may be gone.
                termios.tcsetattr(0, termios.TCSADRAIN, saved)
                output.write_bytes(_LEAVE_SCREEN)


@contextlib.contextmanager
def _signals() -> Iterator[int]:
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
