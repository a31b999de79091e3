"""The daemon's life: it takes the lock, recovers, serves, and ends when told to or when it has nothing to do."""

import contextlib
import fcntl
import gc
import logging
import logging.handlers
import os
import resource
import signal
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator

import trio

from sub_claude import paths, wire
from sub_claude.core.job import STOPPED_WITH_DAEMON
from sub_claude.daemon.server import Server
from sub_claude.daemon.state import Daemon
from sub_claude.errors import SubClaudeError, first_cause

SECONDS_IDLE_BEFORE_EXIT = 120
SECONDS_BETWEEN_CHORES = 30
SECONDS_FOR_PREDECESSOR = 30
LONGEST_SOCKET_PATH = 100
WANTED_DESCRIPTORS = 8192

log = logging.getLogger(__name__)


def main(home: str, state: str) -> None:
    try:
        with _sole_daemon(state):
            _log_to(paths.log_file(state))
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(WANTED_DESCRIPTORS, hard)), hard))
            gc.freeze()
            gc.enable()
            trio.run(_run, home, state)
    except* (SubClaudeError, OSError) as errors:
        sys.exit(str(first_cause(errors)))


@contextlib.contextmanager
def _sole_daemon(state: str) -> Iterator[None]:
    with open(os.path.join(state, "daemon.lock"), "a+") as lock:
        deadline = time.monotonic() + SECONDS_FOR_PREDECESSOR
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise SubClaudeError("daemon", f"a daemon holds {lock.name} and does not answer; end it") from None
                time.sleep(0.02)
        yield


def _log_to(path: str) -> None:
    # Our umask would pass to every slot, so private files get their mode one by one.
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    handler = logging.handlers.RotatingFileHandler(path, maxBytes=5 * 2**20, backupCount=1, errors="backslashreplace")
    logging.basicConfig(handlers=[handler], level=logging.INFO, format="%(asctime)s %(message)s")
    logging.raiseExceptions = False


async def _run(home: str, state: str) -> None:
    os.chmod(state, 0o700)
    async with trio.open_nursery() as nursery:
        daemon = Daemon(home, state, nursery)
        await nursery.start(daemon.hooks.serve)
        await daemon.recover()
        server = Server(daemon)
        async with _listening(state) as listener:
            nursery.start_soon(server.serve, listener)
            nursery.start_soon(daemon.pools.keep_time)
            nursery.start_soon(_stop_on_signal, daemon)
            nursery.start_soon(_do_chores, daemon, server)
            _detach_output(state)
            log.info("daemon %s started: pid %d", wire.VERSION, os.getpid())
            await daemon.stopping.wait()
        await _wind_down(daemon, server)
        daemon.close()
        log.info("daemon stopped")
        os._exit(0)  # Connections close with the process, so `daemon stop` returns only when it is gone.


@contextlib.asynccontextmanager
async def _listening(state: str) -> AsyncIterator[trio.SocketListener]:
    link, path = paths.socket_link(state), os.path.join(state, "daemon.sock")
    _remove_socket(link)
    if len(os.fsencode(path)) > LONGEST_SOCKET_PATH:
        path = os.path.join(tempfile.mkdtemp(prefix="sub-claude-socket-", dir="/tmp"), "daemon.sock")
    socket = trio.socket.socket(trio.socket.AF_UNIX)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    await socket.bind(path)
    os.chmod(path, 0o600)
    socket.listen(1024)
    os.symlink(path, link)
    try:
        yield trio.SocketListener(socket)
    finally:
        _remove_socket(link)


def _remove_socket(link: str) -> None:
    with contextlib.suppress(OSError):
        path = os.readlink(link)
        os.unlink(link)
        if os.path.basename(folder := os.path.dirname(path)).startswith("sub-claude-socket-"):
            os.unlink(path)
            os.rmdir(folder)
    with contextlib.suppress(OSError):
        os.unlink(os.path.join(os.path.dirname(link), "daemon.sock"))


def _detach_output(state: str) -> None:
    with open(paths.log_file(state), "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


async def _stop_on_signal(daemon: Daemon) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async for _ in signals:
            daemon.stopping.set()


async def _do_chores(daemon: Daemon, server: Server) -> None:
    while True:
        await trio.sleep(SECONDS_BETWEEN_CHORES)
        is_unused = not (daemon.pools.running or daemon.ledger.active or server.calls or daemon.store.waits_for_room())
        is_unreachable = not os.path.exists(paths.socket_link(daemon.state))  # Someone has deleted its home.
        if is_unreachable or (is_unused and time.time() - server.last_call_at > SECONDS_IDLE_BEFORE_EXIT):
            daemon.stopping.set()
        with contextlib.suppress(SubClaudeError):
            daemon.store.commit()
            while daemon.store.trim(time.time() - daemon.pools.config().fleet.keep_days * 86400):  # noqa: ASYNC110
                await trio.sleep(0.05)


async def _wind_down(daemon: Daemon, server: Server) -> None:
    """A turn in flight is stopped. A job that has not been sent stays queued, for the next daemon."""
    daemon.verifier.wind_down()
    for slot in list(daemon.pools.slots.values()):
        job = slot.job
        slot.close("the daemon stops")
        if job and not job.ended and job.sent:
            daemon.pools.end_turn(job, "stopped", error=STOPPED_WITH_DAEMON)
        elif job and not job.ended:
            daemon.ledger.change(job, "queued")
    await daemon.pools.changed.until(lambda: not (daemon.pools.slots or daemon.pools.unwritten))
    await server.dismiss_clients()
