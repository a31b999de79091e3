"""daemon status, daemon stop and logs."""

import os
from collections import Counter, deque

import trio

from sub_claude import paths, protocol, wire
from sub_claude.daemon.call import Call
from sub_claude.daemon.handlers.registry import handles
from sub_claude.errors import SubClaudeError


@handles(protocol.DaemonStatus)
async def status(call: Call, request: protocol.DaemonStatus) -> object:
    daemon = call.daemon
    return {
        "running": True,
        "pid": os.getpid(),
        "version": wire.VERSION,
        "started_at": daemon.started_at,
        "state_dir": daemon.state,
        "pools": len(daemon.pools.running),
        "slots": len(daemon.pools.slots),
        "jobs": dict(Counter(job.state for job in daemon.ledger.active.values())),
    }


@handles(protocol.DaemonStop)
async def stop(call: Call, request: protocol.DaemonStop) -> object:
    """The connection closes when the daemon has ended."""
    call.require_user("stop the daemon")
    if call.daemon.store.waits_for_room():
        advice = f"to give them up, run `kill {os.getpid()}`"
        raise SubClaudeError("refused", f"it holds results that are not saved: {call.daemon.store.trouble}; {advice}")
    call.daemon.stopping.set()
    return {"running": False, "pid": os.getpid()}


@handles(protocol.Logs)
async def logs(call: Call, request: protocol.Logs) -> object:
    """Items are pieces of the log."""
    path = paths.log_file(call.daemon.state)
    with open(path, "rb") as file:
        text, offset = b"".join(deque(file, request.lines)), file.tell()
    await call.send(text.decode(errors="replace"))
    while request.follow:
        await trio.sleep(0.2)
        with open(path, "rb") as file:
            was_rotated = os.fstat(file.fileno()).st_size < offset
            file.seek(0 if was_rotated else offset)
            text, offset = file.read(), file.tell()
        if text:
            await call.send(text.decode(errors="replace"))
    return None
