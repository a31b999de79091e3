"""Running git: off the daemon's loop, with no prompt, no hook, and no say for the repository in what it reports."""

import os
import subprocess
import tempfile
from collections.abc import Collection, Mapping
from typing import Self

import trio

from sub_claude.errors import SubClaudeError
from sub_claude.fleet.children import end_session

TIME_LIMIT = 600
MOST_OUTPUT = 256 * 2**20

# Git sets these for its hooks and aliases. They would tie every command to the caller's checkout.
_BINDING = frozenset(
    """
    GIT_DIR GIT_WORK_TREE GIT_COMMON_DIR GIT_INDEX_FILE GIT_PREFIX GIT_IMPLICIT_WORK_TREE GIT_OBJECT_DIRECTORY
    GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_CONFIG GIT_CONFIG_PARAMETERS GIT_SHALLOW_FILE GIT_QUARANTINE_PATH
    """.split()  # noqa: SIM905
)
_VARIABLES = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_GRAFT_FILE": os.path.join(os.devnull, "none"),
}
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",
    "core.untrackedCache": "false",
    "core.splitIndex": "false",
    "core.ignoreStat": "false",
    "core.trustctime": "true",
    "core.checkStat": "default",
    "core.quotePath": "false",
    "core.useReplaceRefs": "false",
    "log.showSignature": "false",
    "status.showUntrackedFiles": "normal",
}


def unbound(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _BINDING}


def shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


class Git:
    def __init__(self, directory: str, env: Mapping[str, str]) -> None:
        self.directory, self._env = directory, dict(env)

    @classmethod
    def at(cls, directory: str, caller_env: Mapping[str, str]) -> Self:
        return cls(directory, unbound(caller_env) | _VARIABLES).with_settings(_SETTINGS)

    def with_variables(self, **variables: str) -> Self:
        return type(self)(self.directory, self._env | variables)

    def with_settings(self, settings: Mapping[str, str]) -> Self:
        """Unlike `-c`, these variables take any key."""
        known = self._env.get("GIT_CONFIG_COUNT", "")
        first = int(known) if known.isdecimal() else 0
        variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
        for number, (key, value) in enumerate(settings.items(), first):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return self.with_variables(**variables)

    async def line(self, *arguments: str, fine: Collection[int] = (0,)) -> str:
        return os.fsdecode(await self.run(*arguments, fine=fine)).removesuffix("\n")

    async def lines(self, *arguments: str) -> list[str]:
        return list(map(shown, (await self.run(*arguments)).splitlines()))

    async def records(self, *arguments: str, stdin: bytes = b"", fine: Collection[int] = (0,)) -> list[bytes]:
        """For a command with -z."""
        return (await self.run(*arguments, stdin=stdin, fine=fine)).split(b"\0")[:-1]

    async def commit_of(self, revision: str) -> str | None:
        return await self.line("rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}", fine=(0, 1)) or None

    async def branch(self) -> str | None:
        ref = await self.run("symbolic-ref", "--quiet", "HEAD", fine=(0, 1))
        return shown(ref.rstrip(b"\n")).removeprefix("refs/heads/") or None

    async def run(
        self, *arguments: str, stdin: bytes = b"", fine: Collection[int] = (0,), cut_at: int | None = None
    ) -> bytes:
        """Its stdout. With `cut_at`, git is ended once there is more than that."""
        what = f"git {arguments[0]} in {self.directory}"
        with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as complaints:
            source.write(stdin)
            source.seek(0)
            try:
                process = await trio.lowlevel.open_process(
                    ["git", "-C", self.directory, *arguments],
                    env=self._env,
                    stdin=source,
                    stdout=subprocess.PIPE,
                    stderr=complaints,
                    start_new_session=True,
                )
            except OSError as error:
                raise SubClaudeError("config", f"cannot run git ({error.strerror}); is it on your PATH?") from None
            try:
                with trio.fail_after(TIME_LIMIT):
                    output, status = await _collect(process, cut_at or MOST_OUTPUT)
            except trio.TooSlowError:
                raise SubClaudeError("git", f"{what} did not end within {TIME_LIMIT} s") from None
            if status is None and not cut_at:
                raise SubClaudeError("limit", f"{what} printed over {MOST_OUTPUT // 2**20} MiB")
            if status is not None and status not in fine:
                complaints.seek(0)
                raise SubClaudeError("git", f"{what} failed: {shown(complaints.read(2000)).strip() or status}")
            return output


async def _collect(process: trio.Process, most: int) -> tuple[bytes, int | None]:
    assert process.stdout
    output = bytearray()
    try:
        while len(output) <= most:
            if not (chunk := await process.stdout.receive_some(2**20)):
                return bytes(output), await process.wait()
            output += chunk
        return bytes(output), None
    finally:
        await end_session(process)
