"""The inline renderer: finished entries scroll away above a live region that is redrawn in place."""

import contextlib
import os
import re
import select
import termios
import tty
import unicodedata

_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def width_of(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_cells, text))


def _cells(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def wrap(text: str, width: int) -> list[str]:
    """Break text into rows, at spaces where it can. No control character survives."""
    rows = []
    for line in _UNPRINTABLE.sub("", text.replace("\t", "    ")).split("\n"):
        start = 0
        while (end := _row_end(line, start, max(width, 2))) < len(line):
            end = line.rfind(" ", start, end) + 1 or end
            rows.append(line[start:end])
            start = end
        rows.append(line[start:])
    return rows


def _row_end(line: str, start: int, width: int) -> int:
    end = min(len(line), start + width)
    while (excess := width_of(line[start:end]) - width) > 0:
        end -= (excess + 1) // 2
    return end


class Screen:
    def __init__(self, *, alternate: bool) -> None:
        self._alternate = alternate
        self._cooked = termios.tcgetattr(0)
        self._entries: list[tuple[str, str]] = []
        self._printed = 0
        self._cursor_row = 0
        self._erase_all = False
        self.measure()

    def measure(self) -> None:
        size = os.get_terminal_size(1)
        self.columns, self.rows = size.columns or 80, size.lines or 24

    def write(self, text: str) -> None:
        data = memoryview(text.encode(errors="replace"))
        with contextlib.suppress(OSError):  # The terminal has gone, and SIGHUP is on its way.
            while data:
                select.select([], [1], [])
                data = data[os.write(1, data) :]

    def take_terminal(self) -> None:
        tty.setraw(0, termios.TCSANOW)
        self.write("\x1b[?1049h" * self._alternate + "\x1b[?25l\x1b[?2004h\x1b[?1004h")

    def release_terminal(self) -> None:
        self.draw([], (0, 0))
        self.write("\x1b[?1004l\x1b[?2004l\x1b[?25h" + "\x1b[?1049l" * self._alternate)
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, self._cooked)

    def add(self, mark: str, text: str) -> None:
        self._entries.append((mark, text))

    def repaint(self, *, forget: bool = False) -> None:
        """Make the next `draw` start from an empty terminal."""
        self._erase_all, self._printed = True, 0
        if forget:
            self._entries.clear()

    def rows_of(self, mark: str, text: str) -> list[str]:
        first, *rest = wrap(text, self.columns - len(mark))
        return [mark + first, *(" " * len(mark) + row for row in rest)]

    def draw(self, live: list[str], cursor: tuple[int, int]) -> None:
        """`cursor` is a row of `live` and a column."""
        hidden = max(0, len(live) - self.rows)
        live, row = live[hidden:], max(0, cursor[0] - hidden)
        start = "\x1b[2J\x1b[3J\x1b[H" if self._erase_all else f"\r{_up(self._cursor_row)}\x1b[J"
        finished: list[str] = []
        for mark, text in self._entries[self._printed :]:
            finished += self.rows_of(mark, text) if mark.startswith(" ") else ["", *self.rows_of(mark, text)]
        place = f"\r{_up(len(live) - 1 - row)}\x1b[{cursor[1] + 1}G"
        self.write(start + "".join(f"{line}\r\n" for line in finished) + "\r\n".join(live) + place)
        self._printed, self._cursor_row, self._erase_all = len(self._entries), row, False


def _up(rows: int) -> str:
    return f"\x1b[{rows}A" if rows > 0 else ""
