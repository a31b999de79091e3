"""A request that is asked again starts afresh. This keeps its deadline, and the caller from seeing anything twice."""

import time
lazy from collections.abc import Callable
lazy from typing import Any

_PROBE = 64


class Resumption:
    def __init__(
        self,
        operation: str,
        fields: dict[str, Any],
        on_item: Callable[[Any], None] | None,
        on_note: Callable[[str], None],
    ) -> None:
        self.fields = dict(fields)
        self._operation, self._on_item, self._on_note = operation, on_item or (lambda item: None), on_note
        self._notes: set[str] = set()
        self._listed: set[str] = set()
        self._text: list[str] = []
        self._may_repeat = False
        timeout = fields.get("timeout")
        self.deadline = time.monotonic() + timeout if isinstance(timeout, int | float) else None

    def restart(self) -> None:
        if self.deadline is not None:
            self.fields["timeout"] = max(self.deadline - time.monotonic(), 0)
        if self._text:
            self._may_repeat = self.fields["replay"] = True

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self._on_note(text)

    def item(self, item: Any) -> None:
        if self._operation == "wait":
            item = self._unseen(item)
        elif self._operation == "list":
            item = [job for job in item if job["id"] not in self._listed]
            self._listed.update(job["id"] for job in item)
        elif self._operation == "events" and item:
            self.fields["after"] = item[-1]["seq"]
        if item or self._operation not in ("wait", "list"):
            self._on_item(item)

    def finish(self, result: Any) -> Any:
        """Only a job's latest turn can be replayed. For an earlier one, its answer gives the rest."""
        if self._may_repeat and result["response"]:
            self.item(result["response"])
        return result

    def _unseen(self, text: str) -> str:
        """After a restart, `text` begins where a turn or a message does."""
        if self._may_repeat:
            self._may_repeat, shown, offset = False, "".join(self._text), 0
            for line in (line for piece in self._text for line in piece.splitlines(keepends=True)):
                probe = shown[offset : offset + _PROBE]
                if text[: len(probe)] == probe[: len(text)] and (
                    text.startswith(rest := shown[offset:]) or rest.rstrip() == text.rstrip()
                ):
                    text = text[len(rest) :]
                    break
                offset += len(line)
            else:
                text = text if shown.endswith("\n") else f"\n{text}"
        self._text.append(text)
        return text
