"""The state of one fake-claude process, shared by the TUI and by `-p`."""

import asyncio
import os
import re
import sys
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple
lazy from datetime import datetime

from fake_claude.tui import Json, Refusal
from fake_claude.tui.account import owner
from fake_claude.tui.arguments import UUID
from fake_claude.tui.config import MODELS, Config
from fake_claude.tui.dialogs import Answer, Dialog
from fake_claude.tui.hooks import Hooks, Verdict
from fake_claude.tui.model import Model
from fake_claude.tui.processes import spawn
from fake_claude.tui.transcript import NO_USAGE, Transcript, new_uuid, reminder

CONTEXT_WINDOW = 1_000_000
_DOLLARS_PER_MILLION = dict(zip(NO_USAGE, (4, 20, 5, 0.2), strict=True))


class Prompt(NamedTuple):
    text: str
    origin: str = "human"
    is_shell: bool = False
    is_announced: bool = False
    """Its UserPromptSubmit has fired already, because it arrived during a turn."""


class Task(NamedTuple):
    """A background shell or subagent."""

    summary: Json
    """As the Stop hook lists it."""
    prompt_id: str | None
    work: asyncio.Task[None]


class Front:
    """What a session needs of its user interface. Left as it is, it shows nothing and cannot ask."""

    is_attended = False

    def show(self, mark: str, text: str) -> None:
        """Add an entry to the conversation on screen."""

    def stream(self, text: str | None) -> None:
        """More of the answer has arrived; None when it is over."""

    def recorded(self, record: Json) -> None:
        """A message of the main conversation is complete."""

    def changed(self) -> None:
        """The queue, the background tasks or the mode have changed."""

    def restarted(self) -> None:
        """Another conversation has taken the screen."""

    def give_back(self, text: str) -> None:
        """A prompt that did not run returns to the input box."""

    async def ask(self, dialog: Dialog) -> Answer:
        return None


