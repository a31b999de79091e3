"""Claude Code's .claude.json, which its running processes rewrite at any time. Seen on 2.1.358."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sub_claude.errors import SubClaudeError
from sub_claude.user_files import cached_json_object, read_json_object, save_private, table

State = dict[str, Any]

_ABANDONED_AFTER = 10  # Seconds. A live holder keeps touching its lock.


def read_state(path: str) -> State:
    """Empty if it cannot be read. The result is shared: do not alter it."""
    return cached_json_object(path)


class Account(NamedTuple):
    """One person can have a quota in each of several organisations."""

    email: str
    organization: str


def signed_in_account(path: str) -> Account | None:
    account = table(read_state(path), "oauthAccount")
    email = account.get("emailAddress")
    return Account(str(email), str(account.get("organizationUuid", ""))) if email else None


def project_of(state: State, folder: str) -> State:
    return table(table(state, "projects"), folder)


def mcp_servers(path: str, root: str) -> list[Any]:
    """What `claude mcp add` and `/mcp` have set for a project. Claude Code fills in empty values by itself."""
    state = read_state(path)
    project = project_of(state, root)
    return [
        value or None for value in (state.get("mcpServers"), *map(project.get, ("mcpServers", "disabledMcpServers")))
    ]


def update_state(path: str, updated: Callable[[State], State]) -> None:
    """Replace the state by `updated(state)`, which must not alter its argument. Blocks, unless nothing changes."""
    if updated(state := read_state(path)) == state:
        return
    with _locked(path):
        try:
            state = read_json_object(path)
        except FileNotFoundError:
            state = {}
        except ValueError as error:
            advice = f"restore it from {os.path.join(os.path.dirname(path), 'backups')}, or delete it"
            raise SubClaudeError("config", f"{path} is damaged ({error}); {advice}") from None
        save_private(path, json.dumps(updated(state), indent=2))


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    """Claude Code's own lock: it makes this directory, reads the file afresh, renames a new one in, and removes it."""
    lock = path + ".lock"
    deadline = time.monotonic() + 2 * _ABANDONED_AFTER
    while True:
        with contextlib.suppress(FileExistsError):
            os.mkdir(lock)
            break
        if time.monotonic() > deadline:
            raise SubClaudeError("config", f"{lock} stays locked; remove it if no Claude Code runs on this profile")
        with contextlib.suppress(FileNotFoundError):
            if time.time() - os.stat(lock).st_mtime > _ABANDONED_AFTER:
                os.rmdir(lock)
        time.sleep(0.005)
    try:
        yield
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.rmdir(lock)
