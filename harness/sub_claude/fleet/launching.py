"""What has to be ready before `claude` starts on a profile, in a slot, for `profile run` or for `doctor`."""

import os
from collections.abc import Mapping
from typing import Any

import trio

from sub_claude.claude import accounts
from sub_claude.claude.settings import merge_settings
from sub_claude.core.config import Config, Profile
from sub_claude.files import write_private
from sub_claude.fleet import config_dirs, keys


async def write_key(name: str, profile: Profile, home: str, env: Mapping[str, str], folder: str) -> str | None:
    """The file, in a private folder, from which Claude Code reads an API profile's key."""
    if not profile.base_url:
        return None
    write_private(path := os.path.join(folder, "key"), await keys.resolve_key(name, profile, home, env))
    return path


async def prepare(
    profile: Profile,
    config: Config,
    home: str,
    env: Mapping[str, str],
    cwd: str,
    key_file: str | None,
    given: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Brings its config dir up to date, and returns its settings. Those `given` cannot change who pays."""
    await trio.to_thread.run_sync(config_dirs.prepare, profile, home, env, cwd)
    pinned = accounts.profile_settings(profile, key_file)
    return merge_settings([config_dirs.mcp_choices(config, env, cwd), given or {}, pinned])
