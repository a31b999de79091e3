"""Waiting for a condition on state that other tasks change."""

import math
from collections.abc import Callable

import trio


class Signal:
    """Whoever changes the state calls `notify`; waiters then look at it again."""

    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        self._waiters.unpark_all()

    async def until(self, condition: Callable[[], object], timeout: float = math.inf) -> bool:
        """Whether the condition came true in time. Does not yield if it is true already."""
        with trio.move_on_after(max(timeout, 0)):
            while not condition():
                await self._waiters.park()
            return True
        return bool(condition())
