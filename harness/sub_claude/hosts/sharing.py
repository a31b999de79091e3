"""A link that is up: gives each client a channel, until the connection dies or has gone unused."""

import contextlib
import socket
from collections.abc import Callable

import trio

from sub_claude.hosts.channels import Trunk, pour

SECONDS_OF_SILENCE = 15
SECONDS_IDLE_BEFORE_EXIT = 600
_READY = b'{"result": null}\n'


def share(
    listener: socket.socket, first: socket.socket, reading: int, writing: int, is_wanted: Callable[[], bool]
) -> None:
    trio.run(_share, listener, first, reading, writing, is_wanted)


async def _share(
    listener: socket.socket, first: socket.socket, reading: int, writing: int, is_wanted: Callable[[], bool]
) -> None:
    trunk, last_used = Trunk(reading, writing), trio.current_time()

    async def carry(client: trio.SocketStream) -> None:
        nonlocal last_used
        async with client, trunk.open() as channel, trio.open_nursery() as both:
            with contextlib.suppress(trio.BrokenResourceError):
                await client.send_all(_READY)
            both.start_soon(pour, client, channel, both.cancel_scope)
            both.start_soon(pour, channel, client, both.cancel_scope)
        last_used = trio.current_time()

    async def end_when_unused() -> None:
        while is_wanted() and (trunk.channels or trio.current_time() - last_used < SECONDS_IDLE_BEFORE_EXIT):  # noqa: ASYNC110
            await trio.sleep(1)
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(carry, trio.SocketStream(trio.socket.from_stdlib_socket(first)))
        nursery.start_soon(trio.serve_listeners, carry, [trio.SocketListener(trio.socket.from_stdlib_socket(listener))])
        nursery.start_soon(end_when_unused)
        await trunk.run(SECONDS_OF_SILENCE)
        nursery.cancel_scope.cancel()
