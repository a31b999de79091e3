"""What a case left behind, in a form that can be compared between two binaries."""

import difflib
import itertools
import json
import re
from collections.abc import Callable
from pathlib import Path

from fake_claude.contract.driver import Json, Tui
from fake_claude.contract.stage import Stage, open_stage, read_records

Case = Callable[[Stage], None]
Trace = dict[str, list[str]]

HOOK_FIELDS = (
    *("hook_event_name", "session_id", "prompt_id", "cwd", "source", "reason", "trigger", "permission_mode", "prompt"),
    *("tool_name", "tool_input", "agent_type", "error", "last_assistant_message", "stop_hook_active"),
    *("background_tasks", "session_crons", "notification_type"),
)
RECORD_FIELDS = (
    *("type", "subtype", "sessionId", "isSidechain", "isMeta", "isCompactSummary", "isAbortedMidStream", "error"),
    *("isApiErrorMessage", "apiErrorStatus", "apiError", "pendingBackgroundAgentCount"),
)
_SYSTEM_RECORDS = ("turn_duration", "compact_boundary")
_VARYING = (
    (r"127\.0\.0\.1:\d+", "<api>"),
    (r"resets [^(]+", "resets <time> "),
    (r'(pasted_content id=\\")\w+', r"\1<id>"),
    (r"(<task-notification>).*?(<status>\w+).*</task-notification>", r"\1\2"),
    (r'("id": )"[^"]*"', r"\1<id>"),
    (r'"next_fire_at": [\d.]+, ', ""),
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def play(case: Case, executable: Path, version: str) -> Trace:
    """Run a case, which raises if the binary breaks its promises."""
    with open_stage(executable, version) as stage:
        case(stage)
        for tui in stage.launches:
            _await_stragglers(stage, tui)
            tui.close()
        return _trace(stage)


def _await_stragglers(stage: Stage, tui: Tui) -> None:
    """The last turn's MessageDisplay and its transcript records can both come after its end."""
    ends = [hook for hook in tui.sink.hooks if hook["hook_event_name"] in ("Stop", "StopFailure")]
    if not ends or tui.process.poll() is not None:
        return
    end = ends[-1]

    def is_written() -> bool:
        records = _finished_turns(stage, end["transcript_path"])
        return any(record.get("promptId") == end["prompt_id"] for record in records)

    def is_displayed() -> bool:
        return any(hook.get("final") and hook["prompt_id"] == end["prompt_id"] for hook in tui.sink.hooks)

    tui.until("end of the transcript", is_written)
    if end["hook_event_name"] == "Stop" and "last_assistant_message" in end and tui.sink.hooks[0] is not end:
        tui.until("last MessageDisplay", is_displayed)


def _finished_turns(stage: Stage, path: str) -> list[Json]:
    """What follows the last turn's end is left out: Claude Code may or may not write it before it goes."""
    records = read_records(path)
    if stage.is_early:  # It does not always write them in order.
        records.sort(key=lambda record: record.get("timestamp", ""))
    ends = [at for at, item in enumerate(records, 1) if item.get("subtype") == "turn_duration" or "error" in item]
    return records[: max(ends, default=0)]


def differences(fake: Trace, real: Trace) -> list[str]:
    return [
        line[:700]
        for aspect in real
        for line in difflib.unified_diff(
            real[aspect], fake[aspect], f"real {aspect}", f"fake {aspect}", n=0, lineterm=""
        )
    ]


def _trace(stage: Stage) -> Trace:
    hooks = [hook for tui in stage.launches for hook in tui.sink.hooks]
    displayed = [hook for hook in hooks if hook["hook_event_name"] == "MessageDisplay"]
    paths = dict.fromkeys(hook["transcript_path"] for hook in hooks)
    records = [record for path in paths for record in _finished_turns(stage, path)]
    # The reminder that lists a subagent's tools is not modelled.
    records = [item for item in records if not (item.get("isMeta") and "<tools-used-before-summary>" in str(item))]
    requests = [[item.profile, item.history, item.prompt, item.step, item.status] for item in stage.api.requests]
    aspects: dict[str, list[object]] = {
        "hooks": [_hook(hook) for hook in hooks if hook["hook_event_name"] != "MessageDisplay"],
        "messages": _whole_messages(displayed),
        "status reports": [report for tui in stage.launches for report in _reports(tui.reports)],
        "records": [shape for record in records if (shape := _shape(record))],
        # How often a refused request is repeated differs between versions, and a subagent's race with its parent's.
        "requests": [request for request, _ in itertools.groupby(sorted(requests, key=lambda request: request[:4]))],
        "notes": stage.notes,
    }
    numbers: dict[str, int] = {}

    def steady(value: object) -> str:
        text = json.dumps(value, ensure_ascii=False, sort_keys=True).replace(str(stage.home), "~")
        for pattern, replacement in _VARYING:
            text = re.sub(pattern, replacement, text)
        # Numbered by first appearance, so that the comparison sees which ids are the same.
        return _UUID.sub(lambda found: f"#{numbers.setdefault(found[0], len(numbers))}", text)

    trace = {aspect: [steady(value) for value in values] for aspect, values in aspects.items()}
    if stage.is_early:  # It sometimes writes an answer ahead of its prompt.
        trace["records"].sort()
    return trace


def _pick(source: Json, fields: tuple[str, ...]) -> Json:
    return {field: source[field] for field in fields if field in source}


def _hook(hook: Json) -> Json:
    ignored = "prompt_id" if hook["hook_event_name"] == "SessionEnd" else None
    return {field: value for field, value in _pick(hook, HOOK_FIELDS).items() if field != ignored}


def _whole_messages(batches: list[Json]) -> list[object]:
    """MessageDisplay's batches, joined and sorted: their cuts and their order of arrival depend on timing."""
    texts = {batch["message_id"]: "" for batch in batches if batch["final"]}
    for batch in sorted(batches, key=lambda batch: batch["index"]):
        if batch["message_id"] in texts:
            texts[batch["message_id"]] += batch["delta"]
    return [*sorted(texts.values())]


def _reports(reports: list[dict[str, str]]) -> list[object]:
    """The session's own reports, then those of its background tasks. How the two interleave depends on timing."""
    fields = ("state", "kind", "msg", "id", "title")
    reports = reports[:-1] if reports[-1:] == [{"state": "clear"}] else reports  # A hang-up can beat the last one.
    return [_pick(report, fields) for report in sorted(reports, key=lambda report: "id" in report)]


def _shape(record: Json) -> Json | None:
    if record["type"] not in ("user", "assistant") and record.get("subtype") not in _SYSTEM_RECORDS:
        return None
    shape = {key: value for key, value in _pick(record, RECORD_FIELDS).items() if value}
    content = record.get("message", {}).get("content", [])
    if "origin" in record:
        shape |= {"origin": record["origin"]["kind"], "promptId": record.get("promptId"), "content": content}
    elif isinstance(content, str):
        if content.startswith(("<local-command", "<command-name", "/")):
            return None  # Where a command's echo lands depends on how soon the next prompt comes.
        shape["opens"] = re.split(r"[>:.]", content, maxsplit=1)[0]
    else:
        shape["content"] = [_pick(block, ("type", "name", "is_error")) for block in content]
        if record["type"] == "assistant" and not record.get("isAbortedMidStream"):
            shape["text"] = [block.get("text") for block in content]
            shape["stop_reason"] = record["message"]["stop_reason"]
    if "quotaLimits" in record:
        shape["quotaLimits"] = _pick(record["quotaLimits"], ("status", "rateLimitType", "isUsingOverage"))
    return shape
