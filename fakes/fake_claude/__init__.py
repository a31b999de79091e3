"""A fake Claude Code and a fake Messages API, for testing offline."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fake_claude.api import CassetteError as CassetteError
    from fake_claude.api import FakeApi as FakeApi
    from fake_claude.bundled import cassette_path as cassette_path
    from fake_claude.bundled import scenario_path as scenario_path
    from fake_claude.scenario import Scenario as Scenario
    from fake_claude.scenario import ScenarioError as ScenarioError
    from fake_claude.scenario import load_scenario as load_scenario

# Imported on first use: every launch of fake-claude passes through this file.
_MODULE_OF = {
    "CassetteError": "api",
    "FakeApi": "api",
    "cassette_path": "bundled",
    "scenario_path": "bundled",
    "Scenario": "scenario",
    "ScenarioError": "scenario",
    "load_scenario": "scenario",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
