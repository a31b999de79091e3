"""The MessageDisplay hook, which gets an answer in batches of whole lines."""

import asyncio
import time

from fake_claude.tui import Json
from fake_claude.tui.session import Session
from fake_claude.tui.transcript import new_uuid

_BATCH_SECONDS = 0.1


class MessageDisplay:
    def __init__(self, session: Session, turn_id: str, *, is_shown: bool) -> None:
        self._session, self._is_shown = session, is_shown
        self._ids = {"turn_id": turn_id, "message_id": new_uuid()}
        self._unsent: list[str] = []
        self._index = 0
        self._next_batch_at = 0.0
        self._hooks: list[asyncio.Task[Json]] = []

    def add(self, text: str) -> None:
        if not (self._is_shown and text):
            return
        self._session.front.stream(text)
        self._unsent.append(text)
        if "\n" in text and time.monotonic() >= self._next_batch_at and self._session.front.is_attended:
            lines, newline, rest = "".join(self._unsent).rpartition("\n")
            self._send(lines + newline, final=False)
            self._unsent, self._next_batch_at = [rest], time.monotonic() + _BATCH_SECONDS

    async def finish(self) -> None:
        if self._unsent:
            self._send("".join(self._unsent), final=True)
        # The TUI waits for none of them, so they can arrive after Stop, and after the `done` report.
        if not self._session.front.is_attended:
            await asyncio.gather(*self._hooks)

    def _send(self, delta: str, *, final: bool) -> None:
        payload = self._session.payload("MessageDisplay", **self._ids, index=self._index, final=final, delta=delta)
        if lag := self._session.config.switches.message_display_lag:
            asyncio.get_running_loop().call_later(lag, self._session.hooks.start, payload)
        else:
            self._hooks += self._session.hooks.start(payload)
        self._index += 1
