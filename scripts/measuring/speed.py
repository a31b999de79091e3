"""The cases of the benchmark that have a peer."""

import contextlib
import json
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from fake_claude import real_claude
from fake_claude.fleet import Fleet
from fake_claude.ssh_host import SshdMissing, SshHost
from measuring.peers import MCP_SERVER, BareDriver, idle_hooks, warm_sdk_client
from measuring.timing import PAUSE, Trial, command, compare, timed

SAID = "You said"
JOBS = 40
LINES = "".join(f"job {number}\n" for number in range(JOBS))


@contextlib.contextmanager
def new_fleet(size: int | None = 5, real: bool = True, mcp_servers: int = 0) -> Iterator[Fleet]:
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as root,
        Fleet(root, real_claude.install() if real else None) as fleet,
    ):
        if mcp_servers:
            servers = {f"s{n}": {"command": sys.executable, "args": ["-c", MCP_SERVER]} for n in range(mcp_servers)}
            (fleet.project / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
            (fleet.home / ".claude").mkdir()
            (fleet.home / ".claude" / "settings.json").write_text('{"enableAllProjectMcpServers": true}')
        if size:
            fleet.run("pool", "init", "--size", str(size))
        time.sleep(4 * mcp_servers)  # They start after the TUI is ready.
        yield fleet


def ours(fleet: Fleet, *arguments: str, expect: str = SAID, **keywords) -> float:
    return command(fleet, fleet.executable, *arguments, expect=expect, **keywords)


def block(fleet: Fleet, *arguments: str, **keywords) -> float:
    return ours(fleet, "-v", "response", *(arguments or ("start", "hello")), "--block", **keywords)


def claude_p(fleet: Fleet, *arguments: str, **keywords) -> float:
    return command(fleet, fleet.env["SUB_CLAUDE_BIN"], "-p", "hello", *arguments, expect=SAID, **keywords)


def python_start(fleet: Fleet) -> float:
    return command(fleet, sys.executable, "-c", "pass")


def warm(rounds: int) -> None:
    with (
        new_fleet() as fleet,
        fleet.client() as client,
        idle_hooks() as hooks,
        BareDriver(fleet) as bare,
        BareDriver(fleet, hooks) as hooked,
        start_blocking_portal("trio") as portal,
    ):

        def floor(driver: BareDriver) -> float:
            driver.clear()
            time.sleep(PAUSE)
            return timed(partial(driver.send, "hello"))

        def through_mcp() -> None:
            task = portal.call(
                mcp.call_tool, "delegate_task_to_worker", {"task": "hello", "fresh": True}
            ).structured_content
            assert SAID in str(portal.call(mcp.call_tool, "wait_for_worker_task", {"task_id": task["task_id"]}))

        def through_python() -> None:
            assert SAID in client.wait(client.start("hello")["id"])["response"]

        # The SDK would add variables of ours, which makes the server another caller, with slots of its own.
        sealed = ["-i", *map("=".join, fleet.env.items()), fleet.executable, "mcp"]
        server = StdioServerParameters(command="env", args=sealed, cwd=fleet.project)
        with portal.wrap_async_context_manager(Client(server)) as mcp:
            trials = {
                "claude -p": partial(claude_p, fleet),
                "start --block -v response": partial(block, fleet),
                "start --block (raw)": partial(ours, fleet, "start", "hello", "--block"),
                "Python client": partial(timed, through_python),
                "MCP delegate and wait": partial(timed, through_mcp),
                "floor: bare pty driver": partial(floor, bare),
                "floor, with hooks": partial(floor, hooked),
                "python -c pass": partial(python_start, fleet),
            }
            compare("A new conversation on a warm pool", rounds, trials, {"start --block -v response": 0.5})


def followup(rounds: int) -> None:
    with (
        new_fleet() as fleet,
        fleet.client() as client,
        idle_hooks() as hooks,
        BareDriver(fleet) as bare,
        BareDriver(fleet, hooks) as hooked,
        BareDriver(fleet) as resumer,
        BareDriver(fleet, hooks) as hooked_resumer,
        warm_sdk_client(fleet) as sdk,
    ):
        sessions = [str(uuid.uuid4()) for _ in range(3)]
        for session in sessions:
            claude_p(fleet, "--session-id", session)
        for name in ("idle", "python", "offloaded"):
            block(fleet, "start", "hello", "--name", name)

        def offloaded() -> float:
            fleet.run("offload", "offloaded")
            time.sleep(PAUSE)
            return block(fleet, "followup", "offloaded", "hello")

        def offloaded_floor(driver: BareDriver, session: str) -> float:
            driver.clear()
            time.sleep(PAUSE)
            return timed(lambda: (driver.resume(session), driver.send("hello")))

        def through_python() -> None:
            assert SAID in client.wait(client.followup("python", "hello")["id"])["response"]

        trials = {
            "claude -p --resume": partial(claude_p, fleet, "--resume", sessions[0]),
            "followup --block": partial(block, fleet, "followup", "idle", "hello"),
            "Python client": partial(timed, through_python),
            "floor: bare pty driver": partial(timed, partial(bare.send, "hello")),
            "floor, with hooks": partial(timed, partial(hooked.send, "hello")),
            "followup --block, offloaded": offloaded,
            "floor: bare pty driver, with /resume": partial(offloaded_floor, resumer, sessions[1]),
            "floor, with /resume and hooks": partial(offloaded_floor, hooked_resumer, sessions[2]),
            "warm claude-agent-sdk client (no TUI)": partial(timed, sdk),
            "python -c pass": partial(python_start, fleet),
        }
        compare("A further turn", rounds, trials, {"followup --block": 0.35, "followup --block, offloaded": 0.7})


def large(rounds: int) -> None:
    with new_fleet() as fleet:
        diff = "".join(f"@@ -{n},2 +{n},2 @@\n-\told line {n}\n+\tnew line {n}\n" for n in range(20_000))
        trials = {"claude -p": partial(claude_p, fleet, stdin=diff), "start --block": partial(block, fleet, stdin=diff)}
        compare("A 1 MB prompt", rounds // 2, trials, {})
        fleet.scenario({"rule": [{"text": f"{SAID}\n" + "".join(f"line {n} of the answer\n" for n in range(2000))}]})
        compare(
            "A 2,000-line answer",
            rounds // 2,
            {"claude -p": partial(claude_p, fleet), "start --block": partial(block, fleet)},
            {},
        )


def _many(fleet: Fleet) -> dict:
    xargs = ("xargs", "-P4", "-d", "\n", "-n1", fleet.env["SUB_CLAUDE_BIN"], "-p")
    return {
        "xargs -P4 claude -p": partial(command, fleet, *xargs, expect=SAID, times=JOBS, stdin=LINES),
        "map": partial(ours, fleet, "map", times=JOBS, stdin=LINES),
    }


@contextlib.contextmanager
def _floors_of_many(mcp_servers: int = 0) -> Iterator[dict]:
    def ten_jobs(driver: BareDriver) -> None:
        for _ in range(JOBS // 4):
            driver.send("hello")
            driver.clear()

    with idle_hooks() as hooks, ThreadPoolExecutor(4) as threads, contextlib.ExitStack() as stack:

        def floor(hooks: dict | None) -> Trial:
            # A home of its own: an idle TUI spends CPU on what others in its home do.
            fleet = stack.enter_context(new_fleet(None, mcp_servers=mcp_servers))
            drivers = [stack.enter_context(BareDriver(fleet, hooks)) for _ in range(4)]
            return partial(timed, lambda: list(threads.map(ten_jobs, drivers)))

        yield {"floor: 4 bare pty drivers": floor(None), "floor, with hooks": floor(hooks)}


def mcp_project(rounds: int) -> None:
    with new_fleet(4, mcp_servers=2) as fleet:
        trials = {"claude -p": partial(claude_p, fleet), "start --block": partial(block, fleet)}
        compare("A project with two Python MCP servers", rounds // 2, trials, {"start --block": 0.1})
        assert "double" in json.dumps(fleet.api.requests[-1].body), "the slot has no MCP tools"
        with _floors_of_many(mcp_servers=2) as floors:
            time.sleep(16)  # For their MCP servers to start.
            compare("40 jobs on 4 slots, that project", 3, _many(fleet) | floors, {"map": 0.1})


def many(rounds: int) -> None:
    with new_fleet(4) as fleet, new_fleet(4, real=False) as fake, _floors_of_many() as floors:
        trials = _many(fleet) | floors
        compare("40 jobs on 4 slots, bare project", max(rounds // 4, 2), trials, {"map": 0.7})
        trials = {"real": _many(fleet)["map"], "fake": _many(fake)["map"]}
        compare("The same 40 jobs on the fake", max(rounds // 4, 2), trials, {"fake": 0.5})

        def ready(on: Fleet) -> float:
            on.run("pool", "stop")
            return ours(on, "pool", "init", "--size", "1", expect="pool")

        compare(
            "Until a slot is ready",
            rounds // 2,
            {"real": partial(ready, fleet), "fake": partial(ready, fake)},
            {"fake": 1},
        )


def client(rounds: int) -> None:
    with new_fleet() as fleet:
        block(fleet, "start", "hello", "--name", "done")
        trials = {
            "python -c pass": partial(python_start, fleet),
            "status": partial(ours, fleet, "status", "done", expect="finished"),
            "result": partial(ours, fleet, "result", "done"),
            "start, returning": partial(ours, fleet, "start", "hello", expect="\n"),
        }
        compare("The client", rounds, trials, dict.fromkeys(list(trials)[1:], 2.5), pause=0.15)


def cold(rounds: int) -> None:
    with new_fleet(None) as fleet:

        def first() -> float:
            seconds = block(fleet)
            fleet.run("daemon", "stop")
            return seconds

        compare(
            "With no daemon",
            rounds // 2,
            {"claude -p": partial(claude_p, fleet), "start --block": first},
            {"start --block": 5},
        )


def handover(rounds: int) -> None:
    with new_fleet(None) as fleet:
        fleet.scenario({"rule": [{"prompt": "^hello", "fail": "usage_limit"}]})
        names = [f"spent{number}" for number in range(rounds // 2)]
        fleet.add_profiles("spare", *names, subscription=True)
        seconds = []
        for name in names:
            fleet.run("pool", "init", "--size", "2", "--profile", f"{name},spare")
            time.sleep(PAUSE)
            seconds.append(block(fleet))
            assert [request.profile for request in fleet.api.requests[-2:]] == [name, "spare"]
        print(f"\nA whole job that meets a limit and is handed to a warm slot (n={len(seconds)})")
        print(f"  median {1000 * statistics.median(seconds):.0f} ms, slowest {1000 * max(seconds):.0f} ms; goal 1000")


def remote(rounds: int) -> None:
    with new_fleet(None, real=False) as near, contextlib.ExitStack() as stack:
        try:
            far = stack.enter_context(SshHost(near, "far")).add()
        except SshdMissing as error:
            print(f"\nOver ssh: skipped. {error}")
            return
        job = far.fleet.run("start", "hello")
        trials = {
            "status, local": partial(ours, far.fleet, "status", job, expect=job),
            "status --host": partial(ours, near, "--host", "far", "status", job, expect=job),
        }
        compare("On a reused ssh connection (goal: 40 ms more at most)", rounds, trials, {}, pause=0.1)
