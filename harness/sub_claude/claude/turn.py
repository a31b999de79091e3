"""Follows one turn through its hooks and status reports, to its true end. No I/O.

`Stop` is not the end: a user's Stop hook may send the model back to work, and a subagent may still be running. The
status report that follows it is. Hooks that Claude Code does not wait for (MessageDisplay, StopFailure) can arrive
late and out of order.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from sub_claude.claude import delivery, hooks
from sub_claude.claude.hooks import Hook, Reply
from sub_claude.claude.status import Status
from sub_claude.core.job import Entry

# silent: back at rest with no Stop, after Escape, a hook that refused the prompt, or a local slash command.
Ending = Literal["answered", "failed", "silent"]


@dataclass
class _Message:
    pieces: list[str] = field(default_factory=list)
    early: dict[int, str] = field(default_factory=dict)
    length: int | None = None

    @property
    def is_whole(self) -> bool:
        return len(self.pieces) == self.length


class TurnTracker:
    def __init__(self, record: Callable[[Entry], None], sent: str | None = None, slash: bool = False) -> None:
        """`sent` is the text that we entered; None for a turn that a person or Claude Code itself began."""
        self.record = record
        self.sent, self.slash = sent, slash
        self.begun = sent is None
        self.garbled = False
        self.progressed = False
        self.ending: Ending | None = None
        self.stop: Hook | None = None
        self.failure: Hook | None = None
        self.stream: list[str] = []  # All the turn's text so far, in order.
        self._working = False
        self._messages: dict[str, _Message] = {}
        self._last: _Message | None = None
        self._calls: dict[str, str] = {}

    def on_hook(self, hook: Hook) -> Reply:
        if hook.agent_id:
            return {}
        match hook.hook_event_name:
            case "UserPromptSubmit":
                return self._on_prompt(hook.prompt)
            case "MessageDisplay":
                self._on_text(hook)
            case "PreToolUse":
                self._calls[hook.tool_use_id] = hooks.describe_call(hook)
            case "PostToolBatch":
                self.progressed, self._last, self.stop = True, None, None
                for call in hook.tool_calls:
                    self._calls.pop(call.tool_use_id, None)
                    self.record(Entry("tool_call", hooks.describe_call(call)))
                    self.record(Entry("tool_result", hooks.describe_result(call)))
            case "Stop":
                self.stop = hook
            case "StopFailure" if self.begun or self.slash:
                self.failure, self.ending = hook, "failed"
        return {}

    def on_status(self, status: Status) -> None:
        if self.ending:
            return
        if not status.at_rest:
            self._working = True
        elif not (self.begun or (self.slash and self._working)):
            return
        elif status.state == "error" or status.kind == "auth":
            self.ending = "failed"
        elif self.stop is None:
            self.ending = None if status.only_background_left and not self._working else "silent"
        elif status.state != "working" or all(task.may_never_end for task in self.stop.background_tasks):
            self.ending = "silent" if status.state == "idle" and not self.slash else "answered"

    @property
    def is_complete(self) -> bool:
        """Whether the hooks that may trail the ending have arrived."""
        if self.ending == "failed":
            return self.failure is not None
        return self.ending != "answered" or self._displayed_answer() is not None

    @property
    def answer(self) -> str:
        """Stop has only the last text block, trimmed, so it serves to recognise the message that has them all."""
        displayed = self._displayed_answer()
        return displayed if displayed is not None else (self.stop and self.stop.last_assistant_message) or ""

    @property
    def latest_text(self) -> str:
        return "".join(next(reversed(self._messages.values())).pieces) if self._messages else ""

    def unrecorded(self) -> list[Entry]:
        """What has begun and not finished."""
        texts = ["".join(message.pieces) for message in self._messages.values() if not message.is_whole]
        return [Entry("text", text) for text in texts if text] + [Entry("tool_call", c) for c in self._calls.values()]

    def disown(self, earlier_text: str) -> None:
        """After an empty reply, the Stop of 2.1.299 repeats the conversation's last text, which nothing displayed."""
        if self.stop and not self._messages and (self.stop.last_assistant_message or "").strip() in earlier_text:
            self.stop.last_assistant_message = ""

    def close(self) -> None:
        for entry in self.unrecorded():
            self.record(entry)
        if self.ending == "answered" and self._displayed_answer() is None:
            self.record(Entry("text", self.answer))

    def _displayed_answer(self) -> str | None:
        last_block = (self.stop and self.stop.last_assistant_message) or ""
        if not last_block:
            return ""
        if self._last is None or not self._last.is_whole:
            return None
        text = "".join(self._last.pieces)
        return text if last_block.strip() in text else None

    def _on_prompt(self, prompt: str) -> Reply:
        self.stop, self._last = None, None
        is_notification = prompt.startswith(hooks.NOTIFICATION_PREFIX)
        if not self.begun and (self.slash or delivery.is_receipt_for(self.sent or "", prompt)):
            self.begun = True
        elif self.begun or is_notification:
            self.record(Entry("notice" if is_notification else "prompt", prompt))
        else:
            self.begun = self.garbled = True
            return hooks.block_prompt("sub-claude: this is not the prompt that was sent")
        return {}

    def _on_text(self, hook: Hook) -> None:
        message = self._messages.get(hook.message_id)
        if message is None:
            message = self._last = self._messages[hook.message_id] = _Message()
            if self.stream and not self.stream[-1].endswith("\n"):
                self.stream.append("\n")
        message.early[hook.index] = hook.delta
        if hook.final:
            message.length = hook.index + 1
        while (piece := message.early.pop(len(message.pieces), None)) is not None:
            message.pieces.append(piece)
            if piece:
                self.stream.append(piece)
        if message.is_whole:
            self.record(Entry("text", "".join(message.pieces)))
