"""Runs the command and http hooks of the merged settings."""

import asyncio
import contextlib
import json
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from fake_claude.tui import Json, http
from fake_claude.tui.config import Config
from fake_claude.tui.processes import run_filter, spawn

_TIMEOUTS = {"SessionEnd": 1.5, "UserPromptSubmit": 30, "MessageDisplay": 10}


class Verdict:
    """What the hooks of one event said, taken together."""

    def __init__(self, outputs: list[Json]) -> None:
        self.count = len(outputs)
        self.objections = [str(output.get("reason", "")) for output in outputs if output.get("decision") == "block"]
        self.halts = any(output.get("continue") is False for output in outputs)
        self._details = [detail for output in outputs if isinstance(detail := output.get("hookSpecificOutput"), dict)]

    def having(self, key: str) -> list[Json]:
        """Each `hookSpecificOutput` that has `key`."""
        return [detail for detail in self._details if detail.get(key)]


class Hooks:
    def __init__(self, config: Config, env: Callable[[], dict[str, str]]) -> None:
        self.are_trusted = True
        self._config = config
        self._env = env
        switched_off = config.settings.get("disableAllHooks") or config.arguments.has("bare")
        self._groups: Json = {} if switched_off else config.settings.get("hooks", {})

    def matching(self, event: str, subject: str | None = None) -> list[Json]:
        hooks: list[Json] = []
        for group in self._groups.get(event, []) if self.are_trusted else ():
            if subject is None or _matches(str(group.get("matcher") or "*"), subject):
                hooks += [hook for hook in group["hooks"] if hook not in hooks]
        return [hook for hook in hooks if hook.get("type") == "command" or self._may_post(event, hook)]

    def _may_post(self, event: str, hook: Json) -> bool:
        allowed = self._config.settings.get("allowedHttpHookUrls", ["*"])
        is_allowed = any(fnmatchcase(hook.get("url", ""), pattern) for pattern in allowed)
        return hook.get("type") == "http" and event != "SessionStart" and is_allowed

    def start(self, payload: Json, subject: str | None = None) -> list[asyncio.Task[Json]]:
        """Start every matching hook, and return those whose answer counts."""
        started = [
            (hook, spawn(self._call(hook, payload))) for hook in self.matching(payload["hook_event_name"], subject)
        ]
        return [task for hook, task in started if not hook.get("async")]

    async def run(self, payload: Json, subject: str | None = None) -> Verdict:
        return Verdict(list(await asyncio.gather(*self.start(payload, subject))))

    async def _call(self, hook: Json, payload: Json) -> Json:
        # A hook that fails or times out is no objection.
        with contextlib.suppress(OSError, ValueError):
            async with asyncio.timeout(hook.get("timeout") or _TIMEOUTS.get(payload["hook_event_name"], 600)):
                return await (self._post if hook["type"] == "http" else self._execute)(hook, payload)
        return {}

    async def _execute(self, hook: Json, payload: Json) -> Json:
        command = str(hook.get("command", ""))
        argv = [command, *hook["args"]] if "args" in hook else ["/bin/sh", "-c", command]
        code, stdout, stderr = await run_filter(
            argv, json.dumps(payload).encode() + b"\n", self._env(), self._config.cwd
        )
        if code == 2:
            return {"decision": "block", "reason": f"[{command}]: {stderr}"}
        if stdout.lstrip().startswith("{"):
            return dict(json.loads(stdout))
        adds_context = code == 0 and payload["hook_event_name"] in ("SessionStart", "UserPromptSubmit")
        return {"hookSpecificOutput": {"additionalContext": stdout.strip()}} if adds_context else {}

    async def _post(self, hook: Json, payload: Json) -> Json:
        allowed = set(hook.get("allowedEnvVars", []))
        allowed &= set(self._config.settings.get("httpHookAllowedEnvVars", allowed))

        def expand(found: re.Match[str]) -> str:
            name = found[1] or found[2]
            return self._config.env.get(name, "") if name in allowed else ""

        headers = {
            name: re.sub(r"\$\{([A-Z_][A-Z0-9_]*)\}|\$([A-Z_][A-Z0-9_]*)", expand, value).strip()
            for name, value in hook.get("headers", {}).items()
        }
        async with http.post(hook["url"], headers, payload) as response:
            body = await response.read()
        return dict(json.loads(body)) if response.status < 300 and body.lstrip().startswith(b"{") else {}


def _matches(matcher: str, subject: str) -> bool:
    if re.fullmatch(r"[\w|]+", matcher):
        return subject in matcher.split("|")
    try:
        return matcher == "*" or re.search(matcher, subject) is not None
    except re.error:
        return False
