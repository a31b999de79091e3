"""Questions to a `claude` that cost no quota: whether it is signed in, and whether it would come up for a job."""

import os
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import trio

from sub_claude.changes import Signal
from sub_claude.claude import chrome
from sub_claude.claude.hook_server import HookServer
from sub_claude.claude.launch import SlotFiles
from sub_claude.claude.tui import MUTE, SECONDS_FOR_FIRST_REPORT, Tui
from sub_claude.core.job import Options
from sub_claude.core.scheduler import FAILED_LAUNCHES_TO_GIVE_UP
from sub_claude.errors import SubClaudeError
from sub_claude.files import write_private
from sub_claude.terminal import processes

SECONDS_TO_ANSWER = 30
SECONDS_FOR_HOOKS = 10

# Without this, a subscription's first act is a small request to learn its limits.
_QUIET = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


class SignIn(msgspec.Struct, rename="camel"):
    logged_in: bool
    auth_method: str = ""
    email: str | None = None


@dataclass
class StartUp:
    dialog: chrome.Dialog | None  # What it asked in place of showing its input box.
    ran_hooks: bool


class _Deaf:
    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    on_entry = on_unasked_turn = on_session = on_transcript_moved = _ignore
    on_status_line = on_output = on_text = on_leak = _ignore


async def sign_in(executable: str, env: Mapping[str, str], cwd: str, settings: dict[str, Any]) -> SignIn:
    """What credential it has. Only a request would show whether that is still accepted."""
    said = f"nothing in {SECONDS_TO_ANSWER} s"
    with tempfile.TemporaryDirectory(prefix="sub-claude-doctor-") as folder, trio.move_on_after(SECONDS_TO_ANSWER):
        write_private(path := os.path.join(folder, "settings.json"), msgspec.json.encode(settings).decode())
        done = await trio.run_process(
            [executable, *["--settings", path] * bool(settings), "auth", "status"],
            env={**env, **_QUIET},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )
        try:
            return msgspec.json.decode(done.stdout, type=SignIn)
        except msgspec.DecodeError:
            said = repr((done.stderr or done.stdout).decode(errors="replace").strip()[:300])
    raise SubClaudeError("claude_broken", f"`claude auth status` said {said}; run it in a terminal")


async def start_up(
    server: HookServer, executable: str, env: Mapping[str, str], cwd: str, settings: dict[str, Any], awaits_hooks: bool
) -> StartUp:
    """Starts it as a slot would, presses no key, and ends it. As a slot does, it gives a mute one further chances."""
    for _ in range(FAILED_LAUNCHES_TO_GIVE_UP):
        if seen := await _start_once(server, executable, env, cwd, settings, awaits_hooks):
            return seen
    raise SubClaudeError(
        MUTE, "Claude Code starts, but sends no status reports; try again when the machine is less busy"
    )


async def _start_once(
    server: HookServer, executable: str, env: Mapping[str, str], cwd: str, settings: dict[str, Any], awaits_hooks: bool
) -> StartUp | None:
    with tempfile.TemporaryDirectory(prefix="sub-claude-doctor-") as folder:
        tui = Tui(SlotFiles(folder), _Deaf(), Signal())

        def dialog() -> chrome.Dialog | None:
            return chrome.read_dialog(tui.screen.text())

        def has_choices() -> bool:
            return bool((shown := dialog()) and shown.options)

        # A mode of its own, as every slot has: with none, Claude Code may stop to offer a new default.
        options = Options(permission_mode="acceptEdits")
        async with tui.running(server, executable, options, cwd, {**env, **_QUIET}, settings):
            try:
                await tui.until(lambda: tui.is_at_box or has_choices() or tui.is_mute, SECONDS_TO_ANSWER)
                if tui.is_mute and not await tui.until(
                    lambda: tui.is_at_box or has_choices(), SECONDS_FOR_FIRST_REPORT
                ):
                    return None
                if tui.is_at_box:
                    return StartUp(None, await tui.until(lambda: tui.session, SECONDS_FOR_HOOKS * awaits_hooks))
                await trio.sleep(0.1)  # The rest of the dialog may still be on its way.
                if dialog() is None:
                    raise tui.problem("not_ready", f"Claude Code showed nothing in {SECONDS_TO_ANSWER} s")
                return StartUp(dialog(), False)
            finally:
                with trio.CancelScope(shield=True):
                    offspring = [] if tui.end else processes.descendants(tui.pty.pid)
                    await tui.pty.close()
                    await trio.to_thread.run_sync(processes.end, offspring)
