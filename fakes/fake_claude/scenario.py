"""The scenario format: what the fake model answers, and to whom. See docs/scenarios.md."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal
lazy import tomllib  # Slow to import, and most launches have no file.

import msgspec

Failure = Literal[
    "usage_limit", "throttle", "overloaded", "auth", "billing", "bad_request", "server_error", "cut", "hang", "crash"
]
Window = Literal["five_hour", "seven_day", "seven_day_opus", "seven_day_sonnet"]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=10**9)]
Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]

DEFAULT_RESETS_IN = 3600.0
DEFAULT_PROFILE = "default"
DUMMY_PREFIXES = ("fake-key-", "sk-ant-oat01-fake-")


class ScenarioError(ValueError):
    """A scenario cannot be used. The message names the file and the key."""


class _Table(msgspec.Struct, forbid_unknown_fields=True, frozen=True, omit_defaults=True):
    def _check_patterns(self, *keys: str) -> None:
        for key in keys:
            try:
                re.compile(getattr(self, key))
            except re.error as error:
                raise ValueError(f"`{key}` is not a valid regular expression: {error}") from None


class Question(_Table, frozen=True):
    text: str
    options: Annotated[list[str], msgspec.Meta(min_length=2, max_length=4)]


class Step(_Table, frozen=True):
    """The answer to one API request."""

    text: str | list[str] | None = None
    thinking: str | None = None
    tool: str | None = None
    input: dict[str, Any] = {}
    question: Question | None = None
    input_tokens: Count | None = None
    delay: Seconds = 0
    chunk_delay: Seconds = 0
    gate: str | None = None
    fail: Failure | None = None
    message: str | None = None
    resets_in: Seconds | None = None
    window: Window | None = None

    def __post_init__(self) -> None:
        if self.input and not self.tool:
            raise ValueError("`input` needs `tool`")
        if self.tool and self.question:
            raise ValueError("`tool` and `question` cannot share a step")
        if self.message is not None and not self.fail:
            raise ValueError("`message` needs `fail`")
        if self.fail != "usage_limit" and (self.resets_in is not None or self.window):
            raise ValueError('`resets_in` and `window` need `fail = "usage_limit"`')
        if self.fail not in (None, "cut") and self.has_content:
            raise ValueError(f'`fail = "{self.fail}"` sends no `text`, `thinking`, `tool` or `question`')

    @property
    def has_content(self) -> bool:
        return any(part is not None for part in (self.text, self.thinking, self.tool, self.question))


class Rule(Step, frozen=True):
    """Conditions on a turn, and its steps. A rule without `steps` is its own only step."""

    prompt: str = ""
    history: str = ""
    model: str = ""
    turn: Positive | None = None
    profile: str | None = None
    times: Positive | None = None
    steps: Annotated[list[Step], msgspec.Meta(min_length=1)] | None = None

    def __post_init__(self) -> None:
        self._check_patterns("prompt", "history", "model")
        if self.steps:
            blank = Step()
            for key in Step.__struct_fields__:
                if getattr(self, key) != getattr(blank, key):
                    raise ValueError(f"`{key}` belongs inside `steps` when a rule has them")
        super().__post_init__()

    def step(self, index: int) -> Step:
        return self.steps[min(index, len(self.steps) - 1)] if self.steps else self


class Quota(_Table, frozen=True):
    """How many requests a credential may make in one window."""

    requests: Count
    used: Count = 0
    resets_in: Seconds = DEFAULT_RESETS_IN
    window: Window = "five_hour"
    model: str = ""

    def __post_init__(self) -> None:
        self._check_patterns("model")


class Scenario(_Table, frozen=True):
    strict: bool = False
    rules: list[Rule] = msgspec.field(default_factory=list, name="rule")
    quota: dict[str, Quota | list[Quota]] = {}
    credentials: dict[str, str] = {}
    tui: dict[str, Any] = {}

    def profile_of(self, credential: str) -> str:
        """The name that rules, quotas and the request log use for an API key or bearer token."""
        for name, token in self.credentials.items():
            if token == credential:
                return name
        for prefix in DUMMY_PREFIXES:
            if credential.startswith(prefix):
                return credential.removeprefix(prefix)
        return DEFAULT_PROFILE

    def quotas_of(self, profile: str) -> list[Quota]:
        quotas = self.quota.get(profile, [])
        return quotas if isinstance(quotas, list) else [quotas]


ScenarioSource = Scenario | Mapping[str, Any] | str | os.PathLike[str] | None


def load_scenario(source: ScenarioSource) -> Scenario:
    """Read a TOML file, or the same structure as a dict. None is the scenario that echoes every prompt."""
    if source is None or isinstance(source, Scenario):
        return source or Scenario()
    if isinstance(source, Mapping):
        return _validate(source, "scenario")

    path = os.fspath(source)
    try:
        with open(path, encoding="utf-8-sig") as file:
            table = tomllib.loads(file.read())
    except OSError as error:
        raise ScenarioError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ScenarioError(f"{path}: not valid TOML: {error}") from None
    return _validate(table, path)


def _validate(table: Mapping[str, Any], origin: str) -> Scenario:
    try:
        # msgspec leaves a table's key out of its error paths, so each quota is checked under its name first.
        quotas = table.get("quota")
        for name, quota in quotas.items() if isinstance(quotas, Mapping) else ():
            _convert(quota, Quota | list[Quota], f"quota.{name}")
        scenario: Scenario = _convert(table, Scenario, "")
    except ScenarioError as error:
        raise ScenarioError(f"{origin}: {error}") from None
    return scenario


def _convert(value: object, kind: Any, key: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        key = (key + path.rstrip("`")).lstrip(".")
        raise ScenarioError(f"{key}: {problem}" if key else problem) from None


def load_quota(fields: Mapping[str, Any]) -> Quota:
    """Check one quota table that did not come from a scenario."""
    quota: Quota = _convert(fields, Quota, "quota")
    return quota
