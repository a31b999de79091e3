"""A request as the log keeps it."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from fake_claude.conversation import Conversation, read_conversation


@dataclass
class Request:
    method: str
    target: str
    """The path and the query."""
    headers: dict[str, str] = field(repr=False)
    """With names in lower case."""
    content: bytes = field(repr=False)
    time: float = field(repr=False)
    kind: str = "other"
    """`turn`, or for a side request `title`, `compaction`, `probe`, `count_tokens` or `other`."""
    profile: str = ""
    status: int = 0
    error: str = ""
    """The message of an error reply."""
    conversation: Conversation = field(default_factory=Conversation)

    def classify(self) -> None:
        """Set `kind` and `conversation`. Raises ValueError if the body does not suit the path."""
        if self.method == "POST" and self.path in ("/v1/messages", "/v1/messages/count_tokens"):
            self.conversation = read_conversation(self.body)
            self.kind = self.conversation.kind if self.path == "/v1/messages" else "count_tokens"

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def body(self) -> Any:
        # Decoded on demand: a benchmark logs thousands of requests and reads none.
        return msgspec.json.decode(self.content) if self.content else None

    @property
    def credential(self) -> str:
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def prompt(self) -> str:
        return self.conversation.prompt

    @property
    def history(self) -> list[str]:
        return self.conversation.history

    @property
    def model(self) -> str:
        return self.conversation.model

    @property
    def step(self) -> int:
        return self.conversation.step

    @property
    def tool_results(self) -> list[str]:
        return self.conversation.tool_results

    def summary(self) -> dict[str, Any]:
        """What is safe to write down: no header, so no key."""
        names = "time kind method path profile model prompt history step tool_results status error"
        return {name: getattr(self, name) for name in names.split()}
