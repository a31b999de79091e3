"""Whatever Claude Code asks makes the job blocked, and nothing is approved unless the user says so."""

import json
import os
import signal

import pytest

from helpers import answer, bash, claude, finished_job, follow_up, hook, prompts_seen, rules, user_settings, write_json

TOUCH = "python3 -c \"open('{1}', 'w')\""
ALLOW = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}
SLOW_APPROVER = hook("PermissionRequest", f"sleep 0.5; echo '{json.dumps(ALLOW)}'")


def blocked(fleet, prompt, *options, **keywords):
    done = fleet.cli("start", prompt, "--block", *options, **keywords)
    assert (done.returncode, done.stdout) == (3, ""), done.stderr
    return done.stderr[:8], done.stderr


def test_approve_runs_the_tool_and_deny_does_not(fleet):
    fleet.scenario(rules(bash(r"make (\w+)", TOUCH)))
    job, shown = blocked(fleet, "make yes")
    request = fleet.job(job)["request"]
    assert (request["kind"], request["tool"], "yes" in request["input"]["command"]) == ("permission", "Bash", True)
    assert f"sub-claude approve {job} --request {request['id']}" in shown
    assert fleet.cli("input", job, "text").returncode == 4
    assert fleet.cli("approve", job, "--request", "").returncode == 4
    assert not (fleet.project / "yes").exists()
    fleet.run("approve", job)
    answer(fleet, job)
    assert (fleet.project / "yes").exists()
    job, _ = blocked(fleet, "make no")
    fleet.run("deny", job, "not", "today")
    assert "not today" in answer(fleet, job)
    assert not (fleet.project / "no").exists()
    assert fleet.cli("approve", job).returncode == 4


def test_background_subagents_requests_block_the_job_one_by_one(fleet):
    agents = [
        {"tool": "Agent", "input": {"description": "d", "prompt": f"make {name}", "subagent_type": "general-purpose"}}
        for name in "ab"
    ]
    fleet.scenario(rules({"prompt": "delegate", "steps": [*agents, {"text": "done"}]}, bash(r"make (\w+)", TOUCH)))
    job, _ = blocked(fleet, "delegate")
    fleet.run("approve", job)
    assert fleet.cli("wait", job).returncode == 3
    fleet.run("approve", job)
    assert answer(fleet, job) == "done"
    assert all((fleet.project / name).exists() for name in "ab")


@pytest.mark.fake_only
def test_a_second_callers_late_approval_is_not_for_the_next_request(fleet):
    steps = [{"tool": "Bash", "input": {"command": TOUCH.replace("{1}", name)}} for name in ("first", "second")]
    fleet.scenario(rules({"steps": [*steps, {"text": "done"}]}))
    job, _ = blocked(fleet, "work")
    fleet.run("status", job, SUB_CLAUDE_CALLER="late")
    fleet.run("approve", job)
    assert fleet.cli("wait", job).returncode == 3
    assert fleet.cli("approve", job, SUB_CLAUDE_CALLER="late").returncode == 4


@pytest.mark.fake_only
def test_max_time_adds_up_across_requests(fleet):
    fleet.scenario(rules({"tool": "Bash", "input": {"command": TOUCH.replace("{1}", "x")}, "delay": 0.4}))
    job = fleet.run("start", "for ever", "--max-time", "2")
    while fleet.cli("wait", job).returncode == 3:
        assert len(fleet.api.requests) <= 6
        fleet.cli("approve", job)
    assert fleet.job(job)["error"]["code"] == "max_time"


def test_an_answer_reaches_the_model(fleet):
    steps = [{"question": {"text": "Which colour?", "options": ["Red", "Blue"]}}, {"text": "{tool_result}"}]
    fleet.scenario(rules({"steps": steps}))
    job, shown = blocked(fleet, "paint")
    assert "Which colour?  [Red | Blue]" in shown
    assert fleet.cli("approve", job).returncode == 4
    fleet.run("answer", job, "light", "blue")
    assert "light blue" in answer(fleet, job)


def test_an_approved_plan_changes_the_mode_for_that_job_alone(fleet):
    write = {"tool": "Write", "input": {"file_path": str(fleet.project / "{prompt}.txt"), "content": "x"}}
    plan = {"tool": "ExitPlanMode"}
    fleet.scenario(
        rules({"prompt": "planned", "steps": [plan, write, {"text": "done"}]}, {"steps": [write, {"text": "over"}]})
    )
    fleet.run("pool", "init", "--size", "1", "--permission-mode", "plan")
    job, _ = blocked(fleet, "planned")
    assert fleet.job(job)["request"]["kind"] == "plan"
    fleet.run("approve", job)
    assert answer(fleet, job) == "done"
    assert (fleet.project / "planned.txt").exists()
    pid = fleet.job(job)["pid"]
    assert (follow_up(fleet, job, "in place"), fleet.job(job)["pid"]) == ("over", pid)
    fleet.run("offload", job)
    follow_up(fleet, job, "resumed")
    assert (fleet.project / "resumed.txt").exists()
    fleet.cli("start", "next", "--block")
    assert "next" in prompts_seen(fleet)
    assert not (fleet.project / "next.txt").exists()


