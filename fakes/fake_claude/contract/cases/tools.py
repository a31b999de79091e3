"""Tools, permissions and background work."""

import os
import threading
import time
from collections.abc import Callable

from fake_claude.contract.driver import ESCAPE, Json, Tui
from fake_claude.contract.stage import Stage, finish, read_records, same, switch, turn

_BASH_VARIABLES = "CLAUDECODE CLAUDE_CODE_CHILD_SESSION CLAUDE_CODE_ENTRYPOINT CLAUDE_CODE_SESSION_ID GIT_EDITOR"


def _decide(tui: Tui, decide: Callable[[Json], Json]) -> None:
    """Answer permission requests, once the dialog has been reported."""

    def answer(request: Json) -> Json:
        tui.until("the dialog's report", lambda: tui.reports[-1]["state"] == "blocked")
        return {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decide(request)}}

    tui.sink.answers["PermissionRequest"] = answer


def _left_a_shell(stage: Stage, tui: Tui) -> None:
    tui.next_state(*(("done",) if stage.is_early else ("working", "1 shell still running")))


def _go_on_after_interruption(tui: Tui) -> None:
    """`idle` can be reported before the interruption is in the conversation."""
    path = tui.sink.hooks[0]["transcript_path"]
    tui.until("the interruption's record", lambda: "[Request interrupted by user" in str(read_records(path)))
    turn(tui, "next")


