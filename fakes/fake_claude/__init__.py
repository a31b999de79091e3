"""A fake Claude Code and a fake Messages API, for testing offline."""

# Every launch of fake-claude passes through this file.
lazy from fake_claude.api import CassetteError, FakeApi
lazy from fake_claude.bundled import cassette_path, scenario_path
lazy from fake_claude.scenario import Scenario, ScenarioError, load_scenario

__all__ = ["CassetteError", "FakeApi", "Scenario", "ScenarioError", "cassette_path", "load_scenario", "scenario_path"]
