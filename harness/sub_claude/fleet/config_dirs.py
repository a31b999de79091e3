"""The config dirs that we make for profiles, and what they share with the user's own. No other is ever written."""

import contextlib
import json
import os
import shutil
import threading
from collections.abc import Mapping
from typing import Any

from sub_claude.claude.accounts import MARKER, config_directory, read_marker, state_file
from sub_claude.claude.folders import project_root, trust_sources
from sub_claude.claude.state_file import State, project_of, read_state, update_state
from sub_claude.core.config import Config, Profile
from sub_claude.errors import SubClaudeError
from sub_claude.fleet.config_file import ConfigFile
from sub_claude.user_files import save_private, table

# An allow list, so that whatever a later Claude Code adds stays private to its account.
SHARED_FILES = ("CLAUDE.md", "settings.json", "keybindings.json")
SHARED_FOLDERS = ("rules", "skills", "agents", "commands", "output-styles", "hooks", "themes", "workflows")

_TRUSTED = "hasTrustDialogAccepted"
_MCPJSON_CHOICES = ("enabledMcpjsonServers", "disabledMcpjsonServers")
# The keys of a group make up one choice, so they come from one config.
_CHOICES = (
    ("hasClaudeMdExternalIncludesApproved", "hasClaudeMdExternalIncludesWarningShown"),
    _MCPJSON_CHOICES,
    ("enabledMcpServers", "disabledMcpServers"),
)
_COPIED_SERVERS = "subClaudeSharedMcpServers"
_creating = threading.Lock()


def own_directory(name: str, home: str) -> str:
    return os.path.join(home, "profiles", name)


def is_ours(config_dir: str | None, home: str) -> bool:
    return config_dir is not None and _is_in_home(config_dir, home) and bool(read_marker(config_dir))


def _is_in_home(config_dir: str, home: str) -> bool:
    parent = os.path.dirname(os.path.normpath(config_dir))
    in_place = os.path.realpath(parent) == os.path.realpath(os.path.join(home, "profiles"))
    return in_place and not os.path.islink(os.path.normpath(config_dir))


def prepare(profile: Profile, home: str, env: Mapping[str, str], cwd: str) -> None:
    """Bring a config dir of ours up to date for a launch in `cwd`, making it if it is missing. Blocks."""
    directory = profile.config_dir
    if directory is None or not _is_in_home(directory, home):
        return
    try:
        _create(directory, env)
        if marker := read_marker(directory):
            primary = marker.get("shares")
            _link_shared(config_directory(primary, env), directory)
            first = read_state(state_file(primary, env))
            others = _states(ConfigFile(home).read(), env)
            update_state(state_file(directory, env), lambda own: _brought_up_to_date(own, first, others, cwd))
    except OSError as error:
        raise SubClaudeError("config", f"cannot prepare {error.filename or directory}: {error.strerror}") from None


def remove(config_dir: str | None, home: str) -> None:
    """Delete a config dir if we made it. What it shares is linked, and so stays."""
    if config_dir and is_ours(config_dir, home):
        shutil.rmtree(config_dir)


def is_trusted(config: Config, env: Mapping[str, str], cwd: str) -> bool:
    """Whether the user has trusted this folder in any config of theirs."""
    return _trusted_folder(_states(config, env), cwd) is not None


def mcp_choices(config: Config, env: Mapping[str, str], cwd: str) -> dict[str, Any]:
    """Settings with the user's choices among the servers in .mcp.json, as earlier versions kept them per account.

    Claude Code now writes them to the project's settings.local.json, which every profile reads.
    """
    return _choice(_states(config, env), project_root(cwd), _MCPJSON_CHOICES)


def _create(directory: str, env: Mapping[str, str]) -> None:
    with _creating:
        if os.path.lexists(directory):
            return
        # Recorded once, so that what is shared does not change with the shell that starts a job.
        primary = env.get("CLAUDE_CONFIG_DIR") or None
        if primary and (marker := read_marker(primary)):
            primary = marker.get("shares")
        shares = None if primary in (None, directory) else primary
        os.makedirs(os.path.dirname(directory), mode=0o700, exist_ok=True)
        save_private(os.path.join(directory, MARKER), json.dumps({"shares": shares}))


def _link_shared(primary: str, directory: str) -> None:
    # A file is linked before it exists, or Claude Code would make the profile one of its own that hides the user's.
    folders = [name for name in SHARED_FOLDERS if os.path.isdir(os.path.join(primary, name))]
    for name in (*SHARED_FILES, *folders):
        link = os.path.join(directory, name)
        with contextlib.suppress(OSError):
            os.rmdir(link)  # Only an empty folder goes: whatever the user put there is theirs.
        with contextlib.suppress(FileExistsError):
            os.symlink(os.path.join(primary, name), link)


def _states(config: Config, env: Mapping[str, str]) -> list[State]:
    """Of every config that the user has, with the caller's first."""
    profiles = [profile.config_dir for profile in config.profiles.values()]
    primaries = [read_marker(directory).get("shares") for directory in profiles if directory]
    directories = dict.fromkeys([env.get("CLAUDE_CONFIG_DIR") or None, None, *primaries, *profiles])
    return [read_state(state_file(directory, env)) for directory in directories]


def _trusted_folder(states: list[State], cwd: str) -> str | None:
    sources = trust_sources(cwd)
    return next(
        (folder for folder in sources for state in states if project_of(state, folder).get(_TRUSTED) is True), None
    )


def _choice(states: list[State], root: str, keys: tuple[str, ...]) -> State:
    """From the first config in which it was made. Claude Code fills in false and [] for one that was not."""
    for state in states:
        project = project_of(state, root)
        if any(project.get(key) for key in keys):
            return {key: project[key] for key in keys if key in project}
    return {}


def _brought_up_to_date(own: State, primary: State, others: list[State], cwd: str) -> State:
    root, states = project_root(cwd), [primary, own, *others]
    project = _with_servers(project_of(own, root), project_of(primary, root))
    for keys in _CHOICES:
        project |= _choice(states, root, keys)
    # An empty list in the primary is a choice too here: the user has switched the servers back on.
    if project_of(primary, root).get("disabledMcpServers") == []:
        project["disabledMcpServers"] = []
    projects = table(own, "projects") | ({root: project} if project else {})
    if folder := _trusted_folder(states, cwd):
        projects[folder] = table(projects, folder) | {_TRUSTED: True}
    return (
        _with_servers(own, primary) | _migrations(own, primary) | {"hasCompletedOnboarding": True, "projects": projects}
    )


def _migrations(own: State, primary: State) -> State:
    """Claude Code runs its one-time migrations for each config, and they rewrite the settings that we share."""
    done = [version for state in (own, primary) if isinstance(version := state.get("migrationVersion"), int)]
    return {"migrationVersion": max(done)} if done else {}


def _with_servers(own: State, primary: State) -> State:
    """`own` with the MCP servers that `primary` has now, beside those that were added to the profile itself."""
    shared, copied = table(primary, "mcpServers"), own.get(_COPIED_SERVERS, [])
    if not shared and not copied:
        return dict(own)
    kept = {name: server for name, server in table(own, "mcpServers").items() if name not in copied}
    return own | {"mcpServers": shared | kept, _COPIED_SERVERS: [name for name in shared if name not in kept]}
