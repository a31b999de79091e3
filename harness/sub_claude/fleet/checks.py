"""Running a check: a shell command with a time limit, of which no process outlives the result."""

import secrets
import subprocess
from collections.abc import Mapping

import trio

from sub_claude.core.work import Check
from sub_claude.fleet.children import end_session
from sub_claude.terminal import processes

OUTPUT_BYTES = 16_000
MARKER = "SUB_CLAUDE_CHECK"
_SECONDS_FOR_LAST_OUTPUT = 1


async def run_check(command: str, cwd: str, env: Mapping[str, str], time_limit: float) -> Check:
    tail, began = bytearray(), trio.current_time()
    try:
        status = await _run(command, cwd, env, time_limit, tail)
        outcome = _in_words(status, time_limit)
    except OSError as error:
        status, outcome = None, f"could not start in {cwd}: {error.strerror}"
    return Check(
        command=command,
        passed=status == 0,
        outcome=outcome,
        exit_status=status,
        output=tail.decode(errors="replace").replace("\0", "\ufffd"),
        seconds=round(trio.current_time() - began, 2),
    )


def _in_words(status: int | None, time_limit: float) -> str:
    if status is None:
        return f"ran out of its {time_limit:g} s"
    return "passed" if status == 0 else f"exited with {status}" if status > 0 else f"was ended by signal {-status}"


async def _run(command: str, cwd: str, env: Mapping[str, str], time_limit: float, tail: bytearray) -> int | None:
    token, status = secrets.token_hex(8), None
    process = await trio.lowlevel.open_process(
        ["/bin/sh", "-c", "--", command],
        cwd=cwd,
        env={**env, MARKER: token},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )

    async def keep_tail() -> None:
        assert process.stdout
        async for chunk in process.stdout:
            tail.extend(chunk)
            del tail[:-OUTPUT_BYTES]

    def end_everything() -> None:
        below = processes.descendants(process.pid) if status is None else []
        process.kill()  # First, or it would go on to its next command.
        found = below + processes.in_sessions({process.pid}) + processes.marked_with_sessions(MARKER, token)
        processes.end(other for other in found if other.pid != process.pid)  # That one is trio's to reap.

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(keep_tail)
            try:
                with trio.move_on_after(time_limit):
                    status = await process.wait()  # Not the end of its output, which a server that it left holds open.
            finally:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(end_everything)
            nursery.cancel_scope.relative_deadline = _SECONDS_FOR_LAST_OUTPUT
    finally:
        await end_session(process)
    return status
