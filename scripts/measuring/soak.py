"""Runs jobs while slots, clients and the daemon are killed and the API fails, then accounts for every one.

The seed fixes the jobs and the order of the faults. Where each fault lands depends on timing.
"""

import argparse
import contextlib
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from fake_claude import real_claude
from fake_claude.fleet import Fleet
from sub_claude.core.recap import CONTINUE
from sub_claude.errors import SubClaudeError

CALLERS = 8
SCENARIO = {
    "rule": [
        {"prompt": "Continue the task", "text": "continued <{history}> <{prompt}>"},
        {"prompt": r"</earlier-conversation>\s+(\S+)", "text": "retold before {1}"},
        {"prompt": r"^\S+ outage", "fail": "server_error"},
        {"prompt": r"^\S+ limit", "fail": "usage_limit", "resets_in": 2},
        {"prompt": r"^\S+ throttle", "fail": "throttle"},
        {
            "prompt": r"^(\S+) tool",
            "steps": [{"tool": "Bash", "input": {"command": "echo {1} >> ran"}}, {"text": "ran {1}"}],
        },
    ]
}
KINDS = {"plain": 84, "tool": 14, "outage": 0.2, "limit": 0.3, "throttle": 0.2}
FAULTS_THAT_END_A_TURN = {"daemon_died", "slot_died"}


class Soak:
    def __init__(self, fleet: Fleet, seed: int) -> None:
        self.fleet, self.seed = fleet, seed
        self.turns: dict[tuple[str, int], str] = {}
        self.faults: Counter[str] = Counter()
        self.problems: list[str] = []
        self.done = threading.Event()

    def call(self, number: int, jobs: int) -> None:
        chance = random.Random(f"{self.seed} {number}")
        with self.fleet.client(SUB_CLAUDE_CALLER=f"caller {number}") as client:
            for count in range(jobs):
                job = None
                for turn in range(chance.choice([1, 1, 1, 2, 3])):
                    prompt = f"T{number}-{count}-{turn}. {chance.choices([*KINDS], [*KINDS.values()])[0]}"
                    made = client.followup(job, prompt) if job else client.start(prompt)
                    job = made["id"]
                    self.turns[job, made["turn"]] = prompt
                    client.wait(job, turn=made["turn"], on_limit="wait")

    def cause_faults(self, interval: float) -> None:
        chance = random.Random(self.seed)
        while not self.done.wait(chance.uniform(0, 2 * interval)):
            fault = chance.choices(["slot", "client", "daemon"], [6, 3, 1])[0]
            with contextlib.suppress(SubClaudeError, psutil.Error, IndexError), self.fleet.client() as client:
                daemon = psutil.Process(client.call("daemon_status")["pid"])
                if fault == "client":
                    self.kill_a_client(f"Tk{sum(self.faults.values())}. plain", chance.uniform(0, 0.1))
                elif fault == "slot":
                    slots = {slot["pid"] for slot in client.call("pool_status")["slots"]}
                    chance.choice([child for child in daemon.children() if child.pid in slots]).kill()
                else:
                    daemon.kill()
                self.faults[fault] += 1

    def kill_a_client(self, prompt: str, after: float) -> None:
        command = [self.fleet.executable, "start", prompt, "--block", "--no-stdin", "--quiet"]
        with subprocess.Popen(
            command, cwd=self.fleet.project, env=self.fleet.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as client:
            time.sleep(after)
            client.send_signal(signal.SIGKILL)
            if printed := client.stderr.read(8).decode():
                self.turns[printed, 1] = prompt

    def check_turns(self) -> Counter[str]:
        requests = [request for request in self.fleet.api.requests if request.step == 0]
        sent = Counter(request.prompt.rpartition("\n")[2] for request in requests if request.status == 200)
        ran = Counter((self.fleet.project / "ran").read_text().split())
        self.problems += [
            f"{prompt!r} was run {times} times" for prompt, times in sent.items() if times > 1 and prompt != CONTINUE
        ]
        self.problems += [f"the tool of {name} ran {times} times" for name, times in ran.items() if times > 1]
        endings: Counter[str] = Counter()
        with self.fleet.client() as client:
            for (job, turn), prompt in self.turns.items():
                ended = client.wait(job, turn=turn, timeout=120, on_limit="wait")
                ending = ended["error"]["code"] if ended["error"] else ended["state"].partition("(")[0]
                endings[ending] += 1
                if not self.is_true(prompt, ending, ended):
                    self.problems.append(f"job {job}, {prompt!r}: {ending}: {ended['error'] or ended['response']}")
        return endings

    def is_true(self, prompt: str, ending: str, job: dict) -> bool:
        if ending != "finished":
            return ending in FAULTS_THAT_END_A_TURN
        return prompt.split()[0] in job["response"]

    def check_leftovers(self) -> None:
        fleet = self.fleet
        fleet.run("pool", "stop")
        daemon = psutil.Process(fleet.json("daemon", "status")[0]["pid"])
        with contextlib.suppress(TimeoutError):
            fleet.wait_until(lambda: daemon.num_fds() <= 20, 5)
        if daemon.num_fds() > 20:
            self.problems.append(f"the daemon holds {daemon.num_fds()} descriptors with no slot")
        fleet.run("daemon", "stop")
        for process in psutil.process_iter(["environ", "cmdline"]):
            if (process.info["environ"] or {}).get("HOME") == str(fleet.home):
                self.problems.append(f"process left: {process.info['cmdline']}")
        self.problems += [f"file left: {path}" for path in fleet.home.glob("tmp/sub-claude-*")]
        logs = "".join(path.read_text() for path in fleet.home.glob(".sub-claude/state/daemon.log*"))
        self.problems += ["a bug in the daemon: Traceback" + text[:3000] for text in logs.split("Traceback")[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--jobs", type=int, help="default: 10,000 on the fake, 500 on the real binary")
    parser.add_argument("--real", action="store_true", help="run the real Claude Code")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    jobs, began = arguments.jobs or (500 if arguments.real else 10_000), time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="soak-") as root,
        Fleet(root, real_claude.install() if arguments.real else None) as fleet,
    ):
        fleet.scenario(SCENARIO)
        fleet.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
        fleet.add_profiles("a", "b", "c", subscription=True)
        (fleet.project / "ran").touch()
        fleet.run("pool", "init", "--size", "4", "--profile", "a,b,c", "--allowed-tools", "Bash")
        soak = Soak(fleet, arguments.seed)
        with ThreadPoolExecutor(CALLERS + 1) as threads:
            faults = threads.submit(soak.cause_faults, 1.0 if arguments.real else 0.5)
            try:
                list(threads.map(soak.call, range(CALLERS), [len(range(n, jobs, CALLERS)) for n in range(CALLERS)]))
            finally:
                soak.done.set()
            faults.result()
        endings = soak.check_turns()
        soak.check_leftovers()
        injected = Counter(request.status for request in fleet.api.requests if request.status != 200)
    print(f"{jobs} jobs, {len(soak.turns)} turns in {time.monotonic() - began:.0f} s, seed {arguments.seed}")
    print(f"killed: {dict(soak.faults)}; API errors: {dict(injected)}; endings: {dict(endings)}")
    print("\n".join(soak.problems) or "every turn is accounted for, and nothing is left")
    sys.exit(bool(soak.problems))


if __name__ == "__main__":
    main()
