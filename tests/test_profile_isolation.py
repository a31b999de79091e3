"""A profile's jobs have the user's set-up and choices, and nobody's account but the profile's."""

import json
import subprocess

import pytest

from fake_claude import FakeApi, real_claude
from helpers import answer, bash, rules, user_settings

KINDS = pytest.mark.parametrize("subscription", [False, True], ids=["api", "subscription"])


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def edit_state(folder, change):
    state = json.loads((folder / ".claude.json").read_text())
    change(state)
    write(folder / ".claude.json", state)


@pytest.fixture
def elsewhere():
    with FakeApi() as api:
        yield api


def another_payer(api):
    return {
        "ANTHROPIC_BASE_URL": api.url,
        "ANTHROPIC_API_KEY": "fake-key-intruder",
        "ANTHROPIC_AUTH_TOKEN": "fake-key-intruder",
        "CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-fake-intruder",
        "ANTHROPIC_CUSTOM_HEADERS": "x-payer: intruder",
        "ANTHROPIC_MODEL": "intruder",
        "ANTHROPIC_DEFAULT_OPUS_MODEL": "intruder",
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "ANTHROPIC_BEDROCK_BASE_URL": api.url,
    }


def assert_only_a_paid(fleet, elsewhere):
    assert {request.profile for request in fleet.api.requests} == {"a"}
    assert "intruder" not in repr([(request.headers, request.model) for request in fleet.api.requests])
    assert elsewhere.requests + elsewhere.side_requests == []


@KINDS
def test_the_callers_credentials_and_routing_are_not_inherited(fleet, elsewhere, subscription):
    fleet.add_profiles("a", subscription=subscription)
    fleet.scenario(rules(bash("env", "env")))
    real_claude.write_login(fleet.home / "intruder", "intruder")
    caller = another_payer(elsewhere) | {"CLAUDE_CONFIG_DIR": str(fleet.home / "intruder"), "KEPT": "yes"}
    seen = fleet.ask("env", "--profile", "a", "--allowed-tools", "Bash", **caller)
    assert "KEPT=yes" in seen and "intruder" not in seen and "USE_BEDROCK=1" not in seen
    assert_only_a_paid(fleet, elsewhere)


@KINDS
def test_settings_cannot_change_the_payer_or_the_endpoint(fleet, elsewhere, subscription):
    real_claude.write_login(fleet.home / "intruder", "intruder")
    moved = dict.fromkeys(("CLAUDE_CONFIG_DIR", "CLAUDE_SECURESTORAGE_CONFIG_DIR"), str(fleet.home / "intruder"))
    settings = {"env": another_payer(elsewhere) | moved, "apiKeyHelper": "echo fake-key-intruder"}
    user_settings(fleet, **settings)
    write(fleet.project / ".claude/settings.json", settings)
    write(fleet.project / ".claude/settings.local.json", settings)
    fleet.add_profiles("a", subscription=subscription)
    assert fleet.ask("hello", "--profile", "a") == "You said: hello"
    assert fleet.run("profile", "run", "a", "--", "-p", "again") == "You said: again"
    assert_only_a_paid(fleet, elsewhere)


@pytest.mark.real_only
def test_the_users_set_up_is_shared_and_left_as_it_was(fleet):
    primary, market = fleet.home / ".claude", fleet.root / "market"
    described = "---\nname: {0}\ndescription: shared-{0}\n---\nDo it."
    write(primary / "CLAUDE.md", "shared-memory\n@MORE.md\n")
    write(primary / "MORE.md", "shared-import")
    write(primary / "rules/rule.md", "shared-rule")
    write(primary / "skills/skill/SKILL.md", described.format("skill"))
    write(primary / "agents/agent.md", described.format("agent"))
    write(primary / "commands/command.md", described.format("command"))
    listing = {"name": "market", "owner": {"name": "test"}, "plugins": [{"name": "kit", "source": "./kit"}]}
    write(market / ".claude-plugin/marketplace.json", listing)
    write(market / "kit/.claude-plugin/plugin.json", {"name": "kit"})
    write(market / "kit/skills/plugin/SKILL.md", described.format("plugin"))
    for command in (
        ["plugin", "marketplace", "add", market],
        ["plugin", "install", "kit@market"],
        ["mcp", "add", "--scope", "user", "server", "--", "touch", fleet.root / "server-ran"],
    ):
        subprocess.run([fleet.env["SUB_CLAUDE_BIN"], *command], env=fleet.env, cwd=fleet.project, check=True)
    # One of Claude Code's migrations would replace this model, if the new profile ran them again.
    user_settings(fleet, **json.loads((primary / "settings.json").read_text()), model="claude-sonnet-4-5-20250929")
    files = [primary / "settings.json", fleet.home / ".claude.json", *(primary / "plugins").glob("*.json")]
    before = [file.read_bytes() for file in files]

    fleet.add_profiles("a")
    fleet.ask("hello", "--profile", "a")
    sent = fleet.api.requests[0].content.decode()
    names = ("memory", "import", "rule", "skill", "agent", "command", "plugin")
    assert [name for name in names if f"shared-{name}" not in sent] == []
    fleet.wait_until((fleet.root / "server-ran").exists)
    fleet.run("daemon", "stop")
    assert [file.read_bytes() for file in files] == before


