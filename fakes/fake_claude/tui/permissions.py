"""Whether a tool call may run: rules, modes, the PermissionRequest hook and the dialog."""

import asyncio
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from fake_claude.tui import Json
from fake_claude.tui.dialogs import Dialog
from fake_claude.tui.hooks import Verdict
from fake_claude.tui.processes import spawn
from fake_claude.tui.session import Session

_READ_ONLY = re.compile(
    r"(ls|cat|echo|pwd|cd|sleep|true|false|head|tail|wc|grep|date|whoami|which|git (status|log|diff|show))( |$)"
)
_FILE_COMMANDS = re.compile(r"(touch|mkdir|rm|rmdir|mv|cp)( +(?!/|~|\.\.)\S+)+$")
_EDITS = ("Write", "Edit")
_NEEDS_A_PERSON = ("AskUserQuestion", "ExitPlanMode")
_ACCEPT_EDITS = {"type": "setMode", "mode": "acceptEdits", "destination": "session"}
_NOTIFY_AFTER = 6


class Denied(Exception):
    """The model is told why, and the turn goes on."""


class Rejected(Exception):
    """The turn ends here, with no Stop."""


def rules(session: Session, kind: str) -> list[str]:
    config = session.config
    flagged = {"allow": "allowed-tools", "deny": "disallowed-tools"}.get(kind, "")
    granted = session.granted_rules if kind == "allow" else []
    return [*config.settings.get("permissions", {}).get(kind, []), *config.arguments.tool_rules(flagged), *granted]


async def authorize(session: Session, tool: str, arguments: Json, earlier: Verdict, context: Json) -> Json:
    """Return the input to run the tool with, or raise Denied or Rejected. `earlier` is PreToolUse's verdict."""
    said = {detail["permissionDecision"]: detail for detail in earlier.having("permissionDecision")}
    if earlier.objections or "deny" in said:
        reason = earlier.objections[0] if earlier.objections else said["deny"].get("permissionDecisionReason", "")
        raise Denied(f"PreToolUse:{tool} hook error: {reason}")
    for detail in earlier.having("updatedInput"):
        arguments = detail["updatedInput"]
    subjects = _subjects(session, tool, arguments)
    if any(_covered(session, rules(session, "deny"), tool, subject) for subject in subjects):
        raise Denied(f"Permission to use {tool} has been denied.")
    must_ask = (
        tool in _NEEDS_A_PERSON
        or "ask" in said
        or any(_covered(session, rules(session, "ask"), tool, subject) for subject in subjects)
    )
    if not must_ask and ("allow" in said or all(_passes(session, tool, subject) for subject in subjects)):
        return arguments
    if session.mode == "dontAsk":
        raise Denied(f"Permission to use {tool} has been denied because Claude Code is running in don't ask mode.")
    if session.mode == "auto" and not must_ask:
        # Auto mode's check runs on Anthropic's servers. In process it passes; through a gateway it cannot be had.
        if not session.api.host:
            return arguments
        await _explain_auto_mode(session)
    return await _request(session, tool, arguments, context)


def _subjects(session: Session, tool: str, arguments: Json) -> list[str]:
    if tool == "Bash":
        return [part.strip() for part in re.split(r"&&|\|\||[;|\n]", arguments["command"]) if part.strip()] or [""]
    return [os.path.normpath(session.shell_cwd / arguments["file_path"]) if "file_path" in arguments else ""]


def _covered(session: Session, listed: list[str], tool: str, subject: str) -> bool:
    for rule in listed:
        name, _, pattern = rule.removesuffix(")").partition("(")
        if name != tool and (name, tool) != ("Edit", "Write"):
            continue
        if tool == "Bash":
            pattern = pattern.replace(":*", " *")
        elif pattern:
            pattern = pattern[1:] if pattern.startswith("//") else str(session.config.cwd / pattern.lstrip("/"))
        if not pattern or fnmatchcase(subject, pattern) or f"{subject} *" == pattern:
            return True
    return False


def _passes(session: Session, tool: str, subject: str) -> bool:
    allowed, config = rules(session, "allow"), session.config
    if session.mode == "auto":
        allowed = [rule for rule in allowed if rule not in ("Bash", "Bash(*)")]
    if session.mode == "bypassPermissions" or _covered(session, allowed, tool, subject):
        return True
    may_edit = session.mode in ("acceptEdits", "auto")
    if tool == "Bash":
        command = re.sub(r"\d?>&\d|\d?> ?/dev/null", "", subject).strip()
        is_simple = not re.search(r"[$`&<]" if may_edit else r"[$`&<>]", command)
        return is_simple and bool(_READ_ONLY.match(command) or (may_edit and _FILE_COMMANDS.match(command)))
    if tool in (*_EDITS, "Read"):
        added = config.settings.get("permissions", {}).get("additionalDirectories", [])
        folders = [config.cwd, *added, *config.arguments.options.get("add-dir", [])]
        is_inside = any(Path(subject).resolve().is_relative_to(Path(folder).resolve()) for folder in folders)
        return is_inside and (may_edit or tool == "Read")
    return True