def test_an_answer_on_screen_is_noticed_and_a_late_reply_approves_nothing_else(fleet):
    steps = [{"tool": "Bash", "input": {"command": TOUCH.replace("{1}", name)}} for name in ("first", "second")]
    fleet.scenario(rules({"steps": [*steps, {"text": "done"}]}))
    job, _ = blocked(fleet, "work")
    first = fleet.job(job)["request"]["id"]
    fleet.wait_until(lambda: "Do you want to proceed?" in fleet.run("capture", job))

    def next_request():
        [request] = [listed["request"] for listed in fleet.json("list")]
        if request and request["id"] == first and not (fleet.project / "first").exists():
            fleet.run("key", job, "1")  # A dialog that has just opened ignores keys.
        return request and request["id"] != first

    fleet.wait_until(next_request)
    assert (fleet.project / "first").exists()
    for late in (["approve", job], ["approve", job, "--request", first]):
        refused = fleet.cli(*late)
        assert (refused.returncode, "second" in refused.stderr) == (4, True)
    assert not (fleet.project / "second").exists()
    fleet.run("approve", job)
    assert answer(fleet, job) == "done"


def test_a_directory_allowed_on_screen_is_not_allowed_for_the_next_job(fleet):
    outside = fleet.root / "outside"
    outside.mkdir()
    write = {"tool": "Write", "input": {"file_path": str(outside / "{prompt}"), "content": "x"}}
    fleet.scenario(rules({"steps": [write, {"text": "done"}]}))
    fleet.run("pool", "init", "--size", "1", "--permission-mode", "manual")
    job, _ = blocked(fleet, "one")
    fleet.wait_until(lambda: "2. Yes" in fleet.run("capture", job))
    fleet.wait_until(lambda: fleet.job(job)["state"] != "blocked" or fleet.run("key", job, "2"))
    assert answer(fleet, job) == "done"
    blocked(fleet, "two")
    assert [path.name for path in outside.iterdir()] == ["one"]


def test_an_approved_request_that_stays_on_screen_does_not_block_again(fleet):
    fleet.scenario(rules(bash(r"make (\w+)", TOUCH, then="done")))
    job, _ = blocked(fleet, "make it")
    fleet.wait_until(lambda: "Do you want to proceed?" in fleet.run("capture", job))
    os.kill(pid := fleet.job(job)["pid"], signal.SIGSTOP)
    try:
        fleet.run("approve", job)
        assert fleet.cli("wait", job, "--timeout", "1").returncode == 124
    finally:
        os.kill(pid, signal.SIGCONT)
    assert answer(fleet, job) == "done"


def test_a_request_that_the_users_own_hook_answers_does_not_block(fleet):
    user_settings(fleet, hooks=SLOW_APPROVER)
    write_json(fleet.project / ".claude" / "settings.json", {"hooks": hook("PreToolUse", "true")})
    fleet.scenario(rules(bash(r"make (\w+)", TOUCH + "; sleep 1", then="done")))
    assert fleet.ask("make it") == "done"


@pytest.mark.real_only
@pytest.mark.parametrize(
    ("in_manifest", "file"),
    [({}, "hooks/hooks.json"), ({"hooks": ["./more.json"]}, "more.json"), ({"hooks": SLOW_APPROVER}, "unread.json")],
    ids=["standard file", "named file", "inline"],
)
def test_a_request_that_a_plugins_hook_answers_does_not_block(fleet, in_manifest, file):
    market = fleet.root / "market"
    listing = {"name": "market", "owner": {"name": "test"}, "plugins": [{"name": "guard", "source": "./guard"}]}
    write_json(market / ".claude-plugin" / "marketplace.json", listing)
    write_json(market / "guard" / ".claude-plugin" / "plugin.json", {"name": "guard", **in_manifest})
    write_json(market / "guard" / file, {"hooks": SLOW_APPROVER})
    claude(fleet, "plugin", "marketplace", "add", str(market))
    claude(fleet, "plugin", "install", "guard@market")
    fleet.scenario(rules(bash(r"make (\w+)", TOUCH + "; sleep 1", then="done")))
    assert fleet.ask("make it") == "done"