@pytest.mark.parametrize("ours", [True, False], ids=["our-dir", "their-dir"])
def test_trust_carries_to_a_profile_that_never_started_and_no_further(fleet, ours):
    fleet.scenario(rules(dialogs=["trust"]))
    real_claude.prepare_home(theirs := fleet.home / "theirs")
    key = ["--base-url", fleet.api.url, "--key-command", "echo fake-key-a"]
    fleet.run("profile", "add", "a", "--api", *key, *([] if ours else ["--config-dir", theirs]))
    assert fleet.ask("trusted", "--profile", "a") == "You said: trusted"

    (unknown := fleet.root / "unknown").mkdir()
    asked = fleet.cli("start", "untrusted", "--block", "--profile", "a", cwd=unknown)
    assert asked.returncode == 3 and "trust" in asked.stderr.lower()


@pytest.mark.real_only
def test_what_was_approved_on_one_profile_is_not_asked_on_the_next(fleet):
    folder = fleet.root / "new"
    write(folder / ".mcp.json", {"mcpServers": {"demo": {"command": "true"}}})
    write(folder / "CLAUDE.md", f"@{fleet.root}/outside.md")
    write(fleet.root / "outside.md", "from-outside")
    fleet.add_profiles("a", "b")
    job = fleet.run("start", "first", "--profile", "a", cwd=folder)
    for label in ("Yes, I trust this folder", "Use this MCP server", "Yes, allow external imports"):
        fleet.wait_until(lambda label=label: label in (fleet.job(job)["request"] or {}).get("options", ()))
        fleet.run("answer", job, label)
    assert answer(fleet, job) == "You said: first"

    assert fleet.ask("second", "--profile", "b", cwd=folder) == "You said: second"
    assert b"from-outside" in fleet.api.requests[-1].content


@pytest.mark.real_only
@pytest.mark.parametrize("ours", [True, False], ids=["our-dir", "their-dir"])
def test_an_mcp_choice_kept_in_the_primary_config_carries_over(fleet, ours):
    servers = {name: {"command": "touch", "args": [str(fleet.root / name)]} for name in ("wanted", "unwanted")}
    write(fleet.project / ".mcp.json", {"mcpServers": servers})
    choices = {"enabledMcpjsonServers": ["wanted"], "disabledMcpjsonServers": ["unwanted"]}
    edit_state(fleet.home, lambda state: state["projects"][str(fleet.project)].update(choices))
    real_claude.prepare_home(theirs := fleet.home / "theirs")
    key = ["--base-url", fleet.api.url, "--key-command", "echo fake-key-a"]
    fleet.run("profile", "add", "a", "--api", *key, *([] if ours else ["--config-dir", theirs]))
    assert fleet.ask("hello", "--profile", "a") == "You said: hello"
    fleet.wait_until((fleet.root / "wanted").exists)
    assert not (fleet.root / "unwanted").exists()


@pytest.mark.real_only
def test_choices_survive_processes_that_start_together(fleet):
    folders = [fleet.root / f"folder-{number}" for number in range(5)]
    for folder in folders:
        folder.mkdir()
    real_claude.prepare_home(fleet.home, folders)
    fleet.add_profiles("a", subscription=True)
    for job in [fleet.run("start", "hello", "--profile", "a", cwd=folder) for folder in folders]:
        answer(fleet, job)
    fleet.run("daemon", "stop")
    state = json.loads((fleet.home / ".sub-claude/profiles/a/.claude.json").read_text())
    assert all(state["projects"][str(folder)]["hasTrustDialogAccepted"] for folder in folders)
    assert state["oauthAccount"]["emailAddress"] == "a@example.com"
