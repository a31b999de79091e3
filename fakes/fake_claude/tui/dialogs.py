"""A dialog: what it shows, what it reports, and how it takes keys."""

import re
import time
from collections.abc import Sequence

from fake_claude.tui.keys import Key

Answer = int | str | None
"""The index of an option, the user's own words, or None for Escape."""

# Claude Code ignores keys for a moment, so that one meant for the input box does not answer.
_DEAF_SECONDS = 0.1


class Dialog:
    def __init__(
        self,
        text: str,
        options: Sequence[str] = (),
        *,
        default: int = 0,
        numbered: bool = True,
        footer: str = "enter to confirm · esc to cancel",
        report: tuple[str, str] | None = None,
        waiting_for: str = "dialog open",
        yields_to_typing: bool = False,
        takes_text: bool = False,
    ) -> None:
        """`report` is the kind and message of its status report. Several dialogs send none."""
        self.text, self.options, self.footer = text, options, footer
        self.report, self.waiting_for, self.yields_to_typing = report, waiting_for, yields_to_typing
        self.selected = default
        self.shown_at: float | None = None
        self.answer: Answer = None
        self._numbered, self._takes_text = numbered, takes_text
        self._typed = ""

    def lines(self) -> list[str]:
        options = [
            f"{'❯' if index == self.selected else ' '} {f'{index + 1}. ' if self._numbered else ''}{label}"
            for index, label in enumerate(self.options)
        ]
        if self._takes_text:
            options.append(f"  {len(options) + 1}. {self._typed or 'Type something else'}")
        return [f" {line}" for line in (*self.text.split("\n"), *options, "", self.footer)]

    def press(self, key: Key) -> bool:
        """Return whether the key closed the dialog."""
        if self.shown_at is None or time.monotonic() < self.shown_at + _DEAF_SECONDS:
            return False
        if key.name in ("up", "down") and self.options:
            self.selected = (self.selected + (1 if key.name == "down" else -1)) % len(self.options)
        elif key.name == "enter":
            self.answer = self._typed or self.selected
            return True
        elif key.name == "text" and self._numbered and not self._typed and re.fullmatch("[1-9]", key.text):
            if int(key.text) <= len(self.options):
                self.answer = int(key.text) - 1
                return True
        elif key.name in ("text", "paste") and self._takes_text:
            self._typed += key.text
        return key.name in ("escape", "ctrl+c")
