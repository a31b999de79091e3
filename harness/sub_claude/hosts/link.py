"""`python -m sub_claude.hosts.link RECORD DESTINATION BIN`: one ssh connection, shared by this machine's clients.

RECORD becomes a symbolic link to its socket, and stdin is its first client. Each client's first frame says whether
the host was reached. The link ends with its connection; clients then start another.
"""

import contextlib
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import IO

from sub_claude import wire
from sub_claude.errors import SubClaudeError
from sub_claude.hosts import ssh
lazy from sub_claude.hosts.sharing import share  # A host that is down never costs trio's import.

SECONDS_FOR_GREETING = 30
LONGEST_SOCKET_PATH = 100
LONGEST_LINE = 4096


def main(record: str, destination: str, bin: str) -> None:
    first = socket.socket(fileno=os.dup(0))
    with _listening(record) as (listener, is_wanted), tempfile.TemporaryFile() as complaints:
        if os.fork():  # So that whoever ends the caller's process tree does not cut the other callers off.
            os._exit(0)
        for descriptor in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        try:
            with _connected(destination, bin, complaints, is_wanted) as pipes:
                share(listener, first, *pipes, is_wanted)
        except SubClaudeError as error:
            _turn_away(listener, first, error)


@contextlib.contextmanager
def _listening(record: str) -> Iterator[tuple[socket.socket, Callable[[], bool]]]:
    path, folder = f"{record}.{os.getpid()}", None
    if len(os.fsencode(path)) > LONGEST_SOCKET_PATH:
        folder = tempfile.mkdtemp(prefix="sub-claude-link-", dir="/tmp")
        path = os.path.join(folder, "socket")
    for stale in (record, path):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(stale)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    os.chmod(path, 0o600)
    listener.listen(1024)
    os.symlink(path, record)

    def is_wanted() -> bool:
        try:
            return os.readlink(record) == path
        except OSError:
            return False

    try:
        yield listener, is_wanted
    finally:
        with contextlib.suppress(OSError):  # The record stays: by now it may be the next link's.
            os.unlink(path)
            if folder:
                os.rmdir(folder)


@contextlib.contextmanager
def _connected(
    destination: str, bin: str, complaints: IO[bytes], is_wanted: Callable[[], bool]
) -> Iterator[tuple[int, int]]:
    (reading, its_output), (its_input, writing) = os.pipe(), os.pipe()
    try:
        process = subprocess.Popen(
            ssh.link_command(destination, bin), stdin=its_input, stdout=its_output, stderr=complaints
        )
    except OSError as error:
        raise SubClaudeError("host_setup", f"cannot run ssh ({error.strerror}); install OpenSSH's client") from None
    os.close(its_input)
    os.close(its_output)
    try:
        if (version := _read_greeting(reading, is_wanted)) is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            complaints.seek(0)
            raise ssh.explain(destination, bin, process.returncode, complaints.read().decode(errors="replace"))
        if version != wire.VERSION:
            versions = f"it has sub-claude {version[:40]}, and this machine {wire.VERSION}"
            raise SubClaudeError("version", f"{versions}; install the same version on both")
        yield reading, writing
    finally:
        process.terminate()


def _read_greeting(descriptor: int, is_wanted: Callable[[], bool]) -> str | None:
    """A byte at a time, so that nothing after it is taken."""
    deadline, line = time.monotonic() + SECONDS_FOR_GREETING, b""
    while time.monotonic() < deadline:
        if not select.select([descriptor], [], [], 0.5)[0]:
            if not is_wanted():
                break
        elif not (byte := os.read(descriptor, 1)):
            break
        elif byte != b"\n":
            line = line[-LONGEST_LINE:] + byte
        elif ssh.GREETING in line:
            return line.rpartition(ssh.GREETING)[2].decode(errors="replace")
        else:
            line = b""
    return None


def _turn_away(listener: socket.socket, client: socket.socket, error: SubClaudeError) -> None:
    frame = f"{wire.dumps({'error': {'code': error.code, 'message': error.message}})}\n".encode()
    listener.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            with client, contextlib.suppress(OSError):
                client.sendall(frame)
            client = listener.accept()[0]


if __name__ == "__main__":
    main(*sys.argv[1:])
