"""Finding the `claude` to run, and refusing one that is too old."""

import os
import re
import shutil
from collections.abc import Mapping

import trio

from sub_claude.errors import SubClaudeError

OLDEST = (2, 1, 295)  # The first to send status reports.
INSTALL = "install Claude Code (npm install -g @anthropic-ai/claude-code), or point SUB_CLAUDE_BIN at it"

_versions: dict[tuple[str, str], str] = {}
_asking = trio.Lock()


def find(env: Mapping[str, str], cwd: str) -> str:
    name = env.get("SUB_CLAUDE_BIN") or "claude"
    search = os.pathsep.join(os.path.join(cwd, part) for part in env.get("PATH", os.defpath).split(os.pathsep))
    found = shutil.which(os.path.join(cwd, name) if os.sep in name else name, path=search)
    if found is None:
        where = "is not an executable file" if os.sep in name else "is not on PATH"
        raise SubClaudeError("claude_missing", f"{name} {where}; {INSTALL}")
    return os.path.normpath(found)


def build_of(executable: str) -> str:
    """Changes when an update replaces the file."""
    try:
        stat = os.stat(executable)
    except OSError as error:
        raise SubClaudeError("claude_missing", f"cannot run {executable}: {error.strerror}; {INSTALL}") from error
    return f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}"


async def check_version(executable: str, env: Mapping[str, str]) -> str:
    key = (executable, build_of(executable))
    if key not in _versions:
        async with _asking:
            if key not in _versions:
                _versions[key] = await _ask_version(executable, env)
    return _versions[key]


async def _ask_version(executable: str, env: Mapping[str, str]) -> str:
    said = "nothing in 20 s"
    with trio.move_on_after(20):
        try:
            done = await trio.run_process(
                [executable, "--version"], env=env, capture_stdout=True, capture_stderr=True, check=False
            )
        except OSError as error:
            raise SubClaudeError("claude_missing", f"cannot run {executable}: {error.strerror}; {INSTALL}") from error
        said = (done.stdout + done.stderr).decode(errors="replace").strip()[:300]
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", said)
    if not found:
        raise SubClaudeError("claude_broken", f"`{executable} --version` gave no version but {said!r}; {INSTALL}")
    if tuple(map(int, found.groups())) < OLDEST:
        needed = ".".join(map(str, OLDEST))
        raise SubClaudeError(
            "claude_too_old", f"{executable} is Claude Code {found[0]}, and {needed} is needed; run `claude update`"
        )
    return found[0]
