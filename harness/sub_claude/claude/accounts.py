"""What decides which account Claude Code uses, and where it keeps that account's settings. Seen on 2.1.358."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from sub_claude.core.config import Config, Profile
from sub_claude.user_files import cached_json_object, table

SECRET_VARIABLES = frozenset(
    {
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_IDENTITY_TOKEN"),
        *("ANTHROPIC_AWS_API_KEY", "ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN"),
        *("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_REFRESH_TOKEN", "CLAUDE_CODE_SESSION_ACCESS_TOKEN"),
    }
)
_CREDENTIAL_SOURCES = {
    *("ANTHROPIC_IDENTITY_TOKEN_FILE", "ANTHROPIC_FEDERATION_RULE_ID", "ANTHROPIC_ORGANIZATION_ID"),
    *("ANTHROPIC_WORKSPACE_ID", "ANTHROPIC_PROFILE", "ANTHROPIC_CONFIG_DIR"),
    *(f"CLAUDE_CODE_{kind}_FILE_DESCRIPTOR" for kind in ("OAUTH_TOKEN", "API_KEY", "GATEWAY_TOKEN", "WEBSOCKET_AUTH")),
    *("CLAUDE_CODE_HOST_AUTH_ENV_VAR", "CLAUDE_CODE_HOST_CREDS_FILE"),
    *("CLAUDE_SESSION_INGRESS_TOKEN_FILE", "CLAUDE_BG_AUTH_SNAPSHOT_PATH"),
}
_PROVIDERS = ("BEDROCK", "VERTEX", "GATEWAY", "MANTLE", "FOUNDRY", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
_ROUTING = {
    *("ANTHROPIC_BASE_URL", "ANTHROPIC_UNIX_SOCKET"),
    *("CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST", "CLAUDE_CODE_CUSTOM_OAUTH_URL"),
    *(f"CLAUDE_CODE_USE_{provider}" for provider in _PROVIDERS),
}
_MODELS = {
    *("ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", "ANTHROPIC_CUSTOM_MODEL_OPTION", "CLAUDE_CODE_SUBAGENT_MODEL"),
    *(f"ANTHROPIC_DEFAULT_{family}_MODEL" for family in ("OPUS", "SONNET", "HAIKU", "FABLE")),
}
# Each of these says where the sign-in is. Blank, the second means ~/.claude, and so another account.
_DIRECTORIES = frozenset({"CLAUDE_CONFIG_DIR", "CLAUDE_SECURESTORAGE_CONFIG_DIR"})
_WHO_PAYS = SECRET_VARIABLES | _CREDENTIAL_SOURCES | _ROUTING | _DIRECTORIES
PAYER_VARIABLES = _WHO_PAYS | _MODELS

# In each config dir that we made. It names the directory whose set-up is shared, or null for the default one.
MARKER = ".sub-claude.json"


def credential_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that decide who pays. A blank one counts as unset, as it does for Claude Code."""
    names = _WHO_PAYS
    if env.get("CLAUDE_CODE_USE_BEDROCK"):
        names |= {"AWS_PROFILE"}
    if env.get("CLAUDE_CODE_USE_VERTEX"):
        names |= {"ANTHROPIC_VERTEX_PROJECT_ID"}
    return {name: env[name] for name in sorted(names) if env.get(name)}


def setup_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The few that say where the settings and the sign-in are, and which model runs. None is a secret."""
    return {name: env[name] for name in ("HOME", "CLAUDE_CONFIG_DIR", "ANTHROPIC_MODEL") if env.get(name)}


def profile_environment(profile: Profile, config: Config, env: Mapping[str, str]) -> dict[str, str]:
    """The caller's environment, with the profile's account in place of the caller's. It holds no profile's key."""
    dropped = PAYER_VARIABLES | {other.key_env for other in (profile, *config.profiles.values())}
    kept = {name: value for name, value in env.items() if name not in dropped}
    if profile.config_dir and (marker := read_marker(profile.config_dir)):
        # Not a link like the rest: the plugin index holds absolute paths, which would then lead through this profile.
        plugins = os.path.join(config_directory(marker.get("shares"), env), "plugins")
        kept.setdefault("CLAUDE_CODE_PLUGIN_CACHE_DIR", plugins)
    return kept | _own_variables(profile)


def profile_settings(profile: Profile, key_file: str | None) -> dict[str, Any]:
    """Settings that keep the user's and a repository's from changing payer or endpoint. Pass them in a private file.

    `--settings` outranks both key by key, and "" switches a variable or helper off. The helper's key is sent as
    `x-api-key` and as a bearer token, and outranks a sign-in.
    """
    variables = dict.fromkeys(sorted(PAYER_VARIABLES - _DIRECTORIES), "")
    if profile.config_dir:
        # Only the user's settings can move these. Set needlessly, they would mislead a `claude` that a tool starts.
        own = cached_json_object(os.path.join(profile.config_dir, "settings.json"))
        variables |= dict.fromkeys(_DIRECTORIES.intersection(table(own, "env")), profile.config_dir)
    helper = f"/bin/cat {shlex.quote(key_file)}" if key_file else ""
    return {"env": variables | _own_variables(profile), "apiKeyHelper": helper}


def _own_variables(profile: Profile) -> dict[str, str]:
    named = {"CLAUDE_CONFIG_DIR": profile.config_dir, "ANTHROPIC_BASE_URL": profile.base_url}
    return profile.env | {name: value for name, value in named.items() if value}


def read_marker(config_dir: str) -> dict[str, Any]:
    """Empty unless we made this directory."""
    return cached_json_object(os.path.join(config_dir, MARKER))


def with_shared_setup(env: Mapping[str, str]) -> dict[str, str]:
    """A config dir that we made is brought up to date only at a launch, so changes show in the one that it shares."""
    marker = read_marker(env["CLAUDE_CONFIG_DIR"]) if env.get("CLAUDE_CONFIG_DIR") else {}
    return {**env, "CLAUDE_CONFIG_DIR": marker.get("shares") or ""} if marker else dict(env)


def user_home(env: Mapping[str, str]) -> str:
    return env.get("HOME") or os.path.expanduser("~")


def config_directory(config_dir: str | None, env: Mapping[str, str]) -> str:
    return config_dir or os.path.join(user_home(env), ".claude")


def state_file(config_dir: str | None, env: Mapping[str, str]) -> str:
    """The file with the account's name, MCP servers and choices about folders. The default one is beside ~/.claude."""
    return os.path.join(config_dir or user_home(env), ".claude.json")
