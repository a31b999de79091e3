"""The interactive session: keys in, one prompt at a time, state out."""

import asyncio
import contextlib
import os
import shlex
import signal
import time
from typing import NoReturn
lazy import termios

from fake_claude.tui import shell
from fake_claude.tui.agent import Ending
from fake_claude.tui.commands import command_in, finish_resuming, is_unknown_command, run_prompt
from fake_claude.tui.config import Config, read_text
from fake_claude.tui.dialogs import Answer, Dialog
from fake_claude.tui.input_box import InputBox
from fake_claude.tui.keys import Key, KeyDecoder
from fake_claude.tui.limits import sit_out_limit
from fake_claude.tui.permissions import approval_dialog
from fake_claude.tui.processes import spawn
from fake_claude.tui.session import Front, Prompt, Session
from fake_claude.tui.startup import pass_startup_dialogs
from fake_claude.tui.status import Reports, SessionsFile, State, StatusLine
from fake_claude.tui.view import View

_ESCAPE_SECONDS = 0.05
_DOUBLE_PRESS_SECONDS = 0.8
_TYPING_SECONDS = 0.6
_IDLE_NOTICE_SECONDS = 60
_NEXT_MODE = {"default": "acceptEdits", "acceptEdits": "plan", "plan": "auto"}


async def run_app(config: Config) -> NoReturn:
    await asyncio.sleep(config.switches.startup_delay)
    code = await App(config).run()
    # Hooks that nobody waits for may still be running, and an orderly shutdown would signal them.
    os._exit(code)


