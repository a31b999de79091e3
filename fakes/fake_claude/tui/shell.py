"""Shell commands, each in a session of its own, so that killing fake-claude's process group misses them."""

import asyncio
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from fake_claude.tui.config import read_text
from fake_claude.tui.processes import end_group
from fake_claude.tui.session import Session

NO_OUTPUT = "(Bash completed with no output)"
_OUTPUT_LIMIT = 30_000


def new_task_id(prefix: str) -> str:
    return prefix + os.urandom(8 if prefix == "a" else 4).hex()


def output_path(session: Session, task_id: str) -> Path:
    folder = session.config.home / "tasks"
    folder.mkdir(exist_ok=True)
    return folder / f"{task_id}.output"


async def run_to_file(session: Session, command: str, output: Path, *, epilogue: str = "") -> int:
    """Output goes to a file, so that a daemon that the command leaves behind holds nothing up."""
    if not session.shell_cwd.is_dir():
        session.shell_cwd = session.config.cwd
    with output.open("wb") as file:
        process = await asyncio.create_subprocess_exec(
            *(shutil.which("bash") or "/bin/sh", "-c", f"eval {shlex.quote(command)}{epilogue}"),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            cwd=session.shell_cwd,
            env=session.tool_env(),
            start_new_session=True,
        )
    try:
        code = await process.wait()
    except asyncio.CancelledError:
        end_group(process.pid)
        await process.wait()
        raise
    return code if code >= 0 else 128 - code


async def run_in_foreground(session: Session, command: str, seconds: float = 120) -> tuple[int, str]:
    """Return the exit code and the output. A `cd` within the project lasts."""
    output = output_path(session, new_task_id("b"))
    last_cwd = output.with_suffix(".cwd")
    try:
        try:
            async with asyncio.timeout(seconds):
                code = await run_to_file(session, command, output, epilogue=f" && pwd -P >{shlex.quote(str(last_cwd))}")
            note = ""
        except TimeoutError:
            code, note = 143, f"Command timed out after {seconds:g}s\n"
        cwd = Path((read_text(last_cwd) or str(session.shell_cwd)).removesuffix("\n"))
        session.shell_cwd = cwd if cwd.is_relative_to(session.config.cwd) else session.config.cwd
        with output.open(encoding="utf-8", errors="replace") as file:
            return code, note + file.read(_OUTPUT_LIMIT).lstrip("\n").rstrip()
    finally:
        output.unlink(missing_ok=True)
        last_cwd.unlink(missing_ok=True)
