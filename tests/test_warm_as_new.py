"""A warm slot gives a new job the set-up that a new `claude` would have."""

import json

import pytest

from fake_claude import real_claude
from helpers import bash, claude, finished_job, follow_up, hook, pids, rules, slots, user_settings, write_json

pytestmark = pytest.mark.real_only


def test_a_model_or_an_mcp_server_changed_while_a_slot_was_warm_is_used(fleet):
    claude(fleet, "mcp", "add", "old", "--", "sub-claude", "--json", "mcp")
    fleet.run("pool", "init", "--size", "1")
    [before] = pids(fleet)
    assert fleet.job(finished_job(fleet, "one"))["pid"] == before
    claude(fleet, "mcp", "remove", "old")
    assert fleet.job(finished_job(fleet, "two"))["pid"] != before
    assert "mcp__old" not in json.dumps(fleet.api.requests[-1].body)
    user_settings(fleet, model="haiku")
    fleet.ask("three", "--name", "three")
    assert "haiku" in fleet.api.requests[-1].model
    user_settings(fleet, model="sonnet")
    fleet.run("key", "three", "Escape")  # So that its process is replaced, by one that reads the settings of now.
    fleet.run("offload", "three")
    fleet.wait_until(lambda: [slot["state"] for slot in slots(fleet)] == ["fresh"])
    user_settings(fleet, model="haiku")
    fleet.ask("four")
    assert "haiku" in fleet.api.requests[-1].model


@pytest.mark.parametrize("matcher", ["startup", "clear", "startup|clear"])
def test_a_new_job_gets_the_session_start_hooks_of_a_new_claude(fleet, matcher):
    (context := fleet.root / "context").write_text("CONTEXT-OF-THE-LAUNCH")
    hooks = hook("SessionStart", f"cat {context}")
    user_settings(fleet, hooks={"SessionStart": [hooks["SessionStart"][0] | {"matcher": matcher}]})
    (untrusted := fleet.root / "untrusted").mkdir()
    fleet.project = untrusted
    is_warm = "no slot is kept warm" not in fleet.cli("pool", "init", "--size", "1", "--trust").stderr
    assert is_warm == bool(pids(fleet)) == ("|" in matcher)
    for prompt in ("one", "two"):
        context.write_text(f"CONTEXT-OF-{prompt}")
        fleet.ask(prompt)
        assert (f"CONTEXT-OF-{prompt}" in json.dumps(fleet.api.requests[-1].body)) == ("startup" in matcher)


def test_a_removed_variable_and_an_edited_style_or_shell_file_are_noticed(fleet):
    (style := fleet.home / ".claude" / "output-styles" / "mine.md").parent.mkdir(parents=True)
    style.write_text("---\nname: mine\n---\nOLD-STYLE\n")
    (shell_file := fleet.home / ".bashrc").write_text("greet() { echo old; }\n")
    user_settings(fleet, outputStyle="mine", env={"GONE": "still"})
    fleet.env["SHELL"] = "/bin/bash"
    fleet.scenario(rules(bash("^look", "greet; printenv GONE || true", then="{tool_result}")))
    fleet.run("pool", "init", "--size", "1", "--allowed-tools", "Bash")
    assert fleet.ask("look").split() == ["old", "still"]
    user_settings(fleet, outputStyle="mine")
    assert fleet.ask("look") == "old"
    shell_file.write_text("greet() { echo new; }\n")
    assert fleet.ask("look") == "new"
    style.write_text("---\nname: mine\n---\nNEW-STYLE\n")
    fleet.ask("hello")
    assert "NEW-STYLE" in json.dumps(fleet.api.requests[-1].body)


def test_a_rule_a_hook_or_an_agent_saved_just_before_a_turn_applies_to_it(fleet):
    (agent := fleet.root / "team" / "one.md").parent.mkdir()
    (agents := fleet.project / ".claude" / "agents").mkdir(parents=True)
    (agents / "team").symlink_to(agent.parent)
    (agent.parent / "loop").symlink_to(agents)
    agent.write_text("---\nname: one\ndescription: OLD-AGENT\n---\nText\n")
    fleet.scenario(rules(bash("^touch", "touch made", then="{tool_result}")))
    fleet.run("pool", "init", "--size", "1")
    job = finished_job(fleet, "hello")
    agent.write_text("---\nname: one\ndescription: NEW-AGENT\n---\nText\n")
    fleet.ask("hello")
    assert "NEW-AGENT" in json.dumps(fleet.api.requests[-1].body)
    write_json(fleet.project / ".claude" / "settings.local.json", {"permissions": {"deny": ["Bash(touch:*)"]}})
    assert "denied" in follow_up(fleet, job, "touch")
    user_settings(fleet, hooks=hook("UserPromptSubmit", "echo SAID-BY-THE-HOOK"))
    follow_up(fleet, job, "hello")
    assert "SAID-BY-THE-HOOK" in json.dumps(fleet.api.requests[-1].body)
    assert not (fleet.project / "made").exists()


