"""The tools that really run."""

from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, NamedTuple

from fake_claude.tui import Json, cron, shell
from fake_claude.tui.permissions import rules
from fake_claude.tui.processes import spawn
from fake_claude.tui.session import Prompt, Session, Task
from fake_claude.tui.transcript import text_block

RunSubagent = Callable[[str, str, str], Coroutine[Any, Any, tuple[str, str]]]
"""Takes an id, an agent type and a prompt. Returns a status and the last words."""


class ToolError(Exception):
    """The model is told, and the turn goes on."""


class Call(NamedTuple):
    session: Session
    id: str
    input: Json
    run_subagent: RunSubagent

    @property
    def path(self) -> Path:
        return self.session.shell_cwd / str(self.input["file_path"])

    @property
    def may_go_to_background(self) -> bool:
        return not self.session.config.is_set("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS")


class Result(NamedTuple):
    content: str | list[Json]
    details: Json


def numbered(text: str, first: int = 1) -> str:
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(text.split("\n"), first))


def _start_task(call: Call, summary: Json, work: Callable[[], Awaitable[tuple[str, str]]]) -> None:
    """`work` returns the task's status and the rest of its notification."""
    session, task_id = call.session, summary["id"]

    async def run() -> None:
        try:
            status, rest = await work()
            notification = (
                f"<task-notification>\n<task-id>{task_id}</task-id>\n<tool-use-id>{call.id}</tool-use-id>\n"
                f"<output-file>{shell.output_path(session, task_id)}</output-file>\n<status>{status}</status>\n"
                f"{rest}\n</task-notification>"
            )
            session.queue.append(Prompt(notification, "task-notification"))
        finally:
            del session.tasks[task_id]
            session.front.changed()

    session.tasks[task_id] = Task(summary | {"status": "running"}, session.prompt_id, spawn(run()))
    session.front.changed()


async def _bash(call: Call) -> Result:
    session, command = call.session, call.input["command"]
    details = {"stdout": "", "stderr": "", "interrupted": False, "isImage": False, "noOutputExpected": False}
    if not (call.input.get("run_in_background") and call.may_go_to_background):
        code, text = await shell.run_in_foreground(session, command, float(call.input.get("timeout", 120_000)) / 1000)
        if code:
            raise ToolError(f"Exit code {code}\n{text}".rstrip())
        return Result(text or shell.NO_OUTPUT, details | {"stdout": text})
    task_id, description = shell.new_task_id("b"), call.input.get("description") or command
    output = shell.output_path(session, task_id)

    async def work() -> tuple[str, str]:
        code = await shell.run_to_file(session, command, output)
        ending = f"failed with exit code {code}" if code else "completed (exit code 0)"
        return "failed" if code else "completed", f'<summary>Background command "{description}" {ending}</summary>'

    _start_task(call, {"id": task_id, "type": "shell", "description": description, "command": command}, work)
    return Result(
        f"Command running in background with ID: {task_id}. Output is being written to: {output}.",
        details | {"backgroundTaskId": task_id, "backgroundOutputPath": str(output)},
    )


async def _agent(call: Call) -> Result:
    agent_id, agent_type = shell.new_task_id("a"), call.input.get("subagent_type") or "general-purpose"
    description, prompt = call.input["description"], call.input["prompt"]
    details = {"agentId": agent_id, "description": description, "prompt": prompt}
    running = call.run_subagent(agent_id, agent_type, prompt)
    if call.input.get("run_in_background") is False or not call.may_go_to_background:
        status, words = await running
        return Result([text_block(words)], details | {"status": status})

    async def work() -> tuple[str, str]:
        status, words = await running
        ending = "finished" if status == "completed" else status
        return status, f'<summary>Agent "{description}" {ending}</summary>\n<result>{words}</result>'

    _start_task(call, {"id": agent_id, "type": "subagent", "description": description, "agent_type": agent_type}, work)
    text = f"Async agent launched successfully.\nagentId: {agent_id}\nThe agent is working in the background."
    return Result([text_block(text)], details | {"isAsync": True, "status": "async_launched"})


def _text_of(path: Path) -> str:
    if not path.exists():
        raise ToolError("File does not exist.")
    return path.read_bytes().decode(errors="replace")


async def _read(call: Call) -> Result:
    lines, first = _text_of(call.path).split("\n"), max(1, int(call.input.get("offset", 1)))
    chosen = lines[first - 1 :][: int(call.input.get("limit", 2000))]
    text = "\n".join(chosen)
    file = {"filePath": str(call.path), "content": text, "numLines": len(chosen), "startLine": first}
    return Result(numbered(text, first), {"type": "text", "file": file | {"totalLines": len(lines)}})


