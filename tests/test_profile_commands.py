"""The profile and fleet commands."""

import json
import signal

import pexpect
import psutil
import pytest

from fake_claude import real_claude
from helpers import HELD, answer, bash, finished_job, is_running, pids, rules, start_held


def listed(fleet, name):
    return next(profile for profile in fleet.json("profile", "list") if profile["name"] == name)


def config_file(fleet):
    return fleet.home / ".sub-claude/config.toml"


def on_terminal(fleet, *arguments):
    return pexpect.spawn(
        fleet.executable, list(arguments), cwd=fleet.project, env=fleet.env, encoding="utf-8", dimensions=(40, 120)
    )


def finish(terminal):
    terminal.expect(pexpect.EOF)
    terminal.close()
    return terminal.exitstatus


def test_a_profile_has_its_own_defaults_and_they_can_change(fleet):
    fleet.add_profiles("a")
    fleet.scenario(rules(bash("colour", "printenv COLOUR", "{model} {tool_result}")))
    settings = ["--model", "my-model", "--tools", "Bash", "--allowed-tools", "Bash", "--env", "COLOUR=red"]
    fleet.run("profile", "set", "a", *settings)
    assert fleet.ask("colour", "--profile", "a") == "my-model red"
    assert {"Bash", "Read", "Edit"} & {tool["name"] for tool in fleet.api.requests[-1].body["tools"]} == {"Bash"}
    fleet.run("profile", "set", "a", "--unset", "model", "--env", "COLOUR=blue", "--max-jobs", "2")
    model, colour = fleet.ask("colour", "--profile", "a").split()
    assert model.startswith("claude-") and colour == "blue"
    assert listed(fleet, "a")["max_jobs"] == 2


@pytest.mark.fake_only
def test_bad_input_names_its_cause_and_changes_nothing(fleet):
    fleet.add_profiles("a")
    fleet.add_profiles("s", subscription=True)
    (fleet.home / ".sub-claude/profiles/stray").mkdir()
    api = f"--api --base-url {fleet.api.url}"
    cases = {
        "profile add a": "already",
        "profile add A": "only in case",
        "profile add ../up": "no profile name",
        "profile add auto": "lets the fleet choose",
        "profile add stray": "we did not make it",
        "profile add b --config-dir missing": "not a directory",
        "profile add b --config-dir=": "takes a path",
        "profile add b --api": "--base-url",
        "profile add b --api --base-url example.com --key-env K": "http or https URL",
        f"profile add b {api}": "no terminal",
        f"profile add b {api} --key-stdin": "holds no key",
        f"profile add b {api} --key-stdin --key-env K": "only one",
        "profile add b --env CLAUDE_CONFIG_DIR=/x": "config-dir",
        "profile add b --model \udcff": "UTF-8",
        "profile set a": "nothing to change",
        "profile set a --unset colour": "--unset takes",
        "profile set a --unset key-command": "no key",
        "profile set s --key-env K": "another kind",
        "profile set ghost --model m": "no profile 'ghost'",
        "profile login ghost": "no profile 'ghost'",
        "profile run ghost": "no profile 'ghost'",
        "profile main ghost": "no profile 'ghost'",
        "fleet set colour red": "one of main, workers",
        "fleet set workers a,ghost": "no profile 'ghost'",
        "fleet set max-usage 101": "percentage",
        "fleet set max-usage nan": "percentage",
        "fleet set handover": "a value or --remove",
        "fleet set rule use a for tests": "fleet set guidance",
        "fleet set rule --tag t --remove": "no rule for t",
        "fleet set guidance 1 --remove": "no guidance 1",
    }
    before = config_file(fleet).read_text()
    for command, cause in cases.items():
        done = fleet.cli(*command.split())
        assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr, (command, done.stderr)
    assert config_file(fleet).read_text() == before
    assert {path.name for path in (fleet.home / ".sub-claude/profiles").iterdir()} == {"a", "s", "stray"}


@pytest.mark.fake_only
def test_a_base_url_that_names_the_api_version_gets_a_caution(fleet):
    done = fleet.cli("profile", "add", "a", "--api", "--base-url", f"{fleet.api.url}/v1/", "--key-command", "echo k")
    assert (done.returncode, "will call /v1/v1/messages" in done.stderr) == (0, True)


@pytest.mark.fake_only
def test_a_worker_can_look_and_cannot_change(fleet):
    fleet.add_profiles("a", "b")
    attempts = ["add c", "set a --model m", "remove b --yes", "login b", "main b", "run b -- -p hi", "import"]
    commands = [*(f"profile {attempt}" for attempt in attempts), "fleet set workers b", "--json profile list"]
    fleet.scenario(rules(bash("try", "; ".join(f"sub-claude {command}; echo exit=$?" for command in commands))))
    before = config_file(fleet).read_text()
    said = fleet.ask("try", "--profile", "a", "--allowed-tools", "Bash")
    assert (said.count("exit=4"), said.count("exit=0")) == (8, 1), said
    assert "fake-key" not in said
    assert config_file(fleet).read_text() == before


