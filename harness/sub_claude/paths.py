"""Where a user's configuration and state are."""

import os
lazy from collections.abc import Mapping


def home_dir(env: Mapping[str, str]) -> str:
    default = os.path.join(env.get("HOME") or os.path.expanduser("~"), ".sub-claude")
    return os.path.abspath(env.get("SUB_CLAUDE_HOME") or default)


def state_dir(env: Mapping[str, str]) -> str:
    return os.path.abspath(env.get("SUB_CLAUDE_STATE_DIR") or os.path.join(home_dir(env), "state"))


def hosts_file(env: Mapping[str, str]) -> str:
    return os.path.join(home_dir(env), "hosts.json")


def socket_link(state: str) -> str:
    """A symbolic link that names the socket, whose own path has to stay short."""
    return os.path.join(state, "socket")


def log_file(state: str) -> str:
    return os.path.join(state, "daemon.log")
