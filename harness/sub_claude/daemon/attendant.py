"""Waits on a slot's behalf, and on the way turns whatever Claude Code asks into a request that blocks the job."""

import math
import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import msgspec
import trio

from sub_claude.claude import chrome, forms, hooks
from sub_claude.claude.chrome import Dialog
from sub_claude.claude.settings import Settings
from sub_claude.claude.tui import SECONDS_TO_REACT, Approval
from sub_claude.claude.user_hooks import has_hook
from sub_claude.core.job import Job, Request
from sub_claude.errors import SubClaudeError
from sub_claude.fleet import config_dirs
from sub_claude.terminal import keys
lazy from sub_claude.daemon.slot import Slot

Verdict = Literal["approve", "deny", "answer"]

SECONDS_TO_SETTLE = 0.3  # A new dialog ignores keys at first.
SECONDS_FOR_OWN_APPROVER = 5.0
SECONDS_TO_TAKE_FOR_A_DIALOG = 4.0  # For a screen with no choices and no report, which may just be slow.
_DISMISS = "\0"


class Attendant:
    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._asked: Approval | Dialog | None = None
        self._choice: str | None = None
        self._seconds_blocked = 0.0
        self.dealt_with = 0

    def unblocked_time(self) -> float:
        """A clock that stands still while the job waits for an answer."""
        return trio.current_time() - self._seconds_blocked

    async def attend(self, done: Callable[[], object], timeout: float = math.inf) -> bool:
        """Whether `done` came true in time, not counting the time that the job was blocked."""
        tui, deadline = self._slot.tui, self.unblocked_time() + timeout
        while await tui.until(lambda: done() or tui.asking(), deadline - self.unblocked_time()):
            if done():
                return True
            asked = tui.asking()
            if asked is None:
                continue
            pause = self._seconds_to_believe(asked)
            if not await tui.until(lambda: done() or not self._still_asks(asked), pause):  # noqa: B023
                await self._deal_with(asked, done)
                self.dealt_with += 1
            if self.unblocked_time() > deadline:
                break
        return bool(done())

    def respond(self, job: Job, verdict: Verdict, words: list[str]) -> None:
        request, asked = job.request, self._asked
        if request is None or asked is None or not self._still_asks(asked):
            raise SubClaudeError("refused", f"the request of job {job.id} has just been answered")
        if isinstance(asked, Approval) and asked.hook.is_form:
            self._slot.tui.reply(asked, forms.decline() if verdict == "deny" else forms.accept(asked.hook, words))
        elif isinstance(asked, Approval):
            self._slot.tui.reply(asked, self._hook_reply(job, request, verdict, words))
        else:
            self._choice = _choice_in(asked, job, verdict, " ".join(words))
        self._unblock(job)

    def _seconds_to_believe(self, asked: Approval | Dialog) -> float:
        tui, launch = self._slot.tui, self._slot.launch
        if isinstance(asked, Approval):
            has_own_approver = has_hook(asked.hook.hook_event_name, Settings(launch.env, launch.cwd))
            return SECONDS_FOR_OWN_APPROVER if has_own_approver else SECONDS_TO_SETTLE
        if tui.status_is_spent and tui.status.awaits_answer:  # The dialog of what we have answered, yet to be erased.
            return SECONDS_TO_REACT
        return SECONDS_TO_SETTLE if asked.options or tui.status.awaits_answer else SECONDS_TO_TAKE_FOR_A_DIALOG

    def _still_asks(self, asked: Approval | Dialog) -> bool:
        now = self._slot.tui.asking()
        if isinstance(asked, Dialog) and isinstance(now, Dialog):
            return _without_cursor(asked) == _without_cursor(now)
        return now is asked

    async def _deal_with(self, asked: Approval | Dialog, done: Callable[[], object]) -> None:
        slot, tui = self._slot, self._slot.tui
        if isinstance(asked, Dialog) and (label := await self._foregone_choice(asked)):
            await tui.choose(label)
            return
        request = self._request(asked)
        if slot.runner is None:
            hint = (
                "pass --trust if you trust it" if request.kind == "trust" else "run `claude` there once and answer it"
            )
            raise SubClaudeError(request.kind, f"Claude Code asks this in {slot.launch.cwd}; {hint}:\n{request.text}")
        job, runner = slot.runner.job, slot.runner
        if request.kind == "trust":  # Every job for the folder would ask this, so none may keep a process meanwhile.
            with slot.daemon.pools.batch():
                slot.close(f"{job.cwd} is not trusted")
                slot.daemon.pools.parking.add_blocked(job, request)
            await trio.sleep_forever()  # Closing the slot has cancelled us.
        self._asked, self._choice, job.request = asked, None, request
        slot.state.phase = "blocked"
        slot.daemon.ledger.change(job, "blocked")
        slot.daemon.pools.dispatch()
        since = trio.current_time()
        await tui.until(lambda: done() or runner.stop_reason or self._choice or not self._still_asks(asked))
        self._seconds_blocked += trio.current_time() - since
        self._unblock(job)
        if self._choice == _DISMISS:
            await tui.pty.write(keys.ESCAPE)
        elif self._choice and isinstance(asked, Dialog):
            await (tui.choose(self._choice) if asked.options else tui.pty.write(keys.ENTER))
        await tui.until(lambda: done() or not self._still_asks(asked), 3)

    def _unblock(self, job: Job) -> None:
        self._asked = None
        if job.state == "blocked":
            self._slot.state.phase = "busy"
            self._slot.daemon.ledger.change(job, "processing")
            self._slot.changed.notify()

    async def _foregone_choice(self, dialog: Dialog) -> str | None:
        """The answer to a dialog that the user has given already."""
        launch = self._slot.launch
        if dialog.is_onboarding:
            how = f"sub-claude profile login {launch.profile_name}" if launch.profile else "claude"
            raise SubClaudeError("signed_out", f"Claude Code is not set up and signed in; run `{how}` once")
        if not dialog.trust:
            return dialog.full_resume
        trusted = launch.options.trust
        if launch.profile and not trusted:
            config = self._slot.daemon.pools.config()
            trusted = await trio.to_thread.run_sync(config_dirs.is_trusted, config, launch.caller_env, launch.cwd)
        return dialog.trust if trusted or (self._slot.job and self._slot.job.options.trust) else None

    def _request(self, asked: Approval | Dialog) -> Request:
        request_id = secrets.token_hex(3)
        if isinstance(asked, Approval):
            request_of = forms.request_of if asked.hook.is_form else hooks.request_of
            return request_of(asked.hook, request_id)
        kind: Literal["trust", "dialog"] = "trust" if asked.trust else "dialog"
        return Request(id=request_id, kind=kind, text=asked.text, options=list(asked.options))

    def _hook_reply(self, job: Job, request: Request, verdict: Verdict, words: list[str]) -> hooks.Reply:
        if verdict == "deny":
            return hooks.deny(" ".join(words) or "The user denied this request.")
        if (verdict == "answer") != (request.kind == "question"):
            command = f"answer {job.id} TEXT" if request.kind == "question" else f"approve {job.id}"
            raise SubClaudeError("refused", f"this is a {request.kind} request: use `sub-claude {command}`, or `deny`")
        if verdict == "approve":
            if request.kind == "plan" and self._slot.launch.options.permission_mode == "plan":
                self._leave_plan_mode(job)
            mode = self._slot.launch.options.permission_mode
            return hooks.allow(request, "default" if mode == "manual" else mode or "acceptEdits")
        answers = [" ".join(words)] if len(request.questions) == 1 else words
        if len(answers) != len(request.questions):
            raise SubClaudeError(
                "usage", f"there are {len(request.questions)} questions: give one quoted answer for each"
            )
        return hooks.answer(request, answers)

    def _leave_plan_mode(self, job: Job) -> None:
        """For the job's later processes too."""
        slot, daemon = self._slot, self._slot.daemon
        job.options = msgspec.structs.replace(job.options, permission_mode="acceptEdits")
        slot.on_leak("an approved plan")
        slot.launch = daemon.accounts.launch(
            job, slot.launch.profile_name, slot.launch.caller_env, daemon.pools.config()
        )
        slot.state.identity = slot.state.identity and slot.launch.identity


def _without_cursor(dialog: Dialog) -> Dialog:
    return replace(dialog, text=" ".join(dialog.text.replace(chrome.CURSOR, " ").split()), selected=0)


def _choice_in(dialog: Dialog, job: Job, verdict: Verdict, text: str) -> str:
    if verdict == "deny":
        return dialog.no or _DISMISS
    if verdict == "approve" and not dialog.options:
        if chrome.CURSOR in dialog.text:  # Enter would take whichever choice has the cursor.
            raise SubClaudeError("refused", f"its choices could not be read; answer it in `sub-claude attach {job.id}`")
        return "Enter"
    if label := dialog.yes if verdict == "approve" else dialog.find(text):
        return label
    choices = ", ".join(map(repr, dialog.options)) or "none, so approve or deny it"
    raise SubClaudeError("refused", f"name a choice with `sub-claude answer {job.id} LABEL`; the choices are {choices}")
