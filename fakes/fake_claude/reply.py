"""Replies in the shapes of the Messages API: whole messages, event streams and errors."""

import os
import re
from collections.abc import Callable
from typing import Any

import msgspec

Json = dict[str, Any]

CRASH_HEADER = "x-fake-claude-crash"
"""On a 500: fake-claude dies when it sees this header."""

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Reply(msgspec.Struct):
    """What to send and at what pace. Whoever delivers it does the waiting: `gate`, then `delay`."""

    status: int = 200
    headers: dict[str, str] = {}
    body: Any = None
    """The error, or the whole message."""
    events: list[Json] = []
    """The message as server-sent events. Empty unless the request asked for a stream and succeeded."""
    gate: str | None = None
    delay: float = 0
    chunk_delay: float = 0
    """Seconds before each `content_block_delta` event."""
    cut: bool = False
    """The connection breaks after `events`, which stop inside the last block."""
    hang: bool = False
    crash: bool = False

    @property
    def content_type(self) -> str:
        return "text/event-stream; charset=utf-8" if self.events or self.cut else "application/json"

    @property
    def content(self) -> bytes:
        return b"".join(map(encode_event, self.events)) if self.events or self.cut else msgspec.json.encode(self.body)

    @property
    def error_message(self) -> str:
        match self.body:
            case {"error": {"message": str(message)}}:
                return message
        return ""


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def error_reply(status: int, message: str, headers: dict[str, str] | None = None) -> Reply:
    error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    return Reply(status, headers or {}, {"type": "error", "error": error})


def count_tokens(value: object) -> int:
    """A rough count, at four bytes a token."""
    return len(value if isinstance(value, bytes) else msgspec.json.encode(value)) // 4 + 1


def build_message(model: str, content: list[Json], input_tokens: int) -> Json:
    return {
        "model": model,
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": "tool_use" if content and content[-1]["type"] == "tool_use" else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": input_tokens,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": 0,
            "output_tokens": count_tokens(content),
        },
    }


def stream_events(message: Json, *, by_word: bool = False) -> list[Json]:
    opening: Json = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    events: list[Json] = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(message["content"]):
        empty, deltas = _split_block(block, by_word)
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": message.get("stop_sequence")}
    return [*events, {"type": "message_delta", "delta": ending, "usage": message["usage"]}, {"type": "message_stop"}]


def _split_block(block: Json, by_word: bool) -> tuple[Json, list[Json]]:
    kind = block["type"]
    if "input" in block:
        arguments = msgspec.json.encode(block["input"]).decode()
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
    if kind not in ("text", "thinking"):
        return block, []
    pieces = re.findall(r"\S+\s*|\s+", block[kind]) if by_word else [block[kind]]
    deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces]
    if kind == "thinking":
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        block = block | {"signature": ""}
    return block | {kind: ""}, deltas


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with `change` applied to every string but the keys."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    return value


def encode_event(event: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), msgspec.json.encode(event))
