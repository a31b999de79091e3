"""What the TUI looks like."""

import asyncio
import re
from pathlib import Path

from fake_claude.tui.dialogs import Dialog
from fake_claude.tui.input_box import InputBox
from fake_claude.tui.screen import Screen, width_of, wrap
from fake_claude.tui.session import Session
from fake_claude.tui.status import display_name

MODE_LABELS = {
    "default": "⏸ manual mode on",
    "acceptEdits": "⏵⏵ accept edits on (shift+tab to cycle)",
    "plan": "⏸ plan mode on (shift+tab to cycle)",
    "auto": "⏵⏵ auto mode on (shift+tab to cycle)",
    "dontAsk": "⏵⏵ don't ask on (shift+tab to cycle)",
    "bypassPermissions": "⏵⏵ bypass permissions on (shift+tab to cycle)",
}
_FRAME_SECONDS = 0.008
_MARKDOWN = re.compile(r"\*\*|`|^#{1,6} ", re.MULTILINE)


class View:
    """Paints a little after each change, so that a `done` report can come before the answer is on screen."""

    def __init__(self, session: Session, box: InputBox) -> None:
        self._session, self._box = session, box
        self.screen = Screen(alternate=session.config.settings.get("tui") != "default")
        self.dialog: Dialog | None = None
        self.is_ready = self.is_busy = self.is_paused = False
        self.activity = self.placeholder = self.status_line = self.streamed = ""
        self._frame: asyncio.TimerHandle | None = None

    def add(self, mark: str, text: str) -> None:
        self.screen.add(mark, _MARKDOWN.sub("", text).strip("\n") if mark == "● " else text)
        self.paint_soon()

    def add_banner(self) -> None:
        session = self._session
        billing = "Claude Max" if session.api.credential.is_subscription else "API Usage Billing"
        cwd, home = session.config.cwd, Path.home()
        self.screen.add(" ▐▛███▛█   ", f"Claude Code v{session.config.switches.version} (fake-claude)")
        self.screen.add(" ▜██████▀  ", f"{display_name(session.model)} · {billing}")
        self.screen.add(" ▝▝   ▝▝   ", str("~" / cwd.relative_to(home) if cwd.is_relative_to(home) else cwd))

    def paint_soon(self) -> None:
        self._frame = self._frame or asyncio.get_running_loop().call_later(_FRAME_SECONDS, self.paint)

    def paint(self) -> None:
        if self._frame:
            self._frame.cancel()
            self._frame = None
        if not self.is_paused:
            self.screen.draw(*(self._dialog_rows(self.dialog) if self.dialog else self._box_rows()))

    def _dialog_rows(self, dialog: Dialog) -> tuple[list[str], tuple[int, int]]:
        columns = self.screen.columns
        rows = ["", "─" * columns, *(row for line in dialog.lines() for row in wrap(line[:2000], columns))]
        return rows, (next((at for at, row in enumerate(rows) if row.startswith(" ❯")), len(rows) - 1), 1)

    def _box_rows(self) -> tuple[list[str], tuple[int, int]]:
        if not self.is_ready:
            return [], (0, 0)
        session, box, screen = self._session, self._box, self.screen
        most = max(1, screen.rows // 3)
        rows = ["", *screen.rows_of("● ", self.streamed)[-most:]] if self.streamed else []
        if self.is_busy:
            rows += ["", "⏺ Read" if session.config.switches.misleading_footer else self.activity or "✻ Working…"]
        title = f" {wrap(session.name, screen.columns // 2)[0]} ─" if session.name else ""
        rows += ["", "─" * (screen.columns - width_of(title)) + title]
        typed = screen.rows_of("!\xa0" if box.is_shell else "❯\xa0", box.text[-most * screen.columns :])
        rows += typed[:1] + typed[1:][-most:]
        cursor = (len(rows) - 1, min(width_of(rows[-1]), screen.columns - 1))
        if not box.text and self.placeholder:
            rows[-1] += f"\x1b[2m{self.placeholder[: screen.columns - 2]}\x1b[22m"
        return [*rows, "─" * screen.columns, *self._footer()], cursor

    def _footer(self) -> list[str]:
        session, columns = self._session, self.screen.columns
        misleads = session.config.switches.misleading_footer
        left = MODE_LABELS.get(session.mode, session.mode) + " · esc to interrupt" * (self.is_busy and not misleads)
        left = self._box.notice or left
        right = "● high · /effort" if misleads else f"◐ {session.effort} · /effort"
        if not session.api.credential.headers:
            right = "Not logged in · run /login"
        gap = " " * max(1, columns - 4 - width_of(left + right))
        lines = [*filter(None, self.status_line.split("\n")), left + gap + right]
        return [wrap(f"  {line}", columns)[0] for line in lines]
