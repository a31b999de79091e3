"""What the TUI does by itself after a subscription's usage limit."""

import asyncio
import time

from fake_claude.tui.dialogs import Dialog
from fake_claude.tui.failures import clock_time
from fake_claude.tui.session import Prompt, Session

_MENU_DELAY = 0.2
_CONTINUE = (
    "Your claude.ai usage limit has reset. Continue the task you were working on when the limit was reached; "
    "do not repeat work that is already complete."
)


async def sit_out_limit(session: Session, resets_at: int) -> None:
    """Open the menu, late enough to catch a driver that thinks the box is free; or wait and go on unasked."""
    when = clock_time(resets_at)
    if not session.config.settings.get("autoContinueAtUsageLimit", True) or resets_at > time.time() + 86400:
        if session.has_seen_limit_menu:
            return
        await asyncio.sleep(_MENU_DELAY)
        session.has_seen_limit_menu = True
        options = ["Stop and wait for limit to reset", f"Wait here, then continue automatically at {when}"]
        menu = Dialog("What do you want to do?\n", [*options, "Upgrade your plan"], report=("", "dialog open"))
        if await session.front.ask(menu) != 1:
            return
    session.front.show(
        "⚠ ", f"Usage limit reached · limit resets {when}\nContinuing automatically at {when} · esc to cancel"
    )
    await asyncio.sleep(resets_at + 1 - time.time())
    session.notify("quota_auto_resume_fired", "Usage limit reset, continuing")
    session.enqueue(Prompt(_CONTINUE, "auto-continuation"))
