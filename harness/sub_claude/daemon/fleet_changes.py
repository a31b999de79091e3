"""Changes to profiles and the fleet happen one at a time."""

import contextlib
from collections.abc import AsyncIterator

import trio

from sub_claude.daemon.call import Call

_one_at_a_time = trio.Lock()


@contextlib.asynccontextmanager
async def changing(call: Call) -> AsyncIterator[list[str]]:
    """A change spans the file, the keyring and a directory, so it ends even if its caller leaves. Yields its notes."""
    call.require_user("change profiles or the fleet")
    notes: list[str] = []
    async with _one_at_a_time:
        with trio.CancelScope(shield=True):
            yield notes
    for note in notes:
        await call.note(note)
