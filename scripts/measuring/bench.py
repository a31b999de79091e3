"""Times sub-claude beside its peers, on the real Claude Code and a zero-latency API on loopback."""

import argparse
import os
import platform

from fake_claude import real_claude
from measuring import scale, speed

SPEED = (
    speed.warm,
    speed.followup,
    speed.large,
    speed.mcp_project,
    speed.many,
    speed.client,
    speed.cold,
    speed.handover,
    speed.remote,
)
SCALE = (scale.idle, scale.wide, scale.queue, scale.full, scale.stored, scale.hogs, scale.long)
CASES = {"speed": SPEED, "scale": SCALE} | {case.__name__: (case,) for case in SPEED + SCALE}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)} (default: speed)")
    parser.add_argument("--rounds", type=int, default=20)
    arguments = parser.parse_args()
    if set(arguments.cases) - CASES.keys() or arguments.rounds < 2:
        parser.error(f"name cases from {', '.join(CASES)}, and at least 2 rounds")
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    print(f"Claude Code {real_claude.PINNED}, Python {platform.python_version()}, {machine}")
    for name in arguments.cases or ["speed"]:
        for case in CASES[name]:
            case(arguments.rounds)


if __name__ == "__main__":
    main()
