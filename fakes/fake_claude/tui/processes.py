"""Child processes and background coroutines."""

import asyncio
import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Coroutine
from pathlib import Path
from subprocess import PIPE
from typing import Any

_running: set[asyncio.Task[Any]] = set()


def spawn[T](work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task that nobody has to await. A bug in it ends the process, where asyncio would hide it."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_finished)
    return task


def _finished(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    if not task.cancelled() and (error := task.exception()):
        traceback.print_exception(error)
        sys.stderr.flush()
        os._exit(70)


def end_group(pid: int, signal_number: int = signal.SIGKILL) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal_number)


async def run_filter(argv: list[str], stdin: bytes, env: dict[str, str], cwd: Path) -> tuple[int, str, str]:
    """Run a hook or status-line command. If the caller is cancelled, the command is signalled."""
    process = await asyncio.create_subprocess_exec(
        *argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, cwd=cwd, start_new_session=True
    )
    try:
        stdout, stderr = await process.communicate(stdin)
    except asyncio.CancelledError:
        end_group(process.pid, signal.SIGTERM)
        raise
    return await process.wait(), stdout.decode(errors="replace"), stderr.decode(errors="replace")
