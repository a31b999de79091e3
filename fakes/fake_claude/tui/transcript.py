"""A conversation: its records, the JSONL file that lags behind them, and the messages that the API gets."""

import asyncio
import contextlib
import json
import os
import uuid
from datetime import UTC, datetime
from pathlib import Path

from fake_claude.tui import Json

_CUT_OFF = (
    "[Tool call interrupted: the session ended before this call's result was recorded, so its outcome is unknown.]"
)
_NOTIFICATION = "[SYSTEM NOTIFICATION - NOT USER INPUT]\nThis is an automated background-task event.\n\n"
NO_USAGE = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}


def new_uuid() -> str:
    return str(uuid.uuid4())


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def reminder(text: str) -> Json:
    return text_block(f"<system-reminder>\n{text}\n</system-reminder>")


def blocks_of(record: Json) -> list[Json]:
    content = record.get("message", {}).get("content", [])
    return [text_block(content)] if isinstance(content, str) else list(content)


class Transcript:
    def __init__(self, path: Path, stamp: Json, lag: float | None, heading: list[Json] | None = None) -> None:
        """`stamp` goes on every record, and `heading` opens the file. With no `lag`, nothing is ever written."""
        self.path = path
        self.records: list[Json] = []
        self.owner: str | None = None
        self._stamp, self._lag = stamp, lag
        self._unwritten: list[Json] = list(heading or [])
        self._timer: asyncio.TimerHandle | None = None

    def load(self, source: Path) -> None:
        """Take up the branch that ends in the last record of `source`."""
        by_uuid: dict[str, Json] = {}
        for line in source.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError):  # A killed process leaves half a line.
                record = dict(json.loads(line))
                self.owner = self.owner or record.get("accountUuid")
                if "uuid" in record:
                    by_uuid[record["uuid"]] = record
        parent = next(reversed(by_uuid), None)
        while parent in by_uuid:
            self.records.append(by_uuid.pop(parent))
            parent = self.records[-1].get("parentUuid")
        self.records.reverse()
        if source == self.path:
            self._unwritten.clear()
        else:
            self._unwritten += [record | self._stamp for record in self.records]
        if unanswered := self.unanswered_tool_ids():
            for tool_id in unanswered:
                self.add_tool_result(tool_id, _CUT_OFF, is_error=True)
            self.add_synthetic("No response requested.")

    def add(self, kind: str, **fields: object) -> Json:
        record = {
            "parentUuid": self.records[-1]["uuid"] if self.records else None,
            "type": kind,
            "uuid": new_uuid(),
            "timestamp": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            **self._stamp,
            **fields,
        }
        self.records.append(record)
        self.write(record)
        return record

    def add_user(self, content: str | list[Json], **fields: object) -> Json:
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def add_tool_result(self, tool_id: str, content: object, is_error: bool | None, **fields: object) -> Json:
        result = {"type": "tool_result", "tool_use_id": tool_id, "content": content}
        return self.add_user([result if is_error is None else result | {"is_error": is_error}], **fields)

    def add_synthetic(self, text: str, **fields: object) -> Json:
        message = {"id": new_uuid(), "type": "message", "role": "assistant", "model": "<synthetic>"}
        ending = {"content": [text_block(text)], "stop_reason": "stop_sequence", "usage": NO_USAGE}
        return self.add("assistant", message=message | ending, **fields)

    def add_context(self, text: str) -> None:
        """Text for the model that the user did not type."""
        self.add("attachment", attachment={"type": "context", "content": text})

    def restart(self, **fields: object) -> None:
        """Begin a new branch, as after compaction."""
        last = self.records[-1]["uuid"]
        self.records = []
        self.add("system", subtype="compact_boundary", logicalParentUuid=last, **fields)

    def write(self, record: Json) -> None:
        if self._lag is not None:
            self._unwritten.append(record)
            self._timer = self._timer or asyncio.get_running_loop().call_later(self._lag, self.flush)

    @property
    def lags(self) -> bool:
        return self._timer is not None

    def flush(self) -> None:
        if self._timer is None:
            return
        self._timer.cancel()
        self._timer = None
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lines = "".join(json.dumps(item, ensure_ascii=False, separators=(",", ":")) + "\n" for item in self._unwritten)
        with self.path.open("a+b") as file:
            if (size := file.tell()) and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.write(b"\n")
            file.write(lines.encode(errors="replace"))
        self._unwritten.clear()

    def unanswered_tool_ids(self) -> list[str]:
        blocks = [block for record in self.records for block in blocks_of(record)]
        answered = {block.get("tool_use_id") for block in blocks}
        return [block["id"] for block in blocks if block["type"] == "tool_use" and block["id"] not in answered]

    def last_response(self) -> Json | None:
        responses = (record for record in reversed(self.records) if record["type"] == "assistant")
        return next((record for record in responses if record["message"]["model"] != "<synthetic>"), None)

    def latest_exchange(self) -> list[Json]:
        """The last response and what follows it, which compaction leaves as it is."""
        response = self.last_response()
        ids = [record.get("message", {}).get("id") for record in self.records]
        return self.records[ids.index(response["message"]["id"]) :] if response else []

    def context_tokens(self) -> int:
        response = self.last_response()
        return sum(response["message"]["usage"].get(key) or 0 for key in NO_USAGE) if response else 0

    def messages(self, opening: list[Json], *, with_thinking: bool = True) -> list[Json]:
        """Neighbouring records of one role share a message, so a prompt that failed is sent again with the next."""
        messages: list[Json] = [{"role": "user", "content": list(opening)}]
        for record in (item for kept in self.records for item in kept.get("attachment", {}).get("records", [kept])):
            blocks = [block for block in _sent_blocks(record) if with_thinking or block["type"] != "thinking"]
            if not blocks:
                continue
            role = "assistant" if record["type"] == "assistant" else "user"
            if messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            content = messages[-1]["content"]
            if role == "user" and content and content[-1]["type"] == blocks[0]["type"] == "text":
                content[-1] = text_block(content[-1]["text"] + "\n")
            content += blocks
        return messages


def _sent_blocks(record: Json) -> list[Json]:
    if record.get("isApiErrorMessage"):
        return []
    if record.get("attachment", {}).get("type") == "context":
        return [reminder(record["attachment"]["content"])]
    if record.get("origin", {}).get("kind") == "task-notification":
        return [reminder(_NOTIFICATION + record["message"]["content"])]
    if record.get("ownNote"):
        return [reminder(record["message"]["content"])]
    return blocks_of(record)
