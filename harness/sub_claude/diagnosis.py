"""What `doctor` checks. It starts no daemon, since that would run the jobs that are queued."""

import functools
import os
import tempfile
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import msgspec
import trio

from sub_claude import paths, wire
from sub_claude.claude import accounts, chrome, executable, probe
from sub_claude.claude.environment import inheritable
from sub_claude.claude.hook_server import HookServer
from sub_claude.claude.settings import Settings
from sub_claude.client import Client
from sub_claude.core.config import Config
from sub_claude.errors import SubClaudeError, first_cause
from sub_claude.fleet import config_dirs, keys, launching
from sub_claude.fleet.config_file import ConfigFile
from sub_claude.mcp import plugin
from sub_claude.plurals import counted

SECONDS_FOR_DAEMON = 5
PROBES_AT_ONCE = 4

Status = Literal["ok", "warning", "problem", "skipped"]

_HOOKS_FIX = (
    "remove disableAllHooks or allowManagedHooksOnly from your Claude Code settings, and unset safe or bare mode"
)
_HOOK_URLS = "http://127.0.0.1:*"


class Finding(msgspec.Struct):
    check: str
    status: Status
    detail: str
    fix: str | None = None
    profile: str | None = None


def _problem(check: str, error: SubClaudeError, fallback_fix: str) -> Finding:
    """Our errors give the cause, then after a semicolon the next step."""
    cause, _, step = error.message.partition("; ")
    if not step or step.startswith("its screen"):
        return Finding(check, "problem", error.message, fallback_fix)
    return Finding(check, "problem", cause, step)


async def examine(client: Client) -> list[Finding]:
    return await _Examination(client).run()


class _Examination:
    def __init__(self, client: Client) -> None:
        self._client, self._cwd, self._env = client, client.cwd, inheritable(client.env)
        self._home = paths.home_dir(client.env)
        self._config = Config()
        self._claude = ""
        self._hooks = HookServer()
        self._probes = trio.CapacityLimiter(PROBES_AT_ONCE)

    async def run(self) -> list[Finding]:
        first = [self._read_config(), await self._binary()]
        names = [None, *self._config.profiles] if self._claude else []
        checks: list[Callable[[], Awaitable[list[Finding]]]] = [self._daemon, self._keyring]
        checks += [functools.partial(self._account, name) for name in names]
        found: list[list[Finding]] = [[] for _ in checks]

        async def fill(index: int) -> None:
            found[index] = await checks[index]()

        async with trio.open_nursery() as serving:
            await serving.start(self._hooks.serve)
            async with trio.open_nursery() as nursery:
                for index in range(len(checks)):
                    nursery.start_soon(fill, index)
            serving.cancel_scope.cancel()
        if not self._claude:
            found.append([Finding(name, "skipped", "needs the binary") for name in ("sign-in", "trust", "hooks")])
        return [*first, *self._plugin(), *(finding for group in found for finding in group)]

    def _read_config(self) -> Finding:
        file = ConfigFile(self._home)
        try:
            self._config = file.read()
        except SubClaudeError as error:
            return Finding("config", "problem", error.message, f"correct {file.path}")
        found = (
            counted(len(self._config.profiles), "profile") if os.path.exists(file.path) else "absent, so no profiles"
        )
        return Finding("config", "ok", f"{file.path}: {found}")

    async def _binary(self) -> Finding:
        try:
            path = executable.find(self._client.env, self._cwd)
            version = await executable.check_version(path, self._env)
        except SubClaudeError as error:
            return _problem("binary", error, executable.INSTALL)
        self._claude = path
        return Finding("binary", "ok", f"{path}, version {version}")

    def _plugin(self) -> list[Finding]:
        if not os.path.isdir(folder := plugin.folder_in(self._home)):
            return []
        if plugin.is_current(folder):
            return [Finding("plugin", "ok", folder)]
        return [
            Finding("plugin", "warning", "it comes from another version or place", "run `sub-claude install` again")
        ]

    async def _daemon(self) -> list[Finding]:
        state, client = paths.state_dir(self._client.env), self._client.copy()

        def ask() -> list[Finding]:
            if not client.is_daemon_running():
                return [_state_directory(state)]
            status = client.call("daemon_status")
            if status["version"] != wire.VERSION:
                detail = f"it is version {status['version']}, and this command {wire.VERSION}"
                return [Finding("daemon", "problem", detail, "let its jobs finish, then run `sub-claude daemon stop`")]
            pools, slots = counted(status["pools"], "pool"), counted(status["slots"], "slot")
            running = Finding("daemon", "ok", f"pid {status['pid']}, {pools}, {slots}")
            return [running, *map(_standing, client.call("profile_list") if self._config.profiles else ())]

        try:
            with trio.move_on_after(SECONDS_FOR_DAEMON):
                return await trio.to_thread.run_sync(ask, abandon_on_cancel=True)
        except SubClaudeError as error:
            return [_problem("daemon", error, f"read {paths.log_file(state)}")]
        fix = f"end it (the last `started` line of {paths.log_file(state)} has its pid); the next command recovers"
        return [Finding("daemon", "problem", f"it gave no answer in {SECONDS_FOR_DAEMON} s", fix)]

    async def _keyring(self) -> list[Finding]:
        """A profile whose key cannot be had is a problem of its own."""
        fix = "unlock or set up a keyring, or give API profiles --key-env or --key-command"
        try:
            if await keys.has_keyring(self._home, self._env):
                return [Finding("keyring", "ok", "available")]
        except SubClaudeError as error:
            return [Finding("keyring", "warning", error.message.partition("; ")[0], fix)]
        return [Finding("keyring", "warning", "there is none, so a stored API key goes into an unencrypted file", fix)]

    async def _account(self, name: str | None) -> list[Finding]:
        findings: list[Finding] = []
        async with self._probes:
            with tempfile.TemporaryDirectory(prefix="sub-claude-doctor-") as folder:
                try:
                    env, settings = await self._launch_of(name, folder)
                    findings.append(await self._sign_in(name, env, settings))
                    findings += await self._start_up(name, env, settings)
                except* SubClaudeError as errors:
                    error = first_cause(errors)
                    assert isinstance(error, SubClaudeError)
                    check = "start-up" if findings else "sign-in"
                    findings.append(_problem(check, error, f"run {_plain_command(name)} here, and mend what it says"))
        for finding in findings:
            finding.profile = name
            if finding.status == "problem" and name is None and self._config.fleet.workers:
                finding.status, finding.detail = "warning", f"{finding.detail} (jobs go to the fleet's workers)"
        return findings

    async def _launch_of(self, name: str | None, folder: str) -> tuple[dict[str, str], dict[str, Any]]:
        if name is None:
            return self._env, {}
        profile = self._config.profiles[name]
        key_file = await launching.write_key(name, profile, self._home, self._env, folder)
        settings = await launching.prepare(profile, self._config, self._home, self._env, self._cwd, key_file)
        return accounts.profile_environment(profile, self._config, self._env), settings

    async def _sign_in(self, name: str | None, env: dict[str, str], settings: dict[str, Any]) -> Finding:
        if name and (url := self._config.profiles[name].base_url):
            return Finding("sign-in", "ok", f"it has a key for {url}")
        found = await probe.sign_in(self._claude, env, self._cwd, settings)
        if found.logged_in:
            return Finding("sign-in", "ok", found.email or f"by {found.auth_method}")
        command = f"sub-claude profile login {name}" if name else "claude auth login"
        return Finding("sign-in", "problem", "Claude Code is not signed in", f"run `{command}`")

    async def _start_up(self, name: str | None, env: dict[str, str], settings: dict[str, Any]) -> list[Finding]:
        forbidden = _hooks_forbidden(Settings(env, self._cwd).unmanaged())
        seen = await probe.start_up(self._hooks, self._claude, env, self._cwd, settings, awaits_hooks=not forbidden)
        if seen.dialog:
            unseen = Finding("hooks", "skipped", "they do not run until that is answered")
            return [self._dialog(name, seen.dialog), forbidden or unseen]
        ran = Finding("hooks", "ok", "they run") if seen.ran_hooks else None
        silent = Finding("hooks", "problem", "Claude Code started and did not run them", _HOOKS_FIX)
        return [Finding("trust", "ok", f"{self._cwd} is trusted"), forbidden or ran or silent]

    def _dialog(self, name: str | None, dialog: chrome.Dialog) -> Finding:
        once = f"run {_plain_command(name)} here once"
        if dialog.is_onboarding:
            return Finding("start-up", "problem", "Claude Code has not been set up", once)
        if not dialog.trust:
            return Finding("start-up", "problem", f"jobs will block on this:\n{dialog.text}", f"{once}, and answer it")
        if name and config_dirs.is_trusted(self._config, self._env, self._cwd):
            return Finding("trust", "ok", f"{self._cwd} is trusted in another config, which a job carries over")
        detail = f"{self._cwd} is not trusted, so a job here blocks"
        return Finding("trust", "problem", detail, f"if you trust it, pass --trust to `sub-claude start`, or {once}")


