"""One slot: the task that owns a Claude Code process from launch to clean-up, and the conversation in it."""

import contextlib
import logging
import os
import secrets
import shutil
import time
from typing import Any

import trio

from sub_claude.changes import Signal
from sub_claude.claude import executable, transcript
from sub_claude.claude.environment import SLOT_TOKEN
from sub_claude.claude.hooks import Hook, StatusLine
from sub_claude.claude.launch import SlotFiles
from sub_claude.claude.tui import MUTE, SECONDS_TO_PAINT, Tui
from sub_claude.claude.turn import TurnTracker
from sub_claude.core import routing
from sub_claude.core.job import Entry, Job
from sub_claude.core.scheduler import FAILED_LAUNCHES_TO_GIVE_UP, SlotState
from sub_claude.daemon.accounts import Launch, needs_of
from sub_claude.daemon.attendant import Attendant
from sub_claude.daemon.conversation import clear_conversation, load_conversation, start_up
from sub_claude.daemon.turns import TurnRunner
from sub_claude.daemon.viewers import Viewers
from sub_claude.errors import CannotWrite, SubClaudeError, explained
from sub_claude.fleet import launching
from sub_claude.terminal import processes
lazy from sub_claude.daemon.state import Daemon

# A longer one is saved only as the job leaves its slot, or each turn would cost more than the one before.
LONGEST_SCREEN_SAVED_EACH_TURN = 20_000
SECONDS_FOR_LAST_RECORDS = 5.0

log = logging.getLogger(__name__)


