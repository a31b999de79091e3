"""Each account's health, the route that it gives a job, and the launch that follows from the route."""

import functools
import os
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import msgspec

from sub_claude.claude import accounts, executable, state_file, user_hooks
from sub_claude.claude.hooks import StatusLine
from sub_claude.claude.launch import values_of
from sub_claude.claude.settings import Settings
from sub_claude.claude.setup_stamp import setup_stamp
from sub_claude.core import nesting, routing
from sub_claude.core.config import Config, Profile
from sub_claude.core.job import Job, Options, PermissionMode
from sub_claude.core.quota import Health, Window
from sub_claude.daemon.vault import fingerprint
from sub_claude.errors import SubClaudeError
from sub_claude.fleet import git
lazy from sub_claude.daemon.state import Daemon

RETRIES_WITH_A_FALLBACK = "2"
_SETUP = ("model of the settings", "SessionStart hooks", "Claude Code's set-up")


@dataclass(frozen=True)
class Launch:
    """All that a process is started with. Jobs share a process only if their launches have one identity."""

    executable: str
    cwd: str
    options: Options
    caller_env: dict[str, str]
    env: dict[str, str]
    profile_name: str
    profile: Profile | None
    account: str
    model: str | None  # None is the account's default.
    can_be_warm: bool  # A conversation that /clear begins is as good as a new process's first.
    parts: dict[str, str]  # A fingerprint of each thing that tells launches apart.
    identity: str
    job: Job  # A copy, from which the launch can be worked out again.

    def differs_only_in_setup(self, other: Launch) -> bool:
        """In what the user's files say, and in nothing that the caller chose."""
        return all(value == other.parts[part] for part, value in self.parts.items() if part not in _SETUP)

    def differences(self, other: Launch) -> list[str]:
        names = [name for name in self.env.keys() | other.env.keys() if self.env.get(name) != other.env.get(name)]
        parts = [part for part, value in self.parts.items() if other.parts[part] != value and part != "environment"]
        return parts + [f"${name}" for name in sorted(names)]


