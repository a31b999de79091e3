"""What becomes of a submitted line: a slash command, a shell command or a turn."""

import asyncio
import os
import re
import time
from pathlib import Path

from fake_claude.tui import shell
from fake_claude.tui.agent import Agent, Ending
from fake_claude.tui.arguments import UUID
from fake_claude.tui.config import read_text
from fake_claude.tui.dialogs import Dialog
from fake_claude.tui.failures import ApiFailure
from fake_claude.tui.session import CONTEXT_WINDOW, Prompt, Session
from fake_claude.tui.startup import pass_resume_dialogs
from fake_claude.tui.tools import numbered
from fake_claude.tui.transcript import blocks_of, new_uuid, text_block

_COMMAND = re.compile(r"\s*/([\w:-]+)(?:\s+(.*))?", re.DOTALL | re.ASCII)
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
_CAVEAT = "<local-command-caveat>The command below was run directly in Claude Code.</local-command-caveat>"
_PANELS = ("cost", "usage", "status", "help", "model", "config", "permissions", "tasks")


def command_in(prompt: Prompt) -> tuple[str, str] | None:
    """The name and arguments of the slash command that `prompt` is, if it is one."""
    text = prompt.text.strip()
    if prompt.is_shell or prompt.origin != "human":
        return None
    if text in ("exit", "quit", ":q", ":q!", ":wq", ":wq!", "/quit"):
        return "exit", ""
    found = _COMMAND.fullmatch(text)
    return (found[1], found[2] or "") if found and not os.path.exists(f"/{found[1]}") else None


def is_unknown_command(session: Session, prompt: Prompt) -> bool:
    command = command_in(prompt)
    return bool(command and command[0] not in (*_BUILT_IN, *_PANELS) and _custom_command(session, *command) is None)


async def run_prompt(session: Session, prompt: Prompt) -> Ending:
    if session.announcing:
        await asyncio.shield(session.announcing)
    session.prompt_id = new_uuid()
    if prompt.origin == "human":
        session.front.show("! " if prompt.is_shell else "❯ ", prompt.text[:10_000].strip("\n"))
    if prompt.is_shell:
        _, output = await shell.run_in_foreground(session, prompt.text)
        output = output or shell.NO_OUTPUT
        session.front.show("  ⎿  ", output)
        _record(session, f"<bash-input>{prompt.text}</bash-input>")
        _record(session, f"<bash-stdout>{output}</bash-stdout><bash-stderr></bash-stderr>")
        return await _answer(session)
    if not (command := command_in(prompt)):
        return await _turn(session, prompt)
    name, arguments = command
    if name in _BUILT_IN:
        return await _BUILT_IN[name](session, arguments)
    if (body := _custom_command(session, name, arguments)) is not None:
        return await _turn(session, prompt, (name, arguments, body))
    if name in _PANELS:
        await session.front.ask(Dialog(f"/{name}\n\nTotal cost: ${session.cost():.4f}", footer="esc to cancel"))
        return Ending("unchanged")
    warning = f"Unknown command: /{name}"
    session.transcript.add("system", subtype="informational", content=warning, level="warning")
    session.front.show("∷ ", warning)
    return Ending("unchanged", warning)


def _record(session: Session, content: str, **fields: object) -> None:
    session.transcript.add_user(content, **({"promptId": session.prompt_id} if session.prompt_id else {}), **fields)


async def _turn(session: Session, prompt: Prompt, command: tuple[str, str, str] | None = None) -> Ending:
    transcript, before = session.transcript, len(session.transcript.records)
    try:
        if not prompt.is_announced and not await _hooks_accept(session, prompt):
            return Ending("unchanged")
        origin = {"kind": prompt.origin}
        if command:
            name, arguments, body = command
            tags = f"<command-message>{name}</command-message>\n<command-name>/{name}</command-name>"
            _record(session, tags + (f"\n<command-args>{arguments}</command-args>" if arguments else ""), origin=origin)
            transcript.add_user([text_block(body)], promptId=session.prompt_id, isMeta=True)
        else:
            source = "system" if prompt.origin != "human" else "queued" if prompt.is_announced else "typed"
            if prompt.origin == "human":
                _attach_mentioned_files(session, prompt.text)
            _record(session, prompt.text, permissionMode=session.mode, origin=origin, promptSource=source)
        return await _answer(session)
    except asyncio.CancelledError:
        if prompt.origin == "human" and all(record["type"] != "assistant" for record in transcript.records[before:]):
            # Its record stays in the file, on a branch that nothing continues.
            del transcript.records[before:]
            session.front.give_back(prompt.text)
        raise


async def _hooks_accept(session: Session, prompt: Prompt) -> bool:
    verdict = await session.fire(
        "UserPromptSubmit", permission_mode=session.mode, prompt=prompt.text, **session.title()
    )
    if not (verdict.objections or verdict.halts):
        session.add_hook_context(verdict)
        return True
    reason = "\n".join(verdict.objections)
    notice = f"UserPromptSubmit operation blocked by hook:\n{reason}"
    ending = {"ending": {"kind": "blocked_by_hook", "reason": reason.rpartition("]: ")[2].strip()}, "promptKept": False}
    session.transcript.add(
        "system", subtype="informational", content=notice, preventContinuation=True, promptSubmitEnding=ending
    )
    session.front.show("∷ ", notice)
    session.front.give_back(prompt.text)
    return False