class App(Front):
    is_attended = True

    def __init__(self, config: Config) -> None:
        self._loop = asyncio.get_running_loop()
        self._session = session = Session(config, self)
        self._box, self._decoder = InputBox(wraps_pastes=not config.switches.is_early), KeyDecoder()
        self._view = View(session, self._box)
        self._screen = self._view.screen
        self._reports, self._sessions_file = Reports(session, self._screen.write), SessionsFile(session)
        self._status_line = StatusLine(session, self.changed)
        self._dialogs: dict[Dialog, asyncio.Future[Answer]] = {}
        self._job: asyncio.Task[None] | None = None
        self._afterwards: asyncio.Task[None] | None = None
        self._escape_timer: asyncio.TimerHandle | None = None
        self._at_rest = State("idle")
        self._is_in_turn = self._is_quiet = False
        self._pressed_at: dict[str, float] = {}
        self._typed_at = 0.0
        self._ambush = config.switches.dialog_after_paste
        self._leaving: asyncio.Future[tuple[str, int]] = self._loop.create_future()

    async def run(self) -> int:
        session = self._session
        self._loop.add_signal_handler(signal.SIGHUP, self._leave, "other", 129)
        self._loop.add_signal_handler(signal.SIGTERM, self._leave, "other", 143)
        self._loop.add_signal_handler(signal.SIGINT, self._leave, "other", 0)
        self._loop.add_signal_handler(signal.SIGWINCH, self._resize)
        self._screen.take_terminal()
        self._loop.add_reader(0, self._read)
        self._reports.probe()
        starting = spawn(self._start())
        reason, code = await self._leaving
        self._loop.remove_reader(0)
        self._status_line.stop()
        ending = [task for task in (starting, self._job, self._afterwards) if task and task.cancel()]
        await asyncio.gather(*ending, session.stop_background_work(), return_exceptions=True)
        self._reports.update(None)
        self._view.is_paused = True
        self._screen.release_terminal()
        self._sessions_file.remove()
        await session.announce_end(reason)
        if session.transcript.path.exists():
            self._screen.write(f"\nResume this session with:\nclaude --resume {session.id}\n")
        return code

    def _leave(self, reason: str, code: int = 0) -> None:
        if not self._leaving.done():
            self._leaving.set_result((reason, code))

    async def _start(self) -> None:
        session = self._session
        if not await pass_startup_dialogs(session):
            return self._leave("other", 1)
        if session.is_resumed:
            await finish_resuming(session)
        else:
            self._view.add_banner()
            session.announce_start_soon("startup")
        self._view.is_ready = True
        self._status_line.refresh(0)
        if prompt := session.config.arguments.prompt:
            session.queue.append(Prompt(prompt.replace("\r\n", "\n")))
        self.changed()
        self._loop.call_later(0.02, session.api.warm_up)

    def show(self, mark: str, text: str) -> None:
        self._view.add(mark, text)

    def stream(self, text: str | None) -> None:
        self._view.streamed = "" if text is None else (self._view.streamed + text)[-2000:]
        self._view.paint_soon()

    def restarted(self) -> None:
        self._screen.repaint(forget=True)
        self._view.add_banner()

    def give_back(self, text: str) -> None:
        self._box.set(text + self._box.text)

    async def ask(self, dialog: Dialog) -> Answer:
        self._dialogs[dialog] = self._loop.create_future()
        self.changed()
        try:
            return await self._dialogs[dialog]
        finally:
            del self._dialogs[dialog]
            self.changed()

    def changed(self) -> None:
        """Start what is due, then bring the screen and every signal up to date."""
        if self._leaving.done():
            return
        session, view = self._session, self._view
        dialog = next(iter(self._dialogs), None)
        if session.queue and view.is_ready and not self._job and not dialog:
            self._stop_waiting()
            prompt = session.queue.popleft()
            self._is_in_turn = not command_in(prompt)
            # Claude Code may or may not report `working` for an unknown command. Silence is the harder case.
            self._is_quiet = is_unknown_command(session, prompt)
            self._job = spawn(self._work(prompt))
        view.dialog = dialog if dialog and self._takes_keys(dialog) else None
        view.activity = "  Waiting for permission…" if dialog else ""
        view.is_busy, view.status_line = bool(self._job), self._status_line.text
        state = self._state(dialog)
        if state != self._reports.sent and state and state.name in ("idle", "blocked"):
            view.paint()
        else:
            view.paint_soon()
        if view.is_ready:
            is_busy = self._job or session.running("subagent")
            status = "waiting" if dialog else "busy" if is_busy else "shell" if session.tasks else "idle"
            self._sessions_file.update(status, dialog.waiting_for if dialog else None)
        self._reports.update(state)

    def _takes_keys(self, dialog: Dialog) -> bool:
        if dialog.shown_at is None:
            wait = self._typed_at + _TYPING_SECONDS - time.monotonic()
            if dialog.yields_to_typing and (wait > 0 or self._box.text):
                if wait > 0:
                    self._loop.call_later(wait, self.changed)
                return False
            dialog.shown_at = time.monotonic()
        return True

    def _state(self, dialog: Dialog | None) -> State | None:
        session = self._session
        if dialog and dialog.report:
            return State("blocked", dialog.report[1], dialog.report[0])
        if not self._view.is_ready:
            return None
        if (self._job and not self._is_quiet) or session.running("subagent"):
            return State("working")
        shells = len([task for task in session.running("shell") if task.prompt_id == session.prompt_id])
        if shells and self._at_rest.name == "done" and not session.config.switches.is_early:
            return State("working", f"{shells} shell{'s' * (shells > 1)} still running")
        return self._at_rest

    async def _work(self, prompt: Prompt) -> None:
        ending = Ending("idle")
        self._view.placeholder = ""
        with contextlib.suppress(asyncio.CancelledError):
            if self._is_in_turn:
                await self._flood()
            ending = await run_prompt(self._session, prompt)
        self._job = None
        if ending.state != "unchanged":
            self._at_rest = State(ending.state)
        if failure := ending.failure:
            is_auth = failure.error == "authentication_failed"
            self._at_rest = State("blocked", failure.text, "auth") if is_auth else State("error", failure.text)
            self._view.placeholder = "Once fixed, send a message" if is_auth else "Send a message to try again"
        if not self._leaving.done():
            self._afterwards = spawn(self._rest(ending))
            self._status_line.refresh()
            self.changed()

    async def _flood(self) -> None:
        line = "flood " * 13 + "\r\n"
        for _ in range(0, self._session.config.switches.flood, len(line) * 100):
            self._screen.write(line * 100)
            await asyncio.sleep(0)

    async def _rest(self, ending: Ending) -> None:
        if ending.failure and (limit := ending.failure.fields.get("quotaLimits")):
            await sit_out_limit(self._session, limit["resetsAt"])
        elif ending.state == "done":
            await asyncio.sleep(_IDLE_NOTICE_SECONDS)
            self._session.notify("idle_prompt", "Claude is waiting for your input")

    def _stop_waiting(self) -> None:
        if self._afterwards:
            self._afterwards.cancel()

    def _resize(self) -> None:
        with contextlib.suppress(OSError):
            self._screen.measure()
        self._screen.repaint()
        self._view.paint()

    def _read(self) -> None:
        try:
            data = os.read(0, self._session.config.switches.read_size)
        except OSError:
            data = b""
        if not data:
            return self._leave("other", 129)
        if self._escape_timer:
            self._escape_timer.cancel()
        for key in self._decoder.feed(data):
            self._press(key)
        self._box.is_loading_image = False
        if self._decoder.is_undecided:
            self._escape_timer = self._loop.call_later(_ESCAPE_SECONDS, lambda: self._press(self._decoder.decide()))

    def _press(self, key: Key) -> None:
        if key.name == "status_protocol":
            self._reports.is_understood = True
        elif dialog := self._view.dialog:
            if not self._dialogs[dialog].done() and dialog.press(key):
                self._dialogs[dialog].set_result(dialog.answer)
                return
        elif not self._view.is_paused:
            self._typed_at, self._box.notice = time.monotonic(), ""
            self._edit(key)
        self.changed()

    def _is_second_press(self, key: Key) -> bool:
        previous, self._pressed_at[key.name] = self._pressed_at.get(key.name), time.monotonic()
        return previous is not None and time.monotonic() - previous < _DOUBLE_PRESS_SECONDS

    def _edit(self, key: Key) -> None:
        box, session = self._box, self._session
        if key.name in ("text", "newline"):
            box.type(key.text or "\n")
        elif key.name == "paste":
            box.paste(key.text)
            self._spring_ambush()
        elif key.name == "backspace":
            box.erase_character()
        elif key.name == "ctrl+u":
            box.erase_line()
        elif key.name == "ctrl+g":
            self._open_editor()
        elif key.name == "shift+tab":
            session.mode = _NEXT_MODE.get(session.mode, "default")
        elif key.name == "enter":
            if prompt := box.enter():
                self._submit(prompt)
        elif key.name in ("escape", "ctrl+c") and self._job:
            # A task that is cancelled before its first step would skip its own clean-up.
            self._loop.call_soon(self._job.cancel)
        elif key.name == "escape":
            self._stop_waiting()
            if self._is_second_press(key):
                if not box.text:
                    spawn(self.ask(Dialog("Rewind\n\nNothing to rewind to yet.", footer="esc to cancel")))
                box.set("")
        elif key.name == "ctrl+c" or (key.name == "ctrl+d" and not box.text):
            box.set("")
            box.notice = f"{key.name} again to exit"
            for task in session.running("subagent"):
                task.work.cancel()
            if self._is_second_press(key):
                self._leave("prompt_input_exit")

    def _submit(self, prompt: Prompt) -> None:
        session, command = self._session, command_in(prompt)
        if command and command[0] == "exit":
            spawn(self._exit())
            return
        if self._job and self._is_in_turn and not command and not prompt.is_shell:
            fields = {"permission_mode": session.mode, "prompt": prompt.text, **session.title()}
            session.hooks.start(session.payload("UserPromptSubmit", **fields))
            prompt = prompt._replace(is_announced=True)
        session.queue.append(prompt)

    async def _exit(self) -> None:
        options = ["Exit and stop tasks", "Move to background and exit", "Stay"]
        has_work = self._session.tasks or self._session.crons
        if not has_work or await self.ask(Dialog("Background work is running\n", options)) in (0, 1):
            self._leave("prompt_input_exit")

    def _spring_ambush(self) -> None:
        """`dialog_after_paste`: a permission dialog takes the keys just as Enter is due."""
        command, self._ambush = self._ambush, ""
        if not command:
            return
        text = f"Bash command\n\n{command}\n\nDo you want to proceed?"
        dialog = approval_dialog(text, ["Yes", "No"], f"approve Bash: {command}", yields_to_typing=False)
        # In place before the next key of the same read.
        self._dialogs[dialog] = self._loop.create_future()

        async def run_if_approved() -> None:
            if await self.ask(dialog) == 0:
                await shell.run_in_foreground(self._session, command)

        spawn(run_if_approved())

    def _open_editor(self) -> None:
        env = self._session.config.env
        if editor := env.get("VISUAL") or env.get("EDITOR"):
            self._view.is_paused = True
            self._loop.remove_reader(0)
            self._screen.release_terminal()
            spawn(self._edit_outside(editor))

    async def _edit_outside(self, editor: str) -> None:
        config = self._session.config
        path = config.home / f"claude-prompt-{os.getpid()}.md"
        path.write_text(self._box.expanded(), encoding="utf-8", errors="replace")
        with contextlib.suppress(OSError, ValueError):
            process = await asyncio.create_subprocess_exec(*shlex.split(editor), path, env=config.env)
            if await process.wait() == 0:
                self._box.take_from_editor(read_text(path) or "")
        path.unlink(missing_ok=True)
        with contextlib.suppress(termios.error):
            termios.tcflush(0, termios.TCIFLUSH)  # An Enter sent too early is lost.
            self._screen.take_terminal()
        self._view.is_paused = False
        self._loop.add_reader(0, self._read)
        self._spring_ambush()
        self.changed()
