"""A wait ends at the true end of the turn, and never hangs on a failure."""

import pytest

from helpers import answer, bash, finished_job, follow_up, hook, is_running, pid_in, prompts_seen, rules, user_settings

AGENT = {"tool": "Agent", "input": {"description": "d", "prompt": "subtask", "subagent_type": "general-purpose"}}


def test_a_background_subagent_is_waited_for(fleet):
    main = {"prompt": "delegate", "steps": [AGENT, {"text": "launched"}, {"text": "the real answer"}]}
    fleet.scenario(rules(main, {"prompt": "subtask", "gate": "sub", "text": "from the subagent"}))
    job = fleet.run("start", "delegate")
    fleet.wait_until(lambda: "launched" in fleet.run("capture", job, "-v", "conversation"))
    assert fleet.cli("wait", job, "--timeout", "0.5").returncode == 124
    fleet.api.open_gate("sub")
    assert answer(fleet, job) == "the real answer"
    assert [event["event"] for event in fleet.json("events")].count("finished") == 1


def test_a_server_left_running_does_not_hang_the_wait_or_change_the_answer(fleet):
    server = "echo $$ > pid; while [ ! -e quit ]; do sleep 0.05; done"
    rule = bash("serve", server, then="serving", run_in_background=True, description="dev server")
    rule["steps"].append({"text": "the server has ended"})
    fleet.scenario(rules(rule))
    done = fleet.cli("start", "serve", "--block", "-v", "response", "--allowed-tools", "Bash")
    assert done.stdout == "serving\n"
    assert "dev server" in done.stderr
    job = done.stderr[:8]
    assert is_running(pid_in(fleet, fleet.project / "pid"))
    (fleet.project / "quit").touch()
    fleet.wait_until(lambda: "the server has ended" in fleet.run("capture", job, "-v", "full"))
    assert fleet.run("result", job, "-v", "response") == "serving"
    assert follow_up(fleet, job, "next") == "You said: next"


def test_background_work_does_not_reach_the_slots_next_job(fleet):
    fleet.scenario(rules(bash("serve", "echo $$ > pid; sleep 600", run_in_background=True)))
    fleet.run("pool", "init", "--size", "1", "--allowed-tools", "Bash")
    job = finished_job(fleet, "serve")
    server = pid_in(fleet, fleet.project / "pid")
    assert follow_up(fleet, job, "still there?") == "You said: still there?"
    assert is_running(server)
    assert fleet.ask("next") == "You said: next"
    fleet.wait_until(lambda: not is_running(server))


def test_a_users_blocking_stop_hook_prolongs_the_turn(fleet):
    user_settings(fleet, hooks=hook("Stop", "[ -e once ] || { touch once; sleep 0.3; echo go on >&2; exit 2; }"))
    fleet.scenario(rules({"steps": [{"text": "too early"}, {"text": "really done"}]}))
    assert fleet.ask("work") == "really done"


def test_a_users_hook_that_refuses_the_prompt_is_an_error_and_leaves_no_text(fleet):
    user_settings(fleet, hooks=hook("UserPromptSubmit", "if grep -q forbidden; then echo not that >&2; exit 2; fi"))
    done = fleet.cli("start", "forbidden", "--block")
    assert (done.returncode, done.stdout) == (1, "")
    assert "not that" in done.stderr
    assert follow_up(fleet, done.stderr[:8], "allowed") == "You said: allowed"


def test_compaction_stays_inside_the_turn(fleet):
    steps = [{"tool": "Bash", "input": {"command": "true"}, "input_tokens": 990_000}, {"text": "after compaction"}]
    fleet.scenario(rules({"prompt": "work", "steps": steps}))
    job = finished_job(fleet, "warm up", "--allowed-tools", "Bash")
    assert follow_up(fleet, job, "work") == "after compaction"
    assert any(request.kind == "compaction" for request in fleet.api.side_requests)


@pytest.mark.fake_only
@pytest.mark.parametrize(
    "habit",
    [{"transcript_lag": 1.5}, {"message_display_lag": 0.4}, {"misleading_footer": True}, {"flood": 5_000_000}],
    ids=str,
)
def test_the_answer_is_this_turns_whatever_lags_or_misleads(fleet, habit):
    steps = [{"text": "reading", "tool": "Bash", "input": {"command": "true"}}, {"delay": 0.5, "text": ["T", "WO"]}]
    fleet.scenario(rules({"prompt": "one", "text": "ONE"}, {"prompt": "two", "steps": steps}, **habit))
    job = finished_job(fleet, "one", "--allowed-tools", "Bash")
    assert follow_up(fleet, job, "two") == "TWO"


@pytest.mark.parametrize(
    ("failure", "reason"),
    [("billing", "Credit balance"), ("bad_request", "400"), ("server_error", "500"), ("auth", "claude auth login")],
)
def test_an_api_error_is_exit_1_and_the_job_can_go_on(fleet, failure, reason):
    fleet.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    fleet.scenario(rules({"prompt": "fail$", "fail": failure}))
    job = finished_job(fleet, "fine")
    done = fleet.cli("followup", job, "fail", "--block", "-v", "response")
    assert (done.returncode, done.stdout) == (1, "")
    assert reason in done.stderr
    assert (fleet.job(job)["state"], fleet.job(job)["response"]) == ("error", None)
    assert follow_up(fleet, job, "again").endswith("again")
    assert fleet.api.requests[-1].history[0] == "fine"


@pytest.mark.fake_only
def test_a_missing_or_old_claude_is_named_at_once(fleet):
    missing = fleet.cli("start", "x", SUB_CLAUDE_BIN="no-such-claude")
    assert (missing.returncode, missing.stdout) == (1, "")
    assert "no-such-claude is not on PATH" in missing.stderr
    fleet.scenario(rules(version="2.1.200"))
    old = fleet.cli("pool", "init")
    assert (old.returncode, "2.1.200, and 2.1.295 is needed" in old.stderr) == (1, True)


def test_a_signed_out_claude_is_named(fleet):
    fleet.scenario(rules(signed_out=True))
    done = fleet.cli("start", "x", "--block", ANTHROPIC_AUTH_TOKEN="")
    assert (done.returncode, "not signed in" in done.stderr) == (1, True)


def test_a_claude_that_was_never_set_up_is_named(fleet):
    fleet.scenario(rules(dialogs=["onboarding"]))
    (fleet.home / ".claude.json").unlink()
    done = fleet.cli("start", "x", "--block")
    assert (done.returncode, "not set up" in done.stderr) == (1, True)


def test_hooks_that_the_user_has_turned_off_are_reported_and_not_overruled(fleet):
    user_settings(fleet, disableAllHooks=True)
    done = fleet.cli("start", "x", "--block")
    assert (done.returncode, "disableAllHooks" in done.stderr) == (1, True)
    assert prompts_seen(fleet) == []


@pytest.mark.real_only
def test_hooks_work_behind_a_proxy_and_with_the_title_turned_off(fleet):
    user_settings(fleet, env={"CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1"})
    # The fake API stands in for the proxy too: a hook sent through it would be lost.
    assert (
        fleet.ask(
            "hi",
            HTTP_PROXY=fleet.api.url,
            NO_PROXY="localhost",
            ANTHROPIC_BASE_URL=fleet.api.url.replace("127.0.0.1", "localhost"),
        )
        == "You said: hi"
    )
