"""One function for each request of the protocol. Importing a module here registers its handlers."""

from sub_claude.daemon.handlers import attach, pools, reading, steering, submitting, system
from sub_claude.daemon.handlers.registry import HANDLERS

__all__ = ["HANDLERS", "attach", "pools", "reading", "steering", "submitting", "system"]
