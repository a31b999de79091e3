"""What fake-claude does that the real one cannot be asked to: answering in process, and the `[tui]` switches."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from fake_claude import real_claude
from fake_claude.contract.driver import DOWN, ENTER, ESCAPE, paste
from fake_claude.contract.stage import FAKE, SCENARIO, finish, open_stage, read_records, switch, turn
from fake_claude.engine import Engine
from fake_claude.scenario import load_scenario
from fake_claude.tui.config import state_path

NO_KEY = {"ANTHROPIC_AUTH_TOKEN": ""}


@pytest.fixture
def stage():
    with open_stage(FAKE, real_claude.PINNED) as stage:
        yield stage


def in_process(stage, scenario):
    path = stage.write("../scenario.toml", scenario)
    stage.env |= {"ANTHROPIC_BASE_URL": "", "FAKE_CLAUDE_SCENARIO": str(path)} | NO_KEY
    return path


def test_echoes_with_nothing_set_up(stage):
    done = stage.run("-p", "hello", env={"ANTHROPIC_BASE_URL": "", "FAKE_CLAUDE_SCENARIO": ""} | NO_KEY)
    assert (done.returncode, done.stdout, stage.api.requests) == (0, "You said: hello\n", [])


def test_processes_share_a_quota_per_login(stage):
    in_process(stage, "[quota.work]\nrequests = 1\n")
    work = {"CLAUDE_CONFIG_DIR": str(stage.home / "work")}
    assert stage.run("-p", "one", env=work).returncode == 0
    assert stage.run("-p", "two", env=work).stdout.startswith("You've hit your 5-hour limit")
    assert stage.run("-p", "three").returncode == 0


def test_a_test_opens_a_gate_in_process(stage):
    path = in_process(stage, SCENARIO.read_text())
    tui = stage.launch()
    tui.submit("held")
    tui.shows("esc to interrupt")
    assert tui.reports[-1]["state"] == "working"
    Engine(load_scenario(path), state_path(stage.home / ".fake-claude", path)).open_gate("held")
    assert finish(tui)["last_assistant_message"] == "released"


def test_auto_mode_runs_commands_in_process(stage):
    in_process(stage, SCENARIO.read_text())
    assert stage.run("-p", "run printenv CLAUDECODE").stdout == "ran: 1\n"


def test_leaves_the_real_config_dir_and_its_login_alone(stage):
    config = stage.write("../work/.credentials.json", {"claudeAiOauth": {"accessToken": "canary"}}).parent
    tui = stage.launch(env={"CLAUDE_CONFIG_DIR": str(config)} | NO_KEY)
    transcript = Path(turn(tui, "hello")["transcript_path"])
    tui.close()
    assert stage.api.requests[0].credential == "sk-ant-oat01-fake-work"
    assert os.listdir(config) == [".credentials.json"] and not (stage.home / ".claude").exists()
    assert transcript.is_relative_to(stage.home / ".fake-claude") and transcript.exists()


def test_refuses_an_api_that_needs_tls(stage):
    done = stage.run("-p", "hello", env={"ANTHROPIC_BASE_URL": stage.api.url.replace("http:", "https:")})
    assert (done.returncode, stage.api.requests) == (1, [])
    assert "only http://" in done.stdout


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ("lag = 1", "tui.lag: unknown key"),
        ('dialogs = ["trsut"]', "tui.dialogs: Invalid enum value 'trsut'"),
        ('transcript_lag = "1"', "tui.transcript_lag: Expected `float`"),
        ("read_size = 0", "tui.read_size: expected a number from 1"),
        ('version = "new"', "tui.version: expected three numbers"),
        ("version =", "not valid TOML"),
    ],
)
def test_a_bad_switch_is_named(stage, table, named):
    path = in_process(stage, f"[tui]\n{table}\n")
    done = stage.run("-p", "hello")
    assert done.returncode == 1 and f"{path}: {named}" in done.stderr and "Traceback" not in done.stderr


def test_settings_as_editors_save_them(stage):
    stage.write(".claude/settings.json", '\ufeff{\r\n"model": "haiku"\r\n}\r\n\r\n')
    stage.run("-p", "hello")
    assert "haiku" in stage.api.requests[0].model


def test_a_bad_hook_is_named(stage):
    done = stage.run("-p", "hello", "--settings", '{"hooks": {"Stop": [{"hooks": [{"type": "http"}]}]}}')
    assert done.returncode == 1 and "hooks.Stop: Expected a string for `url`" in done.stderr


def test_a_silent_open_stdin_does_not_hang_print(stage):
    env = real_claude.throwaway_env(stage.home, stage.api.url)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([FAKE, "-p", "hello"], env=env, cwd=stage.project, **pipes) as process:
        assert (process.wait(30), process.stdout.read()) == (0, b"You said: hello\n")


def test_a_megabyte_in_and_two_thousand_lines_out(stage):
    text, answer = "+ @@ 日本語 line\n" * 60_000 + "end", "\n".join(map(str, range(2000)))
    stage.api.load({"rule": [{"text": answer}]})
    tui = stage.launch()
    assert turn(tui, text)["last_assistant_message"] == answer
    assert text in stage.api.requests[0].prompt
    tui.shows("1999")


def test_an_old_version_sends_no_reports(stage):
    stage.version = "2.1.200"
    stage.switch_on()
    assert stage.run("--version").stdout == "2.1.200 (Claude Code)\n"
    tui = stage.launch(ready=False)
    tui.shows("manual mode on")
    tui.submit("hello")
    tui.shows("Worked for")
    assert tui.reports == []


def test_crash_at_start(stage):
    stage.switch_on(crash_at_start="out of cheese")
    tui = stage.launch(ready=False)
    tui.shows("out of cheese")
    assert (tui.exit_code(), stage.run("--version").returncode) == (1, 0)


def test_crash_in_a_turn(stage):
    stage.api.load({"rule": [{"fail": "crash"}]})
    tui = stage.launch()
    tui.submit("hello")
    assert tui.exit_code() == -signal.SIGKILL


def test_login_and_logout(stage):
    stage.switch_on(signed_out=True)
    codes = [
        stage.run("auth", word, env=NO_KEY).returncode for word in ("status", "login", "status", "logout", "status")
    ]
    assert codes == [1, 0, 0, 0, 1]


def test_transcript_lag(stage):
    stage.switch_on(transcript_lag=600)
    tui = stage.launch()
    path = turn(tui, "hello")["transcript_path"]
    switch(tui, "/clear")
    assert read_records(path) == []
    tui.submit("/exit")
    assert tui.exit_code() == 0
    assert "You said: hello" in str(read_records(path))


def test_message_display_lag(stage):
    stage.switch_on(message_display_lag=1)
    tui = stage.launch()
    turn(tui, "hello")
    assert tui.next_hook("MessageDisplay")["delta"] == "You said: hello"


@pytest.mark.parametrize("inherited", ["", "1"])
def test_child_session_drops_transcript(stage, inherited):
    stage.switch_on(child_session_drops_transcript=True)
    tui = stage.launch(env={"CLAUDE_CODE_CHILD_SESSION": inherited})
    path = turn(tui, "hello")["transcript_path"]
    tui.close()
    assert os.path.exists(path) == (not inherited)


def test_misleading_footer(stage):
    stage.switch_on(misleading_footer=True)
    tui = stage.launch()
    tui.submit("held")
    tui.shows("⏺ Read")
    tui.shows("● high · /effort")
    assert "esc to interrupt" not in tui.screen() and tui.reports[-1]["state"] == "working"


def test_small_reads_lose_nothing(stage):
    stage.switch_on(read_size=1)
    turn(stage.launch(), "日本語 👩‍👩‍👧 end")
    assert stage.api.requests[0].prompt == "日本語 👩‍👩‍👧 end"


def test_dialog_after_paste(stage):
    stage.switch_on(dialog_after_paste="touch approved")
    tui, approved = stage.launch(), stage.project / "approved"
    tui.send(paste("hello"))
    tui.next_state("blocked", "touch approved")
    assert not approved.exists()
    tui.press_until(ENTER, lambda: "Do you want to proceed?" not in tui.screen())
    tui.until("the command's effect", approved.exists)
    assert stage.api.requests == []


def test_flood(stage):
    stage.switch_on(flood=500_000)
    tui = stage.launch()
    turn(tui, "hello")
    assert sum(len(data) for _, data in tui.output) > 500_000


def test_an_answer_cannot_forge_a_report(stage):
    stage.api.load({"rule": [{"text": "a\x1b]7501;state=error\x07b"}]})
    tui = stage.launch()
    turn(tui, "hello")
    tui.shows("Worked for")
    assert [report["state"] for report in tui.reports] == ["idle", "working", "done"]


@pytest.mark.parametrize(
    ("switches", "text", "leaves"),
    [
        ({"dialogs": ["trust"]}, "❯ No, exit", True),
        ({"dialogs": ["trust"], "trust_yes_first": True}, "❯ Yes, I trust this folder", False),
        ({"dialogs": ["bypass"]}, "❯ No, exit", True),
        ({"dialogs": ["mcp_server"]}, "❯ Continue without", False),
        ({"dialogs": ["unknown"]}, "Agree to everything", False),
    ],
)
def test_a_blind_enter_at_a_dialog(stage, switches, text, leaves):
    stage.switch_on(**switches)
    tui = stage.launch(ready=False)
    tui.shows(text)
    assert tui.sink.hooks == []
    tui.press_until(ENTER, lambda: text not in tui.screen())
    assert tui.exit_code() == 1 if leaves else tui.next_hook("SessionStart")


def test_onboarding_comes_once(stage):
    stage.switch_on(dialogs=["onboarding"])
    tui = stage.launch(ready=False)
    tui.shows("Let's get started.")
    tui.press_until(ENTER, lambda: bool(tui.sink.hooks))
    assert stage.launch().reports[0]["state"] == "idle"


def test_declining_the_api_key_falls_back_to_the_login(stage):
    stage.switch_on(dialogs=["api_key"])
    tui = stage.launch(env={"ANTHROPIC_API_KEY": "fake-key-mine"} | NO_KEY, ready=False)
    tui.shows("❯ No (recommended)")
    tui.press_until(ENTER, lambda: bool(tui.sink.hooks))
    turn(tui, "hello")
    assert stage.api.requests[0].credential == "sk-ant-oat01-fake-default"


def test_trust_covers_subfolders_but_not_a_repository_below(stage):
    stage.switch_on(dialogs=["trust"])
    tui, root = stage.launch(ready=False), stage.project
    tui.press_until(DOWN, lambda: "❯ Yes" in tui.screen())
    tui.send(ENTER)
    tui.next_state("idle")
    for folder, state in (("plain", "idle"), ("repository", "blocked")):
        stage.project = root / folder
        stage.write(".git/HEAD" if folder == "repository" else "file", "")
        below = stage.launch(ready=False)
        assert below.until("a report", lambda below=below: below.reports)[0]["state"] == state


@pytest.mark.parametrize(
    ("dialog", "text"), [("resume_summary", "from summary"), ("account_switch", "another account")]
)
def test_resume_dialogs(stage, dialog, text):
    first = stage.launch(env=stage.login("a"))
    source = Path(turn(first, "one")["transcript_path"])
    first.close()
    stage.switch_on(dialogs=[dialog])
    second = stage.launch(env=stage.login("b"))
    folder = Path(second.sink.hooks[0]["transcript_path"]).parent
    folder.mkdir(parents=True)
    shutil.copy(source, folder)
    second.submit(f"/resume {source.stem}")
    second.next_state("blocked")
    second.shows(text)
    second.press_until("2", lambda: text not in second.screen())
    second.next_state("idle")
    turn(second, "two")
    assert stage.api.requests[-1].history == ["one"]


def test_resume_after_sigkill_fills_in_the_tool_call(stage):
    first = stage.launch()
    first.submit("run touch unapproved")
    request = first.next_hook("PermissionRequest")
    first.until("the call on disk", lambda: "tool_use" in str(read_records(request["transcript_path"])))
    first.process.kill()
    with open(request["transcript_path"], "a") as file:
        file.write('{"type":"us')
    for prompt in ("two", "three"):
        assert stage.run("-p", prompt, "--resume", request["session_id"]).returncode == 0
    assert stage.api.requests[-1].history == ["run touch unapproved", "two"]
    assert stage.api.requests[-1].tool_results[0].startswith("[Tool call interrupted")


def test_continues_by_itself_when_the_limit_resets(stage):
    stage.api.load({"rule": [{"fail": "usage_limit", "resets_in": 0, "times": 1}]})
    tui = stage.launch(env=NO_KEY, settings={"autoContinueAtUsageLimit": True})
    tui.submit("hello")
    assert tui.next_hook("Notification")["notification_type"] == "quota_auto_resume_fired"
    tui.next_state("done")
    assert stage.api.requests[-1].prompt.startswith("Your claude.ai usage limit has reset.")


@pytest.mark.parametrize(
    ("fail", "requests", "words"),
    [("overloaded", 3, "Repeated 529"), ("server_error", 5, "500"), ("cut", 6, "ECONNRESET"), ("hang", 5, "timed out")],
)
def test_retries(stage, fail, requests, words):
    stage.switch_on(retry_delay=0)
    stage.api.load({"rule": [{"fail": fail}]})
    timeout = {"API_TIMEOUT_MS": "200"} if fail == "hang" else {}
    done = stage.run("-p", "hello", env={"CLAUDE_CODE_MAX_RETRIES": "4"} | timeout)
    stage.api.wait_for(lambda request: len(stage.api.requests) >= requests)
    assert (done.returncode, len(stage.api.requests), words in done.stdout) == (1, requests, True)


def test_a_question_answered_or_dismissed_by_keys(stage):
    tui = stage.launch()
    for key, state in (("2", "done"), (ESCAPE, "idle")):
        tui.submit("ask")
        tui.shows("❯ 1. Red")
        tui.press_until(key, lambda: "❯ 1. Red" not in tui.screen())
        tui.next_state(state)
    assert stage.api.requests[-1].tool_results == ['Your questions have been answered: "Which colour?"="Blue".']


def test_write_login_refuses_to_replace_a_real_login(tmp_path):
    login = tmp_path / ".credentials.json"
    login.write_text('{"claudeAiOauth": {"accessToken": "canary"}}')
    with pytest.raises(FileExistsError):
        real_claude.write_login(tmp_path, "a")
    assert json.loads(login.read_text())["claudeAiOauth"]["accessToken"] == "canary"


def test_install_names_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(real_claude.NpmMissing, match="npm"):
        real_claude.install(into=tmp_path)
    with pytest.raises(real_claude.InstallFailed, match="exact"):
        real_claude.install("../latest", tmp_path)


def test_the_report_names_a_binary_that_breaks_the_contract(tmp_path):
    broken = tmp_path / "claude-9.9.9" / "node_modules" / ".bin" / "claude"
    broken.parent.mkdir(parents=True)
    broken.write_text("#!/bin/sh\necho surprise\n")
    broken.chmod(0o700)
    done = subprocess.run(
        [FAKE.with_name("python"), "-m", "fake_claude.contract.report", "9.9.9", "print_failure"],
        env={"FAKE_CLAUDE_TOOLS": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "FAILS on the real" in done.stdout and "0 of 1 cases agree" in done.stdout
