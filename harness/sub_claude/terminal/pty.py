"""A child process on a pty, under trio. The only module that imports ptyprocess."""

import contextlib
import os
import signal
import warnings

import trio
from ptyprocess import PtyProcess

SECONDS_TO_HANG_UP = 3.0


class Pty:
    def __init__(self, argv: list[str], cwd: str, env: dict[str, str], cols: int, rows: int) -> None:
        def prepare_child() -> None:
            # ptyprocess's own `cwd` raises in the child, which then runs on as a copy of us.
            os.chdir(cwd)
            for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT):
                signal.signal(number, signal.SIG_DFL)

        parent = os.getpid()
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*multi-threaded.*", category=DeprecationWarning)
                self._process = PtyProcess.spawn(argv, env=env, preexec_fn=prepare_child, dimensions=(rows, cols))
        finally:
            if os.getpid() != parent:
                os._exit(127)
        self._process.delayafterclose = 0
        os.set_inheritable(self._process.fd, False)
        self._stream = trio.lowlevel.FdStream(os.dup(self._process.fd))
        self._writing = trio.StrictFIFOLock()
        self.pid: int = self._process.pid

    async def read(self) -> bytes:
        """The next output, or nothing at its end."""
        try:
            return await self._stream.receive_some(65536)
        except trio.BrokenResourceError, trio.ClosedResourceError:
            return b""

    async def write(self, keys: bytes) -> None:
        """Keys for a child that is gone are dropped: `wait` reports its end."""
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async with self._writing:
                await self._stream.send_all(keys)

    def resize(self, cols: int, rows: int) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._process.setwinsize(rows, cols)

    async def wait(self) -> str:
        """How the child ended, in words."""
        while self._process.isalive():  # Which reaps it.
            # A thread, since macOS and some builds of Python have no pidfd. It takes no turn in trio's shared limit.
            await trio.to_thread.run_sync(
                self._block_until_exit, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
            )
        if self._process.signalstatus:
            return f"was killed by signal {self._process.signalstatus}"
        return f"exited with status {self._process.exitstatus}"

    def _block_until_exit(self) -> None:
        with contextlib.suppress(ChildProcessError):  # Another waiter has reaped it.
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)

    async def close(self) -> None:
        """Hangs up, and kills a child that stays."""
        await self._stream.aclose()
        self._process.fileobj.close()
        with trio.move_on_after(SECONDS_TO_HANG_UP):
            await self.wait()
        if self._process.isalive():
            os.kill(self.pid, signal.SIGKILL)
            await self.wait()
        self._process.close()
