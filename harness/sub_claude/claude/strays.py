"""The processes that a job's commands leave behind with & or as daemons. Claude Code knows nothing of them."""

import psutil

from sub_claude.claude.environment import SLOT_TOKEN
from sub_claude.claude.hooks import Hook
from sub_claude.terminal import processes


class Strays:
    """Only what appears while commands run counts, so that the user's Stop hook may play a sound, say."""

    def __init__(self) -> None:
        self.found: dict[processes.Process, str] = {}  # With their names.
        self._older: set[int] | None = None  # The pids before the turn's first command.
        self._suspects: set[int] = set()
        self._is_in_command = False

    def on_hook(self, hook: Hook) -> None:
        if hook.hook_event_name == "PreToolUse" and hook.tool_name == "Bash":
            self._older, self._is_in_command = self._older or set(psutil.pids()), True
        elif hook.hook_event_name == "PostToolBatch":
            self._take_note()

    def look(self, claude: int, token: str) -> None:
        """Brings `found` up to date at the end of a turn."""
        if self._is_in_command:
            self._take_note()
        marked = processes.marked(SLOT_TOKEN, token, self._suspects)
        self.found = processes.named_orphans({*self.found, *marked}, claude)
        self._older, self._suspects = None, set()

    def _take_note(self) -> None:
        self._is_in_command = False
        if self._older:
            self._suspects = set(psutil.pids()) - self._older
