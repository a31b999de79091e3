"""Gathers a prompt from arguments, --file and stdin, and a job's options from the command line."""

import os
import stat
lazy import select
lazy from typing import Any

from sub_claude.cli import output
from sub_claude.cli.commands import JOB_OPTIONS
from sub_claude.core.limits import PROMPT_BYTES, too_long
from sub_claude.errors import SubClaudeError
lazy from sub_claude.cli.parser import Arguments

SECONDS_FOR_A_SILENT_PIPE = 30


def job_options(arguments: Arguments) -> dict[str, Any]:
    options = arguments.given(*(option.key for option in JOB_OPTIONS))
    for key in {"profiles", "tags"} & options.keys():
        options[key] = [name for names in options[key] for name in names]
    if "env" in options:
        options["env"] = dict(options["env"])
    return options


def read_prompt(arguments: Arguments) -> tuple[str, str]:
    """What the caller typed, and the data that follows it."""
    words = [word for word in arguments.prompt if word != "-"]
    asked_for_stdin = len(words) < len(arguments.prompt) or arguments.file == "-"
    parts = [read_file(arguments.file)] if arguments.file not in (None, "-") else []
    if asked_for_stdin:
        parts.append(_read_text(0, "stdin"))
    elif not arguments.no_stdin and _stdin_is_ours() and (piped := _read_text(0, "stdin")):
        if (words or parts) and not arguments.quiet:
            output.note(f"{len(piped.encode())} bytes from stdin were added to the prompt (--no-stdin leaves it alone)")
        parts.append(piped)
    return " ".join(words), "\n\n".join(filter(None, parts))


def read_file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return _read_text(file.fileno(), path)
    except OSError as error:
        raise SubClaudeError("usage", f"cannot read {path}: {error.strerror}") from None


def decode(data: bytes, source: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SubClaudeError("usage", f"{source} is not UTF-8 (line {line}); convert it, with iconv for one") from None
    if "\0" in text:
        raise SubClaudeError("usage", f"{source} has NUL bytes, so it is not UTF-8 text")
    return text


def _read_text(descriptor: int, source: str) -> str:
    data = bytearray()
    while chunk := os.read(descriptor, 2**20):
        data += chunk
        if len(data) > PROMPT_BYTES:
            raise too_long(source)
    return decode(bytes(data), source) if data else ""


def _stdin_is_ours() -> bool:
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    if stat.S_ISREG(mode):
        return os.lseek(0, 0, os.SEEK_CUR) == 0  # Otherwise a loop around us is reading it.
    if not stat.S_ISFIFO(mode):
        return False

    if not select.select([0], [], [], SECONDS_FOR_A_SILENT_PIPE)[0]:
        raise SubClaudeError(
            "usage",
            f"stdin is a pipe that has given nothing in {SECONDS_FOR_A_SILENT_PIPE} s; "
            "pass - to wait for it, or --no-stdin to leave it alone",
        )
    return True