def _is_gone(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def bash(stage: Stage) -> None:
    tui = stage.launch("--allowed-tools", "Bash", env=stage.login("a"))
    stop = turn(tui, f"run for name in {_BASH_VARIABLES}; do printenv $name; done; test $CLAUDE_PID = $PPID")
    same(stop["last_assistant_message"], f"ran: 1\n1\ncli\n{stop['session_id']}\ntrue")
    same(turn(tui, "run echo out; echo err >&2; exit 3")["last_assistant_message"], "ran: Exit code 3\nout\nerr")
    same(turn(tui, "run mkdir sub; cd sub")["cwd"], str(stage.project / "sub"))
    same(switch(tui, "/clear")["cwd"], str(stage.project))


def file_tools(stage: Stage) -> None:
    path = stage.project / "notes.txt"
    turn(stage.launch("--permission-mode", "acceptEdits"), f"files {path}")
    same((path.read_text(), stage.api.requests[-1].tool_results[-1]), ("one three", "1\tone three"))


def permission_by_hook(stage: Stage) -> None:
    tui = stage.launch()
    decisions: dict[str, Json] = {
        "touch allowed": {"behavior": "allow"},
        "touch denied": {"behavior": "deny", "message": "nope"},
        "touch halted": {"behavior": "deny", "interrupt": True},
    }
    _decide(tui, lambda request: decisions[request["tool_input"]["command"]])
    turn(tui, "run touch allowed")
    same(turn(tui, "run touch denied")["last_assistant_message"], "ran: nope")
    tui.submit("run touch halted")
    tui.next_state("idle")
    same([path.name for path in stage.project.iterdir()], ["allowed"])
    _go_on_after_interruption(tui)


def permission_by_keys(stage: Stage) -> None:
    tui, over = stage.launch(), threading.Event()
    _decide(tui, lambda request: {"behavior": "deny" if over.wait(30) else "allow"})
    try:
        tui.submit("run touch made")
        same(tui.next_state("blocked")["msg"], "approve Bash: touch made")
        tui.shows("❯ 1. Yes")
        tui.press_until("\r", lambda: "❯ 1. Yes" not in tui.screen())
        finish(tui)
    finally:
        over.set()
    assert (stage.project / "made").exists()


def rules_and_dont_ask(stage: Stage) -> None:
    tui = stage.launch("--permission-mode", "dontAsk", "--allowed-tools", "Bash(touch ok*)")
    for command in ("touch ok1", "touch other", "touch ok2 && touch chained"):
        turn(tui, f"quietly run {command}")
    same([path.name for path in stage.project.iterdir()], ["ok1"])


def auto_mode_through_a_gateway(stage: Stage) -> None:
    tui = stage.launch("--allowed-tools", "Bash", settings={"permissions": {}})
    tui.submit("run python3 -c 1")
    same(tui.next_hook("PreToolUse")["permission_mode"], "auto")
    tui.next_state("blocked", "dialog open")
    tui.shows("We're changing auto mode" if stage.is_early else "Auto mode can't check actions in this session")


def question(stage: Stage) -> None:
    tui = stage.launch()
    answers = {"answers": {"Which colour?": "Blue"}}
    _decide(tui, lambda request: {"behavior": "allow", "updatedInput": request["tool_input"] | answers})
    tui.submit("ask")
    same(tui.next_state("blocked", "Which colour? (Red · Blue)")["kind"], "question")
    finish(tui)
    assert '"Which colour?"="Blue"' in stage.api.requests[-1].tool_results[-1]


def plan_approval(stage: Stage) -> None:
    tui = stage.launch("--permission-mode", "plan")
    mode = [{"type": "setMode", "mode": "acceptEdits", "destination": "session"}]
    _decide(
        tui, lambda request: {"behavior": "allow", "updatedInput": request["tool_input"], "updatedPermissions": mode}
    )
    same(turn(tui, "plan")["permission_mode"], "acceptEdits")
    switch(tui, "/clear")
    same(turn(tui, "hello")["permission_mode"], "acceptEdits")


def escape_kills_the_command(stage: Stage) -> None:
    tui, pid_file = stage.launch("--allowed-tools", "Bash"), stage.write("pid", "")
    tui.submit("run echo $$ > pid; exec sleep 30")
    pid = int(tui.until("the command", pid_file.read_text))
    same(os.getsid(pid), pid)
    tui.send(ESCAPE)
    tui.next_state("idle")
    tui.until("the command's end", lambda: _is_gone(pid))
    _go_on_after_interruption(tui)


def background_shell(stage: Stage) -> None:
    tui = stage.launch("--allowed-tools", "Bash")
    tui.submit("background until test -e go; do sleep 0.05; done")
    same([task["type"] for task in tui.next_hook("Stop")["background_tasks"]], ["shell"])
    _left_a_shell(stage, tui)
    stage.write("go", "")
    assert tui.next_hook("UserPromptSubmit")["prompt"].startswith("<task-notification>")
    same(finish(tui)["last_assistant_message"], "it ended")


def background_shell_outlives_clear(stage: Stage) -> None:
    tui, pid_file = stage.launch("--allowed-tools", "Bash"), stage.write("pid", "")
    tui.submit("background echo $$ > pid; exec sleep 30")
    _left_a_shell(stage, tui)
    pid = int(tui.until("the command", pid_file.read_text))
    switch(tui, "/clear")
    same(len(turn(tui, "hello")["background_tasks"]), 1)
    tui.close()
    tui.until("the command's end", lambda: _is_gone(pid))


def background_subagent(stage: Stage) -> None:
    tui = stage.launch()
    tui.submit("delegate")
    stage.api.wait_for(lambda request: request.prompt == "held")
    stage.api.open_gate("delegated")
    first = tui.next_hook("Stop")
    same([task["type"] for task in first["background_tasks"]], ["subagent"])
    tui.shows("Waiting for 1 background agent")
    stage.api.open_gate("held")
    same(tui.next_hook("SubagentStop")["last_assistant_message"], "released")
    last = finish(tui)
    same((last["last_assistant_message"], last["background_tasks"]), ("all done", []))
    assert last["prompt_id"] != first["prompt_id"]
    # It races with the parent's PostToolUse.
    tui.sink.hooks[:] = [hook for hook in tui.sink.hooks if hook["hook_event_name"] != "SubagentStart"]


def background_subagent_asks_the_hook_first(stage: Stage) -> None:
    tui = stage.launch()

    def allow_late(request: Json) -> Json:
        time.sleep(0.5)  # Long enough for a dialog to be reported, if one were to come.
        return {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}

    tui.sink.answers["PermissionRequest"] = allow_late
    tui.submit("entrust")
    tui.next_hook("Stop")
    stage.api.open_gate("risky")
    assert tui.next_hook("PermissionRequest")["agent_id"]
    same(finish(tui)["last_assistant_message"], "all done")
    assert "blocked" not in [report["state"] for report in tui.reports]
    tui.sink.hooks[:] = [hook for hook in tui.sink.hooks if hook["hook_event_name"] != "SubagentStart"]


def cron(stage: Stage) -> None:
    (job,) = turn(stage.launch(), "schedule")["session_crons"]
    same((job["schedule"], job["prompt"]), ("0 0 1 1 *", "tick"))
