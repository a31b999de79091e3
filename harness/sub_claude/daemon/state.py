"""The parts of a running daemon, and what it does to pick up where the last one ended."""

import contextlib
import os
import shutil
import stat
import tempfile
import time

import trio

from sub_claude.claude.environment import SLOT_TOKEN
from sub_claude.claude.hook_server import HookServer
from sub_claude.core.job import Failure
from sub_claude.daemon import reviews
from sub_claude.daemon.accounts import Accounts
from sub_claude.daemon.ledger import Ledger
from sub_claude.daemon.meter import Meter
from sub_claude.daemon.pools import Pools
from sub_claude.daemon.store import Store
from sub_claude.daemon.vault import Vault
from sub_claude.daemon.verifier import Verifier
from sub_claude.daemon.worktrees import Worktrees
from sub_claude.errors import SubClaudeError
from sub_claude.fleet.config_file import ConfigFile
from sub_claude.terminal import processes


class Daemon:
    def __init__(self, home: str, state: str, nursery: trio.Nursery) -> None:
        self.home, self.state, self.nursery = home, state, nursery
        self.started_at = time.time()
        self.config = ConfigFile(home)
        self.store = Store(os.path.join(state, "store.sqlite"))
        self.runtime = self._open_runtime_dir()
        self.marker = f"{os.path.basename(self.runtime)}:"  # Begins the token of each slot.
        self.environments = Vault(os.path.join(self.runtime, "environments"), self.store.salt)
        self.extra_envs = Vault(os.path.join(state, "env"), self.store.salt, self._is_named)  # From --env.
        self.ledger = Ledger(self.store, self.environments)
        self.hooks = HookServer()
        self.accounts = Accounts(self)
        self.meter = Meter(self)
        self.pools = Pools(self)
        self.worktrees = Worktrees(self)
        self.verifier = Verifier(self)
        self.stopping = trio.Event()

    def _is_named(self, extra_env: str) -> bool:
        by_pool = any(settings.extra_env == extra_env for settings in self.pools.settings.values())
        return by_pool or bool(self.store.job_ids("extra_env = ? LIMIT 1", extra_env))

    def _open_runtime_dir(self) -> str:
        """The last daemon's, if it is still ours: queued jobs have their environments there."""
        path = self.store.records("meta", str).get("runtime", "")
        self._follows_crash = False
        with contextlib.suppress(OSError):
            found = os.lstat(path)
            if found.st_uid == os.getuid() and found.st_mode == stat.S_IFDIR | 0o700:
                self._follows_crash = True
                return path
        path = tempfile.mkdtemp(prefix="sub-claude-")
        self.store.put_record("meta", "runtime", path)
        self.store.require_committed()
        return path

    async def recover(self) -> None:
        if self._follows_crash:
            # Before any job goes on, or it could meet its earlier self.
            left = await trio.to_thread.run_sync(processes.marked_with_sessions, SLOT_TOKEN, self.marker)
            await trio.to_thread.run_sync(processes.end, left)
            shutil.rmtree(os.path.join(self.runtime, "slots"), ignore_errors=True)
        await self.worktrees.recover()
        jobs = list(self.ledger.active.values())
        for job in jobs:
            for number in (job.turn, *job.followups):
                with contextlib.suppress(SubClaudeError):
                    self.environments.hold(self.store.turn(job.id, number).environment or "")
        self.environments.sweep()
        with self.pools.batch():
            for job in jobs:
                if job.sent:
                    message = "the daemon ended in the middle of this turn, so it was not run again; follow it up"
                    self.pools.end_turn(job, "error", error=Failure("daemon_died", message))
                else:
                    self.pools.enqueue(job)
            reviews.abandon_all(self)

    def close(self) -> None:
        self.store.close()
        if not self.ledger.active:
            shutil.rmtree(self.runtime, ignore_errors=True)
