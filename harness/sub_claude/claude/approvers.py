"""Whether a hook other than ours may answer a permission request. The dialog is shown while such a one runs."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from sub_claude.claude import accounts
from sub_claude.user_files import json_object_or_empty, table


def has_own_approver(env: Mapping[str, str], cwd: str) -> bool:
    layers = [*accounts.settings_layers(env, cwd), *accounts.managed_settings()]
    # Unlike other settings, the hooks of all layers and plugins add up.
    return any(table(source, "hooks").get("PermissionRequest") for source in (*layers, *_plugin_hooks(env, layers)))


def _plugin_hooks(env: Mapping[str, str], layers: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    enabled = {name: is_on for layer in layers for name, is_on in table(layer, "enabledPlugins").items()}
    own_folder = os.path.join(accounts.config_directory(env.get("CLAUDE_CONFIG_DIR"), env), "plugins")
    index = os.path.join(env.get("CLAUDE_CODE_PLUGIN_CACHE_DIR") or own_folder, "installed_plugins.json")
    for name, copies in table(json_object_or_empty(index), "plugins").items():
        for copy in _listed(copies) if enabled.get(name) else ():
            if isinstance(copy, dict) and isinstance(root := copy.get("installPath"), str):
                manifest = json_object_or_empty(os.path.join(root, ".claude-plugin", "plugin.json"))
                for hooks in ("hooks/hooks.json", *_listed(manifest.get("hooks"))):
                    yield (
                        json_object_or_empty(os.path.join(root, hooks)) if isinstance(hooks, str) else {"hooks": hooks}
                    )


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
