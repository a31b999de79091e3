"""The terminals attached to a slot."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sub_claude.claude.tui import SIZE

if TYPE_CHECKING:
    from sub_claude.daemon.slot import Slot

LARGEST_BACKLOG = 2**20


@dataclass(eq=False)
class Viewer:
    size: tuple[int, int] | None  # None for one that only watches, and so changes nothing.
    backlog: bytearray = field(default_factory=bytearray)
    needs_repaint: bool = True


class Viewers:
    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._viewers: list[Viewer] = []
        self._size = SIZE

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
        for viewer in self._viewers:
            # One that has fallen behind skips to the present, and holds nobody up.
            viewer.needs_repaint |= len(viewer.backlog) > LARGEST_BACKLOG
            if not viewer.needs_repaint:
                viewer.backlog += output

    def take(self, viewer: Viewer) -> bytes:
        output = self._slot.tui.screen.repaint().encode() if viewer.needs_repaint else bytes(viewer.backlog)
        viewer.backlog, viewer.needs_repaint = bytearray(), False
        return output

    def fit(self) -> None:
        """The smallest window decides, so that every viewer sees all of the screen."""
        sizes = [viewer.size for viewer in self._viewers if viewer.size] or [SIZE]
        size = min(cols for cols, _ in sizes), min(rows for _, rows in sizes)
        if size != self._size and self._slot.state.phase != "closing":
            self._size = size
            self._slot.tui.screen.resize(*size)
            self._slot.tui.pty.resize(*size)
            for viewer in self._viewers:
                viewer.needs_repaint = True
            self._slot.changed.notify()