@pytest.mark.fake_only
def test_a_key_is_asked_for_without_echo(fleet):
    for command, key in ((["add", "a", "--api", "--base-url", fleet.api.url], "first"), (["login", "a"], "second")):
        with on_terminal(fleet, "profile", *command) as terminal:
            terminal.expect("API key for a.*: ")
            terminal.sendline(f"fake-key-{key}")
            assert finish(terminal) == 0
            assert "fake-key" not in terminal.before
        fleet.ask("hello", "--profile", "a")
        assert fleet.api.requests[-1].profile == key


def test_a_new_key_mends_a_profile_and_ends_its_old_processes(fleet):
    fleet.scenario(rules({"profile": "old", "prompt": "later", "fail": "billing"}))
    fleet.run("profile", "add", "a", "--api", "--base-url", fleet.api.url, "--key-stdin", stdin="fake-key-old")
    fleet.run("pool", "init", "--size", "2", "--profile", "a")
    old = pids(fleet)
    job = fleet.run("start", "later")
    assert fleet.cli("wait", job).returncode == 3
    assert listed(fleet, "a")["state"] == "out"
    assert "sub-claude profile login a" in fleet.run("profile", "list")

    fleet.run("profile", "set", "a", "--key-stdin", stdin="fake-key-new")
    answer(fleet, job)
    assert fleet.api.requests[-1].profile == "new"
    assert listed(fleet, "a")["state"] == "ready"
    fleet.wait_until(lambda: not any(map(is_running, old)))


@pytest.mark.fake_only
def test_login_lets_a_waiting_job_run_and_warns_of_one_account_twice(fleet):
    fleet.scenario(rules(signed_out=["a"]))
    fleet.add_profiles("a", "b", subscription=True)
    job = fleet.run("start", "hello", "--profile", "a")
    assert fleet.cli("wait", job).returncode == 3
    done = fleet.cli("profile", "login", "a")
    assert done.stdout == "profile a is ready (a@example.com)\n"
    assert "private browser window" in done.stderr and "same account" not in done.stderr
    answer(fleet, job)

    real_claude.write_login(fleet.home / ".sub-claude/profiles/b", "a")
    assert "b is the same account (a@example.com) as profile a" in fleet.cli("profile", "login", "b").stderr


def test_a_profile_that_never_signed_in_does_not_borrow_the_users_sign_in(fleet):
    fleet.scenario(rules(signed_out=["a"]))
    real_claude.write_login(fleet.home / ".claude", "me")
    fleet.run("profile", "add", "a", "--env", f"ANTHROPIC_BASE_URL={fleet.api.url}")
    done = fleet.cli("start", "hello", "--block", "--profile", "a")
    assert done.returncode == 3 and "sub-claude profile login a" in done.stderr
    assert fleet.api.requests == []


@pytest.mark.real_only
def test_login_starts_claude_codes_own_sign_in(fleet):
    """It prints a link and waits, without connecting to anything."""
    fleet.run("profile", "add", "a")
    fleet.env["BROWSER"] = "true"
    with on_terminal(fleet, "profile", "login", "a") as terminal:
        terminal.expect("private browser window")
        terminal.expect("oauth/authorize")
        terminal.sendintr()
        assert finish(terminal) != 0
    assert listed(fleet, "a")["email"] is None


def test_list_shows_usage_and_says_what_is_unknown(fleet):
    windows = [{"requests": 4}, {"requests": 10, "window": "seven_day", "resets_in": 300_000}]
    opus = {"requests": 0, "window": "seven_day_opus", "model": "opus"}
    fleet.scenario({"quota": {"used": windows, "no-opus": opus}})
    fleet.add_profiles("used", "unused", "no-opus", subscription=True)
    fleet.add_profiles("paid")
    fleet.run("pool", "init", "--size", "1", "--profile", "used")
    for name in ("used", "paid"):
        fleet.ask("hello", "--profile", name)
        fleet.wait_until(
            lambda name=name: (seen := listed(fleet, name))["cost_usd"] or seen["usage"]["five_hour"]["resets_at"]
        )
    assert fleet.cli("start", "hello", "--block", "--profile", "no-opus", "--model", "opus").returncode == 75

    usage = listed(fleet, "used")["usage"]
    assert (usage["five_hour"]["used_percent"], usage["seven_day"]["used_percent"]) == (25, 10)
    assert usage["five_hour"]["age_seconds"] >= 0
    assert listed(fleet, "unused")["usage"]["five_hour"] == dict.fromkeys(("used_percent", "resets_at", "age_seconds"))
    assert [rest["model"] for rest in listed(fleet, "no-opus")["rests"]] == ["opus"]
    lines = {line.split()[0]: line for line in fleet.run("profile", "list").splitlines()}
    assert "25%, resets " in lines["used"] and "10%, resets " in lines["used"]
    assert lines["unused"].count("unknown") == 2 and "%" not in lines["unused"]
    assert "$" in lines["paid"] and "opus jobs rest until" in lines["no-opus:"]
    with on_terminal(fleet, "profile", "list") as terminal:
        assert finish(terminal) == 0
        assert "25%" in terminal.before and "\x1b[" in terminal.before


