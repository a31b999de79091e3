"""Writing to stdout and stderr, so that text from a model or a job's name can never drive the terminal."""

import os
lazy import select

from sub_claude import wire
from sub_claude.errors import SubClaudeError

_CONTROLS = dict.fromkeys((*range(9), *range(11, 32), *range(127, 160)), "�") | {13: ""}


class ReaderGone(Exception):
    """Whoever read our output has had enough, as `head` does."""


def harmless(text: str) -> str:
    return text.translate(_CONTROLS)


def one_line(text: str) -> str:
    return " ".join(harmless(text).split())


def write_bytes(data: bytes, descriptor: int = 1) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Another process has made the pipe non-blocking.
            select.select([], [descriptor], [])
        except OSError as error:
            if descriptor != 1:
                return
            if isinstance(error, BrokenPipeError):
                raise ReaderGone from None
            raise SubClaudeError("system", f"cannot write the output: {error.strerror}") from None


def exact(text: str) -> None:
    """A job's output: byte for byte to a pipe or file, and harmless to a terminal."""
    write_bytes((harmless(text) if os.isatty(1) else text).encode(errors="replace"))


def line(text: str) -> None:
    write_bytes(f"{harmless(text)}\n".encode(errors="replace"))


def json_line(value: object) -> None:
    write_bytes(f"{wire.dumps(value)}\n".encode())


def result(as_json: object, value: object, text: str) -> None:
    json_line(value) if as_json else line(text)


def confirm(question: str) -> bool:
    write_bytes(f"{harmless(question)} [y/N] ".encode(errors="replace"), 2)
    return os.read(0, 4096).strip().lower() in (b"y", b"yes")


def aside(text: str) -> None:
    write_bytes(f"{harmless(text)}\n".encode(errors="replace"), 2)


def note(text: str) -> None:
    aside(f"note: {text}")


def warn(text: str) -> None:
    aside(f"warning: {text}")


def complain(text: str) -> None:
    aside(f"error: {text}")


def table(rows: list[list[str]]) -> None:
    """Plain columns, which read as well through a pipe as on a terminal."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    line("\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells))
