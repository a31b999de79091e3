"""One running Claude Code: what it has told us, and the few things that we do at its keyboard."""

import contextlib
import logging
import math
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec
import trio

from sub_claude.changes import Signal
from sub_claude.claude import chrome, delivery, hooks, launch
from sub_claude.claude.chrome import Dialog
from sub_claude.claude.hook_server import HookServer
from sub_claude.claude.hooks import Hook, Reply, StatusLine
from sub_claude.claude.settings import Settings
from sub_claude.claude.status import PROBE, PROBE_REPLY, Status, parse_status
from sub_claude.claude.strays import Strays
from sub_claude.claude.turn import TurnTracker
from sub_claude.claude.user_hooks import has_hook
from sub_claude.core.job import Entry, Options
from sub_claude.errors import SubClaudeError
from sub_claude.files import write_private
from sub_claude.terminal import keys
from sub_claude.terminal.pty import Pty
from sub_claude.terminal.screen import Screen

SIZE = (120, 40)
EDITOR_KEY = b"\x07"
PASTES_ON = b"\x1b[?2004h"
SECONDS_TO_REACT = 20.0  # Generous: it only bounds how long a wedged process goes unnoticed.
SECONDS_TO_PAINT = 1.0
SECONDS_FOR_FIRST_REPORT = 5
MUTE = "no_status_reports"

_LEAKING_TOOLS = {"EnterPlanMode", "ExitPlanMode", "EnterWorktree", "CronCreate", "ScheduleWakeup"}

log = logging.getLogger(__name__)


class Listener(Protocol):
    def on_entry(self, entry: Entry) -> None: ...
    def on_unasked_turn(self, turn: TurnTracker, is_notification: bool) -> None: ...
    def on_session(self, start: Hook) -> None: ...
    def on_transcript_moved(self, path: str) -> None: ...
    def on_status_line(self, line: StatusLine) -> None: ...
    def on_output(self, output: bytes) -> None: ...
    def on_text(self) -> None: ...
    def on_leak(self, cause: str) -> None: ...


@dataclass(eq=False)
class Approval:
    """A hook that we hold open for the user to answer. A reply goes to this one hook, so it can approve no other."""

    hook: Hook
    on_screen: bool = False
    reply: Reply = field(default_factory=dict)


