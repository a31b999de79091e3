"""attach: a slot's terminal, live."""

import msgspec
import trio

from sub_claude import protocol
from sub_claude.daemon.call import Call
from sub_claude.daemon.handlers.registry import handles
from sub_claude.daemon.residence import bring_into_slot
from sub_claude.daemon.viewers import Viewer

SECONDS_BETWEEN_REPAINTS = 0.03
BELL = b"\a"


@handles(protocol.Attach)
async def attach(call: Call, request: protocol.Attach) -> object:
    if not request.read_only:
        call.require_user("type into a slot")
    job = call.find_to_steer(request.job)
    slot = await bring_into_slot(call, job)
    viewer = Viewer(request.size, request.read_only)

    async def pass_keys_on() -> None:
        async for frame in call.frames:
            typed = msgspec.json.decode(frame, type=protocol.Typed)
            if typed.size:
                viewer.size, viewer.needs_repaint = typed.size, True
                slot.viewers.fit()
                slot.changed.notify()
            if not typed.keys or request.read_only or slot.job is not job:
                continue
            if not await slot.type_by_hand(typed.keys.encode("latin-1")):
                viewer.backlog += BELL
                slot.changed.notify()

    with slot.viewers.attached(viewer):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pass_keys_on)
            while slot.job is job:
                await call.send(slot.viewers.take(viewer).decode("latin-1"))
                await trio.sleep(0 if slot.viewers.fits(viewer) else SECONDS_BETWEEN_REPAINTS)
                await slot.changed.until(lambda: viewer.backlog or viewer.needs_repaint or slot.job is not job)
            nursery.cancel_scope.cancel()
    return f"job {job.id} has left its slot"
