"""Finding and ending the processes that a child left behind."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator

import psutil

from sub_claude.terminal.system import parent_of

Process = psutil.Process


def ancestry(pid: int) -> Iterator[int]:
    """`pid`, its parent, and so on up to this process or the first one."""
    with contextlib.suppress(psutil.Error, OSError):
        while pid > 1 and pid != os.getpid():
            yield pid
            pid = parent_of(pid)


def started_at(pid: int) -> float | None:
    """In seconds since boot, which setting the clock does not change."""
    try:
        return psutil.Process(pid).create_time() - psutil.boot_time()
    except psutil.Error:
        return None


def descendants(pid: int) -> list[Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def in_sessions(leaders: Collection[int]) -> list[Process]:
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if pid and os.getsid(pid) in leaders:
                found.append(psutil.Process(pid))
    return found


def marked(variable: str, prefix: str, among: Iterable[int] | None = None) -> list[Process]:
    """Our user's processes that inherited a marker. That finds those which left their session and lost their parent."""
    found = []
    for pid in psutil.pids() if among is None else among:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(variable, "").startswith(prefix) and process.uids().real == os.getuid():
                found.append(process)
    return found


def marked_with_sessions(variable: str, prefix: str) -> list[Process]:
    """Also those that dropped the marker, in the sessions that marked ones lead."""
    found = marked(variable, prefix)
    return found + in_sessions({process.pid for process in found})


def named_orphans(among: Collection[Process], origin: int) -> dict[Process, str]:
    """Those that still run, and are below neither `origin` nor one of the others."""
    living = [process for process in among if _is_running(process)]
    parents, found = {origin, *(process.pid for process in living)}, {}
    for process in living:
        with contextlib.suppress(psutil.Error):
            if parents.isdisjoint(ancestry(process.ppid())):
                found[process] = f"{process.name()} (pid {process.pid})"
    return found


def end(processes: Iterable[Process], grace: float = 1.0) -> None:
    """Blocks. psutil checks each one's start time first, so a reused pid is never signalled."""
    living = [process for process in set(processes) if _is_running(process)]
    for send in (Process.terminate, Process.kill):
        for process in living:
            with contextlib.suppress(psutil.Error):
                send(process)
        for _ in range(20):
            living = [process for process in living if _is_running(process)]
            if not living:
                return
            psutil.wait_procs(living, timeout=grace / 20)


def _is_running(process: Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