def _plain_command(profile: str | None) -> str:
    return f"`sub-claude profile run {profile}`" if profile else "`claude`"


def _hooks_forbidden(settings: dict[str, Any]) -> Finding | None:
    """Only a prompt would fire an http hook, so for those the settings have to tell."""
    if settings.get("disableAllHooks"):
        return Finding("hooks", "problem", "disableAllHooks is set, so no answer can be read", _HOOKS_FIX)
    allowed = settings.get("allowedHttpHookUrls")
    if isinstance(allowed, list) and not {"*", "http://*", "http://127.0.0.1*", _HOOK_URLS, f"{_HOOK_URLS}/*"} & {
        *map(str, allowed)
    }:
        return Finding("hooks", "problem", "allowedHttpHookUrls leaves ours out", f'add "{_HOOK_URLS}" to that setting')
    return None


def _state_directory(state: str) -> Finding:
    nearest = state
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK):
        return Finding("daemon", "ok", "not running; it starts when needed")
    fix = "make it so, or point SUB_CLAUDE_STATE_DIR elsewhere"
    return Finding(
        "daemon", "problem", f"it cannot keep its state: {nearest} is not a directory that you can write", fix
    )


def _standing(profile: dict[str, Any]) -> Finding:
    """What the daemon has learnt from this profile's jobs."""
    if profile["out"]:
        return Finding("quota", "problem", profile["out"]["reason"], profile["out"]["mend"], profile["name"])
    if profile["state"] == "ready":
        return Finding("quota", "ok", "no limit is known", None, profile["name"])
    fix = "wait for the reset that `sub-claude profile list` shows"
    return Finding("quota", "warning", f"it is {profile['state']}", fix, profile["name"])
