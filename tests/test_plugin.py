"""install, uninstall and the plugin, with the real Claude Code as the MCP client."""

import json
import re
import textwrap

import psutil
import pytest

from helpers import bash, claude, pids, rules
from sub_claude.cli.commands import COMMANDS, EVERYWHERE
from sub_claude.mcp import plugin
from sub_claude.task_file import read_tasks

TOOL = "mcp__plugin_worker-fleet_workers__"


def servers_of(fleet, pid):
    """The word before `mcp` in each server's command, once there is one."""

    def servers():
        running = [process.info for process in psutil.process_iter(["ppid", "cmdline"])]  # It skips any that exit.
        children = [process["cmdline"] or [] for process in running if process["ppid"] == pid]
        return [command[-2] for command in children if command[-1:] == ["mcp"]]

    return fleet.wait_until(servers)


def is_installed(fleet):
    return plugin.PLUGIN in [found["id"] for found in json.loads(claude(fleet, "plugin", "list", "--json"))]


@pytest.mark.real_only
def test_the_plugin_is_valid_and_goes_in_and_out(fleet):
    assert "not installed" in fleet.run("uninstall")
    fleet.run("install")
    [installed] = fleet.json("install")
    assert is_installed(fleet)
    for folder in (plugin.BUNDLED, installed["path"]):
        claude(fleet, "plugin", "validate", "--strict", str(folder))
    assert re.search("ok +plugin", fleet.run("doctor"))
    assert fleet.run("uninstall").startswith("uninstalled")
    assert not is_installed(fleet)
    assert "sub-claude" not in (fleet.home / ".claude" / "settings.json").read_text()


@pytest.mark.real_only
def test_claude_code_delegates_a_task_to_a_warm_pool_and_gets_the_report(fleet):
    fleet.env["PATH"] = "/usr/bin:/bin"  # So `sub-claude` is not on it.
    (fleet.project / "mcp.py").write_text("raise SystemExit('a file of the project was imported')")
    fleet.run("install")
    fleet.run("pool", "init", "--size", "2")
    warm = pids(fleet)
    steps = [
        {"tool": f"{TOOL}delegate_task_to_worker", "input": {"task": "add 2 and 2", "name": "sum"}},
        {"tool": f"{TOOL}wait_for_worker_task", "input": {"task_id": "sum"}},
        {"text": "{tool_result}"},
    ]
    fleet.scenario(rules({"prompt": "^orchestrate", "steps": steps}, {"prompt": "^add", "text": "It is 4."}))
    said = json.loads(claude(fleet, "-p", "orchestrate", "--allowed-tools", TOOL.removesuffix("__")))
    assert (said["status"], said["report"]) == ("completed", "It is 4.")
    assert fleet.job("sum")["pid"] in warm
    assert "worker-fleet:fleet" in json.dumps(fleet.api.requests[0].body)


@pytest.mark.real_only
def test_a_worker_gets_the_command_and_the_skill_and_no_copy_of_the_server(fleet):
    fleet.run("install")
    claude(fleet, "mcp", "add", "--scope", "user", "sub-claude", "--", "sub-claude", "mcp")
    claude(fleet, "mcp", "add", "--scope", "user", "theirs", "--", "sub-claude", "--json", "mcp")
    fleet.add_profiles("a")
    fleet.scenario(rules(bash("version", "sub-claude --version")))
    for options in ((), ("--profile", "a")):
        [job] = fleet.json("start", "version", "--block", "--allowed-tools", "Bash", *options)
        assert job["response"].startswith("ran: sub-claude ")
        assert "worker-fleet:fleet" in json.dumps(fleet.api.requests[-1].body)
        assert servers_of(fleet, job["pid"]) == ["--json"]
        fleet.run("pool", "stop")


@pytest.mark.fake_only
def test_a_claude_that_refuses_is_quoted(fleet):
    done = fleet.cli("install")
    assert done.returncode == 1 and "plugin marketplace add" in done.stderr and "Traceback" not in done.stderr


def test_the_skill_names_only_commands_and_options_that_exist():
    skill = (plugin.BUNDLED / "skills" / "fleet" / "SKILL.md").read_text()
    options = [*EVERYWHERE, *(option for command in COMMANDS.values() for option in command.options)]
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", skill)) <= {flag for option in options for flag in option.flags}
    named = re.findall(r"[`(]sub-claude (?:-v \w+ )?([a-z]+)( [a-z]+)?", skill)
    assert named and [first for first, second in named if not {first, first + second} & COMMANDS.keys()] == []


def test_the_skills_task_file_is_valid(tmp_path):
    skill = (plugin.BUNDLED / "skills" / "fleet" / "SKILL.md").read_text()
    (path := tmp_path / "tasks.toml").write_text(textwrap.dedent(re.search("```toml\n(.*?)```", skill, re.DOTALL)[1]))
    assert [task.name for task in read_tasks(str(path))] == ["parser", "docs"]
