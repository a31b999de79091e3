"""Turns a response that some API really sent into a Reply, and edits the text in one."""

import json
import re
from collections.abc import Callable
from contextlib import suppress

import msgspec

from fake_claude.reply import CRASH_HEADER, Json, Reply, error_reply, map_strings, stream_events

# An allow list, since a gateway can put a cookie or an account id under any name.
_KEPT_HEADERS = re.compile(f"date|retry-after(-ms)?|x-should-retry|anthropic-ratelimit-.*|{CRASH_HEADER}")


def parse_response(status: int, headers: dict[str, str], content: bytes) -> Reply:
    """`headers` have lower-case names. Raises ValueError if a success is neither JSON nor an event stream."""
    kept = {name: value for name, value in headers.items() if _KEPT_HEADERS.fullmatch(name)}
    if not headers.get("content-type", "").startswith("text/event-stream"):
        try:
            return Reply(status, kept, msgspec.json.decode(content or b"null"))
        except msgspec.DecodeError:
            if status < 300:
                raise
            return error_reply(status, content.decode(errors="replace"), kept)
    # What follows the last blank line is an event that was cut short.
    frames = re.split(rb"\r?\n\r?\n", content)[:-1]
    payloads = (b"\n".join(re.findall(rb"(?m)^data:(.*)", frame)) for frame in frames)
    events = [msgspec.json.decode(payload, type=Json) for payload in payloads if payload.strip().startswith(b"{")]
    try:
        kinds = {event["type"] for event in events}
        return Reply(status, kept, _assemble(events), events, cut=not kinds & {"message_stop", "error"})
    except (LookupError, TypeError) as error:
        raise ValueError(f"not a Messages API stream ({error!r})") from None


def _assemble(events: list[Json]) -> Json:
    """The message that a stream spells out, as far as it goes."""
    message: Json = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for event in events:
        match event["type"]:
            case "message_start":
                message = event["message"] | {"content": []}
            case "content_block_start":
                message["content"].append(dict(event["content_block"]))
            case "content_block_delta":
                for key, piece in event["delta"].items():
                    if key == "citation":
                        block = message["content"][event["index"]]
                        block["citations"] = [*(block.get("citations") or []), piece]
                    elif key != "type" and isinstance(piece, str):
                        pieces.setdefault((event["index"], key), []).append(piece)
            case "message_delta":
                message |= event["delta"] | {"usage": message["usage"] | event["usage"]}
    for (index, key), parts in pieces.items():
        block, text = message["content"][index], "".join(parts)
        if key != "partial_json":
            block[key] = text
        elif text:
            block["input"] = {"unfinished": text}
            with suppress(ValueError):
                block["input"] = json.loads(text)
    return message


def rewrite(reply: Reply, change: Callable[[str], str]) -> Reply:
    """A copy of `reply` with `change` applied to its text, even where that is split over several events."""
    body, events = map_strings(reply.body, change), reply.events
    if events and body != reply.body:
        events = stream_events(body)
        if reply.events[-1]["type"] != "message_stop":
            # A broken stream stays broken inside its last block.
            events = events[:-3] + [event for event in reply.events if event["type"] == "error"]
    events = [map_strings(event, change) if event["type"] == "error" else event for event in events]
    return msgspec.structs.replace(reply, body=body, events=events)
