"""The forms that MCP servers put to the user (elicitation), as requests and replies."""

from typing import Any

import msgspec

from sub_claude.claude.hooks import FORM_EVENT, Hook, Reply
from sub_claude.core.job import Request
from sub_claude.errors import SubClaudeError
from sub_claude.user_files import table

_TYPES: dict[str, type] = {"boolean": bool, "integer": int, "number": float}


def request_of(hook: Hook, request_id: str) -> Request:
    lines = [f"MCP server {hook.mcp_server_name} asks: {hook.message}", *filter(None, [hook.url])]
    if fields := _fields(hook):
        lines.append("`answer` takes a value for each of these, in order; an empty one leaves it out:")
        lines += [f"  {name}: {msgspec.json.encode(field).decode()}" for name, field in fields.items()]
    return Request(id=request_id, kind="dialog", text="\n".join(lines), input=hook.requested_schema)


def accept(hook: Hook, words: list[str]) -> Reply:
    fields = _fields(hook)
    values = [" ".join(words)] if len(fields) == 1 else words or [""] * len(fields)
    if len(values) != len(fields):
        raise SubClaudeError("usage", f"the form has {len(fields)} fields: give one quoted value for each, or approve")
    content = {name: field["default"] for name, field in fields.items() if "default" in field}
    content |= {name: _typed(name, fields[name], text) for name, text in zip(fields, values, strict=True) if text}
    if missing := [name for name in (hook.requested_schema or {}).get("required", ()) if name not in content]:
        raise SubClaudeError("refused", f"the form needs {', '.join(missing)}; give its values with `answer`")
    return _reply(action="accept", content=content)


def decline() -> Reply:
    return _reply(action="decline")


def _reply(**result: object) -> Reply:
    return {"hookSpecificOutput": {"hookEventName": FORM_EVENT, **result}}


def _fields(hook: Hook) -> dict[str, dict[str, Any]]:
    properties = table(hook.requested_schema or {}, "properties")
    return {name: table(properties, name) for name in properties}


def _typed(name: str, field: dict[str, Any], text: str) -> object:
    if field.get("type") == "array":
        return [item.strip() for item in text.split(",")]
    if text not in field.get("enum", [text]):
        raise SubClaudeError("usage", f"{name} is one of {', '.join(map(str, field['enum']))}, not {text!r}")
    try:
        return msgspec.convert(text, _TYPES.get(str(field.get("type")), str), strict=False)
    except msgspec.ValidationError:
        raise SubClaudeError("usage", f"{name} is of the type {field['type']}, and {text!r} is not") from None
