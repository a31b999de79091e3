"""Takes one turn of a job through a slot: delivers the prompt, waits for the true end, and acts on how it ended."""

import copy
import math
import time
from collections.abc import Callable

import trio

from sub_claude.claude import chrome, delivery, transcript
from sub_claude.claude.tui import SECONDS_TO_PAINT, SECONDS_TO_REACT
from sub_claude.claude.turn import TurnTracker
from sub_claude.core import quota, recap, routing
from sub_claude.core.job import Checkpoint, Entry, Failure, Job, Prompt, State, Turn
from sub_claude.daemon.accounts import needs_of
from sub_claude.daemon.conversation import WEDGED, enter_when_ready
from sub_claude.daemon.vault import NOT_SAVED
from sub_claude.errors import SubClaudeError
from sub_claude.terminal import keys
lazy from sub_claude.daemon.slot import Slot

SECONDS_FOR_LATE_HOOKS = 2.0
SECONDS_FOR_TRANSCRIPT = 3.0
SECONDS_TO_REPORT = 10.0
SECONDS_TO_INTERRUPT = 5.0
SECONDS_FOR_LOCAL_COMMAND = 1.5


class TurnRunner:
    def __init__(self, slot: Slot, job: Job, tracker: TurnTracker | None = None, after_entry: int = 0) -> None:
        self._slot, self._daemon, self.job = slot, slot.daemon, job
        self.tracker = tracker
        self.stop_reason: Failure | None = None
        self._inherited_process = slot.pid is not None and slot.tui.session is not None
        self._transcript_start = transcript.size_of(job.transcript)
        self._after_entry = after_entry
        self._retells = False

    @classmethod
    def for_typed_turn(cls, slot: Slot, job: Job, tracker: TurnTracker) -> TurnRunner:
        assert slot.tui.session is not None
        after_entry = slot.daemon.store.last_entry(job.id)  # It can fail, so it comes before any change.
        job.turns += 1
        job.begin_turn(job.turns)
        job.mark_sent(slot.tui.session.session_id, slot.tui.session.transcript_path, job.lost_after_entry)
        try:
            environment = slot.daemon.environments.put(slot.launch.caller_env)
        except OSError:  # The turn is under way, and only a hand-over needs this.
            environment = NOT_SAVED
        slot.daemon.store.put_turn(job.id, Turn(number=job.turn, environment=environment))
        slot.daemon.ledger.change(job, "processing")
        return cls(slot, job, tracker, after_entry)

    def can_start_over(self, error: SubClaudeError) -> bool:
        """A process that went bad before it was sent anything is no reason to fail the job. A new one gets no retry."""
        return self._inherited_process and not self.job.sent and error.code in (WEDGED, "slot_died")

    def stop(self, reason: Failure) -> None:
        self.stop_reason = reason
        if self.tracker is None or not self.tracker.begun:  # There is no turn yet for Escape to interrupt.
            self._end_with_process("stopped", reason)
        self._slot.changed.notify()

    async def run(self) -> None:
        tui = self._slot.tui
        if self.tracker is None and not await self._work_until(lambda: not tui.turn or tui.turn.ending):
            self._end_with_process("stopped", self._out_of_time())  # Behind a turn that Claude Code began itself.
            return
        tracker = self.tracker or await self._deliver()
        if not await self._work_until(lambda: tracker.ending or self.stop_reason):
            self.stop_reason = self._out_of_time()
        if self.stop_reason and not tracker.ending:
            await self._interrupt(tracker, self.stop_reason)
            return
        if not await tui.until(lambda: tracker.is_complete, SECONDS_FOR_LATE_HOOKS) and tracker.ending == "answered":
            said = [entry.text for entry in self._daemon.store.entries(self.job.id) if entry.kind == "text"]
            tracker.disown(next(filter(None, reversed(said)), ""))
        tracker.close()
        self._account_for_background(tracker)
        if last_hook := tracker.failure or tracker.stop:
            self.job.add_checkpoint(Checkpoint(self._transcript_start, last_hook.prompt_id, self._after_entry))
            self._note_prompt_taken()
        if tracker.ending == "failed":
            await self._after_api_failure(tracker)
        elif tracker.ending == "answered":
            await self._after_answer(tracker)
        elif tracker.slash and not tracker.begun:
            await self._after_local_command(tracker)
        else:
            await self._after_silence(tracker)

    async def _work_until(self, condition: Callable[[], object]) -> bool:
        """False if --max-time ran out first. It spans hand-overs, and leaves out the time spent blocked."""
        attendant, job = self._slot.attendant, self.job
        began = attendant.unblocked_time()
        came = await attendant.attend(condition, (job.options.max_time or math.inf) - job.seconds_worked)
        job.seconds_worked += attendant.unblocked_time() - began
        return came

    def _out_of_time(self) -> Failure:
        return Failure("max_time", f"it was stopped at its --max-time of {self.job.options.max_time:g} s")

    async def _deliver(self) -> TurnTracker:
        slot, tui, job = self._slot, self._slot.tui, self.job
        if tui.turn and tui.turn.failure and tui.turn.failure.error == "rate_limit":
            raise tui.problem(WEDGED, "a turn that Claude Code began itself met a limit, whose menu is in the way")
        lost_after = 0 if job.session_id is None and job.transcript else job.lost_after_entry
        prompt, entry = self._next_prompt(lost_after)
        text = delivery.prepare(prompt, tui.directories, slot.launch.env.get("HOME", ""))
        if not await slot.attendant.attend(lambda: tui.is_at_box, 3 if slot.was_typed_into else SECONDS_TO_REACT):
            raise tui.problem(WEDGED, "Claude Code did not come to its input box")
        self._record_sending(entry, lost_after)
        self._transcript_start = transcript.size_of(job.transcript)
        slot.was_typed_into = False
        if prompt.slash:
            slot.on_leak("a slash command")
        tracker = self.tracker = tui.turn = TurnTracker(slot.on_entry, text, prompt.slash)
        patience = SECONDS_FOR_LOCAL_COMMAND if prompt.slash else SECONDS_TO_REACT
        await enter_when_ready(slot, text, lambda: tracker.begun or tracker.ending, patience)
        await self._await_receipt(tracker, patience)
        self._daemon.pools.remember(job, slot.launch)
        return tracker

    def _record_sending(self, entry: Entry, lost_after: int | None) -> None:
        """Or after a crash the prompt would be sent again. If it cannot be stored, nothing changes."""
        job, store, session = self.job, self._daemon.store, self._slot.tui.session
        assert session is not None
        sent = copy.copy(job)
        sent.mark_sent(session.session_id, session.transcript_path, lost_after)
        with store.all_or_nothing():
            self._slot.on_entry(entry)
            store.drop_prompt(job.id, job.turn)
            store.put_job(sent)
        job.mark_sent(session.session_id, session.transcript_path, lost_after)

    def _next_prompt(self, lost_after: int | None) -> tuple[Prompt, Entry]:
        job, store = self.job, self._daemon.store
        if job.interrupted:
            prompt, entry = Prompt(recap.CONTINUE), Entry("notice", recap.CONTINUE)
        else:
            prompt = store.prompt(job.id, job.turn)
            entry = Entry("prompt", prompt.text)
        if lost_after is None or prompt.slash:
            self._after_entry = store.last_entry(job.id)
            return prompt, entry
        if job.session_id:
            self._daemon.ledger.note(job, "Claude Code had not saved all of this conversation, so the rest was retold")
        self._after_entry, self._retells = lost_after, True
        return Prompt(recap.retell(store.entries(job.id, lost_after), prompt.text), prompt.typed), entry

    def _note_prompt_taken(self) -> None:
        """Only now is a retelling done: a hook can refuse the prompt, and an early Escape takes it back."""
        if self._retells:
            self.job.lost_after_entry = None

    async def _await_receipt(self, tracker: TurnTracker, patience: float) -> None:
        tui, attend = self._slot.tui, self._slot.attendant.attend
        while not (tracker.begun or tracker.ending):
            if tracker.slash and tui.is_at_box:  # Some commands report nothing at all.
                tracker.ending = "silent"
            elif tui.status.at_rest and not tracker.slash:
                raise tui.problem(
                    "not_delivered", "Claude Code did not acknowledge the prompt (are http hooks allowed?)"
                )
            else:  # It is still running the user's SessionStart hooks, or starting their MCP servers.
                await attend(lambda: tracker.begun or tracker.ending, patience)
        # A turn that began and ended within one frame leaves the status as it was, and so reports nothing.
        if not await attend(lambda: tui.has_reported or tracker.ending or self.stop_reason, SECONDS_TO_REPORT):
            tracker.on_status(tui.status)

    async def _interrupt(self, tracker: TurnTracker, reason: Failure) -> None:
        tui = self._slot.tui
        with trio.move_on_after(SECONDS_TO_INTERRUPT):
            if not tui.tasks:  # Escape does not stop background work; only the end of the process does.
                await tui.until(lambda: tracker.ending or not tui.status.at_rest)
                if not tracker.ending:
                    await tui.pty.write(keys.ESCAPE)
                tui.box_may_hold_text = True
                await tui.until(lambda: tracker.ending and tui.is_at_box and tui.is_painted)
                if has_replied := bool(tracker.stream or tracker.progressed or tracker.unrecorded()):
                    self._note_prompt_taken()
                await tui.empty_box(expect_prompt=not has_replied)
                tracker.close()
                self._account_for_background(tracker)
                self._end("stopped", error=reason)
                return
        self._end_with_process("stopped", reason)

    def _account_for_background(self, tracker: TurnTracker) -> None:
        strays, job = self._slot.look_for_strays(), self.job
        tasks = [task.description for task in tracker.stop.background_tasks] if tracker.stop else []
        job.background = tasks + strays
        if job.background and tracker.ending != "failed":  # A failure may be about to end the process.
            self._daemon.ledger.note(job, f"still running in the background: {'; '.join(job.background)}")

    async def _after_answer(self, tracker: TurnTracker) -> None:
        slot, job = self._slot, self.job
        self._daemon.accounts.health(slot.launch.account).strikes = 0
        if job.options.check or job.options.review:
            await self._daemon.verifier.verify(slot, self, tracker.answer)
        else:
            self._end("finished", response=tracker.answer)

    async def _after_local_command(self, tracker: TurnTracker) -> None:
        tui, name = self._slot.tui, (tracker.sent or "/").split()[0]
        await tui.until(lambda: tui.is_painted, SECONDS_TO_PAINT)
        if chrome.says_unknown_command(tui.screen.text(), name):
            self._end("error", error=Failure("unknown_command", f"Claude Code has no command {name}"))
        else:
            self._daemon.ledger.note(self.job, f"{name} gave no answer of the model's; -v raw shows what it printed")
            await self._after_answer(tracker)

    async def _after_silence(self, tracker: TurnTracker) -> None:
        slot, tui = self._slot, self._slot.tui
        tui.box_may_hold_text = True
        await tui.until(lambda: tui.is_painted, SECONDS_TO_PAINT)
        if tracker.garbled:
            self._end("error", error=Failure("not_delivered", "the prompt arrived changed, so it was not run"))
        elif slot.was_typed_into:
            self._end("stopped", error=Failure("stopped", "it was interrupted at the keyboard"))
        else:
            shown = chrome.last_lines(tui.screen.text())
            self._end(
                "error", error=Failure("no_answer", f"the turn ended with no answer; did a hook refuse it?\n{shown}")
            )

    async def _after_api_failure(self, tracker: TurnTracker) -> None:
        slot, job, pools = self._slot, self.job, self._daemon.pools
        if tracker.failure is None:
            self._end("error", error=Failure("unknown", slot.tui.status.message or "the API call failed"))
            return
        failure = transcript.classify(tracker.failure, None)
        if failure.kind == "limit":
            # Nothing new may start on this account while we wait for the details.
            self._daemon.accounts.hold_starts(slot.launch.account, 0.3)
            failure = transcript.classify(tracker.failure, await self._error_record())
        if slot.runner is not self:
            return
        profiles = len(routing.allowed_profiles(pools.config(), needs_of(job))) if slot.launch.profile else 0
        if profiles > 1 or failure.kind != "outage":
            # A command or a resumed conversation can run on another model than the process's own.
            model = slot.launch.model if failure.model in slot.tui.first_model else failure.model
            self._daemon.accounts.health(slot.launch.account).record_failure(failure, time.time(), model)
            self._daemon.accounts.save(slot.launch.account)
        job.setbacks = 1 if tracker.progressed and failure.kind == "limit" else job.setbacks + 1
        if self.stop_reason:
            self._end_with_process("stopped", self.stop_reason)
        elif quota.should_continue(failure, job.setbacks, profiles):
            job.sent, job.interrupted = False, True
            with pools.batch():
                slot.close(f"job {job.id} met {failure.code}")  # So that this process can never continue it too.
                pools.enqueue(job, first=True)
        elif failure.kind == "sign_in":
            message = (
                f"Claude Code is not signed in, or its key was refused; run `claude auth login`: {failure.message}"
            )
            self._end_with_process("error", Failure(failure.code, message))
        elif failure.code == "rate_limit":  # Its menu is about to take the place of the input box.
            self._end_with_process("error", Failure(failure.code, failure.message))
        else:
            self._end("error", error=Failure(failure.code, failure.message))

    async def _error_record(self) -> transcript.Record | None:
        """It lags the hook, and nothing announces it."""
        with trio.move_on_after(SECONDS_FOR_TRANSCRIPT):
            while self.job.transcript:
                found = await trio.to_thread.run_sync(
                    transcript.find_error, self.job.transcript, self._transcript_start
                )
                if found:
                    return found
                await trio.sleep(0.02)
        return None

    def _end(self, state: State, response: str | None = None, error: Failure | None = None) -> None:
        slot = self._slot
        if slot.runner is self:  # Or the job was taken from us meanwhile.
            slot.rest()
            slot.is_painting = slot.awaits_status_line = True
            self._daemon.pools.end_turn(self.job, state, response, error)

    def _end_with_process(self, state: State, error: Failure) -> None:
        if self._slot.runner is self:
            with self._daemon.pools.batch():
                self._slot.close(f"job {self.job.id} ended with {error.code}")
                self._daemon.pools.end_turn(self.job, state, error=error)
