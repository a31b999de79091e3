"""What a running Claude Code would not notice, even after /clear, or only a few seconds late. Seen on 2.1.358."""

import contextlib
import os
from typing import Any

from sub_claude.claude.accounts import state_file, user_home
from sub_claude.claude.launch import values_of
from sub_claude.claude.settings import PLUGIN_HOOKS, PLUGIN_MANIFEST, Settings
from sub_claude.claude.state_file import mcp_servers
from sub_claude.user_files import files_below, files_in

_SHELL_FILES = (".bashrc", ".bash_profile", ".profile", ".zshenv", ".zprofile", ".zshrc")
_FILE_FLAGS = ("--mcp-config", "--system-prompt-file", "--append-system-prompt-file")


def setup_stamp(settings: Settings, project: str, claude_args: tuple[str, ...]) -> list[Any]:
    """Changes when a new process would be set up differently."""

    def named_by(*flags: str) -> list[str]:
        return [os.path.join(settings.cwd, path) for flag in flags for path in values_of(flag, claude_args)]

    env, directories, plugins = settings.env, dict.fromkeys((settings.cwd, project)), named_by("--plugin-dir")
    folders = [settings.config_dir, *(f"{path}/.claude" for path in directories), *plugins]
    paths = [path for folder in folders for path in _extensions_in(folder)]
    paths += [f"{directory}/.mcp.json" for directory in (*directories, *plugins)]
    paths += [f"{plugin}/{name}" for plugin in plugins for name in (PLUGIN_HOOKS, PLUGIN_MANIFEST)]
    paths += filter(os.path.isfile, plugins)  # A zip file.
    paths += [f"{user_home(env)}/{name}" for name in _SHELL_FILES] + named_by(*_FILE_FLAGS)
    versions = {}
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            versions[path] = status.st_ino, status.st_mtime_ns  # Nix gives every file the same date.
    servers = mcp_servers(state_file(env.get("CLAUDE_CONFIG_DIR"), env), settings.root)
    return [versions, servers, settings.layers, settings.plugin_folders()]


def _extensions_in(folder: str) -> list[str]:
    skills = [f"{folder}/skills", *(f"{skill}/SKILL.md" for skill in files_in(f"{folder}/skills", ""))]
    kinds = ("commands", "agents", "output-styles")
    return skills + [path for kind in kinds for path in files_below(f"{folder}/{kind}", ".md")]