def test_an_edited_skill_and_the_files_that_claude_arg_names_are_read_again(fleet):
    (skill := fleet.project / ".claude" / "skills" / "one" / "SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\ndescription: One\n---\nOLD-SKILL\n")
    (prompt := fleet.project / "prompt").write_text("OLD-PROMPT")
    write_json(servers := fleet.root / "servers.json", {"mcpServers": {}})
    flags = ["--append-system-prompt-file=prompt", "--mcp-config", '{"mcpServers": {}}', servers]
    fleet.scenario(rules({"prompt": "^use", "steps": [{"tool": "Skill", "input": {"skill": "one"}}, {"text": "used"}]}))
    fleet.run("pool", "init", "--size", "1", *(f"--claude-arg={flag}" for flag in flags))

    def sent():
        fleet.ask("use it")
        return json.dumps(fleet.api.requests[-1].body)

    before = pids(fleet)
    assert "OLD-SKILL" in sent() and pids(fleet) == before
    skill.write_text("---\ndescription: One\n---\nNEW-SKILL\n")
    assert "NEW-SKILL" in sent()
    prompt.write_text("NEW-PROMPT")
    assert "NEW-PROMPT" in sent()
    write_json(servers, {"mcpServers": {"NEW-SERVER": {"command": "sub-claude", "args": ["--json", "mcp"]}}})
    assert "NEW-SERVER" in sent()  # Its tools, or the notice that it is still connecting.


@pytest.mark.parametrize("profile", ["none", "with our dir", "with their dir"])
def test_a_plugin_updated_or_switched_off_while_a_slot_was_warm_is_noticed(fleet, profile):
    market, options = fleet.root / "market", [] if profile == "none" else ["--profile", "a"]
    listing = {"name": "market", "owner": {"name": "test"}, "plugins": [{"name": "kit", "source": "./kit"}]}
    write_json(market / ".claude-plugin" / "marketplace.json", listing)
    write_json(manifest := market / "kit" / ".claude-plugin" / "plugin.json", {"name": "kit", "version": "1.0.0"})
    (skill := market / "kit" / "skills" / "one" / "SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\ndescription: SKILL-OF-THE-PLUGIN\n---\nText\n")
    if profile == "with our dir":
        fleet.add_profiles("a")
    elif profile == "with their dir":
        real_claude.prepare_home(theirs := fleet.home / "theirs")
        key = ["--api", "--base-url", fleet.api.url, "--key-command", "echo fake-key-a"]
        fleet.run("profile", "add", "a", *key, "--config-dir", theirs)
    where = {"CLAUDE_CONFIG_DIR": str(theirs)} if profile == "with their dir" else {}
    claude(fleet, "plugin", "marketplace", "add", str(market), **where)
    claude(fleet, "plugin", "install", "kit@market", **where)
    fleet.run("pool", "init", "--size", "1", *options)
    fleet.ask("one", *options)
    assert "SKILL-OF-THE-PLUGIN" in json.dumps(fleet.api.requests[-1].body)
    write_json(manifest, {"name": "kit", "version": "2.0.0", "hooks": hook("UserPromptSubmit", "echo VERSION-TWO")})
    claude(fleet, "plugin", "update", "kit@market", **where)
    fleet.ask("updated", *options)
    assert "VERSION-TWO" in json.dumps(fleet.api.requests[-1].body)
    claude(fleet, "plugin", "disable", "kit@market", **where)
    fleet.ask("two", *options)
    assert "SKILL-OF-THE-PLUGIN" not in json.dumps(fleet.api.requests[-1].body)


@pytest.mark.parametrize("prompt", ["serve", "be pinned"])
def test_a_new_set_up_does_not_end_a_process_that_is_in_use(fleet, prompt):
    fleet.scenario(rules(bash("^serve", "sleep 300", then="serving", run_in_background=True)))
    fleet.run("pool", "init", "--size", "1", "--allowed-tools", "Bash")
    job = finished_job(fleet, prompt)
    if prompt == "be pinned":
        fleet.run("pin", job, "600")
    before = pids(fleet)
    user_settings(fleet, model="haiku", env={"NEW": "1"})
    follow_up(fleet, job, "again")
    assert pids(fleet) == before