async def _write(call: Call) -> Result:
    path, content = call.path, call.input["content"]
    existed = path.exists()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    text = f"The file {path} has been updated successfully." if existed else f"File created successfully at: {path}"
    return Result(text, {"type": "update" if existed else "create", "filePath": str(path), "content": content})


async def _edit(call: Call) -> Result:
    path, old, new = call.path, call.input["old_string"], call.input["new_string"]
    text = _text_of(path)
    if old not in text:
        raise ToolError(f"String to replace not found in file.\nString: {old}")
    if text.count(old) > 1 and not call.input.get("replace_all"):
        raise ToolError(f"Found {text.count(old)} matches of the string to replace, but replace_all is false.")
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    details = {"filePath": str(path), "oldString": old, "newString": new}
    return Result(f"The file {path} has been updated successfully.", details)


async def _ask_user_question(call: Call) -> Result:
    answers = ", ".join(f'"{question}"="{answer}"' for question, answer in call.input.get("answers", {}).items())
    return Result(f"Your questions have been answered: {answers}.", call.input)


async def _exit_plan_mode(call: Call) -> Result:
    if call.session.mode == "plan":
        call.session.mode = "default"
    return Result("User has approved exiting plan mode. You can now proceed.", {"plan": call.input.get("plan")})


async def _cron_create(call: Call) -> Result:
    session, schedule = call.session, call.input["cron"]
    try:
        next_fire_at = cron.next_time(schedule) * 1000
    except ValueError:
        raise ToolError(f"Invalid cron expression '{schedule}'. Expected 5 fields: M H DoM Mon DoW.") from None
    cron_id, recurring = shell.new_task_id(""), call.input.get("recurring", True)
    summary = {"id": cron_id, "schedule": schedule, "recurring": recurring, "prompt": call.input["prompt"]}
    summary["next_fire_at"] = next_fire_at
    session.crons[cron_id] = Task(summary, session.prompt_id, spawn(cron.keep_schedule(session, summary)))
    text = f"Scheduled {'recurring job' if recurring else 'one-shot task'} {cron_id} ({schedule})."
    return Result(text, {"id": cron_id, "recurring": recurring})


class Tool(NamedTuple):
    run: Callable[[Call], Awaitable[Result]]
    required: dict[str, type]


TOOLS = {
    "Agent": Tool(_agent, {"description": str, "prompt": str}),
    "AskUserQuestion": Tool(_ask_user_question, {"questions": list}),
    "Bash": Tool(_bash, {"command": str}),
    "CronCreate": Tool(_cron_create, {"cron": str, "prompt": str}),
    "Edit": Tool(_edit, {"file_path": str, "old_string": str, "new_string": str}),
    "ExitPlanMode": Tool(_exit_plan_mode, {}),
    "Read": Tool(_read, {"file_path": str}),
    "Write": Tool(_write, {"file_path": str, "content": str}),
}


def available(session: Session) -> list[str]:
    config, withheld = session.config, set(rules(session, "deny"))
    chosen = config.arguments.tool_rules("tools") if config.arguments.has("tools") else ["default"]
    if config.is_set("CLAUDE_CODE_DISABLE_CRON"):
        withheld.add("CronCreate")
    if not session.front.is_attended:
        withheld |= {"AskUserQuestion", "ExitPlanMode"}
    return [name for name in TOOLS if name not in withheld and (name in chosen or "default" in chosen)]


def definitions(session: Session) -> list[Json]:
    return [
        {"name": name, "description": name, "input_schema": {"type": "object", "required": list(TOOLS[name].required)}}
        for name in available(session)
    ]


def problem_with(session: Session, name: str, arguments: Json) -> str | None:
    """Why a call is refused before any hook hears of it."""
    if name not in available(session):
        return f"Error: No such tool available: {name}"
    invalid = f"InputValidationError: {name} failed due to the following issue:\n"
    for key, kind in TOOLS[name].required.items():
        if not isinstance(arguments.get(key), kind):
            return (
                f"{invalid}The required parameter `{key}` is {'of the wrong type' if key in arguments else 'missing'}"
            )
    if name == "AskUserQuestion" and not all(map(_is_question, arguments["questions"])):
        return f"{invalid}Each question needs `question`, and `options` that each have a `label`"
    if name == "ExitPlanMode" and session.mode != "plan":
        return "You are not in plan mode."
    return None


def _is_question(item: object) -> bool:
    if not (isinstance(item, dict) and "question" in item and isinstance(item.get("options"), list)):
        return False
    return all(isinstance(option, dict) and isinstance(option.get("label"), str) for option in item["options"])