async def _answer(session: Session) -> Ending:
    started = time.monotonic()
    ending = await Agent(session).run()
    if (ending.state == "done" or session.config.switches.is_early) and session.front.is_attended:
        seconds, agents = time.monotonic() - started, len(session.running("subagent"))
        fields = {"durationMs": round(seconds * 1000), "messageCount": len(session.transcript.records)}
        fields |= {"pendingBackgroundAgentCount": agents} if agents else {}
        session.transcript.add("system", subtype="turn_duration", **fields)
        session.front.show(
            "✻ ", f"Waiting for {agents} background agent to finish" if agents else f"Worked for {seconds:.0f}s"
        )
    return ending


def _attach_mentioned_files(session: Session, text: str) -> None:
    if session.config.is_set("CLAUDE_CODE_DISABLE_ATTACHMENTS"):
        return
    for name in dict.fromkeys(quoted or bare.rstrip(".,;:!?)") for quoted, bare in _MENTION.findall(text)):
        path = session.shell_cwd / os.path.expanduser(name)
        if os.path.isfile(path) and (content := read_text(path)) is not None:
            session.transcript.add_context(f"Result of calling the Read tool:\n{numbered(content)}")
            session.front.show("  ⎿  ", f"Read {name}")


def _custom_command(session: Session, name: str, arguments: str) -> str | None:
    config = session.config
    for folder in () if config.arguments.has("disable-slash-commands") else (config.cwd / ".claude", config.config_dir):
        skill = folder / "skills" / name
        for path in (skill / "SKILL.md", folder / "commands" / f"{name.replace(':', '/')}.md"):
            if (text := read_text(path)) is not None:
                body = re.sub(r"\A---\n.*?\n---\n", "", text, flags=re.DOTALL)
                if arguments and "$ARGUMENTS" not in body:
                    body += "\n\nARGUMENTS: $ARGUMENTS"
                lead = f"Base directory for this skill: {skill}\n\n" if path.parent == skill else ""
                return lead + body.replace("$ARGUMENTS", arguments)
    return None


def _record_local(session: Session, name: str, arguments: str, output: str) -> Ending:
    """Leave a command and its output in the conversation, where the model sees them."""
    _record(session, _CAVEAT, isMeta=True)
    tags = f"<command-name>/{name}</command-name>\n<command-message>{name}</command-message>"
    _record(session, f"{tags}\n<command-args>{arguments}</command-args>")
    stdout = f"<local-command-stdout>{output}</local-command-stdout>"
    if output:
        _record(session, stdout)
        session.front.show("  ⎿  ", output)
    else:
        session.transcript.add("system", subtype="local_command", content=stdout, level="info")
    return Ending("unchanged", output)


async def _clear(session: Session, arguments: str) -> Ending:
    await session.announce_end("clear")
    session.begin(session.path_of(new_uuid()))
    session.front.restarted()
    session.announce_start_soon("clear")
    _record_local(session, "clear", arguments, "")
    return Ending("idle")


async def _resume(session: Session, arguments: str) -> Ending:
    path: Path = session.path_of(arguments) if re.fullmatch(UUID, arguments) else Path()
    if not path.is_file():
        return _record_local(session, "resume", arguments, f"Session {arguments} was not found.")
    await session.announce_end("resume")
    prompt_id = session.prompt_id
    session.begin(path, path)
    session.prompt_id = prompt_id
    await finish_resuming(session)
    # A prompt sent on SessionStart, ahead of the idle report, vanishes.
    for prompt in [prompt for prompt in session.queue if prompt.origin == "human"]:
        session.queue.remove(prompt)
    return Ending("idle")


async def finish_resuming(session: Session) -> None:
    session.front.restarted()
    for record in session.transcript.records:
        text = "".join(block.get("text", "") for block in blocks_of(record))
        if text and (record["type"] == "assistant" or record.get("origin") == {"kind": "human"}):
            session.front.show("● " if record["type"] == "assistant" else "❯ ", text[:10_000])
    await session.announce_start("resume")
    if session.front.is_attended and await pass_resume_dialogs(session):
        await _compact(session, "")


async def _compact(session: Session, arguments: str) -> Ending:
    if not session.transcript.last_response():
        return _record_local(session, "compact", arguments, "Error: No messages to compact")
    try:
        await Agent(session).compact("manual", arguments or None)
    except ApiFailure as failure:
        return _record_local(session, "compact", arguments, f"Error during compaction: {failure.text}")
    return _record_local(session, "compact", arguments, "Compacted (ctrl+o to see full summary)")


async def _context(session: Session, arguments: str) -> Ending:
    tokens = session.transcript.context_tokens()
    return _record_local(session, "context", arguments, f"Context Usage\n{tokens}/{CONTEXT_WINDOW} tokens")


_BUILT_IN = {
    "clear": _clear,
    "reset": _clear,
    "new": _clear,
    "resume": _resume,
    "compact": _compact,
    "context": _context,
}
