"""What a launch is given: settings, environment and folders. The real config dir is only ever read."""

import json
import os
import re
import sys
import zlib
from pathlib import Path
from typing import Any

from fake_claude.tui import Json, Refusal
from fake_claude.tui.arguments import Arguments
from fake_claude.tui.switches import Switches

MODELS = {
    "opus": "claude-opus-5-6",
    "sonnet": "claude-sonnet-5-6",
    "haiku": "claude-haiku-5-5",
    "fable": "claude-fable-5-2",
}
EFFORTS = ("low", "medium", "high", "xhigh", "max")


def fake_home() -> Path:
    return Path(os.environ.get("FAKE_CLAUDE_HOME") or Path.home() / ".fake-claude").absolute()


def state_path(home: str | os.PathLike[str], scenario: str | os.PathLike[str]) -> Path:
    """The engine state that the processes of one FAKE_CLAUDE_HOME share. An edited scenario starts afresh."""
    path = Path(scenario).resolve()
    return Path(home, f"state-{zlib.crc32(bytes(path) + path.read_bytes()):08x}.json")


def read_text(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError, ValueError:
        return None


def write_json(path: Path, content: Json) -> None:
    staging = path.with_name(f".{path.name}.{os.getpid()}")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    staging.write_text(json.dumps(content))
    staging.replace(path)


def _merge(low: Any, high: Any) -> Any:
    if isinstance(low, dict) and isinstance(high, dict):
        return low | {key: _merge(low.get(key), value) for key, value in high.items()}
    return low + high if isinstance(low, list) and isinstance(high, list) else high


class Config:
    def __init__(self, arguments: Arguments, switches: Switches) -> None:
        self.arguments, self.switches = arguments, switches
        self.cwd = Path.cwd()
        self.slug = re.sub(r"[^A-Za-z0-9]", "-", str(self.cwd))[-200:]
        chosen = os.environ.get("CLAUDE_CONFIG_DIR")
        self.config_dir = Path(chosen).absolute() if chosen else Path.home() / ".claude"
        self.login_name = self.config_dir.name if chosen else "default"
        folder = f"{self.login_name}-{zlib.crc32(bytes(self.config_dir.resolve())):08x}" if chosen else "default"
        self.home = fake_home() / folder
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Refusal(f"fake-claude: cannot use {self.home}: {error.strerror}; set FAKE_CLAUDE_HOME") from None
        self.broken_settings: list[tuple[Path, str]] = []
        self.settings = self._load_settings()
        self.env = dict(os.environ) | {name: str(value) for name, value in self.settings.get("env", {}).items()}

    def _load_settings(self) -> Json:
        files = {
            "user": self.config_dir / "settings.json",
            "project": self.cwd / ".claude" / "settings.json",
            "local": self.cwd / ".claude" / "settings.local.json",
        }
        arguments = self.arguments
        sources = arguments.value("setting-sources").split(",") if arguments.has("setting-sources") else files
        settings: Json = {}
        for path in dict.fromkeys(path for source, path in files.items() if source in sources):
            try:
                settings = _merge(settings, _parse_settings(read_text(path) or ""))
            except ValueError as error:
                self.broken_settings.append((path, str(error)))
        if given := arguments.value("settings"):
            text = given if given.lstrip().startswith("{") else read_text(Path(given))
            if text is None:
                raise Refusal(f"Error: Settings file not found: {given}")
            try:
                settings = _merge(settings, _parse_settings(text))
            except ValueError as error:
                raise Refusal(f"Error: Invalid JSON provided to --settings: {error}") from None
        return settings

    def is_set(self, variable: str) -> bool:
        return self.env.get(variable, "").lower() in ("1", "true", "yes", "on")

    def number(self, variable: str, default: int) -> int:
        value = self.env.get(variable, "")
        return int(value) if value.isdecimal() else default

    @property
    def chosen_model(self) -> str | None:
        name = self.arguments.value("model") or self.env.get("ANTHROPIC_MODEL") or self.settings.get("model")
        return MODELS.get("opus" if name == "default" else name, name) if name else None

    def effort(self) -> str:
        asked = self.arguments.value("effort")
        if asked and asked not in EFFORTS:
            print(
                f"Warning: Unknown --effort value '{asked}' — ignoring it and using the default effort. "
                f"Valid values: {', '.join(EFFORTS)}.",
                file=sys.stderr,
            )
        choices = (self.env.get("CLAUDE_CODE_EFFORT_LEVEL"), asked, self.settings.get("effortLevel"))
        return next((str(choice) for choice in choices if choice in EFFORTS), "medium")

    @property
    def permission_mode(self) -> str:
        if self.arguments.has("dangerously-skip-permissions"):
            return "bypassPermissions"
        mode = self.arguments.value("permission-mode") or self.settings.get("permissions", {}).get("defaultMode")
        return "default" if mode == "manual" else mode or "auto"

    def instructions(self) -> list[tuple[Path, str]]:
        """Each CLAUDE.md that applies, with its text."""
        names = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
        folders = (*reversed(self.cwd.parents), self.cwd)
        paths = dict.fromkeys([self.config_dir / "CLAUDE.md", *(folder / name for folder in folders for name in names)])
        return [(path, text) for path in paths if (text := read_text(path))]

    def choices(self) -> Json:
        """What the user has answered in dialogs, and whether they signed in or out."""
        return dict(json.loads(read_text(self.home / ".claude.json") or "{}"))

    def remember(self, key: str, value: object) -> None:
        write_json(self.home / ".claude.json", self.choices() | {key: value})


def _parse_settings(text: str) -> Json:
    try:
        settings = json.loads(text.strip() or "{}")
    except json.JSONDecodeError as error:
        raise ValueError(f"Invalid or malformed JSON (line {error.lineno}, column {error.colno})") from None
    if not isinstance(settings, dict):
        raise ValueError("Expected an object")
    for key in ("env", "hooks", "permissions", "statusLine"):
        if not isinstance(settings.get(key, {}), dict):
            raise ValueError(f"{key}: Expected an object")
    for event, groups in settings.get("hooks", {}).items():
        if not _is_list_of_objects(groups) or not all(_is_list_of_objects(group.get("hooks")) for group in groups):
            raise ValueError(f'hooks.{event}: Expected a list such as [{{"hooks": [{{"type": "command", ...}}]}}]')
        for hook in (hook for group in groups for hook in group["hooks"]):
            needed = {"command": "command", "http": "url"}.get(str(hook.get("type")), "type")
            if not isinstance(hook.get(needed), str) or not isinstance(hook.get("timeout", 1), int | float):
                raise ValueError(f"hooks.{event}: Expected a string for `{needed}` and a number for `timeout`")
    return settings


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
