"""One function for each request of the protocol. Importing a module here registers its handlers."""

from sub_claude.daemon.handlers import (
    attach,
    delegating,
    fleet_settings,
    outlook,
    overview,
    pools,
    profiles,
    reading,
    steering,
    submitting,
    system,
    work,
)
from sub_claude.daemon.handlers.registry import HANDLERS

__all__ = [
    "HANDLERS",
    "attach",
    "delegating",
    "fleet_settings",
    "outlook",
    "overview",
    "pools",
    "profiles",
    "reading",
    "steering",
    "submitting",
    "system",
    "work",
]
