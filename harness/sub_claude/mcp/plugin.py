"""Putting the plugin into Claude Code and taking it out, through Claude Code's own commands. Seen on 2.1.358.

Claude Code gets a copy that names this installation by its full path, which need not be on a session's PATH. A `bin`
folder would do the same, but it changes the PATH of every session, whose jobs would then not fit a terminal's pool.
"""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sub_claude import __version__
from sub_claude.errors import SubClaudeError
from sub_claude.user_files import save_private

BUNDLED = Path(__file__).with_name("plugin_files")
MARKETPLACE = "sub-claude"
PLUGIN = f"worker-fleet@{MARKETPLACE}"
SECONDS_FOR_A_COMMAND = 120

_SKILL, _SERVERS, _MANIFEST = "skills/fleet/SKILL.md", ".mcp.json", ".claude-plugin/plugin.json"


def folder_in(home: str) -> str:
    return os.path.join(home, "plugin")


def install(claude: str, env: Mapping[str, str], home: str) -> None:
    """Running it again brings the copy up to date."""
    folder = folder_in(home)
    try:
        for name, text in _files().items():
            save_private(os.path.join(folder, name), text)
    except OSError as error:
        raise SubClaudeError("config", f"cannot write {folder}: {error.strerror}") from None
    _ask(claude, env, "marketplace", "add", folder)
    done = _ask(claude, env, "install", PLUGIN)
    if done.get("installedVersion", __version__) != __version__:
        _ask(claude, env, "update", PLUGIN)


def uninstall(claude: str, env: Mapping[str, str]) -> bool:
    """Whether there was anything to take out. The copy stays: another config dir may load it."""
    replies = (
        _ask(claude, env, "uninstall", PLUGIN, harmless="not_installed"),
        _ask(claude, env, "marketplace", "remove", MARKETPLACE, harmless="not_configured"),
    )
    return any(reply["outcome"] == "ok" for reply in replies)


def is_current(folder: str) -> bool:
    try:
        return all(Path(folder, name).read_bytes() == text.encode() for name, text in _files().items())
    except OSError:
        return False


def _files() -> dict[str, str]:
    files = {str(path.relative_to(BUNDLED)): path.read_text("utf-8") for path in BUNDLED.rglob("*") if path.is_file()}
    command = [sys.executable, "-P", "-m", "sub_claude"]  # With -P, the project's own files shadow no module.
    servers = json.loads(files[_SERVERS])
    servers["mcpServers"]["workers"] = {"command": command[0], "args": [*command[1:], "mcp"]}
    return files | {
        _SERVERS: json.dumps(servers, indent=2),
        _MANIFEST: json.dumps(json.loads(files[_MANIFEST]) | {"version": __version__}, indent=2),
        _SKILL: f"{files[_SKILL]}\nIf `sub-claude` is not on PATH, run `{shlex.join(command)}` in its place.\n",
    }


def _ask(claude: str, env: Mapping[str, str], *words: str, harmless: str = "") -> dict[str, Any]:
    command = [claude, "plugin", *words, "--json"]
    shown = shlex.join(command[:-1])
    try:
        done = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS_FOR_A_COMMAND, check=False
        )
    except subprocess.TimeoutExpired:
        raise SubClaudeError("plugin", f"`{shown}` did not end in {SECONDS_FOR_A_COMMAND} s") from None
    try:
        reply: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    except IndexError, ValueError:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()[:500]
        reply = {"outcome": "failed" if done.returncode else "ok", "message": said}
    if done.returncode and reply.get("failureCode", "unknown") != harmless:
        raise SubClaudeError("plugin", f"`{shown}` failed: {reply.get('message')}")
    return reply
