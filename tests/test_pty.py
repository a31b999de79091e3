"""The traps of running a child on a pty."""

import math
import os

import pytest
import trio
import trio.testing

from helpers import is_running
from sub_claude.terminal.pty import Pty


def shell(script, cwd="/"):
    return Pty(["/bin/sh", "-c", script], cwd, {"PATH": "/usr/bin:/bin"}, 80, 24)


async def read_until(pty, wanted):
    seen = b""
    while wanted not in seen:
        seen += (chunk := await pty.read())
        assert chunk, seen
    return seen


async def test_a_missing_directory_fails_in_the_parent_and_leaves_no_copy_of_it():
    parent = os.getpid()
    with pytest.raises(FileNotFoundError):
        shell("true", cwd="/no/such/directory")
    assert os.getpid() == parent


async def test_a_child_gets_keys_and_sizes_and_its_end_is_told():
    pty = shell('read line; echo "got $line at $(stty size)"; exit 3')
    pty.resize(100, 30)
    await pty.write(b"keys\r")
    await read_until(pty, b"got keys at 30 100")
    assert await pty.wait() == "exited with status 3"
    await pty.close()


async def test_waiting_for_a_child_sets_no_timer(nursery):
    pty = shell("read line")
    nursery.start_soon(pty.wait)
    await trio.testing.wait_all_tasks_blocked()
    assert trio.lowlevel.current_statistics().seconds_to_next_deadline == math.inf
    await pty.close()


async def test_a_child_that_ignores_the_hangup_is_killed():
    pty = shell("trap '' HUP; echo ready; exec sleep 600")
    await read_until(pty, b"ready")
    await pty.close()
    assert not is_running(pty.pid)
