"""The scenario's `[tui]` table: misbehaviour that a test can switch on."""

import functools
import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

lazy import msgspec

from fake_claude.tui import Refusal
lazy from fake_claude.scenario import Scenario, ScenarioError, load_scenario

DialogName = Literal[
    "onboarding", "trust", "api_key", "mcp_server", "bypass", "unknown", "resume_summary", "account_switch"
]


class Switches(NamedTuple):
    version: str = "2.1.358"
    dialogs: Sequence[DialogName] = ()
    trust_yes_first: bool = False
    signed_out: bool | Sequence[str] = False
    crash_at_start: str = ""
    startup_delay: float = 0
    transcript_lag: float = 0.1
    message_display_lag: float = 0
    child_session_drops_transcript: bool = False
    misleading_footer: bool = False
    read_size: int = 65536
    dialog_after_paste: str = ""
    flood: int = 0
    retry_delay: float = 0.5

    @property
    def version_numbers(self) -> tuple[int, ...]:
        return tuple(map(int, self.version.split(".")))

    @property
    def is_early(self) -> bool:
        """Whether to have the habits of 2.1.299 where they differ from those of 2.1.358."""
        return self.version_numbers <= (2, 1, 299)


def scenario_path() -> str | None:
    return os.environ.get("FAKE_CLAUDE_SCENARIO") or None


@functools.cache
def scenario() -> Scenario:
    try:
        return load_scenario(scenario_path())
    except ScenarioError as error:
        raise Refusal(f"fake-claude: {error}") from None


def load_switches() -> Switches:
    if not scenario_path():
        return Switches()

    values = {}
    for key, value in scenario().tui.items():
        problem = f"fake-claude: {scenario_path()}: tui.{key}:"
        if key not in Switches._fields:
            raise Refusal(f"{problem} unknown key; the keys are {', '.join(Switches._fields)}")
        try:
            values[key] = msgspec.convert(value, Switches.__annotations__[key])
        except msgspec.ValidationError as error:
            raise Refusal(f"{problem} {error}") from None
        least = 1 if key == "read_size" else 0
        if isinstance(value, int | float) and not least <= value <= 10**9:
            raise Refusal(f"{problem} expected a number from {least} to {10**9}")
        if key == "version" and not (value.count(".") == 2 and all(map(str.isdecimal, value.split(".")))):
            raise Refusal(f"{problem} expected three numbers, such as {Switches().version}")
    return Switches(**values)
