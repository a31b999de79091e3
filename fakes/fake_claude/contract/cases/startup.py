"""Launch, settings, the screen and the ways to leave."""

import json
import signal
from pathlib import Path

from fake_claude.contract.driver import CTRL_C, DOWN, ENTER, HookSink, Json, Tui, paste
from fake_claude.contract.stage import Stage, finish, same, turn


def ready_and_exit(stage: Stage) -> None:
    tui = stage.launch()
    sessions = Path(tui.sink.hooks[0]["transcript_path"]).parents[2] / "sessions" / f"{tui.process.pid}.json"
    tui.until("idle in the sessions file", lambda: sessions.exists() and '"idle"' in sessions.read_text())
    same(json.loads(sessions.read_text())["sessionId"], tui.sink.hooks[0]["session_id"])
    turn(tui, "hello")
    tui.submit("exit")
    same(tui.exit_code(), 0)
    same(tui.next_hook("SessionEnd")["reason"], "prompt_input_exit")
    tui.next_state("clear")
    assert not sessions.exists()


def input_box_and_scrollback(stage: Stage) -> None:
    tui = stage.launch()
    turn(tui, "40 lines")
    tui.shows("LAST")
    assert "FIRST" in tui.scrollback() and "FIRST" not in tui.screen() and "**" not in tui.screen()
    tui.resize(60, 20)
    tui.send("typed")
    tui.until("the cursor in the box", lambda: tui.cursor_line() == "❯ typed")
    tui.until("a box of the new width", lambda: f"─\n❯ typed\n{'─' * 60}\n" in tui.screen())


def two_ctrl_c_exit(stage: Stage) -> None:
    tui = stage.launch()
    tui.send(paste("left over"))
    tui.shows("left over")
    tui.send(CTRL_C)
    tui.until("an empty box", lambda: tui.cursor_line() == "❯")
    tui.send(CTRL_C)
    same(tui.exit_code(), 0)


def sigterm(stage: Stage) -> None:
    tui = stage.launch()
    turn(tui, "hello")
    tui.process.send_signal(signal.SIGTERM)
    stage.notes.append(tui.exit_code())
    same(tui.next_hook("SessionEnd")["reason"], "other")


def trust_dialog(stage: Stage) -> None:
    stage.write("../.claude.json", {"hasCompletedOnboarding": True})
    stage.switch_on(dialogs=["trust"])
    tui = stage.launch(ready=False)
    if not stage.is_early:
        same(tui.next_state("blocked")["kind"], "permission")
    tui.shows("❯ No, exit")
    same(tui.sink.hooks, [])
    tui.press_until(DOWN, lambda: "❯ Yes, I trust this folder" in tui.screen())
    tui.send(ENTER)
    tui.next_hook("SessionStart")
    tui.next_state("idle")
    turn(tui, "hello")
    tui.close()
    stage.launch()


def api_key_dialog(stage: Stage) -> None:
    stage.switch_on(dialogs=["api_key"])
    tui = stage.launch(env={"ANTHROPIC_AUTH_TOKEN": "", "ANTHROPIC_API_KEY": "fake-key-mine"}, ready=False)
    tui.shows("Detected a custom API key in your environment")
    tui.shows("❯ No (recommended)")
    same((tui.sink.hooks, tui.reports), ([], []))


def malformed_settings(stage: Stage) -> None:
    stage.write(".claude/settings.json", "{x")
    tui = stage.launch(ready=False)
    tui.shows("Settings Error")
    tui.shows("Continue without these settings")
    same((tui.sink.hooks, tui.reports), ([], []))


def _turn_longer_than_a_frame(stage: Stage, tui: Tui) -> None:
    """With no hook to wait for, a quick turn may be over before `working` is reported."""
    tui.submit("held")
    tui.next_state("working")
    stage.api.open_gate("held")


def disable_all_hooks(stage: Stage) -> None:
    stage.write("../.claude/settings.json", {"disableAllHooks": True})
    tui = stage.launch(ready=False)
    tui.next_state("idle")
    _turn_longer_than_a_frame(stage, tui)
    tui.next_state("done")
    same(tui.sink.hooks, [])


def http_hooks(stage: Stage) -> None:
    def settings(sink: HookSink) -> Json:
        headers = {"X-Allowed": "Bearer $ALLOWED", "X-Withheld": "[${WITHHELD}]"}
        hook = {"type": "http", "url": sink.url, "headers": headers, "allowedEnvVars": ["ALLOWED"]}
        return {"hooks": {event: [{"hooks": [hook]}] for event in ("SessionStart", "Stop")}}

    tui = stage.launch(env={"ALLOWED": "yes", "WITHHELD": "no"}, settings=settings, ready=False)
    tui.next_state("idle")
    _turn_longer_than_a_frame(stage, tui)
    finish(tui)
    same([hook["hook_event_name"] for hook in tui.sink.hooks], ["Stop"])
    same((tui.sink.headers[0]["x-allowed"], tui.sink.headers[0]["x-withheld"]), ("Bearer yes", "[]"))


def settings_flag_outranks_the_users(stage: Stage) -> None:
    users = {"env": {"ANTHROPIC_AUTH_TOKEN": "fake-key-user", "KEPT": "kept"}, "apiKeyHelper": "echo fake-key-theirs"}
    stage.write("../.claude/settings.json", users)
    ours = {"env": {"ANTHROPIC_AUTH_TOKEN": ""}, "apiKeyHelper": "echo fake-key-ours"}
    tui = stage.launch("--allowed-tools", "Bash", settings=ours)
    same(turn(tui, "run printenv KEPT")["last_assistant_message"], "ran: kept")
    same(stage.api.requests[-1].headers["authorization"], "Bearer fake-key-ours")


def options_reach_the_request(stage: Stage) -> None:
    stage.write("CLAUDE.md", "PROJECT-MEMO")
    stage.write("../.claude/CLAUDE.md", "USER-MEMO")
    session = "11111111-1111-4111-8111-111111111111"
    tui = stage.launch(
        *("--model", "sonnet", "--effort", "low", "--append-system-prompt", "APPENDED", "--session-id", session),
        *("--tools", "Bash,Read,Write", "--disallowed-tools", "Write", "--", "given at launch"),
        ready=False,
    )
    same(finish(tui)["session_id"], session)
    body = stage.api.requests[-1].body
    assert "sonnet" in body["model"] and all(text in stage.sent() for text in ("PROJECT-MEMO", "USER-MEMO", "APPENDED"))
    same(
        (
            body["output_config"]["effort"],
            {"Agent", "Bash", "Read", "Write"} & {tool["name"] for tool in body["tools"]},
        ),
        ("low", {"Bash", "Read"}),
    )
    # Whether it reports idle before it takes up the prompt depends on timing.
    del tui.reports[:-1]
