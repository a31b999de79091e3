"""What sub-claude is measured against, besides `claude -p`."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator

import pexpect
from anyio.from_thread import start_blocking_portal

from fake_claude.fleet import Fleet
from sub_claude.claude.hook_server import HookServer
from sub_claude.claude.status import PROBE_REPLY

_SDK_CLIENT = """
import asyncio, sys
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

async def main():
    async with ClaudeSDKClient(ClaudeAgentOptions(cli_path=sys.argv[1])) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            await client.query(line.strip())
            print([message async for message in client.receive_response()][-1].result, flush=True)

asyncio.run(main())
"""
MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("bench")
server.tool(name="double")(lambda number: 2 * int(number))
server.run()
"""


@contextlib.contextmanager
def idle_hooks() -> Iterator[dict]:
    """The hooks of a turn without tools, posted to a server that only says yes, and that of a new session."""

    async def agree(hook: object) -> dict:
        return {}

    server = HookServer()
    with start_blocking_portal("trio") as portal:
        serving, _ = portal.start_task(server.serve)
        with server.url_for(agree) as url:
            post = [{"hooks": [{"type": "http", "url": url}]}]
            start = [{"hooks": [{"type": "command", "command": "read -r line; true"}]}]
            yield dict.fromkeys(("UserPromptSubmit", "MessageDisplay", "Stop"), post) | {"SessionStart": start}
        serving.cancel()


class BareDriver:
    """The floor: the same TUI with no client. Without hooks it has no receipt and no way to read the answer."""

    def __init__(self, fleet: Fleet, hooks: dict | None = None) -> None:
        settings = {
            "hooks": hooks or {},
            "tui": "default",
            "prefersReducedMotion": True,
            "spinnerTipsEnabled": False,
            "promptSuggestionEnabled": False,
        }
        arguments = ["-n", f"floor-{id(self)}", "--permission-mode=acceptEdits", "--settings", json.dumps(settings)]
        self._tui = pexpect.spawn(
            fleet.env["SUB_CLAUDE_BIN"],
            arguments,
            cwd=str(fleet.project),
            env=fleet.env,
            dimensions=(40, 120),
            maxread=65536,
        )
        self._tui.delaybeforesend = self._tui.delayafterread = None
        self._tui.expect_exact(b"7501;?")
        self._tui.send(PROBE_REPLY)
        self._tui.expect_exact(b"state=idle")

    def send(self, text: str, until: bytes = b"state=done") -> None:
        os.write(self._tui.child_fd, f"\x1b[200~{text}\x1b[201~\r".encode())
        self._tui.expect_exact(until)

    def resume(self, session: str) -> None:
        self.send(f"/resume {session}", b"state=idle")

    def clear(self) -> None:
        self.send("/clear", b"state=idle")

    def __enter__(self) -> BareDriver:
        return self

    def __exit__(self, *_: object) -> None:
        self._tui.close()


@contextlib.contextmanager
def warm_sdk_client(fleet: Fleet) -> Iterator[Callable[[], None]]:
    """In a process of its own, since the SDK passes its whole environment on to Claude Code."""
    argv = [sys.executable, "-c", _SDK_CLIENT, fleet.env["SUB_CLAUDE_BIN"]]
    with subprocess.Popen(
        argv, cwd=fleet.project, env=fleet.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as client:

        def ask() -> None:
            print("hello", file=client.stdin, flush=True)
            if "hello" not in (reply := client.stdout.readline()):
                raise RuntimeError(f"the SDK client answered {reply!r}")

        yield ask
