"""Scenarios and cassettes as Claude Code itself meets them, and fake-claude in its place."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pexpect
import pytest
import yaml

from fake_claude import FakeApi, real_claude

CONTINUE = "Continue the task from where it was interrupted. Do not repeat work that is already complete."


@pytest.fixture
def real(install_claude):
    return install_claude()


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.real)])
def either(request):
    return request.getfixturevalue("real") if request.param == "real" else Path(sys.executable).with_name("fake-claude")


def run(claude, home, api, prompt, *, resume=None, profile="default", allow="Bash"):
    """The result object of `claude -p`."""
    env = real_claude.throwaway_env(home, api.url)
    env |= {"ANTHROPIC_AUTH_TOKEN": f"fake-key-{profile}", "CLAUDE_CODE_MAX_RETRIES": "1"}
    command = [claude, "-p", "--output-format", "json", "--permission-mode", "manual", "--allowedTools", allow]
    command += ["--resume", resume["session_id"]] if resume else []
    done = subprocess.run(command, input=prompt, env=env, cwd=home, capture_output=True, text=True, timeout=90)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("cassette", "prompt", "answer", "statuses"),
    [
        ("text", "Say hello", "Hello from the cassette.", {200}),
        ("tool-use", "Run the greeting", "The command printed: hello", {200}),
        ("overload", "Say hello", "Hello after the overload.", {529, 200}),
        ("sign-in-failed", "Say hello", "401", {401}),
    ],
)
def test_bundled_cassettes_replay(either, tmp_path, cassette, prompt, answer, statuses):
    with FakeApi(cassette=cassette) as api:
        assert answer in run(either, tmp_path, api, prompt)["result"]
    assert {request.status for request in api.requests} == statuses


def test_the_multi_turn_cassette_replays(either, tmp_path):
    with FakeApi(cassette="multi-turn") as api:
        first = run(either, tmp_path, api, "Remember the number 42")
        assert run(either, tmp_path, api, "What was the number?", resume=first)["result"] == "The number was 42."


def test_the_failover_cassette_replays(either, tmp_path):
    with FakeApi(cassette="failover") as api:
        limited = run(either, tmp_path, api, "Run the task", profile="a")
        finished = run(either, tmp_path, api, CONTINUE, resume=limited, profile="b")
    assert limited["is_error"]
    assert finished["result"] == "The task is finished: step one done."
    assert [(request.profile, request.status) for request in api.requests] == [("a", 200), ("a", 429), ("b", 200)]
    assert api.requests[-1].tool_results == ["step one done"]


def test_a_replayed_tool_acts_in_the_new_directory(either, tmp_path):
    old, new, tape = tmp_path / "old", tmp_path / "new", tmp_path / "tape.yaml"
    steps = [{"tool": "Write", "input": {"file_path": f"{old}/note.txt", "content": "hi"}}, {"text": "written"}]
    with FakeApi({"rule": [{"steps": steps}]}) as upstream, FakeApi(cassette=tape, record=upstream.url) as api:
        run(either, old, api, "Write the note", allow="Write")
    (old / "note.txt").unlink()
    with FakeApi(cassette=tape) as api:
        run(either, new, api, "Write the note", allow="Write")
    assert (new / "note.txt").read_text() == "hi"
    assert not (old / "note.txt").exists()


@pytest.mark.real
def test_a_turn_keeps_its_place_across_compaction_live_and_replayed(real, tmp_path):
    def echo(word):
        return {"tool": "Bash", "input": {"command": f"echo {word}"}}

    steps = [echo("one"), echo("two") | {"input_tokens": 995_000}, echo("three"), {"text": "after {tool_result}"}]
    scenario, tape = {"strict": True, "rule": [{"prompt": "^Work$", "steps": steps}]}, tmp_path / "tape.yaml"
    with FakeApi(scenario) as upstream, FakeApi(cassette=tape, record=upstream.url) as api:
        assert run(real, tmp_path / "live", api, "Work")["result"] == "after three"
    with FakeApi(cassette=tape) as replay:
        assert run(real, tmp_path / "replay", replay, "Work")["result"] == "after three"
    for server in (upstream, replay):
        assert [request.step for request in server.requests] == [0, 1, 2, 3]
        assert "compaction" in [request.kind for request in server.side_requests]


@pytest.mark.real
def test_quotas_show_in_the_status_line(real, tmp_path):
    config, shown = tmp_path / "config", tmp_path / "status.jsonl"
    real_claude.prepare_home(config, [tmp_path])
    real_claude.write_login(config, "a")
    shown.touch()
    settings = {"statusLine": {"type": "command", "command": "{ cat; echo; } | grep rate_limits >> status.jsonl"}}
    quotas = [{"requests": 4}, {"requests": 10, "used": 5, "window": "seven_day"}]
    with FakeApi({"quota": {"a": quotas}}) as api:
        env = real_claude.throwaway_env(tmp_path, api.url) | {"CLAUDE_CONFIG_DIR": str(config)}
        del env["ANTHROPIC_AUTH_TOKEN"]
        arguments = ["--permission-mode", "manual", "--settings", json.dumps(settings), "Look at the quota please"]
        with pexpect.spawn(str(real), arguments, env=env, cwd=tmp_path) as tui:
            deadline = time.monotonic() + 60
            while not (api.requests and 'used_percentage":25' in shown.read_text()) and time.monotonic() < deadline:
                tui.expect(pexpect.TIMEOUT, timeout=0.05)
    limits = json.loads(shown.read_text().splitlines()[-1])["rate_limits"]
    assert {window: usage["used_percentage"] for window, usage in limits.items()} == {"five_hour": 25, "seven_day": 60}
    assert [request.prompt for request in api.requests] == ["Look at the quota please"]


@pytest.mark.real
def test_outside_recordings_replay_to_claude(real, tmp_path):
    if not (folder := os.environ.get("OUTSIDE_CASSETTES")):
        pytest.skip("OUTSIDE_CASSETTES does not name a folder of vcrpy cassettes")
    paths = sorted(Path(folder).glob("*.yaml"))
    assert paths
    for path in paths:
        bodies = [json.loads(entry["request"]["body"]) for entry in yaml.safe_load(path.read_text())["interactions"]]
        prompt = bodies[0]["messages"][0]["content"][0]["text"]
        with FakeApi(cassette=path) as api:
            outcome = run(real, tmp_path, api, prompt)
            replayed = api.requests[: len(bodies)]
            last = httpx.post(f"{api.url}/v1/messages", json=bodies[-1] | {"stream": False}, trust_env=False).json()
        assert [(request.step, request.status) for request in replayed] == [(i, 200) for i in range(len(bodies))]
        if last["stop_reason"] == "tool_use":
            # The recording ends at a call, and Claude Code goes on with its result.
            assert api.requests[len(bodies)].conversation.tool_ids == [last["content"][-1]["id"]]
            assert "has no reply" in outcome["result"]
        else:
            assert outcome["result"] == last["content"][-1]["text"]
