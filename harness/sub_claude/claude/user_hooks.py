"""The hooks that run beside ours. Unlike other settings, those of all layers and plugins add up."""

import os
import re
from collections.abc import Iterator
from typing import Any

from sub_claude.claude.settings import PLUGIN_HOOKS, PLUGIN_MANIFEST, Settings
from sub_claude.user_files import cached_json_object, listed, table


def has_hook(event: str, settings: Settings) -> bool:
    return bool(_groups(event, settings))


def tell_clear_from_startup(settings: Settings) -> bool:
    """Whether a conversation that /clear begins would get other SessionStart hooks than a process's first."""
    groups = _groups("SessionStart", settings)
    return _run_at("startup", groups) != _run_at("clear", groups)


def run_at_clear(settings: Settings) -> bool:
    return bool(_run_at("clear", _groups("SessionStart", settings)))


def _run_at(source: str, groups: list[dict[str, Any]]) -> set[str]:
    matching = [group for group in groups if _matches(group.get("matcher"), source)]
    return {repr(hook) for group in matching for hook in listed(group.get("hooks"))}


def _groups(event: str, settings: Settings) -> list[dict[str, Any]]:
    sources = [*settings.layers, *_plugin_hooks(settings)]
    return [
        group for source in sources for group in listed(table(source, "hooks").get(event)) if isinstance(group, dict)
    ]


def _plugin_hooks(settings: Settings) -> Iterator[dict[str, Any]]:
    for root in settings.plugin_folders():
        manifest = cached_json_object(os.path.join(root, PLUGIN_MANIFEST))
        for hooks in (PLUGIN_HOOKS, *listed(manifest.get("hooks"))):
            yield cached_json_object(os.path.join(root, hooks)) if isinstance(hooks, str) else {"hooks": hooks}


def _matches(matcher: object, source: str) -> bool:
    if not isinstance(matcher, str) or matcher == "*":
        return True
    try:
        return source in matcher or bool(re.search(matcher, source))
    except re.error:
        return False
