"""`-p`, `auth status`, and launches that are refused."""

import json
import re

from fake_claude.contract.stage import Stage, same


def print_formats(stage: Stage) -> None:
    same(stage.run("-p", "hello", stdin="piped").stdout, "You said: hello\npiped\n")
    result = json.loads(stage.run("-p", "one", "--output-format", "json").stdout)
    stage.notes.append(
        {key: result[key] for key in ("type", "subtype", "is_error", "num_turns", "result", "stop_reason")}
    )
    assert result["total_cost_usd"] > 0 and result["usage"]["output_tokens"] > 0
    streamed = stage.run(
        *("-p", "run echo hi", "--resume", result["session_id"], "--permission-mode", "manual"),
        *("--output-format", "stream-json", "--verbose"),
    )
    events = [json.loads(line) for line in streamed.stdout.splitlines()]
    same([event["type"] for event in events], ["system", "assistant", "user", "assistant", "result"])
    same((events[-1]["result"], events[-1]["num_turns"], stage.api.requests[-1].history), ("ran: hi", 2, ["one"]))


def print_failure(stage: Stage) -> None:
    done = stage.run("-p", "fail billing")
    same((done.returncode, done.stdout), (1, "Credit balance is too low\n"))


def auth_status(stage: Stage) -> None:
    stage.switch_on(signed_out=["default"])
    for env, code in ((stage.login("a"), 0), ({}, 0), ({"ANTHROPIC_AUTH_TOKEN": ""}, 1)):
        done = stage.run("auth", "status", env=env)
        same(done.returncode, code)
        status = json.loads(done.stdout)
        stage.notes.append({key: status.get(key) for key in ("loggedIn", "authMethod", "email", "subscriptionType")})


def refused_launches(stage: Stage) -> None:
    assert re.fullmatch(r"\d+\.\d+\.\d+ \(Claude Code\)\n", stage.run("--version").stdout)
    session = "11111111-1111-4111-8111-111111111111"
    for arguments, words in (
        (["--bogus"], "unknown option '--bogus'"),
        (["--resume", session], f"No conversation found with session ID: {session}"),
        (["--resume", session, "--session-id", session], "--fork-session"),
        (["--settings", "missing.json"], "Settings file not found"),
    ):
        done = stage.run("-p", "hello", *arguments)
        assert words in done.stderr, done.stderr
        stage.notes.append(done.returncode)
