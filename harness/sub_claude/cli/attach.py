"""attach: shows a slot's terminal in ours."""

import select

from sub_claude.cli import output, own_terminal
from sub_claude.cli.parser import Arguments
from sub_claude.client import Client
from sub_claude.errors import SubClaudeError
from sub_claude.wire import Connection

BY_KEY = "detached"
BY_SIGNAL = "detached by a signal"

# Ctrl+], also as terminals send it when Claude Code has switched on the kitty protocol or modifyOtherKeys.
_DETACH_KEYS = (b"\x1d", b"\x1b[93;5u", b"\x1b[27;5;93~")
_QUIT_KEYS = (b"\x03", b"\x1b[99;5u", b"\x1b[27;5;99~", b"q")  # For a viewer who cannot type anyway.
_FOCUS_REPORTS = (b"\x1b[I", b"\x1b[O")


def attach(client: Client, arguments: Arguments) -> None:
    output.note(attach_to(client, arguments.job, bool(arguments.read_only)))


def attach_to(client: Client, job: str, read_only: bool = False) -> str:
    """Returns why it ended."""
    if not own_terminal.is_interactive():
        raise SubClaudeError("usage", "attach needs a terminal; `sub-claude capture` prints the screen")
    found = client.status(job)
    output.note(f"{'loading' if found['slot'] is None else 'attaching to'} job {found['id']}; Ctrl+] detaches")
    try:
        size = own_terminal.window()
        connection = client.begin("attach", job=job, size=size, read_only=read_only)
        first = connection.receive()
        if "error" in first:
            raise SubClaudeError(**first["error"])
        if "result" in first:
            return str(first["result"])
        with own_terminal.taken_over() as signals:
            output.write_bytes(first.get("item", "").encode("latin-1"))
            if own_terminal.window() != size:  # It changed while the job was loading.
                connection.send({"size": own_terminal.window()})
            return _relay(connection, signals, _DETACH_KEYS + (_QUIT_KEYS if read_only else ()))
    except ConnectionError:
        raise SubClaudeError("daemon_died", "the connection to the daemon was lost; see `sub-claude logs`") from None
    finally:
        client.close()


def _relay(connection: Connection, signals: int, detach_keys: tuple[bytes, ...]) -> str:
    while True:
        ready = select.select([0, signals, connection.fileno()], [], [], 0 if connection.has_frame else None)[0]
        if signals in ready:
            if own_terminal.ending_signal(signals):
                return BY_SIGNAL
            connection.send({"size": own_terminal.window()})
        if 0 in ready:
            if not (keys := own_terminal.read_keys()):
                return BY_SIGNAL
            end = min((keys.index(key) for key in detach_keys if key in keys), default=None)
            if keys[:end] and keys not in _FOCUS_REPORTS:
                connection.send({"keys": keys[:end].decode("latin-1")})
            if end is not None:
                return BY_KEY
        if connection.has_frame or connection.fileno() in ready:
            frame = connection.receive()
            if "error" in frame:
                raise SubClaudeError(**frame["error"])
            if "result" in frame:
                return str(frame["result"])
            output.write_bytes(frame.get("item", "").encode("latin-1"))
