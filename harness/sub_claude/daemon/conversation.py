"""Getting a slot's process ready, and changing the conversation that it holds."""

import os
import time
from collections.abc import Callable

import trio

from sub_claude.claude import transcript, user_hooks
from sub_claude.claude.settings import Settings
from sub_claude.claude.tui import MUTE, SECONDS_FOR_FIRST_REPORT, SECONDS_TO_PAINT, SECONDS_TO_REACT
from sub_claude.core.job import Job
from sub_claude.errors import SubClaudeError
lazy from sub_claude.daemon.slot import Slot

SECONDS_TO_START = 90
SECONDS_TO_SWITCH = 120  # A long transcript takes a while to resume, and the user's SessionStart hooks run too.
SECONDS_FOR_A_REPORT = 0.2
SECONDS_FOR_SESSION_HOOK = 10
WEDGED = "slot_wedged"


async def start_up(slot: Slot) -> None:
    tui, began = slot.tui, slot.attendant.unblocked_time()
    await slot.attendant.attend(lambda: tui.is_at_box or tui.is_mute, SECONDS_TO_START)
    if not await slot.attendant.attend(lambda: not tui.is_mute, SECONDS_FOR_FIRST_REPORT):
        raise SubClaudeError(MUTE, "Claude Code started, but sends no status reports; see `sub-claude doctor`")
    if not await slot.attendant.attend(
        lambda: tui.is_at_box, began + SECONDS_TO_START - slot.attendant.unblocked_time()
    ):
        raise tui.problem("not_ready", f"Claude Code was not ready after {SECONDS_TO_START} s")
    if not await tui.until(lambda: tui.session, 1 if tui.hooks_are_off else SECONDS_TO_REACT):
        raise SubClaudeError(
            "hooks_disabled",
            "Claude Code does not run our hooks, without which no answer can be read; look for disableAllHooks or "
            "allowManagedHooksOnly in your settings, and for --bare or --safe-mode",
        )


async def enter_when_ready(slot: Slot, text: str, was_taken: Callable[[], object], patience: float) -> None:
    """Sends text to the input box once the process is there, and gives it so many seconds to show that it took it."""
    tui, attendant = slot.tui, slot.attendant

    def has_reacted() -> object:
        return was_taken() or attendant.dealt_with > dialogs

    for _ in range(5):
        if not await attendant.attend(lambda: tui.is_at_box, SECONDS_TO_REACT):
            break
        if not await tui.enter(text):
            continue
        dialogs = attendant.dealt_with
        await _await_reaction(slot, has_reacted, patience)
        # A dialog that opens just as we write ignores the Enter. Only then is it certain that nothing was sent.
        if attendant.dealt_with == dialogs or await tui.until(was_taken, SECONDS_TO_PAINT) or not tui.still_holds_entry:
            return
        tui.box_may_hold_text = True
    raise tui.problem(WEDGED, "Claude Code did not come to its input box")


async def _await_reaction(slot: Slot, has_reacted: Callable[[], object], patience: float) -> None:
    tui, attendant = slot.tui, slot.attendant
    deadline = attendant.unblocked_time() + patience
    while (left := deadline - attendant.unblocked_time()) > 0 and not has_reacted():
        is_held = await attendant.attend(lambda: has_reacted() or tui.holds_back_entry, left)
        # The notice outlasts the prompt that caused it, so it counts only if this one stays in the box.
        if is_held and not await tui.until(has_reacted, SECONDS_TO_PAINT):
            await tui.confirm_entry()


async def _switch(slot: Slot, source: str, command: str) -> bool:
    """Whether the session changed. Waits for its hook and for the report of rest: a prompt sent between vanishes."""
    tui, attend = slot.tui, slot.attendant.attend
    tui.turn, before = None, tui.session

    def has_switched() -> bool:
        return tui.session is not before and tui.session is not None and tui.session.source == source

    await enter_when_ready(slot, f"{command} ", lambda: tui.has_reported or has_switched(), SECONDS_TO_REACT)
    if tui.has_reported or has_switched():
        await tui.until(lambda: tui.has_reported, SECONDS_FOR_A_REPORT)
        if await attend(lambda: tui.status.at_rest, SECONDS_TO_SWITCH):
            return await attend(has_switched, SECONDS_FOR_SESSION_HOOK)
    raise tui.problem(WEDGED, f"Claude Code did not finish {command}")


async def clear_conversation(slot: Slot) -> None:
    tui, slot.cleared_at = slot.tui, time.time()
    if not await _switch(slot, "clear", "/clear"):
        raise tui.problem(WEDGED, "Claude Code did not start a new conversation")
    await tui.until(lambda: tui.is_painted, SECONDS_TO_PAINT)
    tui.screen.forget_scrollback()
    tui.directories = {slot.launch.cwd}
    slot.was_typed_into = False


async def load_conversation(slot: Slot, job: Job) -> None:
    """Makes the slot's empty conversation the job's, resuming the one that it had, if that can be."""
    tui, ledger = slot.tui, slot.daemon.ledger
    is_cleared_early = not job.transcript and slot.cleared_at < job.created_at
    if is_cleared_early and user_hooks.run_at_clear(Settings(slot.launch.env, job.cwd)):
        await clear_conversation(slot)  # What such a hook has said or exported may be out of date by now.
    assert tui.session is not None
    folder = os.path.dirname(tui.session.transcript_path)
    if job.session_id and job.transcript:
        has_moved = os.path.dirname(job.transcript) != folder
        if _is_gone(slot, job, job.transcript):
            if job.ended:
                raise SubClaudeError("refused", f"Claude Code no longer has the conversation of job {job.id}")
            ledger.note(job, "Claude Code no longer has this conversation, so a new one was told what happened in it")
            job.session_id = None
        elif has_moved and job.interrupted and slot.daemon.pools.config().fleet.handover == "fresh":
            job.session_id = None
        else:
            if job.has_wandered:
                slot.on_leak("the worktree of a resumed conversation")
            job.transcript = path = await trio.to_thread.run_sync(transcript.carry, job.transcript, folder)
            losses = await trio.to_thread.run_sync(
                lambda: (transcript.unsaved(path, job.checkpoints), transcript.count_gaps(path))
            )
            job.record_loss(*losses)
            if (
                not await _switch(slot, "resume", f"/resume {job.session_id}")
                or tui.session.session_id != job.session_id
            ):
                await tui.until(lambda: tui.is_painted, SECONDS_TO_PAINT)
                raise tui.problem("resume_refused", "Claude Code did not resume the conversation")
    slot.resident = job


def _is_gone(slot: Slot, job: Job, path: str) -> bool:
    if transcript.has_messages(path):
        return False
    # One whose only prompt a hook refused has no messages either, and has lost nothing.
    entries = slot.daemon.store.entries(job.id)
    return not os.path.exists(path) or any(entry.kind in ("text", "tool_call") for entry in entries)
