"""What config.toml holds."""

from typing import Annotated, Literal

import msgspec

Positive = Annotated[int, msgspec.Meta(ge=1)]


class Section(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    pass


class Profile(Section, frozen=True, kw_only=True):
    """An account, or with `base_url` an API endpoint."""

    config_dir: str | None = None  # None is Claude Code's default, for which CLAUDE_CONFIG_DIR must stay unset.
    base_url: str | None = None
    key_env: str | None = None  # With neither this nor `key_command`, an endpoint's key is in the keyring.
    key_command: str | None = None
    model: str | None = None
    effort: str | None = None
    permission_mode: str | None = None
    tools: str | None = None
    allowed_tools: str | None = None
    max_jobs: Positive | None = None
    env: dict[str, str] = {}


class Rule(Section, frozen=True, kw_only=True):
    """Jobs with this tag, or in or below this directory, run only on these profiles."""

    profiles: list[str]
    tag: str | None = None
    directory: str | None = None


class Fleet(Section, frozen=True, kw_only=True):
    main: str | None = None
    workers: list[str] = []
    max_usage: Annotated[float, msgspec.Meta(gt=0, le=100)] = 90
    retire: Literal["ask", "auto"] = "ask"
    handover: Literal["resume", "fresh"] = "resume"
    rules: list[Rule] = []
    guidance: list[str] = []  # Rules in plain words: shown to the orchestrator, not enforced.
    max_processes: Positive = 16
    keep_days: Positive = 30


class Config(Section, frozen=True, kw_only=True):
    fleet: Fleet = Fleet()
    profiles: dict[str, Profile] = {}