async def _explain_auto_mode(session: Session) -> None:
    if session.was_told_of_auto_mode or not session.front.is_attended:
        return
    title = "Auto mode can't check actions in this session"
    if session.config.switches.is_early:
        title = "We're changing auto mode to no longer charge for classifier requests in Claude Code."
    dialog = Dialog(
        f"{title}\n\nAuto mode's safety check runs on the server. "
        f"Your requests go through {session.api.host}, and the check isn't getting through.",
        footer="enter to stay in auto mode · esc to cancel",
        report=("", "dialog open"),
    )
    if await session.front.ask(dialog) is None:
        raise Rejected
    session.was_told_of_auto_mode = True


async def _request(session: Session, tool: str, arguments: Json, context: Json) -> Json:
    """The hooks and the person race. A hook that loses to a Yes is left running."""
    suggestions = {"permission_suggestions": [_ACCEPT_EDITS]} if tool in ("Bash", *_EDITS) else {}
    payload = session.payload("PermissionRequest", **context, tool_name=tool, tool_input=arguments, **suggestions)
    hooks = session.hooks.start(payload, tool)
    # Nobody is asked for a subagent until the hooks have had their say.
    is_decided = "agent_id" in context and Verdict(list(await asyncio.gather(*hooks))).having("decision")
    person = [spawn(_ask_person(session, tool, arguments))] if session.front.is_attended and not is_decided else []
    notice = asyncio.get_running_loop().call_later(
        _NOTIFY_AFTER, session.notify, "permission_prompt", "Claude needs your permission"
    )
    try:
        for answer in asyncio.as_completed([*hooks, *person]):
            for detail in Verdict([await answer]).having("decision"):
                if (approved := _apply(session, tool, arguments, detail["decision"])) is not None:
                    hooks = []
                    return approved
        raise Denied(f"Claude requested permissions to use {tool}, but you haven't granted it yet.")
    finally:
        notice.cancel()
        for task in (*hooks, *person):
            task.cancel()


def _apply(session: Session, tool: str, arguments: Json, decision: Json) -> Json | None:
    if decision.get("behavior") == "deny":
        raise Rejected if decision.get("interrupt") else Denied(decision.get("message") or "Permission denied by hook")
    if decision.get("behavior") != "allow" or (tool in _NEEDS_A_PERSON and "updatedInput" not in decision):
        return None
    for update in decision.get("updatedPermissions", []):
        if update.get("type") == "setMode":
            session.mode = update["mode"]
        elif update.get("type") == "addRules" and update.get("behavior") == "allow":
            session.granted_rules += [f"{rule['toolName']}({rule.get('ruleContent', '')})" for rule in update["rules"]]
    return dict(decision.get("updatedInput", arguments))


async def _ask_person(session: Session, tool: str, arguments: Json) -> Json:
    """The person's answer, in the shape of a hook's."""
    ask = _ask_questions if tool == "AskUserQuestion" else _ask_approval
    approval = await ask(session, tool, arguments)
    decision = {"behavior": "deny", "interrupt": True} if approval is None else {"behavior": "allow"} | approval
    return {"hookSpecificOutput": {"decision": decision}}


async def _ask_questions(session: Session, tool: str, arguments: Json) -> Json | None:
    answers = {}
    for question in arguments["questions"]:
        labels = [option["label"] for option in question["options"]]
        dialog = Dialog(
            f"Ask · {question.get('header', '')}\n\n{question['question']}",
            labels,
            footer="↑/↓ to navigate · enter to select · esc to cancel",
            report=("question", f"answer: {question['question']} ({' · '.join(labels)})"),
            waiting_for="input needed",
            yields_to_typing=True,
            takes_text=True,
        )
        answer = await session.front.ask(dialog)
        if answer is None:
            return None
        answers[question["question"]] = labels[answer] if isinstance(answer, int) else answer
    return {"updatedInput": arguments | {"answers": answers}}


async def _ask_approval(session: Session, tool: str, arguments: Json) -> Json | None:
    subject = arguments.get("command") or arguments.get("file_path") or ""
    options: dict[str, list[Json]] = {"Yes": []}
    text = f"{tool} command\n\n{subject}\n\nDo you want to proceed?"
    report = f"approve {'Update' if tool == 'Edit' else tool}: {subject}"
    if tool == "ExitPlanMode":
        text, report = "Exit plan mode?\n\nClaude wants to exit plan mode\n", "approve plan"
        options = {"Yes, and switch to default (ask each time) for this session": [_ACCEPT_EDITS | {"mode": "default"}]}
    elif tool in _EDITS:
        text = f"Do you want to {'create' if tool == 'Write' else 'make this edit to'} {os.path.basename(subject)}?"
        options["Yes, and switch to accept edits for this session"] = [_ACCEPT_EDITS]
    elif tool == "Bash":
        granted = [{"toolName": tool, "ruleContent": part} for part in _subjects(session, tool, arguments)]
        options["Yes, and don't ask again for this command"] = [
            {"type": "addRules", "behavior": "allow", "rules": granted}
        ]
        options["Yes, and switch to auto mode"] = [_ACCEPT_EDITS | {"mode": "auto"}]
    answer = await session.front.ask(approval_dialog(text, [*options, "No"], report, yields_to_typing=True))
    if not isinstance(answer, int) or answer == len(options):
        return None
    return {"updatedInput": arguments, "updatedPermissions": list(options.values())[answer]}


def approval_dialog(text: str, options: list[str], report: str, *, yields_to_typing: bool) -> Dialog:
    return Dialog(
        text,
        options,
        footer="tab to amend · esc to cancel",
        report=("permission", report),
        waiting_for="permission prompt",
        yields_to_typing=yields_to_typing,
    )
