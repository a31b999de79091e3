"""The `fake-claude` command."""

import os
import sys
lazy import asyncio

from fake_claude.tui import Refusal
from fake_claude.tui.arguments import parse
from fake_claude.tui.switches import load_switches
lazy from fake_claude.tui.account import auth_command
lazy from fake_claude.tui.app import run_app
lazy from fake_claude.tui.config import Config
lazy from fake_claude.tui.headless import run_headless

USAGE = """\
Usage: fake-claude [options] [prompt]
       fake-claude auth status|login|logout

A stand-in for Claude Code that needs no account and no network. It takes Claude Code's options.

  FAKE_CLAUDE_SCENARIO  a TOML file that says what the model answers (default: it echoes)
  FAKE_CLAUDE_HOME      where transcripts and choices are kept (default: ~/.fake-claude)
  ANTHROPIC_BASE_URL    a fake-api to call (default: answer in process)"""


def main() -> int:
    try:
        return _run(sys.argv[1:])
    except Refusal as refusal:
        print(refusal, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _run(argv: list[str]) -> int:
    command_at = 2 if argv[:1] == ["--settings"] else 0
    is_auth = argv[command_at : command_at + 1] == ["auth"]
    arguments = parse(argv[:command_at] if is_auth else argv)
    switches = load_switches()
    if arguments.has("version") or arguments.has("help"):
        print(f"{switches.version} (Claude Code)" if arguments.has("version") else USAGE)
        return 0

    config = Config(arguments, switches)
    if is_auth:
        return auth_command(config, argv[command_at + 1 :])
    if switches.crash_at_start:
        raise Refusal(switches.crash_at_start)
    if config.permission_mode == "bypassPermissions" and os.getuid() == 0 and config.env.get("IS_SANDBOX") != "1":
        raise Refusal("--dangerously-skip-permissions cannot be used with root/sudo privileges for security reasons")

    if arguments.has("print") or not (os.isatty(0) and os.isatty(1)):
        return asyncio.run(run_headless(config))

    return asyncio.run(run_app(config))
