"""The `fake-api` command."""

import argparse
import signal
import sys

from fake_claude.api.cassette import CassetteError
from fake_claude.api.fake_api import FakeApi
from fake_claude.scenario import ScenarioError

_CONTROLS = """\
It prints its URL once it listens, and runs until SIGINT or SIGTERM.

controls:
  curl URL/_fake/requests                            the turns so far, as JSON
  curl URL/_fake/quota/NAME -d '{"requests": 0}'     set a credential's quota
  curl URL/_fake/quota/NAME/reset -X POST            reset it now
  curl URL/_fake/gates/NAME -X POST                  open a gate (DELETE closes it)
"""


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="fake-api",
        description="Serve a fake Anthropic Messages API on 127.0.0.1.",
        epilog=_CONTROLS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--port", type=_port, default=0, help="default: any free port")
    parser.add_argument("--scenario", metavar="FILE", help="answer from this TOML file; default: echo each prompt")
    parser.add_argument("--cassette", metavar="FILE", help="replay this file, or a bundled cassette such as failover")
    parser.add_argument("--record", metavar="UPSTREAM", help="forward to this URL and write the --cassette file")
    parser.add_argument("--log", metavar="FILE", help="append a line of JSON for each request")
    args = parser.parse_args(argv)

    stop_signals = {signal.SIGINT, signal.SIGTERM}
    # Blocked before the server's thread starts, so that only sigwait receives them.
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
    try:
        with FakeApi(args.scenario, args.cassette, args.port, record=args.record, log=args.log) as api:
            print(api.url, flush=True)
            signal.sigwait(stop_signals)
    except (ScenarioError, CassetteError, OSError) as error:
        print(f"fake-api: {error}", file=sys.stderr)
        return 1
    return 0
