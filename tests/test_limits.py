"""Input past a limit is refused with its cause, and without being held in memory first."""

import contextlib
import os
import socket
import subprocess
import sys

import pytest

from helpers import HELD, answer, rules, start_held
from sub_claude.errors import SubClaudeError

pytestmark = pytest.mark.fake_only
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on a process's data")
MEMORY_CAP = 256 * 2**20


@linux_only
@pytest.mark.parametrize(
    "command",
    [
        "yes | sub-claude start x",
        "yes | sub-claude start --file /dev/stdin",
        "yes | tr -d '\\n' | sub-claude map",
        "yes | sub-claude fleet plan /dev/stdin",
    ],
)
def test_endless_input_is_refused_under_a_memory_cap(fleet, command):
    assert fleet.run("list") == ""  # Starts the daemon, outside the cap.
    capped = f"ulimit -d {MEMORY_CAP // 1024}; {command}"
    done = subprocess.run(capped, shell=True, cwd=fleet.project, env=fleet.env, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, b"8 MiB" in done.stderr) == (2, b"", True), done.stderr
    assert fleet.run("list", "--all") == ""


@linux_only
def test_an_endless_request_is_refused_by_a_daemon_under_a_memory_cap(fleet):
    import resource

    fleet.run("list")
    daemon = fleet.json("daemon", "status")[0]["pid"]
    before = resource.prlimit(daemon, resource.RLIMIT_DATA, (MEMORY_CAP, resource.RLIM_INFINITY))
    with socket.socket(socket.AF_UNIX) as raw:
        raw.connect(os.readlink(fleet.home / ".sub-claude" / "state" / "socket"))
        with contextlib.suppress(ConnectionError):
            while True:
                raw.sendall(b"x" * 2**20)
        assert b"at most 64 MiB" in raw.recv(4096)
    resource.prlimit(daemon, resource.RLIMIT_DATA, before)
    assert fleet.ask("still there") == "You said: still there"
    assert fleet.json("daemon", "status")[0]["pid"] == daemon


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["start", "x", "--name", "n" * 101], "1 to 100 characters"),
        (["start", "x", "--append-system-prompt", "s" * 100_001], "at most 100000 bytes"),
        (["start", "x", "--check", "true", "--check-retries", "21"], "at most 20 times"),
        (["pool", "init", "--size", "257"], "at most 256 slots"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_option_past_its_limit_makes_no_job_and_no_pool(fleet, arguments, cause):
    done = fleet.cli(*arguments)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert (fleet.run("list", "--all"), fleet.json("pool", "list")) == ("", [])


def test_the_daemon_refuses_a_prompt_that_a_client_let_through(fleet):
    with fleet.client() as client, pytest.raises(SubClaudeError, match="limit of 8 MiB"):
        client.start("é" * (4 * 2**20 + 1))


def test_a_full_queue_of_followups_refuses_the_next_and_keeps_the_job(fleet):
    fleet.scenario(rules(HELD))
    job = start_held(fleet)
    with fleet.client() as client:
        for _ in range(1000):
            client.followup(job, "later", queue=True)
    done = fleet.cli("followup", job, "one too many", "--queue")
    assert (done.returncode, "1000 followups queued" in done.stderr) == (2, True)
    fleet.run("cancel", job)
    fleet.api.open_gate("hold")
    assert answer(fleet, job) == "released: hold"
