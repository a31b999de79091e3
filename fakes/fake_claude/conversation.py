"""Reads a Messages API request: what the user typed, and how far the turn has come.

Claude Code mixes its own text into user messages. The markers below were seen in 2.1.358.
"""

import json
import re
from typing import Any, Literal

import msgspec

Kind = Literal["turn", "title", "compaction", "probe"]

_LEADING_MARKUP = re.compile(
    r"(?:\s*<(system-reminder|local-command-\w+|command-(?:name|message|args))>.*?</\1>\n*)+", re.DOTALL
)
_NOT_TYPED = ("[Request interrupted by user", "Stop hook feedback:", "[Your previous response had no visible output")
_COMPACTION_REQUEST = "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools."
_COMPACTED = "This session is being continued from a previous conversation"
_TITLE_SYSTEM_PROMPT = "You are naming a coding session"
DIRECTORY_LEAD = "Primary working directory: "
_SUMMARY_LEAD = "Prompts and steps so far: "


class Block(msgspec.Struct):
    type: str
    text: str = ""
    id: str = ""
    content: Any = None


class Message(msgspec.Struct):
    role: str
    content: str | list[Block]


class _Body(msgspec.Struct):
    messages: list[Message]
    model: str = ""
    system: str | list[Block] | None = None
    max_tokens: int = 0
    stream: bool = False


class Conversation(msgspec.Struct):
    model: str = ""
    stream: bool = False
    kind: Kind = "turn"
    prompts: list[str] = []
    step: int = 0
    """How many assistant messages follow the last prompt."""
    tool_ids: list[str] = []
    """Ids of the tool calls made since the last prompt."""
    tool_results: list[str] = []
    """Every tool result in the conversation, oldest first."""
    answers: list[str] = []
    """The text or tool call id of every assistant block in the conversation."""
    directory: str = ""
    """The working directory that Claude Code told the model of."""

    @property
    def prompt(self) -> str:
        return self.prompts[-1] if self.prompts else ""

    @property
    def history(self) -> list[str]:
        return self.prompts[:-1]

    def summary(self) -> str:
        """A compaction summary from which `read_conversation` recovers its place in the scenario."""
        place = json.dumps([[shorten(prompt, 2000) for prompt in self.prompts], self.step])
        return f"<summary>\n{_SUMMARY_LEAD}{place}\n</summary>"

    def _add_user_text(self, text: str) -> None:
        text = without_markup(text)
        if text.startswith(_COMPACTION_REQUEST):
            self.kind = "compaction"
        elif text.startswith(_COMPACTED) and (place := re.search(f"{_SUMMARY_LEAD}(.*)", text)):
            self.prompts, self.step = msgspec.json.decode(place[1], type=tuple[list[str], int])
        elif text.strip() and not text.startswith(_NOT_TYPED):
            self.prompts.append(text)
            self.step = 0
            self.tool_ids = []


def read_conversation(body: object) -> Conversation:
    """Raises msgspec.DecodeError if `body` is not a Messages API request."""
    request = msgspec.convert(body, _Body)
    conversation = Conversation(request.model, request.stream, directory=_directory(_blocks(request.system)))
    for message in request.messages:
        blocks = _blocks(message.content)
        if message.role == "system":
            conversation.directory = _directory(blocks) or conversation.directory
        elif message.role == "assistant":
            conversation.step += 1
            conversation.answers += filter(None, (block.id or block.text.strip() for block in blocks))
            conversation.tool_ids += [block.id for block in blocks if block.type == "tool_use"]
        elif message.role == "user":
            for block in blocks:
                if block.type == "tool_result":
                    parts = _blocks(msgspec.convert(block.content, str | list[Block] | None))
                    conversation.tool_results.append("\n".join(part.text for part in parts))
                elif block.type == "text":
                    # A prompt that got no answer shares a message with the next one, and gains a newline.
                    conversation._add_user_text(block.text if block is blocks[-1] else block.text.removesuffix("\n"))
    if any(block.text.startswith(_TITLE_SYSTEM_PROMPT) for block in _blocks(request.system)):
        conversation.kind = "title"
    elif request.max_tokens == 1 and conversation.prompts == ["quota"]:
        conversation.kind = "probe"
    return conversation


def _directory(blocks: list[Block]) -> str:
    found = re.search(f"{DIRECTORY_LEAD}(.+)", "\n".join(block.text for block in blocks))
    return found[1] if found else ""


def _blocks(content: str | list[Block] | None) -> list[Block]:
    return [Block("text", content)] if isinstance(content, str) else content or []


def without_markup(text: str) -> str:
    markup = _LEADING_MARKUP.match(text)
    return text[markup.end() :] if markup else text


def shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else f"{text[:limit]}... ({len(text)} characters)"
