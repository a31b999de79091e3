"""A headless terminal. The only module that imports pyghostty, whose private layer is why it is pinned."""

from collections.abc import Callable
from typing import Any

SCROLLBACK_LINES = 20_000
SCROLLBACK_BYTES = 32 * 2**20


class Screen:
    def __init__(self, cols: int, rows: int, on_osc: Callable[[bytes], None]) -> None:
        """`on_osc` gets the body of each OSC sequence that terminals do not implement."""
        # Imported here because it takes 0.1 s, which the first child can spend starting.
        from pyghostty import Terminal, ffi, lib

        self._terminal = Terminal(cols, rows, scrollback=SCROLLBACK_LINES)
        limit = ffi.new("size_t*", SCROLLBACK_BYTES)
        lib.ghostty_terminal_set(self._terminal._t[0], lib.GHOSTTY_TERMINAL_OPT_SCROLLBACK_MAX_BYTES, limit)
        self._terminal.feed(b"\x1b[?2027h")  # Keeps joined emoji whole.
        self._text: str | None = None

        def on_sequence(sequence: Any) -> None:
            if sequence.kind == "osc":
                on_osc(sequence.content)

        self._terminal.on_unknown_sequence(on_sequence)

    def feed(self, output: bytes) -> None:
        self._text = None
        self._terminal.feed(output)

    def resize(self, cols: int, rows: int) -> None:
        self._text = None
        self._terminal.resize(cols, rows)

    def forget_scrollback(self) -> None:
        # Between two reads the child's output may have stopped inside a sequence.
        if self._terminal.feed_until_ground(b"") == 0:
            self.feed(b"\x1b[3J")
        else:
            self.feed(b"\x18\x1b[3J")

    @property
    def takes_pastes(self) -> bool:
        return bool(self._terminal.mode(2004))

    def text(self) -> str:
        """The visible rows."""
        if self._text is None:
            self._text = self._terminal.text()
        return self._text

    def contents(self) -> str:
        """Scrollback and visible rows."""
        return str(self._terminal.contents())

    def repaint(self) -> str:
        """Escape codes that draw the visible rows on another terminal, with colours, cursor and modes."""
        from pyghostty import ffi, lib
        from pyghostty.core import init_sized, read_buf

        cols, rows = self._terminal.size
        visible = init_sized("GhosttySelection")
        visible.start, visible.end = self._terminal.ref(0, 0)[0], self._terminal.ref(cols - 1, rows - 1)[0]
        options = init_sized("GhosttyFormatterTerminalOptions")
        options.emit, options.selection = lib.GHOSTTY_FORMATTER_FORMAT_VT, visible
        options.extra.modes = options.extra.screen.cursor = options.extra.screen.style = True
        formatter = ffi.new("GhosttyFormatter*")
        lib.ghostty_formatter_terminal_new(ffi.NULL, formatter, self._terminal._t[0], options[0])
        try:
            drawn = read_buf(lambda *buffer: lib.ghostty_formatter_format_buf(formatter[0], *buffer))
        finally:
            lib.ghostty_formatter_free(formatter[0])
        return f"\x1b[0m\x1b[H\x1b[2J{drawn}"

    def close(self) -> None:
        self._terminal.close()
