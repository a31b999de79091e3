"""The hooks that run beside ours. Unlike other settings, those of all layers and plugins add up."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from sub_claude.claude import accounts
from sub_claude.user_files import ParsedFiles, json_object_or_empty, table

_JSON = ParsedFiles[dict[str, Any]](json_object_or_empty, {})


def has_hook(event: str, env: Mapping[str, str], cwd: str) -> bool:
    return bool(_groups(event, env, cwd))


def tell_clear_from_startup(env: Mapping[str, str], cwd: str) -> bool:
    """Whether a conversation that /clear begins would get other SessionStart hooks than a process's first."""
    groups = _groups("SessionStart", env, cwd)
    return _run_at("startup", groups) != _run_at("clear", groups)


def run_at_clear(env: Mapping[str, str], cwd: str) -> bool:
    return bool(_run_at("clear", _groups("SessionStart", env, cwd)))


def _run_at(source: str, groups: list[dict[str, Any]]) -> set[str]:
    matching = [group for group in groups if _matches(group.get("matcher"), source)]
    return {repr(hook) for group in matching for hook in _listed(group.get("hooks"))}


def enabled_plugins(env: Mapping[str, str], cwd: str) -> list[str]:
    switches = {name: is_on for layer in _layers(env, cwd) for name, is_on in table(layer, "enabledPlugins").items()}
    return sorted(name for name, is_on in switches.items() if is_on)


def _layers(env: Mapping[str, str], cwd: str) -> list[dict[str, Any]]:
    return [*accounts.settings_layers(env, cwd), *accounts.managed_settings()]


def _groups(event: str, env: Mapping[str, str], cwd: str) -> list[dict[str, Any]]:
    sources = [*_layers(env, cwd), *_plugin_hooks(env, cwd)]
    return [
        group for source in sources for group in _listed(table(source, "hooks").get(event)) if isinstance(group, dict)
    ]


def _plugin_hooks(env: Mapping[str, str], cwd: str) -> Iterator[dict[str, Any]]:
    own_folder = os.path.join(accounts.config_directory(env.get("CLAUDE_CONFIG_DIR"), env), "plugins")
    index = _JSON.get(os.path.join(env.get("CLAUDE_CODE_PLUGIN_CACHE_DIR") or own_folder, "installed_plugins.json"))
    for name in enabled_plugins(env, cwd) if index else ():
        for copy in _listed(table(index, "plugins").get(name)):
            if isinstance(copy, dict) and isinstance(root := copy.get("installPath"), str):
                manifest = _JSON.get(os.path.join(root, ".claude-plugin", "plugin.json"))
                for hooks in ("hooks/hooks.json", *_listed(manifest.get("hooks"))):
                    yield _JSON.get(os.path.join(root, hooks)) if isinstance(hooks, str) else {"hooks": hooks}


def _matches(matcher: object, source: str) -> bool:
    if not isinstance(matcher, str) or matcher == "*":
        return True
    try:
        return source in matcher or bool(re.search(matcher, source))
    except re.error:
        return False


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
