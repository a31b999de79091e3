"""Answers, the true end of a turn, and moving between conversations."""

import shutil
import threading
from pathlib import Path

from fake_claude.contract.stage import Stage, finish, leave, read_records, same, switch, turn


def several_blocks(stage: Stage) -> None:
    tui = stage.launch()
    stop = turn(tui, "blocks")
    same(stop["last_assistant_message"], "BLOCK2")
    tui.until("turn_duration", lambda: "turn_duration" in str(read_records(stop["transcript_path"])))
    messages = [record["message"] for record in read_records(stop["transcript_path"]) if record["type"] == "assistant"]
    same(
        ([len(message["content"]) for message in messages], len({message["id"] for message in messages})), ([1] * 4, 1)
    )


def empty_reply(stage: Stage) -> None:
    assert "last_assistant_message" not in turn(stage.launch(), "empty")
    same(len(stage.api.requests), 2)


def done_before_message_display_ends(stage: Stage) -> None:
    tui, over = stage.launch(), threading.Event()
    tui.sink.answers["MessageDisplay"] = lambda payload: {"waited": over.wait(60)}
    try:
        turn(tui, "hello")
    finally:
        over.set()


def idle_before_session_start_ends(stage: Stage) -> None:
    hook = {"type": "command", "command": "until test -e go; do sleep 0.02; done; echo FROM-THE-HOOK"}
    stage.write(".claude/settings.json", {"hooks": {"SessionStart": [{"hooks": [hook]}]}})
    tui = stage.launch()
    tui.submit("hello")
    go = stage.write("go", "")
    stop = finish(tui)
    assert "FROM-THE-HOOK" in stage.sent()
    go.unlink()
    leave(tui, stop)
    stage.write("go", "")
    turn(tui, "again")


def users_stop_hook_blocks(stage: Stage) -> None:
    hook = {"type": "command", "command": "test -e once && exit 0; touch once; echo go on >&2; exit 2"}
    stage.write(".claude/settings.json", {"hooks": {"Stop": [{"hooks": [hook]}]}})
    tui = stage.launch()
    tui.submit("hello")
    first, second = tui.next_hook("Stop"), finish(tui)
    same((first["stop_hook_active"], second["stop_hook_active"]), (False, True))
    same([report["state"] for report in tui.reports], ["idle", "working", "done"])
    assert "go on" in stage.sent()


def clear_and_resume(stage: Stage) -> None:
    tui = stage.launch()
    stop = turn(tui, "one")
    first = stop["session_id"]
    stage.write("CLAUDE.md", "NEW-MEMO")
    assert leave(tui, stop)["session_id"] != first
    turn(tui, "two")
    same(stage.api.requests[-1].history, [])
    assert "NEW-MEMO" in stage.sent()
    same(switch(tui, f"/resume {first}")["session_id"], first)
    turn(tui, "three")
    same(stage.api.requests[-1].history, ["one"])
    tui.submit("/resume 11111111-1111-4111-8111-111111111111")
    tui.next_state("done")
    tui.shows("was not found.")


def resume_under_another_login(stage: Stage) -> None:
    a, b = stage.launch("--model", "sonnet", env=stage.login("a")), stage.launch(env=stage.login("b"))
    stop = turn(a, "one")
    leave(a, stop)
    copy = Path(b.sink.hooks[0]["transcript_path"]).with_name(f"{stop['session_id']}.jsonl")
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(stop["transcript_path"], copy)
    switch(b, f"/resume {stop['session_id']}")
    turn(b, "two")
    same((stage.api.requests[-1].profile, stage.api.requests[-1].history), ("b", ["one"]))
    # The conversation's model is taken up, and outlives it. A prompt sent right at `idle` can still miss it.
    switch(b, "/clear")
    turn(b, "three")
    same(stage.api.requests[-1].model, stage.api.requests[0].model)


def resume_at_launch(stage: Stage) -> None:
    first = stage.launch()
    session = turn(first, "one")["session_id"]
    first.close()
    same(turn(stage.launch("--resume", session), "two")["session_id"], session)
    same(stage.api.requests[-1].history, ["one"])


def compact_command(stage: Stage) -> None:
    tui = stage.launch()
    turn(tui, "one")
    turn(tui, "two")
    tui.submit("/compact")
    same(tui.next_hook("SessionStart")["source"], "compact")
    tui.next_state("done")
    turn(tui, "three")
    assert "This session is being continued" in stage.sent()


def compaction_within_a_turn(stage: Stage) -> None:
    tui = stage.launch()
    turn(tui, "one")
    tui.submit("overflow")
    same(tui.next_hook("PreCompact")["trigger"], "auto")
    same(tui.next_hook("SessionStart")["source"], "compact")
    same(finish(tui)["last_assistant_message"], "still here")


def status_line(stage: Stage) -> None:
    tui = stage.launch(
        env=stage.login("metered"),
        settings=lambda sink: {"statusLine": {"type": "command", "command": sink.command("/status-line")}},
    )
    lines = tui.sink.status_lines
    assert "rate_limits" not in tui.until("the first status line", lambda: lines)[0]
    turn(tui, "hello")
    line = tui.until("a cost", lambda: lines[-1] if lines[-1]["cost"]["total_cost_usd"] > 0 else None)
    same(line["rate_limits"]["five_hour"]["used_percentage"], 25)
    stage.notes += [sorted(line["cost"]), sorted(line["rate_limits"]["five_hour"]), sorted(line["context_window"])]
