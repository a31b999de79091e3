"""Reaching this machine's daemon, and starting it when there is none."""

import _socket
import os
import sys
lazy import fcntl
lazy import subprocess
lazy from collections.abc import Mapping

from sub_claude import paths
from sub_claude.errors import SubClaudeError
from sub_claude.wire import Connection

# The daemon outlives its first caller, so it gets none of that caller's secrets.
_DAEMON_VARIABLES = ("HOME", "PATH", "LANG", "LC_ALL", "TZ", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH")


def find_daemon(env: Mapping[str, str]) -> Connection | None:
    return connect_to(paths.socket_link(paths.state_dir(env)))


def connect_to(link: str) -> Connection | None:
    """To the socket that a symbolic link names, if a process of ours listens there."""
    socket = _socket.socket(_socket.AF_UNIX)
    try:
        path = os.readlink(link)
        if os.stat(path).st_uid == os.getuid():  # Our environment goes to whoever listens there.
            socket.connect(path)
            return Connection(socket)
    except FileNotFoundError, NotADirectoryError, ConnectionRefusedError:
        pass
    except OSError as error:
        socket.close()
        raise SubClaudeError("daemon", f"cannot reach the daemon in {os.path.dirname(link)}: {error}") from error
    socket.close()
    return None


def reach_daemon(env: Mapping[str, str]) -> Connection:
    return find_daemon(env) or _start_daemon(env)


def _start_daemon(env: Mapping[str, str]) -> Connection:
    state = paths.state_dir(env)
    try:
        os.makedirs(state, mode=0o700, exist_ok=True)
        with open(os.path.join(state, "start.lock"), "w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)  # Of the callers that race, the rest find the first one's daemon.
            if connection := find_daemon(env):
                return connection
            complaint = _spawn(env, state)
            if connection := find_daemon(env):
                return connection
    except OSError as error:
        raise SubClaudeError("config", f"cannot keep state in {state}: {error.strerror}") from error
    raise SubClaudeError("daemon", complaint or f"the daemon did not start; see {paths.log_file(state)}")


def _spawn(env: Mapping[str, str], state: str) -> str:
    """Returns once the daemon listens, or with what it said if it could not."""
    started = subprocess.run(
        [sys.executable, "-P", "-m", "sub_claude.daemon", paths.home_dir(env), state],
        cwd="/",
        env={name: env[name] for name in _DAEMON_VARIABLES if name in env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        check=False,
    )
    return started.stdout.decode(errors="replace").strip()