class Session:
    def __init__(self, config: Config, front: Front) -> None:
        self.config, self.front = config, front
        self.api = Model(config)
        self.model = config.chosen_model or MODELS["opus"]
        self.effort, self.mode = config.effort(), config.permission_mode
        self.name = config.arguments.value("name")
        self.entrypoint = config.env.get("CLAUDE_CODE_ENTRYPOINT") or ("cli" if front.is_attended else "sdk-cli")
        self.hooks = Hooks(config, self.hook_env)
        self.queue: deque[Prompt] = deque()
        self.tasks: dict[str, Task] = {}
        self.crons: dict[str, Task] = {}
        self.granted_rules: list[str] = []
        self.denials: list[Json] = []
        self.announcing: asyncio.Task[None] | None = None
        self.was_told_of_auto_mode = False
        self._left: list[Transcript] = []
        self._begin_as_launched()

    def _begin_as_launched(self) -> None:
        arguments, source = self.config.arguments, None
        chosen_id = arguments.value("session-id")
        if chosen_id and self.path_of(chosen_id).exists():
            raise Refusal(f"Error: Session ID {chosen_id} is already in use.")
        if arguments.has("resume"):
            wanted = arguments.value("resume")
            found = (self.config.home / "projects").glob(f"*/{wanted}.jsonl") if re.fullmatch(UUID, wanted) else ()
            source = min(found, key=lambda path: path != self.path_of(wanted), default=None)
            if source is None:
                raise Refusal(f"No conversation found with session ID: {wanted}")
        elif arguments.has("continue"):
            source = max(self.path_of("any").parent.glob("*.jsonl"), key=os.path.getmtime, default=None)
            if source is None:
                raise Refusal("No conversation found to continue")
        self.is_resumed = source is not None
        keeps_file = source and not arguments.has("fork-session")
        self.begin(source if source and keeps_file else self.path_of(chosen_id or new_uuid()), source)

    def path_of(self, session_id: str) -> Path:
        return self.config.home / "projects" / self.config.slug / f"{session_id}.jsonl"

    def begin(self, path: Path, source: Path | None = None) -> None:
        """Start the conversation kept in `path`, with the history in `source`."""
        self.id = path.stem
        self.prompt_id: str | None = None
        self.shell_cwd = self.config.cwd
        self.started = time.monotonic()
        self.usage: dict[str, dict[str, int]] = {}
        self.sends_thinking = True
        self.has_seen_limit_menu = False
        heading: list[Json] = [{"type": "custom-title", "customTitle": self.name}] if self.name else []
        if self.api.credential.method == "claude.ai":
            heading.append({"type": "session-owner", **owner(self.config.login_name)})
        self.transcript = self.new_transcript(path, [record | {"sessionId": self.id} for record in heading])
        if source:
            self.transcript.load(source)
            if (response := self.transcript.last_response()) and not self.config.chosen_model:
                self.model = response["message"]["model"]
            for record in self.transcript.records:
                if record["type"] == "assistant" and record.get("apiBlockIndex") == 0:
                    self.count_usage(record["message"])  # The cost is the conversation's, across resumes.
        self._opening: list[Json] | None = None

    @property
    def opening(self) -> list[Json]:
        """CLAUDE.md is read at the conversation's first request."""
        if self._opening is None:
            files = "\n\n".join(f"Contents of {path}:\n\n{text.strip()}" for path, text in self.config.instructions())
            self._opening = [reminder(f"Codebase and user instructions are shown below.\n\n{files}")] if files else []
        return self._opening

    def new_transcript(self, path: Path, heading: list[Json] | None = None, **extra: object) -> Transcript:
        config = self.config
        stamp = {"isSidechain": False, "userType": "external", "entrypoint": self.entrypoint, "cwd": str(config.cwd)}
        is_dropped = config.arguments.has("no-session-persistence") or (
            config.switches.child_session_drops_transcript and config.is_set("CLAUDE_CODE_CHILD_SESSION")
        )
        stamp |= {"sessionId": self.id, "version": config.switches.version, **extra}
        return Transcript(path, stamp, None if is_dropped else config.switches.transcript_lag, heading)

    def announce_start_soon(self, source: str) -> None:
        """The session reports idle without waiting for these hooks. Its next prompt does wait."""
        self.announcing = spawn(self.announce_start(source))

    async def announce_start(self, source: str) -> None:
        fields: Json = {"source": source} | ({} if source == "clear" else {"model": self.model}) | self.title()
        if source == "resume":
            response = self.transcript.last_response()
            age = time.time() - datetime.fromisoformat(response["timestamp"]).timestamp() if response else 0
            tokens = self.transcript.context_tokens()
            fields |= {"seconds_since_last_response": round(age), "context_tokens": tokens}
            fields |= {"prompt_cache_likely_expired": age > 300, "estimated_cache_write_usd": round(tokens * 5e-6, 4)}
            # Resumed from another folder, Claude Code names a file that does not exist.
            fields["transcript_path"] = str(self.path_of(self.id))
        self.add_hook_context(await self.fire("SessionStart", source, **fields))

    async def announce_end(self, reason: str) -> None:
        if self.transcript.records:
            cost = {"totalCostUSD": self.cost(), "modelUsage": self.model_usage()}
            self.transcript.write({"type": "cost-state", "sessionId": self.id, **cost})
        self._left = [*(left for left in self._left if left.lags), self.transcript]
        if reason not in ("clear", "resume"):
            for left in self._left:
                left.flush()
        await self.fire("SessionEnd", reason, reason=reason)

    async def stop_background_work(self) -> None:
        running = [task.work for task in (*self.tasks.values(), *self.crons.values())]
        for work in running:
            work.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    def add_hook_context(self, verdict: Verdict) -> None:
        for detail in verdict.having("additionalContext"):
            self.transcript.add_context(str(detail["additionalContext"]))

    def title(self) -> Json:
        return {"session_title": self.name} if self.name else {}

    def identity(self) -> Json:
        fields = {"session_id": self.id, "transcript_path": str(self.transcript.path), "cwd": str(self.shell_cwd)}
        return fields | ({"prompt_id": self.prompt_id} if self.prompt_id else {})

    def payload(self, event: str, **fields: object) -> Json:
        return self.identity() | {"hook_event_name": event} | fields

    async def fire(self, event: str, subject: str | None = None, /, **fields: object) -> Verdict:
        return await self.hooks.run(self.payload(event, **fields), subject)

    def notify(self, kind: str, message: str) -> None:
        self.hooks.start(self.payload("Notification", message=message, notification_type=kind), kind)

    def enqueue(self, prompt: Prompt) -> None:
        self.queue.append(prompt)
        self.front.changed()

    def running(self, kind: str) -> list[Task]:
        return [task for task in self.tasks.values() if task.summary["type"] == kind]

    def count_usage(self, message: Json) -> None:
        totals = self.usage.setdefault(message.get("model", self.model), dict(NO_USAGE))
        for key in totals:
            totals[key] += message["usage"].get(key) or 0

    def model_usage(self) -> Json:
        names = ("inputTokens", "outputTokens", "cacheCreationInputTokens", "cacheReadInputTokens")
        return {
            model: dict(zip(names, totals.values(), strict=True))
            | {"costUSD": sum(count * _DOLLARS_PER_MILLION[key] for key, count in totals.items()) / 1e6}
            for model, totals in self.usage.items()
        }

    def cost(self) -> float:
        return float(sum(usage["costUSD"] for usage in self.model_usage().values()))

    def _child_env(self) -> dict[str, str]:
        env = {name: value for name, value in self.config.env.items() if name != "CLAUDE_CODE_OAUTH_TOKEN"}
        return env | {
            "AI_AGENT": f"claude-code_{self.config.switches.version.replace('.', '-')}_agent",
            "CLAUDECODE": "1",
            "CLAUDE_CODE_CHILD_NOTES_DIR": str(self.config.home / "notes" / self.id),
            "CLAUDE_CODE_CHILD_SESSION": "1",
            "CLAUDE_CODE_ENTRYPOINT": self.entrypoint,
            "CLAUDE_CODE_MESSAGING_SOCKET": str(self.config.home / "cc-socks" / f"{os.getpid()}.sock"),
            "CLAUDE_CODE_MESSAGING_TOKEN": f"fake-messaging-token-{os.getpid()}",
            "CLAUDE_CODE_PERSONS_COREDUMP_FILTER": "00000033",
            "CLAUDE_CODE_SESSION_ATTENDED": str(int(self.front.is_attended)),
            "CLAUDE_CODE_SESSION_ID": self.id,
            "CLAUDE_CODE_STARTER_READS_FOLDER_SETTINGS": "1",
            "CLAUDE_EFFORT": self.effort,
            "CLAUDE_PID": str(os.getpid()),
            "COREPACK_ENABLE_AUTO_PIN": "0",
            "NoDefaultCurrentDirectoryInExePath": "1",
        }

    def hook_env(self) -> dict[str, str]:
        return self._child_env() | {"CLAUDE_PROJECT_DIR": str(self.config.cwd)}

    def tool_env(self) -> dict[str, str]:
        return self._child_env() | {"CLAUDE_CODE_EXECPATH": os.path.abspath(sys.argv[0]), "GIT_EDITOR": "true"}
