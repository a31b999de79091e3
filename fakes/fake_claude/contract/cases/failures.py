"""API failures and usage limits."""

import time

from fake_claude.contract.driver import ESCAPE, Json, Tui
from fake_claude.contract.stage import Stage, read_records, same, turn


def _fail(tui: Tui, prompt: str, state: str = "error") -> Json:
    tui.submit(prompt)
    failure = tui.next_hook("StopFailure")
    same(tui.next_state(state)["msg"], failure["last_assistant_message"])
    return failure


def api_errors(stage: Stage) -> None:
    tui = stage.launch()
    for prompt, error in {
        "fail server": "server_error",
        "fail overloaded": "server_error",
        "fail throttle": "rate_limit",
        "fail weekly": "rate_limit",
        "fail billing": "billing_error",
    }.items():
        same(_fail(tui, prompt)["error"], error)
    same(_fail(tui, "fail auth", "blocked")["error"], "authentication_failed")
    same(tui.reports[-1]["kind"], "auth")
    turn(tui, "hello")
    same(len(stage.api.requests[-1].history), 6)


def rejected_request(stage: Stage) -> None:
    same(_fail(stage.launch(), "fail request")["error"], "unknown")


def retry(stage: Stage) -> None:
    turn(stage.launch(env={"CLAUDE_CODE_MAX_RETRIES": "1"}), "fail once")
    same([request.status for request in stage.api.requests], [500, 200])


def stream_cut_after_a_block(stage: Stage) -> None:
    tui = stage.launch()
    assert "Connection lost mid-response" in _fail(tui, "fail late")["last_assistant_message"]
    shown = tui.until("the text so far", lambda: [hook for hook in tui.sink.hooks if hook.get("final")])
    for hook in shown:  # Whether the block that was cut is displayed too depends on how the bytes arrived.
        hook["delta"] = hook["delta"].removesuffix("broken")


def throttled_subscription(stage: Stage) -> None:
    failure = _fail(stage.launch(env=stage.login("a")), "fail throttle")
    assert "not your usage limit" in failure["last_assistant_message"]


def usage_limit_and_its_menu(stage: Stage) -> None:
    tui = stage.launch(env=stage.login("spent"))
    failure = _fail(tui, "hello")
    assert failure["last_assistant_message"].startswith("You've hit your ")
    tui.next_state("blocked", "dialog open")
    tui.shows("1. Stop and wait for limit to reset")
    (limit,) = tui.until(
        "the error record",
        lambda: [
            record["quotaLimits"] for record in read_records(failure["transcript_path"]) if "quotaLimits" in record
        ],
    )
    assert time.time() + 3000 < limit["resetsAt"] < time.time() + 3602
    tui.press_until(ESCAPE, lambda: "Stop and wait" not in tui.screen())
    tui.next_state("error")
    stage.api.reset_quota("spent")
    turn(tui, "again")
    # It may report `working` just ahead of the menu, and an early version then varies the rest too.
    tui.reports[2:-2] = [] if stage.is_early else [each for each in tui.reports[2:-2] if each["state"] != "working"]


def signed_out(stage: Stage) -> None:
    stage.switch_on(signed_out=True)
    tui = stage.launch(env={"ANTHROPIC_AUTH_TOKEN": ""})
    same(_fail(tui, "hello", "blocked")["last_assistant_message"], "Not logged in · Please run /login")
    same(stage.api.requests, [])
