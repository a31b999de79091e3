"""The terminals attached to a slot."""

import contextlib
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from sub_claude.claude.tui import SIZE
lazy from sub_claude.daemon.slot import Slot

LARGEST_BACKLOG = 2**20
SMALLEST = (40, 16)  # Below this, the input box and dialogs can no longer be read.

# Passed on, these would erase the viewer's own scrollback, or put the slot's output among its shell's.
_BEYOND_THE_SCREEN = re.compile(rb"\x1b(?:c|\[3J|\[\?(?:47|1047|1049)[hl])")
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]{0,32})?\Z")


@dataclass(eq=False)
class Viewer:
    size: tuple[int, int]
    read_only: bool  # It changes nothing, not even the size.
    backlog: bytearray = field(default_factory=bytearray)
    needs_repaint: bool = True


class Viewers:
    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._viewers: list[Viewer] = []
        self._size = SIZE
        self._unfinished = b""  # The start of an escape code whose end is in the next read.

    @contextlib.contextmanager
    def attached(self, viewer: Viewer) -> Iterator[None]:
        state = self._slot.state
        self._viewers.append(viewer)
        state.viewers += 1
        self.fit()
        try:
            yield
        finally:
            self._viewers.remove(viewer)
            state.viewers -= 1
            state.last_used = time.time()
            self.fit()
            self._slot.daemon.pools.dispatch()

    def show(self, output: bytes) -> None:
        output = self._unfinished + output
        end = found.start() if (found := _UNFINISHED.search(output, max(len(output) - 34, 0))) else len(output)
        output, self._unfinished = output[:end], output[end:]
        for viewer in self._viewers:
            # One that has fallen behind skips to the present, and holds nobody up.
            viewer.needs_repaint |= len(viewer.backlog) > LARGEST_BACKLOG or not self.fits(viewer)
            viewer.needs_repaint |= bool(_BEYOND_THE_SCREEN.search(output))
            if not viewer.needs_repaint:
                viewer.backlog += output

    def fits(self, viewer: Viewer) -> bool:
        """Claude Code's own output makes sense only in a window of the size that it was drawn for."""
        return viewer.size == self._size

    def take(self, viewer: Viewer) -> bytes:
        output = bytes(viewer.backlog)
        if viewer.needs_repaint:
            # With wrapping off, a smaller window shows the screen's bottom left.
            wrapping = b"\x1b[?7h" if self.fits(viewer) else b"\x1b[?7l"
            drawn = _BEYOND_THE_SCREEN.sub(b"", self._slot.tui.screen.repaint().encode())
            output = b"\x18\x1b[?2026h\x1b[?25h" + wrapping + drawn + b"\x1b[?2026l"
        viewer.backlog, viewer.needs_repaint = bytearray(), False
        return output

    def fit(self) -> None:
        """The smallest window decides, so that everyone who types sees all of the screen."""
        sizes = [viewer.size for viewer in self._viewers if not viewer.read_only] or [SIZE]
        size = max(min(cols for cols, _ in sizes), SMALLEST[0]), max(min(rows for _, rows in sizes), SMALLEST[1])
        if size != self._size and self._slot.state.phase != "closing":
            self._size = size
            self._slot.tui.screen.resize(*size)
            self._slot.tui.pty.resize(*size)
            for viewer in self._viewers:
                viewer.needs_repaint = True
            self._slot.changed.notify()