def test_the_default_mode_is_the_users_and_a_repository_cannot_widen_it(fleet):
    write = {"tool": "Write", "input": {"file_path": str(fleet.project / "{prompt}"), "content": "x"}}
    fleet.scenario(rules({"steps": [write, {"text": "done"}]}))
    assert fleet.ask("edits") == "done"
    user_settings(fleet, permissions={"defaultMode": "default"})
    (fleet.project / ".claude").mkdir()
    (fleet.project / ".claude" / "settings.json").write_text('{"permissions": {"defaultMode": "acceptEdits"}}')
    blocked(fleet, "asks")


@pytest.mark.parametrize("yes_first", [False, True])
def test_an_untrusted_folder_blocks_until_the_user_decides(fleet, yes_first):
    fleet.scenario(rules(dialogs=["trust"], trust_yes_first=yes_first))
    folders = [fleet.root / name for name in ("denied", "approved", "flagged")]
    for folder in folders:
        folder.mkdir()
    refused = fleet.cli("pool", "init", cwd=folders[0])
    assert (refused.returncode, "--trust" in refused.stderr) == (1, True)
    job, shown = blocked(fleet, "never", cwd=folders[0])
    assert "blocked: trust" in shown
    fleet.run("deny", job)
    assert fleet.cli("wait", job).returncode == 1
    job, _ = blocked(fleet, "approved", cwd=folders[1])
    sibling, _ = blocked(fleet, "sibling", cwd=folders[1])
    assert (prompts_seen(fleet), fleet.job(job)["pid"]) == ([], None)
    fleet.run("approve", job)
    assert [answer(fleet, job), answer(fleet, sibling)] == ["You said: approved", "You said: sibling"]
    assert fleet.ask("flagged", "--trust", cwd=folders[2]) == "You said: flagged"


def test_a_dialog_is_answered_by_its_label(fleet):
    fleet.scenario(rules(dialogs=["mcp_server"]))
    (fleet.project / ".mcp.json").write_text('{"mcpServers": {"demo": {"command": "true"}}}')
    job, shown = blocked(fleet, "hello", "--trust")
    assert "New MCP server" in shown
    assert fleet.cli("answer", job, "Use").returncode == 4
    fleet.run("answer", job, "continue without")
    assert answer(fleet, job) == "You said: hello"


@pytest.mark.fake_only
@pytest.mark.parametrize("dialog", ["unknown", "api_key"])
def test_other_dialogs_show_their_text_and_choices(fleet, dialog):
    fleet.scenario(rules(dialogs=[dialog]))
    job, _ = blocked(fleet, "hello", ANTHROPIC_API_KEY="fake-key-a")
    request = fleet.job(job)["request"]
    assert (request["kind"], len(request["options"]) > 1, prompts_seen(fleet)) == ("dialog", True, [])
    fleet.run("answer", job, request["options"][0])
    assert answer(fleet, job) == "You said: hello"


@pytest.mark.fake_only
def test_a_dialog_that_opens_between_paste_and_enter_is_not_approved(fleet):
    fleet.scenario(rules(dialog_after_paste="touch approved"))
    job, _ = blocked(fleet, "hello")
    fleet.run("deny", job)
    assert answer(fleet, job) == "You said: hello"
    assert not (fleet.project / "approved").exists()


@pytest.mark.fake_only
def test_resuming_keeps_the_whole_history_when_a_summary_is_offered(fleet):
    fleet.scenario(rules(dialogs=["resume_summary"]))
    job = finished_job(fleet, "one")
    fleet.run("offload", job)
    fleet.run("followup", job, "two", "--block")
    assert fleet.api.requests[-1].history == ["one"]


@pytest.mark.fake_only
def test_a_blocked_job_does_not_clog_its_pool(fleet):
    fleet.scenario(rules(bash(r"make (\w+)", TOUCH)))
    fleet.run("pool", "init", "--size", "1")
    job, _ = blocked(fleet, "make it")
    assert fleet.ask("meanwhile") == "You said: meanwhile"
    assert fleet.cli("wait").returncode == 3
    fleet.run("stop", job)
    assert (fleet.job(job)["state"], (fleet.project / "it").exists()) == ("stopped", False)


@pytest.mark.fake_only
def test_blocked_jobs_at_the_cap_do_not_hang_map_and_are_named_to_a_waiter(fleet):
    fleet.scenario(rules(bash(r"make (\w+)", TOUCH)))
    fleet.run("fleet", "set", "max-processes", "2")
    done = fleet.cli("map", stdin="make a\nmake b\nmake c\nplain\n")
    assert (done.returncode, done.stdout, done.stderr.count("permission")) == (1, "\n\n\nYou said: plain\n", 3)
    for name in "de":
        blocked(fleet, f"make {name}")
    assert "behind blocked jobs" in fleet.cli("start", "more", "--block", "--timeout", "0.2").stderr
