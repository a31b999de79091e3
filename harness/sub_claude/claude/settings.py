"""What Claude Code's layers of settings come to, for one environment and directory. Seen on 2.1.358."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from sub_claude.claude.accounts import config_directory
from sub_claude.claude.folders import project_root
from sub_claude.user_files import cached_json_object, files_in, listed, table

_MANAGED = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
PLUGIN_MANIFEST, PLUGIN_HOOKS = ".claude-plugin/plugin.json", "hooks/hooks.json"


class Settings:
    """The files as they are now. Nested values are shared: do not alter them."""

    def __init__(self, env: Mapping[str, str], cwd: str) -> None:
        self.env, self.cwd, self.root = env, cwd, project_root(cwd)
        self.config_dir = config_directory(env.get("CLAUDE_CONFIG_DIR"), env)
        local = dict.fromkeys(f"{folder}/.claude/settings.local.json" for folder in (cwd, self.root))
        managed = [f"{_MANAGED}/managed-settings.json", *files_in(f"{_MANAGED}/managed-settings.d", ".json")]
        self._user = cached_json_object(f"{self.config_dir}/settings.json")
        self._project = [cached_json_object(path) for path in (f"{cwd}/.claude/settings.json", *local)]
        self._managed = [cached_json_object(path) for path in managed]
        self.layers = [self._user, *self._project, *self._managed]

    def unmanaged(self) -> dict[str, Any]:
        """The user's, the project's and the local settings, merged."""
        return merge_settings([self._user, *self._project])

    def user_default_mode(self) -> str | None:
        """The permission mode that the user or their organisation chose. A repository has no say."""
        mode = table(merge_settings([self._user, *self._managed]), "permissions").get("defaultMode")
        return mode if isinstance(mode, str) and mode else None

    def chosen_model(self, is_profile: bool) -> str | None:
        """What runs without --model. None leaves it to the account. A profile blanks the variable in the settings."""
        merged = merge_settings(self.layers)
        variables = self.env if is_profile else {**self.env, **table(merged, "env")}
        model = variables.get("ANTHROPIC_MODEL") or merged.get("model")
        return None if model in (None, "", "default") else str(model)

    def plugin_folders(self) -> list[str]:
        """Of those that are installed and enabled. Each version has a folder of its own."""
        switches = {name: is_on for layer in self.layers for name, is_on in table(layer, "enabledPlugins").items()}
        cache = self.env.get("CLAUDE_CODE_PLUGIN_CACHE_DIR") or f"{self.config_dir}/plugins"
        installed = table(cached_json_object(f"{cache}/installed_plugins.json"), "plugins")
        copies = [copy for name, is_on in switches.items() if is_on for copy in listed(installed.get(name))]
        paths = [copy.get("installPath") for copy in copies if isinstance(copy, dict)]
        return sorted({path for path in paths if isinstance(path, str)})


def merge_settings(layers: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Later layers win."""
    merged: dict[str, Any] = {}
    for settings in layers:
        deeper = {key: _joined(table(merged, key), table(settings, key)) for key in ("permissions", "env")}
        merged |= settings | {key: value for key, value in deeper.items() if key in settings}
    return merged


def _joined(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    """Lists of permission rules add up; any other value is replaced."""
    lists = [key for key in upper if isinstance(upper[key], list) and isinstance(lower.get(key), list)]
    return lower | upper | {key: lower[key] + upper[key] for key in lists}