def test_remove_asks_first_and_deletes_only_what_we_made(fleet):
    fleet.scenario(rules(HELD))
    fleet.add_profiles("a")
    real_claude.prepare_home(theirs := fleet.home / "theirs")
    fleet.run("profile", "add", "b", "--config-dir", theirs)
    fleet.run("fleet", "set", "workers", "a,b")
    ours = fleet.home / ".sub-claude/profiles/a"
    job = start_held(fleet, "hold", "--profile", "a")
    assert job in fleet.cli("profile", "remove", "a", "--yes").stderr
    fleet.api.open_gate("hold")
    answer(fleet, job)

    assert "--yes" in fleet.cli("profile", "remove", "a").stderr
    for reply, status in (("", 4), ("y", 0)):
        assert ours.exists()
        with on_terminal(fleet, "profile", "remove", "a") as terminal:
            terminal.expect_exact(f"deletes {ours}")
            terminal.sendline(reply)
            assert finish(terminal) == status
    assert fleet.json("fleet", "show")[0]["workers"] == ["b"]
    assert answer(fleet, job) == "released: hold"
    fleet.run("profile", "remove", "b", "--yes")
    assert fleet.json("profile", "list") == []
    fleet.run("daemon", "stop")
    assert not ours.exists() and (theirs / ".claude.json").exists()


@pytest.mark.fake_only
def test_removing_a_profile_never_frees_the_jobs_of_a_rule(fleet):
    fleet.add_profiles("a", "b")
    fleet.run("fleet", "set", "rule", "a,b", "--tag", "secret")
    fleet.run("profile", "main", "b")
    fleet.run("profile", "remove", "b", "--yes")
    refused = fleet.cli("profile", "remove", "a", "--yes")
    assert refused.returncode == 4 and "rule for secret" in refused.stderr
    [shown] = fleet.json("fleet", "show")
    assert (shown["main"], shown["rules"]) == (None, [{"tag": "secret", "directory": None, "profiles": ["a"]}])


def test_run_becomes_claude_and_its_key_goes_with_it(fleet):
    fleet.run("profile", "add", "a", "--api", "--base-url", fleet.api.url, "--key-env", "K", "--model", "mine")
    fleet.env["K"] = "fake-key-a"
    fleet.scenario(rules(bash("env", 'echo "[$K][$THEIRS]"', "{profile} {model} {tool_result}")))
    theirs = json.dumps({"env": {"THEIRS": "kept"}, "permissions": {"allow": ["Bash"], "defaultMode": "default"}})
    assert fleet.run("profile", "run", "a", "--", "--settings", theirs, "-p", "env") == "a mine [][kept]"
    assert fleet.run("profile", "run", "a", "--model", "other", "-p", "hello") == "You said: hello"
    assert fleet.api.requests[-1].model == "other"
    assert fleet.cli("profile", "run", "a", "--", "--no-such-flag").returncode == 1

    def keys():
        return list((fleet.home / "tmp").glob("sub-claude-run-*"))

    fleet.wait_until(lambda: not keys())
    with on_terminal(fleet, "profile", "run", "a") as terminal:
        terminal.expect("❯")
        assert "--model=mine" in psutil.Process(terminal.pid).cmdline() and keys()
        terminal.kill(signal.SIGKILL)
        finish(terminal)
    fleet.wait_until(lambda: not keys())


@pytest.mark.fake_only
def test_fleet_settings_rules_and_guidance(fleet):
    fleet.add_profiles("a", "b")
    config_file(fleet).write_text("\ufeff# mine\n" + config_file(fleet).read_text(), newline="\r\n")
    (fleet.root / "link").symlink_to(fleet.project)
    for command in (
        "workers a,b",
        "max-usage 75%",
        "retire auto",
        "handover fresh",
        "max-processes 4",
        "keep-days 7",
        "keep-days --remove",
        "rule a --tag gone",
        "rule a --directory .",
        f"rule b --directory {fleet.root}/link",
        "rule --tag gone --remove",
        "guidance dropped",
        "guidance reviews go to b",
        "guidance 1 --remove",
    ):
        fleet.run("fleet", "set", *command.split())
    assert fleet.json("fleet", "show")[0] == {
        "main": None,
        "workers": ["a", "b"],
        "max_usage": 75,
        "retire": "auto",
        "handover": "fresh",
        "max_processes": 4,
        "keep_days": 30,
        "rules": [{"tag": None, "directory": str(fleet.project), "profiles": ["b"]}],
        "guidance": ["reviews go to b"],
    }
    assert "reviews go to b (not enforced)" in fleet.run("fleet", "show")
    assert config_file(fleet).read_text().startswith("# mine\n")
    assert fleet.job(finished_job(fleet, "hello"))["profile"] == "b"
