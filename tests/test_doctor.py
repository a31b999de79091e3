"""doctor."""

import json
import os
import signal

import psutil
import pytest

from helpers import rules, user_settings


def examine(fleet, **keywords):
    """The problems by check, and every finding."""
    done = fleet.cli("doctor", "--json", **keywords)
    found = {(f["profile"], f["check"]): f for f in map(json.loads, done.stdout.splitlines())}
    problems = {key: f"{f['detail']} -> {f['fix']}" for key, f in found.items() if f["status"] == "problem"}
    assert done.returncode == bool(problems), done.stderr
    assert all(f["fix"] for f in found.values() if f["status"] in ("problem", "warning"))
    assert "Traceback" not in done.stderr
    return problems, found


def test_a_sound_set_up_passes_with_no_request_and_nothing_left_running(fleet):
    fleet.add_profiles("api")
    fleet.add_profiles("team", subscription=True)
    fleet.run("daemon", "stop")
    problems, found = examine(fleet)
    assert problems == {}
    passed = {key for key, finding in found.items() if finding["status"] == "ok"}
    assert passed >= {(who, check) for who in (None, "api", "team") for check in ("sign-in", "trust", "hooks")}
    assert "version 2." in found[None, "binary"]["detail"]
    assert found[None, "keyring"]["status"] == "warning"
    assert fleet.api.requests == fleet.api.side_requests == []
    assert fleet.json("daemon", "status")[0]["running"] is False
    assert [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(fleet.project)] == []


def test_an_untrusted_folder_is_named_and_stays_untrusted(fleet):
    fleet.scenario(rules(dialogs=["trust"]))
    (elsewhere := fleet.root / "elsewhere").mkdir()
    problems, found = examine(fleet, cwd=elsewhere)
    assert list(problems) == [(None, "trust")] and "--trust" in problems[None, "trust"]
    assert found[None, "hooks"]["status"] == "skipped"
    assert fleet.cli("start", "hi", "--block", cwd=elsewhere).returncode == 3


def test_signed_out_accounts_a_missing_key_and_hooks_that_are_off(fleet):
    fleet.scenario(rules(signed_out=True))
    fleet.run("profile", "add", "new", "--env", f"ANTHROPIC_BASE_URL={fleet.api.url}")
    fleet.run("profile", "add", "keyless", "--api", "--base-url", fleet.api.url, "--key-env", "NO_SUCH_KEY")
    user_settings(fleet, disableAllHooks=True)
    problems, _ = examine(fleet, ANTHROPIC_AUTH_TOKEN="")
    assert "claude auth login" in problems[None, "sign-in"]
    assert "sub-claude profile login new" in problems["new", "sign-in"]
    assert "$NO_SUCH_KEY" in problems["keyless", "sign-in"]
    assert "disableAllHooks" in problems[None, "hooks"]


@pytest.mark.real_only
def test_the_fix_for_an_allow_list_of_hook_urls_works(fleet):
    user_settings(fleet, allowedHttpHookUrls=["https://hooks.example.com/*"])
    fix = examine(fleet)[0][None, "hooks"]
    user_settings(fleet, allowedHttpHookUrls=["https://hooks.example.com/*", fix.split('"')[1]])
    assert examine(fleet)[0] == {}
    assert fleet.ask("hi") == "You said: hi"


@pytest.mark.real_only
def test_a_claude_that_was_never_set_up(fleet):
    (fleet.home / ".claude.json").unlink()
    assert "run `claude` here once" in examine(fleet)[0][None, "start-up"]


@pytest.mark.fake_only
@pytest.mark.parametrize(
    ("tui", "env", "check", "words"),
    [
        ({}, {"SUB_CLAUDE_BIN": "no-such-claude"}, "binary", "npm install"),
        ({"version": "2.1.200"}, {}, "binary", "claude update"),
        ({"crash_at_start": "libfoo is missing"}, {}, "start-up", "libfoo is missing"),
        ({}, {"SUB_CLAUDE_STATE_DIR": "/dev/null/state"}, "daemon", "SUB_CLAUDE_STATE_DIR"),
    ],
)
def test_each_problem_comes_with_its_fix(fleet, tui, env, check, words):
    fleet.scenario(rules(**tui))
    problems, _ = examine(fleet, **env)
    assert list(problems) == [(None, check)] and words in problems[None, check]


@pytest.mark.fake_only
def test_a_bad_config_and_a_hung_daemon_hide_no_other_check(fleet):
    fleet.run("list")
    pid = fleet.json("daemon", "status")[0]["pid"]
    (fleet.home / ".sub-claude" / "config.toml").write_text("[fleet]\nmax-usag = 3\n")
    os.kill(pid, signal.SIGSTOP)
    try:
        done = fleet.cli("doctor")
    finally:
        os.kill(pid, signal.SIGCONT)
    assert done.returncode == 1 and "2 problems" in done.stderr
    assert all(words in done.stdout for words in ("max-usag", "no answer in 5 s", "fix: ", "ok       hooks"))


@pytest.mark.fake_only
def test_a_profile_whose_key_was_refused(fleet):
    fleet.add_profiles("a")
    fleet.scenario(rules({"fail": "billing"}))
    assert fleet.cli("start", "hi", "--block", "--profile", "a").returncode == 3
    assert "balance" in examine(fleet)[0]["a", "quota"]
