"""What differs between Linux and macOS."""

import os
import socket
import struct
import sys
from collections.abc import Callable

import psutil
import trio


def peer_of(connection: trio.socket.SocketType) -> tuple[int, int]:
    """The uid and pid at the other end of a Unix socket."""
    if sys.platform == "darwin":
        sol_local, local_peerpid = 0, 2
        _, uid = struct.unpack_from("II", connection.getsockopt(sol_local, socket.LOCAL_PEERCRED, 76))
        return uid, connection.getsockopt(sol_local, local_peerpid)
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return uid, pid


def parent_of(pid: int) -> int:
    if sys.platform == "darwin":
        return psutil.Process(pid).ppid()
    with open(
        f"/proc/{pid}/stat", "rb", buffering=0
    ) as stat:  # Every request asks, and psutil takes ten times as long.
        return int(stat.read().rpartition(b")")[2].split()[1])


async def wait_for_exit(pid: int, is_alive: Callable[[], bool]) -> None:
    """Waits for a child of ours to end; `is_alive` reaps it."""
    if not is_alive():
        return
    try:
        handle = os.pidfd_open(pid)
    except AttributeError, OSError:  # macOS, and Linux before 5.3
        pass
    else:
        try:
            await trio.lowlevel.wait_readable(handle)
        finally:
            os.close(handle)
    while is_alive():  # noqa: ASYNC110
        await trio.sleep(0.2)
