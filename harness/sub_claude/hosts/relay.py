"""`sub-claude host relay`, which ssh runs at the far end: it passes requests to that machine's daemon.

A request comes with no environment and no settled directory. The relay gives it those of its own machine.
"""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import AsyncIterator
from typing import Any

import trio

from sub_claude import local, wire
from sub_claude.errors import SubClaudeError
from sub_claude.hosts import ssh
from sub_claude.hosts.channels import Channel, Trunk, pour

SECONDS_OF_SILENCE = 60


def serve() -> None:
    os.write(1, b"\n" + ssh.GREETING + f"{wire.VERSION}\n".encode())
    env = dict(os.environ)
    if not shutil.which("sub-claude"):  # With --bin. Jobs need it to start jobs of their own.
        env["PATH"] = f"{env.get('PATH', os.defpath)}:{os.path.dirname(os.path.abspath(sys.argv[0]))}"
    trio.run(_serve, env)


async def _serve(env: dict[str, str]) -> None:
    async with trio.open_nursery() as nursery:
        await Trunk(0, 1, lambda channel: nursery.start_soon(_relay, channel, env)).run(SECONDS_OF_SILENCE)
        os._exit(0)  # The daemon takes the closed sockets as its clients leaving.


async def _relay(channel: Channel, env: dict[str, str]) -> None:
    daemon: trio.SocketStream | None = None
    async with channel, contextlib.AsyncExitStack() as held, trio.open_nursery() as nursery:
        with contextlib.suppress(trio.BrokenResourceError):
            async for line in _lines(channel):
                frame = json.loads(line)
                try:
                    if frame.get("op") == "is_daemon_running":
                        if found := local.find_daemon(env):
                            found.close()
                        await channel.send_all(_encode({"result": found is not None}))
                        continue
                    if "from" in frame:  # Otherwise these are keys, typed in `attach`.
                        sender = frame["from"]
                        frame["from"] = {"cwd": settle_directory(sender), "env": env, "caller": sender["caller"]}
                    if daemon is None:
                        daemon = await held.enter_async_context(await _reach_daemon(env))
                        nursery.start_soon(pour, daemon, channel, nursery.cancel_scope)
                    await daemon.send_all(_encode(frame))
                except SubClaudeError as error:
                    await channel.send_all(_encode({"error": {"code": error.code, "message": error.message}}))
        nursery.cancel_scope.cancel()


def _encode(frame: dict[str, Any]) -> bytes:
    return f"{wire.dumps(frame)}\n".encode()


async def _lines(channel: Channel) -> AsyncIterator[bytearray]:
    pending = bytearray()
    async for chunk in channel:
        first, *others = chunk.split(b"\n")
        pending += first
        for part in others:
            yield pending
            pending = bytearray(part)


async def _reach_daemon(env: dict[str, str]) -> trio.SocketStream:
    connection = local.find_daemon(env) or await trio.to_thread.run_sync(local.reach_daemon, env)
    with contextlib.closing(connection):
        return trio.SocketStream(trio.socket.socket(fileno=os.dup(connection.fileno())))


def settle_directory(sender: dict[str, Any]) -> str:
    """The first of the sender's candidates that exists. A relative one starts at the home, where the relay runs."""
    candidates = [os.path.realpath(os.path.expanduser(path)) for path in sender["directories"]]
    if found := next(filter(os.path.isdir, candidates), None):
        return str(found)
    if sender["needs_directory"]:
        advice = "name one with -C, or map this project with `sub-claude host add NAME --map HERE=THERE`"
        raise SubClaudeError("usage", f"there is no directory {' or '.join(dict.fromkeys(candidates))}; {advice}")
    return str(candidates[0])
