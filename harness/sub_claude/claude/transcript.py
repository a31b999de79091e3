"""Claude Code's transcript files: token counts, the details of an API error, and carrying one to another account."""

import glob
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from sub_claude.claude.hooks import Hook
from sub_claude.core.job import Checkpoint, Usage
from sub_claude.core.quota import ApiFailure, Kind

_KINDS: dict[str, Kind] = {
    "server_error": "outage",
    "overloaded": "outage",
    "authentication_failed": "sign_in",
    "oauth_org_not_allowed": "sign_in",
    "billing_error": "billing",
}
_TAIL_BYTES = 2**16
_MODEL_LIMIT = re.compile(r"seven_day_(opus|sonnet|haiku|fable)|hit your (opus|sonnet|haiku|fable) ", re.IGNORECASE)


class _Tokens(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _Block(msgspec.Struct):
    type: str = ""


class _Message(msgspec.Struct):
    id: str = ""
    content: list[_Block] | str = ""
    usage: _Tokens | None = None


class _Quota(msgspec.Struct, rename="camel"):
    resets_at: float | None = None
    rate_limit_type: str | None = None


class Record(msgspec.Struct, rename="camel"):
    type: str = ""
    subtype: str | None = None
    prompt_id: str | None = None
    message: _Message | None = None
    total_cost: float | None = msgspec.field(default=None, name="totalCostUSD")
    is_api_error_message: bool = False
    api_error_is_transient: bool = False
    quota_limits: _Quota | None = None


class _Link(msgspec.Struct, rename="camel"):
    uuid: str | None = None
    parent_uuid: str | None = None


def _records(path: str, offset: int) -> Iterator[tuple[Record, int]]:
    return _decoded(path, offset, Record)


def _decoded[T](path: str, offset: int, shape: type[T]) -> Iterator[tuple[T, int]]:
    """Each whole record after `offset`, with the offset past it. What we cannot read counts as an empty one."""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return  # Still being written.
                offset += len(line)
                try:
                    # msgspec refuses half an emoji, which JavaScript writes. We read no text, so any letter will do.
                    yield msgspec.json.decode(line.replace(rb"\ud", rb"\u0"), type=shape), offset
                except ValueError, RecursionError:
                    yield shape(), offset
    except OSError:
        return


def size_of(path: str | None) -> int:
    try:
        return os.path.getsize(path or "")
    except OSError:
        return 0


def is_closed(transcript: str, offset: int) -> bool:
    """Whether it has gained, past `offset`, the record that Claude Code writes last as it leaves a conversation."""
    tail = max(offset, size_of(transcript) - _TAIL_BYTES)
    return any(record.type == "cost-state" for record, _ in _records(transcript, tail))


def unsaved(transcript: str, turns: list[Checkpoint]) -> list[Checkpoint]:
    """Those that were not written whole. Records lag the hooks, so a kill can lose some, as can a full disk."""
    if not turns:
        return []
    ids = [turn.prompt_id for turn in turns]
    begun = whole = 0  # The end of an earlier turn can lie past the offset too.
    for record, _ in _records(transcript, turns[0].offset):
        if record.prompt_id and record.prompt_id in ids[begun:]:
            whole = ids.index(record.prompt_id, begun)
            begun = whole + 1
        if record.subtype == "turn_duration" or record.is_api_error_message:
            whole = begun
    return turns[whole:]


def count_gaps(transcript: str) -> int:
    """Records that later ones name as their parent, and that were never written. /resume drops all before a gap."""
    written: set[str | None] = {None}
    parents = set()
    for link, _ in _decoded(transcript, 0, _Link):
        written.add(link.uuid)
        parents.add(link.parent_uuid)
    return len(parents - written)


def has_messages(transcript: str) -> bool:
    """One that was deleted while in use comes back without them, and resumes as an empty conversation."""
    return any(record.type in ("user", "assistant") for record, _ in _records(transcript, 0))


@dataclass
class Reading:
    added: Usage = field(default_factory=Usage)  # Its cost is the session's total, where one was written.
    counted: dict[str, tuple[int, str]] = field(default_factory=dict)
    has_thinking: bool = False


def read_usage(transcript: str, counted: dict[str, tuple[int, str]]) -> Reading:
    """The tokens spent since `counted`, subagents included."""
    reading = Reading(counted=dict(counted))
    subagents = glob.glob(os.path.join(glob.escape(transcript.removesuffix(".jsonl")), "subagents", "*.jsonl"))
    for path in (transcript, *subagents):
        name = os.path.basename(path)
        offset, last_id = counted.get(name, (0, ""))
        messages: dict[str, _Tokens] = {}  # A message has one record per block, and each repeats its usage.
        for record, offset in _records(path, offset):  # noqa: B007, B020
            if record.type == "assistant" and record.message and record.message.usage:
                messages[record.message.id] = record.message.usage
                reading.has_thinking |= _Block("thinking") in list(record.message.content)
            elif record.type == "cost-state" and path == transcript:
                reading.added.cost_usd = record.total_cost
        for tokens in (tokens for message_id, tokens in messages.items() if message_id != last_id):
            reading.added.input_tokens += tokens.input_tokens or 0
            reading.added.output_tokens += tokens.output_tokens or 0
            reading.added.cache_read_tokens += tokens.cache_read_input_tokens or 0
            reading.added.cache_write_tokens += tokens.cache_creation_input_tokens or 0
        reading.counted[name] = (offset, next(reversed(messages), last_id))
    return reading


def find_error(transcript: str, offset: int) -> Record | None:
    errors = [record for record, _ in _records(transcript, offset) if record.is_api_error_message]
    return errors[-1] if errors else None


def classify(hook: Hook, record: Record | None) -> ApiFailure:
    """The hook says `rate_limit` for a spent quota and a passing throttle alike; the record tells them apart."""
    message = hook.last_assistant_message or f"the API call failed ({hook.error})"
    if hook.error != "rate_limit":
        return ApiFailure(_KINDS.get(hook.error, "request"), hook.error or "unknown", message)
    if record and record.api_error_is_transient:
        return ApiFailure("throttle", hook.error, message)
    quota = (record and record.quota_limits) or _Quota()
    named = _MODEL_LIMIT.search(f"{quota.rate_limit_type} {message}")
    model = (named[1] or named[2]).lower() if named else ""
    return ApiFailure("limit", hook.error, message, quota.resets_at, quota.rate_limit_type, model)


def carry(transcript: str, folder: str) -> str:
    """Puts a conversation, unaltered, where another process will find it, over any older copy. Returns its path."""
    target = os.path.join(folder, os.path.basename(transcript))
    if os.path.realpath(target) != os.path.realpath(transcript):
        os.makedirs(folder, mode=0o700, exist_ok=True)
        shutil.copy(transcript, f"{target}.new")
        os.replace(f"{target}.new", target)
        if os.path.isdir(extras := transcript.removesuffix(".jsonl")):
            shutil.copytree(extras, target.removesuffix(".jsonl"), symlinks=False, dirs_exist_ok=True)
    return target
