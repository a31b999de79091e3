"""Times commands in turn, so that each meets the same load, and prints them beside their peer."""

import random
import statistics
import subprocess
import time
from collections.abc import Callable

from fake_claude.fleet import Fleet

PAUSE = 0.45  # Lets the last run's background work end (a /clear, the status line) before the next is timed.

# Prepares, runs once, and returns the seconds that count.
Trial = Callable[[], float]


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def command(fleet: Fleet, *argv: object, expect: str = "", times: int = 1, stdin: str | None = None) -> float:
    """A run that does not print `expect` that many times is an error, and not a fast run."""
    source = {"stdin": subprocess.DEVNULL} if stdin is None else {"input": stdin.encode()}
    began = time.perf_counter()
    done = subprocess.run(list(map(str, argv)), cwd=fleet.project, env=fleet.env, capture_output=True, **source)
    seconds = time.perf_counter() - began
    if done.returncode != 0 or done.stdout.decode().count(expect) < times:
        raise RuntimeError(f"{argv} gave exit {done.returncode}:\n{done.stdout.decode()[-500:]}{done.stderr.decode()}")
    return seconds


def compare(title: str, rounds: int, trials: dict[str, Trial], goals: dict[str, float], pause: float = PAUSE) -> None:
    """The first trial is the peer. The first round is a warm-up."""
    samples: dict[str, list[float]] = {name: [] for name in trials}
    order = random.Random(title)  # Even after the pause, a trial's time depends on which one ran before it.
    for _ in range(rounds + 1):
        for name in order.sample(list(trials), len(trials)):
            time.sleep(pause)
            samples[name].append(1000 * trials[name]())
    print(f"\n{title} (n={rounds})")
    peer = statistics.median(next(iter(samples.values()))[1:])
    for name, (_, *times) in samples.items():
        median, p95 = statistics.median(times), sorted(times)[-(-95 * len(times) // 100) - 1]
        goal = f"  goal {goals[name]:g}: {'met' if median / peer <= goals[name] else 'MISSED'}" if name in goals else ""
        print(f"  {name:<46}{median:9.1f} ms  p95{p95:9.1f}  ratio {median / peer:5.2f}{goal}", flush=True)
