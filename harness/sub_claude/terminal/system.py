"""What differs between Linux and macOS."""

import socket
import struct
import sys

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
