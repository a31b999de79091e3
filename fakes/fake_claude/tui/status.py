"""How a session tells the outside what it is doing: OSC 7501 reports, the sessions file and the status line."""

import asyncio
import base64
import contextlib
import json
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from fake_claude.tui import Json
from fake_claude.tui.config import write_json
from fake_claude.tui.processes import run_filter, spawn
from fake_claude.tui.session import CONTEXT_WINDOW, Session

_FIRST_VERSION_WITH_REPORTS = (2, 1, 295)
_STATUS_LINE_DELAY = 0.3


class State(NamedTuple):
    name: str
    message: str = ""
    kind: str = ""


def display_name(model: str) -> str:
    family, *numbers = model.removeprefix("claude-").split("-")
    return f"{family.title()} {'.'.join(numbers[:2])}".strip()


def _encoded(text: str) -> str:
    return base64.b64encode(" ".join(text[:500].split()).encode(errors="replace")).decode()


class Reports:
    """The program status protocol. Nothing is sent until the terminal has answered the probe."""

    def __init__(self, session: Session, write: Callable[[str], None]) -> None:
        self._session, self._write = session, write
        self.is_understood = False
        self.sent: State | None = None
        self._task_ids: set[str] = set()

    def probe(self) -> None:
        config = self._session.config
        is_new_enough = config.switches.version_numbers >= _FIRST_VERSION_WITH_REPORTS
        is_on = is_new_enough and not config.is_set("CLAUDE_CODE_DISABLE_TERMINAL_TITLE")
        self._write("\x1b[>0q\x1b[?u" + "\x1b]7501;?\x07" * is_on + "\x1b[c")

    def update(self, state: State | None) -> None:
        if not self.is_understood:
            return
        if state != self.sent:
            self.sent = state
            self._send(state=state.name, kind=state.kind, msg=_encoded(state.message)) if state else self._send("clear")
        if state is None:
            return
        is_early = self._session.config.switches.is_early
        tasks = {
            key: task for key, task in self._session.tasks.items() if not is_early or task.summary["type"] != "shell"
        }
        for task_id in tasks.keys() - self._task_ids:
            self._send("working", id=task_id, title=_encoded(tasks[task_id].summary["description"]))
        for task_id in self._task_ids - tasks.keys():
            self._send("clear", id=task_id)
        self._task_ids = set(tasks)

    def _send(self, state: str, **pairs: str) -> None:
        pairs = {"state": state, "app": "" if state == "clear" else "claude-code"} | pairs
        self._write(f"\x1b]7501;{':'.join(f'{key}={value}' for key, value in pairs.items() if value)}\x07")


class SessionsFile:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._path = session.config.home / "sessions" / f"{os.getpid()}.json"
        self._started = int(time.time() * 1000)
        self._written: Json = {}

    def update(self, status: str, waiting_for: str | None) -> None:
        session = self._session
        fields = {"sessionId": session.id, "status": status, "waitingFor": waiting_for, "name": session.name}
        if fields != self._written:
            self._written = fields
            fixed = {"pid": os.getpid(), "cwd": str(session.config.cwd), "startedAt": self._started}
            fixed |= {"version": session.config.switches.version, "kind": "interactive"}
            fixed |= {"entrypoint": session.entrypoint, "statusUpdatedAt": int(time.time() * 1000)}
            write_json(self._path, fixed | {key: value for key, value in fields.items() if value})

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


class StatusLine:
    def __init__(self, session: Session, on_change: Callable[[], None]) -> None:
        settings = session.config.settings
        self._command = None if settings.get("disableAllHooks") else settings.get("statusLine", {}).get("command")
        self._session, self._on_change = session, on_change
        self._pending: asyncio.Task[None] | None = None
        self.text = ""

    def refresh(self, delay: float = _STATUS_LINE_DELAY) -> None:
        """Run the command soon. A newer call replaces this one, so a quick /clear loses a turn's figures."""
        self.stop()
        if self._command:
            self._pending = spawn(self._run(self._command, delay))

    def stop(self) -> None:
        if self._pending:
            self._pending.cancel()

    async def _run(self, command: str, delay: float) -> None:
        session = self._session
        while True:
            await asyncio.sleep(delay)
            limits = {
                name: limit for name, limit in session.api.rate_limits.items() if limit["resets_at"] > time.time()
            }
            stdin = json.dumps(self._figures() | ({"rate_limits": limits} if limits else {})).encode() + b"\n"
            with contextlib.suppress(OSError):
                _, stdout, _ = await run_filter(
                    ["/bin/sh", "-c", command], stdin, session.hook_env(), session.config.cwd
                )
                self.text = stdout.strip()
                self._on_change()
            if not limits:
                return
            delay = min(limit["resets_at"] for limit in limits.values()) - time.time()

    def _figures(self) -> Json:
        session = self._session
        response, percentage = session.transcript.last_response(), None
        usage = response["message"]["usage"] if response else None
        if usage:
            percentage = round(session.transcript.context_tokens() * 100 / CONTEXT_WINDOW)
        return session.identity() | {
            **({"session_name": session.name} if session.name else {}),
            "effort": {"level": session.effort},
            "model": {"id": session.model, "display_name": display_name(session.model)},
            "workspace": {"current_dir": str(session.shell_cwd), "project_dir": str(session.config.cwd)},
            "version": session.config.switches.version,
            "cost": {
                "total_cost_usd": session.cost(),
                "total_duration_ms": round((time.monotonic() - session.started) * 1000),
                "total_api_duration_ms": round(session.api.seconds * 1000),
                "total_lines_added": 0,
                "total_lines_removed": 0,
            },
            "context_window": {
                "total_input_tokens": usage["input_tokens"] if usage else 0,
                "total_output_tokens": usage["output_tokens"] if usage else 0,
                "context_window_size": CONTEXT_WINDOW,
                "current_usage": usage,
                "used_percentage": percentage,
                "remaining_percentage": None if percentage is None else 100 - percentage,
            },
        }