class Accounts:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._health = daemon.store.records("health", Health)

    def health(self, account: str) -> Health:
        return self._health.setdefault(account, Health())

    def save(self, account: str) -> None:
        self._daemon.store.put_record("health", account, self.health(account))

    def hold_starts(self, account: str, seconds: float) -> None:
        health = self.health(account)
        health.next_start = max(health.next_start, time.time() + seconds)

    def mend(self, profile: str, forget: bool = False) -> None:
        """After a new sign-in or key: the profile takes jobs again, in new processes."""
        for account, health in self._health.items():
            if account.startswith(f"profile:{profile}:"):
                self._health[account] = Health() if forget else msgspec.structs.replace(health, out=None)
                self.save(account)
        self._daemon.store.commit()
        self._daemon.pools.retire_slots(lambda launch: launch.profile_name == profile, "its profile has changed")
        self._daemon.pools.reconsider()

    def end_rests(self, job: Job) -> None:
        """The user says that there is quota again, as after a change of plan."""
        for profile in routing.allowed_profiles(self._daemon.pools.config(), needs_of(job)):
            health = self.health(account := self.key_of(job, profile))
            health.rests, health.windows = {}, {}
            self.save(account)
        self._daemon.pools.reconsider()

    def key_of(self, job: Job, profile: str) -> str:
        if profile:
            return profile_key(profile, job.executable)
        path = accounts.state_file(job.setup_env.get("CLAUDE_CONFIG_DIR"), job.setup_env)
        signed_in = fingerprint(self._daemon.store.salt, state_file.signed_in_account(path))
        return f"credential:{job.credential}:{signed_in}:{job.executable}"

    def credential_of(self, job: Job, caller_env: dict[str, str]) -> str:
        env = caller_env | self._daemon.extra_envs.get(job.extra_env)
        return fingerprint(self._daemon.store.salt, accounts.credential_variables(env))

    def check_credential(self, job: Job, caller_env: dict[str, str]) -> None:
        if job.credential != self.credential_of(job, caller_env):
            raise SubClaudeError(
                "refused",
                f"job {job.id} was started with another credential or endpoint than this shell has; "
                "use a shell with that one, or follow it up with a --profile",
            )

    def route(
        self, job: Job, config: Config, running: Mapping[str, int], warm: Collection[str], is_owed: bool = False
    ) -> routing.Route:
        def health_of(profile: str) -> Health:
            return self.health(self.key_of(job, profile))

        needs, model_on = replace(needs_of(job), is_owed=is_owed), functools.partial(_model_of, job, config)
        return routing.choose(config, needs, health_of, model_on, running, warm, time.time())

    def launch(self, job: Job, profile_name: str, caller_env: dict[str, str], config: Config) -> Launch:
        self._daemon.worktrees.require_usable(job)
        if not os.path.isdir(job.cwd):
            raise SubClaudeError("directory_gone", f"its directory {job.cwd} no longer exists")
        profile = config.profiles.get(profile_name)
        extra_env = self._daemon.extra_envs.get(job.extra_env)
        env = (git.unbound(caller_env) if job.origin else caller_env) | extra_env
        options = msgspec.structs.replace(job.options, env=extra_env)
        if profile:
            env = accounts.profile_environment(profile, config, env)
            chosen = {name: getattr(profile, name) for name in ("model", "effort", "tools", "allowed_tools")}
            options = options.over(Options(**chosen, permission_mode=_as_mode(profile.permission_mode)))
            if len(routing.allowed_profiles(config, needs_of(job))) > 1:
                env.setdefault("CLAUDE_CODE_MAX_RETRIES", RETRIES_WITH_A_FALLBACK)
        settings = Settings(env, job.cwd)
        if options.permission_mode is None:
            # A repository's settings may narrow the user's mode, and not widen it.
            own = _as_mode(settings.user_default_mode()) or "acceptEdits"
            mode = nesting.narrowest(own, settings.unmanaged().get("permissions", {}).get("defaultMode"))
            options = msgspec.structs.replace(options, permission_mode=mode)
        flags = msgspec.structs.replace(options, name=None, trust=False, profiles=(), tags=(), env={})
        flags = msgspec.structs.replace(flags, on_limit=None, max_time=None, worktree=None, review=None)
        flags = msgspec.structs.replace(flags, check=None, check_timeout=None, check_retries=None)
        account, can_be_warm = self.key_of(job, profile_name), not user_hooks.tell_clear_from_startup(settings)
        model = _model_of(job, config, profile_name)
        # Without --model, a resumed conversation keeps the model of the account that it left, or the one that ran out.
        if profile or (job.interrupted and self.health(account).has_limited_model(time.time())):
            options = msgspec.structs.replace(options, model=options.model or model or "default")
        shared = Settings(accounts.with_shared_setup(env), job.cwd) if env.get("CLAUDE_CONFIG_DIR") else settings
        setup = setup_stamp(shared, job.pool, options.claude_args)
        parts = {
            "executable": f"{job.executable}:{executable.build_of(job.executable)}",
            "directory": f"{job.cwd}:{os.stat(job.cwd).st_ino}",
            "options": repr(flags),
            "sign-in": account,
            "model of the settings": repr((model, options.model)),
            "SessionStart hooks": repr(can_be_warm),
            "Claude Code's set-up": fingerprint(self._daemon.store.salt, setup),
            "profile": repr((profile_name, profile)),
            "environment": fingerprint(
                self._daemon.store.salt, [env, profile and caller_env.get(profile.key_env or "")]
            ),
        }
        return Launch(
            executable=job.executable,
            cwd=job.cwd,
            options=options,
            caller_env=caller_env,
            env=env,
            profile_name=profile_name,
            profile=profile,
            account=account,
            model=model,
            can_be_warm=can_be_warm,
            parts=parts,
            identity="\n".join(parts.values()),
            job=msgspec.structs.replace(job, interrupted=False),
        )

    def record_status_line(self, account: str, line: StatusLine, seen_at: float) -> None:
        """A process repeats its last response's figures, which it got at `seen_at` and may be older than another's."""
        health = self.health(account)
        for name, reading in (line.rate_limits or {}).items():
            if reading and reading.used_percentage is not None:
                known = health.windows.get(name)
                if known is None or known.seen_at <= seen_at:
                    health.windows[name] = Window(reading.used_percentage, reading.resets_at, seen_at)
                    self.save(account)


def profile_key(profile: str, executable: str) -> str:
    """Kept apart by executable, so that a limit met on a stand-in never rests a real account."""
    return f"profile:{profile}:{executable}"


def _model_of(job: Job, config: Config, profile_name: str) -> str | None:
    profile = config.profiles.get(profile_name)
    passed = next(iter(values_of("--model", job.options.claude_args)), None)
    if model := passed or job.options.model or (profile and profile.model):
        return None if model == "default" else model
    env = accounts.profile_environment(profile, config, job.setup_env) if profile else job.setup_env
    return Settings(env, job.cwd).chosen_model(profile is not None)


def needs_of(job: Job) -> routing.Needs:
    return routing.Needs(
        named=job.options.profiles,
        routed=job.routed,
        tags=job.options.tags,
        directories=(job.cwd, job.pool, job.origin or job.cwd),
        ceiling=None if job.ceiling is None else tuple(job.ceiling),
        current=job.profile,
        keyless=job.keyless,
        reviewer=job.options.review,
    )


def _as_mode(mode: str | None) -> PermissionMode | None:
    try:
        return None if mode is None else msgspec.convert(mode, PermissionMode)
    except msgspec.ValidationError:
        raise SubClaudeError("config", f"{mode!r} is not one of Claude Code's permission modes") from None
