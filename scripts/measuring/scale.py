"""The cases of the benchmark that ask how far it goes."""

import math
import os
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
import psutil

from fake_claude.fleet import Fleet
from measuring.speed import block, new_fleet, ours
from measuring.timing import compare, timed
from sub_claude.core import limits
from sub_claude.daemon.store import Store


def daemon_of(fleet: Fleet) -> psutil.Process:
    return psutil.Process(fleet.json("daemon", "status")[0]["pid"])


def megabytes(process: psutil.Process) -> str:
    return f"{process.memory_info().rss / 1e6:.0f} MB"


def idle(rounds: int) -> None:
    with new_fleet() as fleet:
        for _ in range(10):
            block(fleet)
        daemon = daemon_of(fleet)
        time.sleep(2)
        before = sum(daemon.cpu_times()[:2])
        time.sleep(60)
        share = (sum(daemon.cpu_times()[:2]) - before) / 60
        print(f"\nIdle for 60 s with 5 slots: {megabytes(daemon)} (goal 70), {share:.3%} of a core (goal 0.1%)")


def wide(rounds: int) -> None:
    print()
    for size, real in ((64, False), (16, True)):
        with new_fleet(None, real) as fleet:
            ready = ours(fleet, "pool", "init", "--size", str(size), expect="pool")
            lines = "".join(f"job {number}\n" for number in range(10 * size))
            seconds = ours(fleet, "map", stdin=lines, times=10 * size)
            kind = "real" if real else "fake"
            print(
                f"{size} {kind} slots: ready in {ready:.1f} s, {10 * size} jobs in {seconds:.1f} s,",
                f"daemon {megabytes(daemon_of(fleet))}",
            )


def queue(rounds: int) -> None:
    with new_fleet(4, real=False) as fleet, fleet.client() as client:
        fleet.scenario({"rule": [{"gate": "go"}]})
        jobs: list[str] = []
        thousands = [timed(lambda: jobs.extend(client.start(f"job {n}")["id"] for n in range(1000))) for _ in range(10)]
        print(f"\n10,000 queued jobs: {thousands[0]:.2f} ms a start at first, {thousands[-1]:.2f} ms at last")

        def wait(job: str) -> str:
            with fleet.client() as waiter:
                return waiter.wait(job)["response"]

        with ThreadPoolExecutor(200) as threads:
            answers = threads.map(wait, jobs[49::50])
            time.sleep(2)
            status = statistics.median(ours(fleet, "status", jobs[-1], expect="queued") for _ in range(rounds))
            print(
                f"  with 200 clients waiting: status takes {1000 * status:.1f} ms, daemon {megabytes(daemon_of(fleet))}"
            )
            fleet.api.open_gate("go")
            seconds = timed(lambda: print(f"  {sum(answer.startswith('You said') for answer in answers)} answered"))
        print(f"  all done in {seconds:.0f} s, daemon {megabytes(daemon_of(fleet))}")


def full(rounds: int) -> None:
    with new_fleet(1, real=False) as fleet, fleet.client() as client:
        fleet.scenario({"rule": [{"gate": "go"}]})
        seconds = timed(lambda: [client.start(f"job {number}") for number in range(limits.QUEUED_JOBS)])
        began = time.perf_counter()
        refused = fleet.cli("start", "one too many")
        refusing = time.perf_counter() - began
        assert (refused.returncode, "which is the limit" in refused.stderr) == (2, True), refused
        print(f"\n{limits.QUEUED_JOBS:,} unfinished jobs: {seconds:.0f} s, daemon {megabytes(daemon_of(fleet))}")
        print(f"  the next is refused in {1000 * refusing:.0f} ms")
        print(f"  pool stop cancels them in {ours(fleet, 'pool', 'stop', expect=''):.1f} s")


def stored(rounds: int) -> None:
    with new_fleet(1, real=False) as few, new_fleet(1, real=False) as lots:
        for fleet in (few, lots):
            for number in range(10):
                block(fleet, "start", "hello", "--name", f"job{number}")
        lots.run("daemon", "stop")
        store = Store(str(lots.home / ".sub-claude" / "state" / "store.sqlite"))
        model = store.jobs("name = 'job0'")[0]
        for number in range(100_000):
            store.put_job(
                job := msgspec.structs.replace(
                    model, id=os.urandom(4).hex(), caller=f"earlier {number // 10}", options=type(model.options)()
                )
            )
            store.add_event({"id": job.id})
        store.close()
        lots.run("pool", "init")
        for arguments in (("list",), ("status", "job5"), ("start", "hello")):
            trials = {
                name: partial(ours, fleet, *arguments, expect="\n")
                for name, fleet in (("10 stored jobs", few), ("100,000 stored jobs", lots))
            }
            compare(arguments[0], rounds, trials, {"100,000 stored jobs": 1.2}, pause=0.1)


def hogs(rounds: int) -> None:
    print("\nBeside a hog: the slowest reply to another client, and the daemon's peak size")
    for name in ("a 10 MB answer", "a 200 MB transcript", "500 MB of terminal output"):
        with new_fleet(None, real=False) as fleet, fleet.client() as client, fleet.client() as other:
            answer = {"prompt": "hog", "text": ("x" * 99 + "\n") * 100_000 if "answer" in name else "done"}
            fleet.scenario({"rule": [answer], "tui": {"flood": 500_000_000 if "terminal" in name else 0}})
            fleet.run("pool", "init", "--size", "2")
            job, daemon = client.wait(client.start("first")["id"]), daemon_of(fleet)
            if "transcript" in name:
                client.status(job["id"], usage=True)
                with next(fleet.home.rglob(f"{job['session_id']}.jsonl")).open("a") as transcript:
                    transcript.writelines('{"type":"attachment","text":"%s"}\n' % ("x" * 10_000) for _ in range(20_000))
            hog = threading.Thread(target=lambda: client.wait(client.followup(job["id"], "hog")["id"], usage=True))  # noqa: B023
            hog.start()
            slowest = peak = 0.0
            while hog.is_alive():
                slowest = max(slowest, timed(partial(other.call, "daemon_status")))
                peak = max(peak, daemon.memory_info().rss / 1e6)
                time.sleep(0.005)
            assert client.status(job["id"])["response"] == answer["text"]
            print(f"  {name}: {1000 * slowest:.0f} ms, {peak:.0f} MB")


def bytes_read(process: psutil.Process) -> float:
    return process.io_counters().read_chars if sys.platform == "linux" else math.nan


def long(rounds: int) -> None:
    with new_fleet(1) as fleet, fleet.client() as client:
        job, daemon, costs = client.wait(client.start("hello")["id"])["id"], daemon_of(fleet), []
        for _ in range(6):
            before, read = sum(daemon.cpu_times()[:2]), bytes_read(daemon)
            for _ in range(50):
                client.wait(client.followup(job, "hello")["id"])
            cpu, read = sum(daemon.cpu_times()[:2]) - before, bytes_read(daemon) - read
            costs.append(f"{1000 * cpu / 50:.1f} ms, {read / 50_000:.0f} kB")
        print(f"\nThe daemon's CPU and reading for a turn, in each 50 of a conversation's 300:\n  {'; '.join(costs)}")
