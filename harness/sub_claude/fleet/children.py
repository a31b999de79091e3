"""Ending the programs that we run beside the slots: git, checks and key commands."""

import contextlib
import os
import signal

import trio


async def end_session(process: trio.Process) -> None:
    """For one that was started in a session of its own, with a pipe for stdout. SIGTERM lets git drop its locks."""
    assert process.stdout
    with trio.CancelScope(shield=True):
        for number in (signal.SIGTERM, signal.SIGKILL):
            if process.poll() is None:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, number)
                with trio.move_on_after(1):
                    await process.wait()
        await process.stdout.aclose()