class Tui:
    def __init__(self, files: launch.SlotFiles, listener: Listener, changed: Signal) -> None:
        self._files, self._listener, self.changed = files, listener, changed
        self.pty: Pty
        self.screen: Screen
        self.status = Status()
        self.has_reported = False  # Since our last Enter. A command that is over within one frame reports nothing.
        self.status_is_spent = False  # It still tells of a request that we have answered.
        self.session: Hook | None = None  # The latest SessionStart.
        self.turn: TurnTracker | None = None
        self.tasks: set[str] = set()
        self.strays = Strays()
        self.directories: set[str] = set()
        self.end: str | None = None
        self.hooks_are_off = False  # As far as the user's settings tell.
        self.box_may_hold_text = False
        self.has_had_typist = False  # A draft that they stashed comes back after any later prompt.
        self.keyboard = trio.StrictFIFOLock()  # Held through a delivery, so that no key typed by hand gets into it.
        self.first_model = ""  # In full, where the user may have given an alias.
        self._approvals: list[Approval] = []
        self._held_events = set(hooks.HELD_EVENTS)
        self._hook_failure: Exception | None = None
        self._paste_switches = 0
        self._probed = False
        self._has_drawn = False  # Since our last Enter.
        self._drawn_turn: TurnTracker | None = None
        self._entered = ""
        self._mode = ""

    @contextlib.asynccontextmanager
    async def running(
        self,
        server: HookServer,
        executable: str,
        options: Options,
        cwd: str,
        env: dict[str, str],
        extra: dict[str, Any],
    ) -> AsyncIterator[None]:
        """The caller ends the process with `pty.close`, inside the block, where its last hooks are still served."""
        self._mode = (options.permission_mode or "").replace("manual", "default")
        self.directories = {cwd}
        settings = Settings(env, cwd)
        users_settings = settings.unmanaged()
        self.hooks_are_off = bool(users_settings.get("disableAllHooks"))
        if has_hook(hooks.FORM_EVENT, settings):  # Its answer would have to wait for ours.
            self._held_events.remove(hooks.FORM_EVENT)
        with server.url_for(self._on_hook) as url:
            launch.write_files(self._files, url, env, users_settings, extra)
            async with trio.open_nursery() as nursery:
                for name, receive in (("sessions", self._on_session), ("status-line", self._on_status_line)):
                    await nursery.start(self._read_pipe, name, receive)
                env = env | {"TERM": "xterm-256color", "VISUAL": self._files["editor"]}
                self.pty = Pty(launch.command_line(executable, options, self._files), cwd, env, *SIZE)
                self.screen = Screen(*SIZE, self._on_osc)
                nursery.start_soon(self._read_output)
                nursery.start_soon(self._watch_process)
                try:
                    yield
                finally:
                    self._approvals.clear()
                    self.changed.notify()
                    nursery.cancel_scope.cancel()

    async def until(self, condition: Callable[[], object], timeout: float = math.inf) -> bool:
        came = await self.changed.until(lambda: condition() or self.end or self._hook_failure, timeout)
        if self._hook_failure:
            raise self._hook_failure
        if self.end and not condition():
            raise self.problem("slot_died", f"Claude Code {self.end}")
        return came

    def problem(self, code: str, what: str) -> SubClaudeError:
        shown = chrome.last_lines(self.screen.text())
        return SubClaudeError(code, f"{what}; its screen ended with:\n{shown}" if shown else what)

    @property
    def is_at_box(self) -> bool:
        return self.status.at_rest and self.screen.takes_pastes and self._shows_box()

    @property
    def is_mute(self) -> bool:
        """It stays so for good if the answer to its probe took about 2 s, as it can on a busy machine."""
        has_started = bool(self.session) or self.hooks_are_off
        return has_started and not self.status.state and chrome.input_box(self.screen.text()) is not None

    @property
    def still_holds_entry(self) -> bool:
        """Whether what we last entered is in the box. Judged by its start, whatever wrapping or hint comes after."""
        shown = "".join((chrome.input_box(self.screen.text()) or "").split())
        return bool(self._entered) and shown.startswith("".join(self._entered.split())[:20])

    @property
    def holds_back_entry(self) -> bool:
        """2.1.299 spends the first Enter on removing invisible characters."""
        return self.is_at_box and chrome.asks_to_review(self.screen.text())

    def _shows_box(self) -> bool:
        return chrome.input_box(self.screen.text()) is not None or chrome.open_draft(self.screen.text()) is not None

    @property
    def is_painted(self) -> bool:
        """The report that a turn is over can come a frame before its answer is drawn."""
        is_stale = not self._has_drawn or self.still_holds_entry
        return chrome.is_painted_at_rest(self.screen.text()) and (self.box_may_hold_text or not is_stale)

    @property
    def undrawn_answer(self) -> str:
        """An answer is drawn only once its MessageDisplay hooks have returned, for which the turn does not wait."""
        turn = self.turn
        if turn is None or turn.ending != "answered" or turn.stop is None or turn is self._drawn_turn:
            return ""
        if not chrome.shows_end_of(self.screen.text(), turn.stop.last_assistant_message or ""):
            return turn.answer
        self._drawn_turn = turn
        return ""

    def text_with_answer(self) -> str:
        """Scrollback and visible rows, and below them an answer that they still lack."""
        return "\n\n".join(filter(None, [self.screen.contents(), self.undrawn_answer.replace("\x1b", "")]))

    def asking(self) -> Approval | Dialog | None:
        if self.status.awaits_answer and self._approvals:
            return self._next_on_screen()
        if unseen := next((approval for approval in self._approvals if approval.hook.comes_before_dialog), None):
            return unseen
        in_turn = self.turn is not None and self.turn.begun and not self.turn.ending
        if (in_turn and not self.status.awaits_answer) or self._approvals:
            return None
        return chrome.read_dialog(self.screen.text())

    def _next_on_screen(self) -> Approval:
        return min(self._approvals, key=lambda approval: approval.hook.comes_before_dialog)

    def reply(self, approval: Approval, reply: Reply) -> None:
        approval.reply = reply
        self._approvals.remove(approval)
        self.status_is_spent = True
        self.changed.notify()

    async def choose(self, label: str) -> None:
        """By label, never by position: the order and the default differ between versions."""

        def dialog() -> Dialog | None:
            return chrome.read_dialog(self.screen.text())

        for _ in range(40):
            shown = dialog()
            if shown is None or label not in shown.options:
                return
            offset = shown.options.index(label) - shown.selected
            await self.pty.write(keys.ENTER if offset == 0 else keys.DOWN if offset > 0 else keys.UP)
            await self.until(lambda: dialog() != shown, 3.0)  # noqa: B023
            if offset == 0:
                return

    async def enter(self, text: str) -> bool:
        """Puts text into the input box and sends it. False if a dialog came first, in which case nothing was sent."""
        async with self.keyboard:
            if not self.is_at_box:
                return False
            # In a dialog Enter approves. A paste goes in one write with its Enter, which leaves no moment between them.
            # With background work a permission dialog can come at any time, so the box is looked at once more.
            may_be_disturbed = self.box_may_hold_text or self.has_had_typist or self.tasks
            pasted = keys.paste(text) if not may_be_disturbed and delivery.survives_paste(text) else b""
            if not pasted and not await self._edit_box(text):
                return False
            self._entered, self._has_drawn, self.has_reported = text.strip()[:200], False, False
            await self.pty.write(pasted + keys.ENTER)
            return True

    async def confirm_entry(self) -> None:
        async with self.keyboard:
            if self.holds_back_entry:
                await self.pty.write(keys.ENTER)

    async def _edit_box(self, text: str) -> bool:
        with trio.move_on_after(SECONDS_TO_REACT):
            await self._leave_shell_mode()
            await self._fill_through_editor(text)
            self.box_may_hold_text = chrome.input_box(self.screen.text()) is None or self.status.awaits_answer
            return not self.box_may_hold_text
        raise self.problem("not_delivered", "Claude Code did not take the prompt (is Ctrl+G bound to its editor?)")

    async def empty_box(self, expect_prompt: bool) -> None:
        """A prompt that is interrupted before any reply goes back into the box, a moment after the report of rest."""
        async with self.keyboard:
            if expect_prompt:
                await self.until(lambda: self.still_holds_entry, SECONDS_TO_PAINT)
            await self._fill_through_editor("")
            await self.until(lambda: not self.still_holds_entry)

    async def _leave_shell_mode(self) -> None:
        """The editor replaces a draft and keeps its mode, in which a prompt would run as a command."""
        if (chrome.open_draft(self.screen.text()) or "").startswith(chrome.SHELL_MODE):
            await self._fill_through_editor("")
            await self.pty.write(keys.BACKSPACE)
            await self.until(lambda: chrome.input_box(self.screen.text()) is not None, SECONDS_TO_PAINT)

    async def _fill_through_editor(self, text: str) -> None:
        """Replaces what the box holds, and carries what a paste would change."""
        write_private(self._files["prompt"], text)
        switches = self._paste_switches
        await self.pty.write(EDITOR_KEY)
        await self.until(lambda: self._paste_switches > switches and not os.path.exists(self._files["prompt"]))
        await self.until(
            lambda: chrome.input_box(self.screen.text()) is not None or (not text and self._shows_box()),
            SECONDS_TO_PAINT,
        )

    async def _read_output(self) -> None:
        tail = b""
        while output := await self.pty.read():
            self.screen.feed(output)
            self._has_drawn |= b"\x1b[" in output  # A status report alone moves no cursor.
            self._paste_switches += PASTES_ON in tail + output
            tail = (tail + output)[1 - len(PASTES_ON) :]
            self._listener.on_output(output)
            if self._probed:
                self._probed = False
                await self.pty.write(PROBE_REPLY)
            self.changed.notify()

    async def _watch_process(self) -> None:
        # Not the end of output: a surviving grandchild can hold the pty open.
        with contextlib.suppress(trio.ClosedResourceError):
            end = await self.pty.wait()
            await trio.sleep(0.05)  # Its last words may still be in the pty.
            self.end = end
            self.changed.notify()

    async def _read_pipe(self, name: str, receive: Callable[[bytes], None], task_status: trio.TaskStatus[None]) -> None:
        async with trio.lowlevel.FdStream(os.open(self._files[name], os.O_RDWR)) as pipe:
            task_status.started()
            pending = b""
            async for chunk in pipe:
                *lines, pending = (pending + chunk).split(b"\n")
                for line in filter(None, lines):
                    try:
                        receive(line)
                    except msgspec.DecodeError as error:
                        log.warning("unreadable %s payload: %s", name, error)
                self.changed.notify()

    def _on_session(self, payload: bytes) -> None:
        start = msgspec.json.decode(payload, type=Hook)
        self.first_model = self.first_model or start.model or ""
        if start.source == "resume" and start.model != self.first_model:
            self._listener.on_leak("the model of a resumed conversation")
        self.session = start
        self._listener.on_session(start)

    def _on_status_line(self, payload: bytes) -> None:
        self._listener.on_status_line(msgspec.json.decode(payload, type=StatusLine))

    def _on_osc(self, body: bytes) -> None:
        self._probed |= body == PROBE
        if (status := parse_status(body)) is None:
            return
        if status.task:
            (self.tasks.discard if status.state == "clear" else self.tasks.add)(status.task)
            self._listener.on_leak("background work")
            return
        self.status, self.status_is_spent = status, False
        self.has_reported = True
        if status.at_rest and not self.tasks:
            self._approvals.clear()
        # One that was on screen has been answered at the keyboard.
        self._approvals = [approval for approval in self._approvals if not approval.on_screen]
        if self._approvals and status.awaits_answer:
            self._next_on_screen().on_screen = True
        if self.turn:
            self.turn.on_status(status)

    async def _on_hook(self, hook: Hook) -> Reply:
        try:
            return await self._take_hook(hook)
        except Exception as error:  # It is this slot's to raise: the hook server's task serves them all.
            self._hook_failure = error
            self.changed.notify()
            return {}

    async def _take_hook(self, hook: Hook) -> Reply:
        self._look_for_leaks(hook)
        self._follow_transcript(hook)
        self.strays.on_hook(hook)
        if hook.hook_event_name in self._held_events:
            return await self._hold(hook)
        if hook.hook_event_name == "PostToolBatch":  # Whatever that agent asked has been settled without us.
            self._approvals = [approval for approval in self._approvals if approval.hook.agent_id != hook.agent_id]
        if hook.hook_event_name == "UserPromptSubmit" and (self.turn is None or self.turn.ending):
            self.turn = TurnTracker(self._listener.on_entry)
            self._listener.on_unasked_turn(self.turn, hook.prompt.startswith(hooks.NOTIFICATION_PREFIX))
        reply = self.turn.on_hook(hook) if self.turn else {}
        if hook.delta:
            self._listener.on_text()
        self.changed.notify()
        return reply

    async def _hold(self, hook: Hook) -> Reply:
        is_shown = self.status.awaits_answer and not (
            self.status_is_spent or self._approvals or hook.comes_before_dialog
        )
        approval = Approval(hook, on_screen=is_shown)
        self._approvals.append(approval)
        self.changed.notify()
        await self.changed.until(lambda: approval not in self._approvals)
        return approval.reply

    def _follow_transcript(self, hook: Hook) -> None:
        """It moves when the model enters or leaves a worktree of Claude Code's own."""
        session, path = self.session, hook.transcript_path
        if session and session.session_id == hook.session_id and path not in ("", session.transcript_path):
            session.transcript_path = path
            self._listener.on_transcript_moved(path)

    def _look_for_leaks(self, hook: Hook) -> None:
        self.directories.add(hook.cwd or next(iter(self.directories)))
        if hook.hook_event_name in ("PostModelSwitch", "DirectoryAdded") and hook.source != "resume":
            self._listener.on_leak(hook.hook_event_name)
        elif hook.tool_name in _LEAKING_TOOLS:
            self._listener.on_leak(hook.tool_name)
        elif hook.background_tasks or hook.session_crons:
            self._listener.on_leak("background work")
        elif hook.permission_mode not in (None, self._mode) and not hook.agent_id:
            self._listener.on_leak(f"permission mode {hook.permission_mode}")
