"""The command line, settings and helper files with which a slot's `claude` starts."""

import json
import os
import shlex
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from sub_claude.claude.environment import SILENCING
from sub_claude.claude.hooks import HELD_EVENTS, HTTP_EVENTS
from sub_claude.core.job import Options
from sub_claude.files import write_private
from sub_claude.user_files import table

# As the plugin names it, and as one would by hand. A copy costs each slot 80 MB, and a worker has the command line.
OUR_MCP_SERVERS = ("plugin:worker-fleet:workers", "sub-claude")
SECONDS_TO_ANSWER = 20 * 24 * 3600  # Near the longest timer that JavaScript has.

# Outside a delivery it is the user's own editor, since tools and people at `attach` see VISUAL too.
_EDITOR = """#!/bin/sh
if [ -e {prompt} ]; then cat {prompt} > "$1" && rm {prompt}; else exec {own} "$@"; fi
"""


@dataclass(frozen=True)
class SlotFiles:
    """In a folder that only the user can read: the settings hold the secret of our hooks."""

    folder: str

    def __getitem__(self, name: str) -> str:
        return os.path.join(self.folder, name)


def write_files(
    files: SlotFiles, hook_url: str, env: dict[str, str], users_settings: dict[str, Any], extra_settings: dict[str, Any]
) -> None:
    own_editor = env.get("VISUAL") or env.get("EDITOR") or "vi"
    write_private(files["editor"], _EDITOR.format(prompt=shlex.quote(files["prompt"]), own=own_editor), 0o700)

    def into(pipe: str) -> dict[str, str]:
        os.mkfifo(files[pipe], 0o600)
        # Opening for both reading and writing cannot block, even when the daemon is gone.
        copy = f"""IFS= read -r line; printf '%s\\n' "$line" 1<>{shlex.quote(files[pipe])} || true"""
        return {"type": "command", "command": copy}

    def post(event: str) -> dict[str, Any]:
        return {"type": "http", "url": hook_url, "timeout": SECONDS_TO_ANSWER if event in HELD_EVENTS else 60}

    hooks = {event: post(event) for event in HTTP_EVENTS} | {"SessionStart": into("sessions")}  # It runs no http hook.
    variables = extra_settings.get("env", {})
    variables = variables | _bypass_proxy(hook_url, env | table(users_settings, "env") | variables)
    settings = {
        **extra_settings,
        "hooks": {event: [{"hooks": [hook]}] for event, hook in hooks.items()},
        "statusLine": into("status-line"),
        "env": {**variables, **dict.fromkeys(SILENCING, ""), "VISUAL": files["editor"]},
        "deniedMcpServers": [{"serverName": name} for name in OUR_MCP_SERVERS],
        "tui": "default",  # The full-screen renderer has no scrollback.
        "autoContinueAtUsageLimit": False,  # Or a job that has moved on would be continued here too.
        "prefersReducedMotion": True,
        "spinnerTipsEnabled": False,
        "promptSuggestionEnabled": False,
    }
    write_private(files["settings.json"], json.dumps(settings))


def _bypass_proxy(hook_url: str, env: dict[str, Any]) -> dict[str, str]:
    """Or 2.1.299 would post our hooks, with every prompt and answer, to the user's proxy."""
    if not any(value and name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name, value in env.items()):
        return {}
    lists = {name: env[name] for name in ("NO_PROXY", "no_proxy") if env.get(name)}
    ours = urlsplit(hook_url).netloc
    return {name: f"{hosts},{ours}" for name, hosts in lists.items() if hosts != "*"} if lists else {"NO_PROXY": ours}


def values_of(flag: str, claude_args: tuple[str, ...]) -> list[str]:
    """The words between each use of a flag and the next flag."""
    values, current = [], ""
    for argument in claude_args:
        words = [argument]
        if argument.startswith("-"):
            current, *words = argument.split("=", 1)
        if current == flag:
            values += words
    return values


def command_line(executable: str, options: Options, files: SlotFiles) -> list[str]:
    valued = {
        "--model": options.model,
        "--effort": options.effort,
        "--permission-mode": options.permission_mode,
        "--allowed-tools": options.allowed_tools,
        "--tools": options.tools,
        "--append-system-prompt": options.append_system_prompt,
    }
    # With "=", a value that starts with a dash stays a value.
    flags = [f"{flag}={value}" for flag, value in valued.items() if value is not None]
    # An unnamed conversation spends API calls on a title, and two that share a name get a warning.
    name = f"sub-claude-{os.path.basename(files.folder)[:6]}"
    return [executable, *flags, "-n", name, "--settings", files["settings.json"], *options.claude_args]