class Slot:
    def __init__(self, daemon: Daemon, state: SlotState, launch: Launch, number: int) -> None:
        self.daemon, self.state, self.launch, self.number = daemon, state, launch, number
        secret = secrets.token_hex(8)
        self.token = daemon.marker + secret
        self._files = SlotFiles(os.path.join(daemon.runtime, "slots", secret))
        self.changed = Signal()
        self.tui = Tui(self._files, self, self.changed)
        self.attendant = Attendant(self)
        self.viewers = Viewers(self)
        self.pid: int | None = None
        self.job: Job | None = None  # The job that it is given.
        self.resident: Job | None = None  # The job whose conversation the process holds.
        self.runner: TurnRunner | None = None
        self.cleared_at = time.time()  # Or launched.
        self.is_painting = False
        self.awaits_status_line = False
        self.was_typed_into = False
        self._lacks_key = self._has_started = self._has_new_usage = self._has_new_output = False
        self._saved_characters = 0
        self._last_reply_at = time.time()
        self._life = trio.CancelScope()

    def __str__(self) -> str:
        return f"slot {self.number} of {self.state.pool}"

    def assign(self, job: Job, launch: Launch) -> None:
        self.job, self.launch = job, launch
        self.runner = None if job.ended else TurnRunner(self, job)
        self.changed.notify()

    def clear(self) -> None:
        self.state.let_go("starting")
        self.job = None
        self.changed.notify()

    def close(self, why: str) -> None:
        if self.state.phase != "closing":
            log.info("%s closes: %s", self, why)
        self.state.let_go("closing")
        self.job = self.runner = None
        self._life.cancel()
        self.changed.notify()

    def rest(self) -> None:
        """The job's turn is over, and its conversation stays."""
        self.runner = None
        if self.state.phase != "closing":
            self.state.phase, self.state.last_used = "idle", time.time()

    def look_for_strays(self) -> list[str]:
        had_strays = bool(self.tui.strays.found)
        self.tui.strays.look(self.tui.pty.pid, self.token)
        if had_strays or self.tui.strays.found:
            self.on_leak("a process that a command left running")
        return sorted(self.tui.strays.found.values())

    async def type_by_hand(self, typed: bytes) -> bool:
        """False while the work is being judged: a turn now would change it behind the verdict's back."""
        if self.daemon.verifier.is_judging(self):
            return False
        self.on_leak("keys typed by hand")
        async with self.tui.keyboard:
            self.was_typed_into = self.tui.has_had_typist = True
            self.state.last_used = time.time()
            await self.tui.pty.write(typed)
        return True

    async def run(self) -> None:
        try:
            with self._life:
                env, settings = await self._prepare()
                launch = self.launch
                async with self.tui.running(
                    self.daemon.hooks, launch.executable, launch.options, launch.cwd, env, settings
                ):
                    self.pid = self.tui.pty.pid
                    log.info("%s launched: pid %d", self, self.pid)
                    try:
                        await self._serve()
                    except Exception as error:
                        self._fail(error)
                    finally:
                        with trio.CancelScope(shield=True):
                            await self._end_process()
        except Exception as error:
            self._fail(error)
        finally:
            shutil.rmtree(self._files.folder, ignore_errors=True)
            del self.daemon.pools.slots[self.state]
            self.changed.notify()
            self.daemon.pools.dispatch()

    async def _prepare(self) -> tuple[dict[str, str], dict[str, Any]]:
        launch, home, folder = self.launch, self.daemon.home, self._files.folder
        await executable.check_version(launch.executable, launch.env)
        os.makedirs(folder, mode=0o700)
        settings: dict[str, Any] = {}
        if launch.profile:
            self._lacks_key = True
            key_file = await launching.write_key(launch.profile_name, launch.profile, home, launch.caller_env, folder)
            self._lacks_key = False
            config = self.daemon.pools.config()
            settings = await launching.prepare(launch.profile, config, home, launch.caller_env, launch.cwd, key_file)
        return launch.env | {"SUB_CLAUDE": "1", "SUB_CLAUDE_SLOT": str(self.number), SLOT_TOKEN: self.token}, settings

    async def _serve(self) -> None:
        pools = self.daemon.pools
        await start_up(self)
        if self.job is None:  # A first conversation has the git status of the launch; a later one, that of its prompt.
            await clear_conversation(self)
        self._has_started = True
        while True:
            if self.state.leaving:
                await self._let_go()
            elif self.state.phase == "starting":
                self.state.phase = "fresh"
                pools.dispatch()
            elif self.job and self.resident is not self.job:
                await load_conversation(self, self.job)
            elif self.runner:
                await self.runner.run()
                await self._keep_screen()
            elif self.job and self.state.phase == "busy":  # Loaded for someone to look at.
                pools.loads.pop(self.job.id, None)
                self.rest()
                self.state.pinned_until = time.time() + 5  # Until they take hold of it.
                pools.dispatch()
            elif self.resident and self._has_new_usage:
                self._has_new_usage = False
                await self.daemon.meter.count(self.resident)
            else:
                await self.tui.until(lambda: self.state.leaving or self.state.phase == "busy" or self._has_new_usage)
                self._has_new_usage &= self.resident is not None

    async def _keep_screen(self) -> None:
        await self.tui.until(lambda: self.tui.is_painted and not self.tui.undrawn_answer, SECONDS_TO_PAINT)
        if self.resident and self._saved_characters > LONGEST_SCREEN_SAVED_EACH_TURN:
            self.daemon.store.drop_screen(self.resident.id)
        else:
            self._store_screen()
        self._end_painting()

    def _save_screen(self) -> None:
        self._store_screen()
        self._end_painting()

    def _store_screen(self) -> None:
        if self.resident and self._has_new_output and self.daemon.ledger.get(self.resident.id):
            self.daemon.store.put_screen(self.resident.id, text := self.tui.text_with_answer())
            self._saved_characters = len(text)
        self._has_new_output = False

    def _end_painting(self) -> None:
        self.daemon.store.commit()
        self.is_painting = False
        self.changed.notify()

    async def _let_go(self) -> None:
        self._save_screen()
        job, self.resident, self._saved_characters = self.resident, None, 0
        written = transcript.size_of(job.transcript) if job else 0
        await clear_conversation(self)
        if job and job.transcript:
            self.daemon.pools.unwritten.add(job.id)
            self.daemon.nursery.start_soon(self._see_off, job, job.transcript, written)
        self._release()

    async def _see_off(self, job: Job, path: str, written: int) -> None:
        """The end of a transcript can trail the /clear, and nothing announces it. The slot goes on meanwhile."""
        pools = self.daemon.pools
        with trio.move_on_after(SECONDS_FOR_LAST_RECORDS):
            while self.state in pools.slots and not transcript.is_closed(path, written):  # noqa: ASYNC110
                await trio.sleep(0.03)
        await self.daemon.meter.count(job)
        pools.unwritten.discard(job.id)
        pools.dispatch()

    def _release(self) -> None:
        self.state.leaving, self.awaits_status_line = None, False
        self.changed.notify()
        self.daemon.pools.dispatch()

    async def _end_process(self) -> None:
        if self.tui.turn and not self.tui.turn.ending:
            self.tui.turn.close()
        self._save_screen()
        job, self.resident = self.resident, None
        offspring = [] if self.tui.end else await trio.to_thread.run_sync(processes.descendants, self.tui.pty.pid)
        await self.tui.pty.close()
        await trio.to_thread.run_sync(lambda: processes.end(offspring + processes.marked(SLOT_TOKEN, self.token)))
        if job:
            await self.daemon.meter.count(job)
        self._release()

    def _fail(self, cause: BaseException) -> None:
        error = explained(cause)
        no_room = error if isinstance(error, CannotWrite) else None
        if error.code == "system":
            error = SubClaudeError("launch_failed", f"cannot run Claude Code in {self.launch.cwd}: {error.message}")
        pools, job, runner = self.daemon.pools, self.job, self.runner
        is_bad_luck = False
        with pools.batch():
            if self.state.phase != "closing" and (pool := pools.running.get(self.state.pool)):
                pool.launch_failed(time.time())
                is_bad_luck = error.code == MUTE and pool.failed_launches < FAILED_LAUNCHES_TO_GIVE_UP
                if not self._has_started and not is_bad_luck:
                    pools.launch_errors[pool.key] = error
            self.close(error.message.partition(";")[0])
            if job and runner and no_room and not job.sent:
                pools.pause(no_room)
                pools.enqueue(job, first=True)
            elif job and runner and (is_bad_luck or runner.can_start_over(error) or self._can_do_without_key(job)):
                if self._lacks_key:
                    self.daemon.ledger.note(job, error.message)
                pools.enqueue(job, first=True)
            elif job and (runner or job.id in pools.loads):
                pools.give_up(job, error)

    def _can_do_without_key(self, job: Job) -> bool:
        """A key can depend on the caller's environment, so only this job passes the profile over."""
        if not self._lacks_key:
            return False
        job.keyless += (self.launch.profile_name,)
        with contextlib.suppress(SubClaudeError):
            return bool(set(routing.allowed_profiles(self.daemon.pools.config(), needs_of(job))) - set(job.keyless))
        return False

    # What follows is called by the Tui.

    def on_entry(self, entry: Entry) -> None:
        if entry.kind in ("text", "tool_call"):
            self._last_reply_at = time.time()
        if self.resident and self.daemon.ledger.get(self.resident.id):
            self.daemon.store.add_entry(self.resident.id, entry)

    def on_unasked_turn(self, turn: TurnTracker, is_notification: bool) -> None:
        """A turn typed by hand is the job's next. One that Claude Code began itself never replaces an answer."""
        job = self.resident
        if self.was_typed_into and not is_notification and job and job.ended and self.state.phase == "idle":
            self.was_typed_into = False
            self.state.phase = "busy"
            self.runner = TurnRunner.for_typed_turn(self, job, turn)

    def on_session(self, start: Hook) -> None:
        if start.source == "startup" and start.model and self.launch.model is None:
            self.daemon.accounts.health(self.launch.account).default_model = start.model
        if (job := self.resident) and job.session_id and job.session_id != start.session_id:
            job.adopt_session(start.session_id, start.transcript_path)
            self.daemon.ledger.save(job)

    def on_transcript_moved(self, path: str) -> None:
        if job := self.resident:
            job.transcript, job.has_wandered = path, True
            self.daemon.ledger.save(job)

    def on_status_line(self, line: StatusLine) -> None:
        self.daemon.accounts.record_status_line(self.launch.account, line, self._last_reply_at)
        if (job := self.resident) and job.session_id == line.session_id:
            self.daemon.meter.set_cost(job, line.cost.total_cost_usd if line.cost else None)
            self._has_new_usage, self.awaits_status_line = True, False

    def on_output(self, output: bytes) -> None:
        self._has_new_output = True
        self.viewers.show(output)

    def on_text(self) -> None:
        if self.resident:
            self.daemon.ledger.announce(self.resident.id)

    def on_leak(self, cause: str) -> None:
        if self.state.reusable:
            log.info("%s will not be reused: %s", self, cause)
        self.state.reusable, self.state.has_background_work = False, bool(self.tui.tasks or self.tui.strays.found)
