"""What happens to text between the terminal and the API."""

import re

from fake_claude.contract.driver import CTRL_U, ENTER, ESCAPE, paste
from fake_claude.contract.stage import Stage, finish, same, turn


def short_paste(stage: Stage) -> None:
    tui = stage.launch()
    for pasted, arrives in {
        "a\tb\r\nc  ": "a    b\nc",
        "  日本語 👩‍👩‍👧": "  日本語 👩‍👩‍👧",
        "a\x1b[31mb": "ab",
        " !text": " !text",
        "/etc/hosts is a file": "/etc/hosts is a file",
        "/tmp is full": "/tmp is full",
        "exit.": "exit.",
        "ends in \\ ": "ends in \\",
        "x" * 800: "x" * 800,
    }.items():
        turn(tui, pasted)
        same(stage.api.requests[-1].prompt, arrives)


def long_paste_is_wrapped(stage: Stage) -> None:
    tui = stage.launch()
    for pasted in ("x" * 801, "a\nb\nc\nd", *(() if stage.is_early else ("/clear\n\n\nnot a command",))):
        turn(tui, pasted)
        wrapped = rf'\n\n<pasted_content id="(\w+)">\n{pasted}\n</pasted_content id="\1">\n'
        assert re.fullmatch(pasted if stage.is_early else wrapped, stage.api.requests[-1].prompt), repr(
            stage.api.requests[-1].prompt
        )


def editor_is_exact(stage: Stage) -> None:
    tui = stage.launch()
    tui.send(paste("overwritten"))
    tui.shows("overwritten")
    for text in ("!tab\there\n\n\n\n  日本語", "line\t\n" * 20_000 + "end"):
        stage.submit_by_editor(tui, text)
        same(tui.next_hook("UserPromptSubmit")["prompt"], text)
        finish(tui)
        same(stage.api.requests[-1].prompt, text)


def swallowed_enter(stage: Stage) -> None:
    tui = stage.launch()
    tui.submit("a\u200bb")
    tui.shows("Removed 1 invisible character")
    same(stage.api.requests, [])
    tui.press_until(ENTER, lambda: bool(stage.api.requests))
    finish(tui)
    same(stage.api.requests[-1].prompt, "ab")
    tui.submit("first\\")
    tui.until("a second line", lambda: "❯ first\n" in tui.screen() and tui.cursor_line() == "")
    turn(tui, "second")
    same(stage.api.requests[-1].prompt, "first\nsecond")


def leftovers_and_ctrl_u(stage: Stage) -> None:
    tui = stage.launch()
    tui.send(paste("kept\nerased"))
    tui.shows("erased")
    tui.send(CTRL_U)
    tui.until("the line to go", lambda: tui.cursor_line() == "")
    turn(tui, "added")
    same(stage.api.requests[-1].prompt, "kept\nadded")


def bang_runs_a_shell_command(stage: Stage) -> None:
    tui = stage.launch()
    turn(tui, "!touch made")
    assert (stage.project / "made").exists()
    assert "UserPromptSubmit" not in [hook["hook_event_name"] for hook in tui.sink.hooks]


def mention_attaches_a_file(stage: Stage) -> None:
    stage.write("secret.txt", "HIDDEN")
    tui = stage.launch()
    turn(tui, "see \\@secret.txt and `@secret.txt` please")
    assert "HIDDEN" not in stage.sent()
    stage.submit_by_editor(tui, "```\n@secret.txt\n```")
    finish(tui)
    assert "HIDDEN" in stage.sent()


def slash_commands(stage: Stage) -> None:
    stage.write(".claude/commands/greet.md", "Greet $ARGUMENTS")
    stage.write(".claude/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nTidy up")
    tui = stage.launch()
    tui.submit("/zzzz")
    tui.shows("Unknown command: /zzzz")
    same(len(tui.sink.hooks), 1)
    same(turn(tui, "/greet the team")["last_assistant_message"], "You said: Greet the team")
    turn(tui, "/tidy now")
    assert stage.api.requests[-1].prompt.endswith("Tidy up\n\nARGUMENTS: now")
    del tui.reports[1:-4]  # The unknown command may or may not have been reported as work.


def escape_before_any_output(stage: Stage) -> None:
    tui = stage.launch()
    tui.submit("held")
    stage.api.wait_for(lambda request: request.prompt == "held")
    tui.send(ESCAPE)
    tui.next_state("idle")
    tui.until("the prompt back in the box", lambda: tui.cursor_line() == "❯ held")
    stage.submit_by_editor(tui, "instead")
    finish(tui)
    same(stage.api.requests[-1].history, [])


def escape_while_streaming(stage: Stage) -> None:
    tui = stage.launch()
    tui.submit("slowly")
    tui.shows("early")
    tui.send(ESCAPE)
    tui.next_state("idle")
    tui.shows("Interrupted")
    turn(tui, "next")
    same(stage.api.requests[-1].history, ["slowly"])
    assert "[Request interrupted by user]" in stage.sent()


def prompt_during_a_turn_is_queued(stage: Stage) -> None:
    tui = stage.launch()
    tui.submit("held")
    first = tui.next_hook("UserPromptSubmit")
    stage.api.wait_for(lambda request: request.prompt == "held")
    tui.submit("second")
    same(tui.next_hook("UserPromptSubmit")["prompt_id"], first["prompt_id"])
    stage.api.open_gate("held")
    tui.next_hook("Stop")
    same(finish(tui)["last_assistant_message"], "You said: second")


def users_hook_blocks_the_prompt(stage: Stage) -> None:
    hook = {"type": "command", "command": "echo not allowed >&2; exit 2"}
    stage.write("../.claude/settings.json", {"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}})
    tui = stage.launch()
    tui.submit("hello")
    tui.next_hook("UserPromptSubmit")
    tui.next_state("idle")
    tui.until("the prompt back in the box", lambda: tui.cursor_line() == "❯ hello")
    same(stage.api.requests, [])
