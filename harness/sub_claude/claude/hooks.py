"""The payloads of Claude Code's hooks and status line, and our replies."""

from typing import Any

import msgspec

from sub_claude.core.job import Question, Request

Reply = dict[str, Any]

FORM_EVENT = "Elicitation"
# Claude Code waits for most hooks, so each one here is paid for in every turn that fires it.
HTTP_EVENTS = (
    "UserPromptSubmit",
    "MessageDisplay",
    "PreToolUse",
    "PostToolBatch",
    "PermissionRequest",
    FORM_EVENT,
    "Stop",
    "StopFailure",
    "PostModelSwitch",
    "DirectoryAdded",
)
HELD_EVENTS = ("PermissionRequest", FORM_EVENT)  # Until the user answers.
NOTIFICATION_PREFIX = "<task-notification>"


class Task(msgspec.Struct):
    type: str = ""
    description: str = ""

    @property
    def may_never_end(self) -> bool:
        return self.type in ("shell", "monitor")


class ToolCall(msgspec.Struct):
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str = ""
    tool_response: Any = None


class Hook(ToolCall):
    """The fields of all events in one: each fills in its own."""

    hook_event_name: str = ""
    session_id: str = ""
    transcript_path: str = ""
    cwd: str = ""
    agent_id: str | None = None
    permission_mode: str | None = None
    source: str = ""
    model: str | None = None
    prompt: str = ""
    prompt_id: str | None = None
    message_id: str = ""
    index: int = 0
    final: bool = False
    delta: str = ""
    tool_calls: list[ToolCall] = []
    last_assistant_message: str | None = None
    background_tasks: list[Task] = []
    session_crons: list[Any] = []
    error: str = ""
    mcp_server_name: str = ""
    message: str = ""
    url: str | None = None
    requested_schema: dict[str, Any] | None = None

    @property
    def comes_before_dialog(self) -> bool:
        """Claude Code waits for the reply before it shows or reports anything, as for a subagent in the background."""
        return bool(self.agent_id) or self.is_form

    @property
    def is_form(self) -> bool:
        return self.hook_event_name == FORM_EVENT


class RateLimit(msgspec.Struct):
    used_percentage: float | None = None
    resets_at: float | None = None


class Cost(msgspec.Struct):
    total_cost_usd: float | None = None


class StatusLine(msgspec.Struct):
    session_id: str = ""
    cost: Cost | None = None
    rate_limits: dict[str, RateLimit | None] | None = None


class _Option(msgspec.Struct):
    label: str = ""


class _Question(msgspec.Struct, rename="camel"):
    question: str = ""
    options: list[_Option] = []
    multi_select: bool = False


def request_of(hook: Hook, request_id: str) -> Request:
    tool, given = hook.tool_name, hook.tool_input if isinstance(hook.tool_input, dict) else {}
    if tool == "AskUserQuestion":
        asked = msgspec.convert(given.get("questions", []), list[_Question])
        questions = [Question(q.question, [option.label for option in q.options], q.multi_select) for q in asked]
        text = "\n".join(question.question for question in questions)
        options = questions[0].options if len(questions) == 1 else []
        return Request(
            id=request_id, kind="question", text=text, tool=tool, input=given, questions=questions, options=options
        )
    if tool == "ExitPlanMode":
        return Request(id=request_id, kind="plan", text=str(given.get("plan", "")), tool=tool, input=given)
    return Request(id=request_id, kind="permission", text=describe_call(hook), tool=tool, input=given)


def describe_call(call: ToolCall) -> str:
    return f"{call.tool_name}({msgspec.json.encode(call.tool_input).decode()})"


def describe_result(call: ToolCall) -> str:
    result = call.tool_response
    if isinstance(result, list) and all(isinstance(block, dict) for block in result):
        return "\n".join(str(block.get("text", f"[{block.get('type')}]")) for block in result)
    return result if isinstance(result, str) else msgspec.json.encode(result).decode()


def _decision(**decision: object) -> Reply:
    return {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}


def allow(request: Request, mode_after_plan: str) -> Reply:
    if request.kind != "plan":
        return _decision(behavior="allow")
    # A bare allow leaves the plan's dialog up.
    change = {"type": "setMode", "mode": mode_after_plan, "destination": "session"}
    return _decision(behavior="allow", updatedInput=request.input, updatedPermissions=[change])


def deny(reason: str) -> Reply:
    return _decision(behavior="deny", message=reason)


def answer(request: Request, answers: list[str]) -> Reply:
    by_question = {asked.question: text for asked, text in zip(request.questions, answers, strict=True)}
    return _decision(behavior="allow", updatedInput={**(request.input or {}), "answers": by_question})


def block_prompt(reason: str) -> Reply:
    return {"decision": "block", "reason": reason}
