"""Where a case plays: a throwaway home and project, a fake API, and the launches of one `claude`."""

import contextlib
import json
import shlex
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fake_claude import real_claude
from fake_claude.api import FakeApi
from fake_claude.contract.driver import CTRL_G, ENTER, PATIENCE, HookSink, Json, Tui
from fake_claude.tui.switches import Switches

FAKE = Path(sysconfig.get_path("scripts"), "fake-claude")
SCENARIO = Path(__file__).with_name("scenario.toml")


class Stage:
    def __init__(self, executable: Path, version: str, home: Path, api: FakeApi, cleanup: contextlib.ExitStack) -> None:
        self.executable, self.home, self.api = executable, home, api
        self.version, self.is_early = version, Switches(version).is_early
        self.project = home / "project"
        self.launches: list[Tui] = []
        self.notes: list[object] = []
        """Whatever else a case wants compared between the two binaries."""
        self._cleanup = cleanup
        self.project.mkdir()
        real_claude.prepare_home(home, [self.project])
        self.env = real_claude.throwaway_env(home, api.url) | {"CLAUDE_CODE_MAX_RETRIES": "0"}
        self.switch_on()

    def write(self, name: str, content: str | Json) -> Path:
        """Create a file, relative to the project."""
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return path

    def switch_on(self, **switches: object) -> None:
        """Set the fake's `[tui]` keys. The real binary has to be brought to the same state by other means."""
        table = "".join(
            f"{key} = {json.dumps(value)}\n" for key, value in (switches | {"version": self.version}).items()
        )
        self.env["FAKE_CLAUDE_SCENARIO"] = str(self.write("../tui.toml", f"[tui]\n{table}"))

    def login(self, name: str) -> dict[str, str]:
        """The variables for a dummy subscription."""
        real_claude.write_login(self.home / name, name)
        real_claude.prepare_home(self.home / name, [self.project])
        return {"CLAUDE_CONFIG_DIR": str(self.home / name), "ANTHROPIC_AUTH_TOKEN": ""}

    def _env(self, changes: Mapping[str, str] | None) -> dict[str, str]:
        return {name: value for name, value in {**self.env, **(changes or {})}.items() if value}

    def launch(
        self,
        *arguments: str,
        env: Mapping[str, str] | None = None,
        settings: Json | Callable[[HookSink], Json] | None = None,
        ready: bool = True,
    ) -> Tui:
        """Start the TUI with every hook pointed at a sink. An empty value in `env` unsets the variable."""
        sink = self._cleanup.enter_context(contextlib.closing(HookSink()))
        usual = {"tui": "default", "autoContinueAtUsageLimit": False, "permissions": {"defaultMode": "default"}}
        chosen = sink.settings() | usual | ((settings(sink) if callable(settings) else settings) or {})
        editor = self.write("../editor", f'#!/bin/sh\ncat {shlex.quote(str(self.home / "draft"))} > "$1"\n')
        editor.chmod(0o700)
        argv = [str(self.executable), "-n", "contract", "--settings", json.dumps(chosen), *arguments]
        tui = Tui(argv, {"VISUAL": str(editor)} | self._env(env), self.project, sink)
        self._cleanup.callback(tui.close)
        self.launches.append(tui)
        if ready:
            tui.next_hook("SessionStart")
            tui.next_state("idle")
        return tui

    def submit_by_editor(self, tui: Tui, text: str) -> None:
        self.write("../draft", text)
        before = tui.paste_mode_count
        tui.send(CTRL_G)
        tui.until("return from the editor", lambda: tui.paste_mode_count > before)
        tui.send(ENTER)

    def run(
        self, *arguments: str, env: Mapping[str, str] | None = None, stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.executable, *arguments],
            env=self._env(env),
            cwd=self.project,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE,
        )

    def sent(self) -> str:
        """The whole of the last request, as text."""
        return json.dumps(self.api.requests[-1].body, ensure_ascii=False)


@contextlib.contextmanager
def open_stage(executable: Path, version: str) -> Iterator[Stage]:
    """`version` is that of the real binary, or the one that the fake should imitate."""
    with contextlib.ExitStack() as cleanup:
        # A short path: Claude Code puts a Unix socket in it.
        folder = cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix="stage-", dir="/tmp", ignore_cleanup_errors=True)
        )
        yield Stage(executable, version, Path(folder).resolve(), cleanup.enter_context(FakeApi(SCENARIO)), cleanup)


def turn(tui: Tui, prompt: str) -> Json:
    """Paste a prompt, wait for the end of its turn, and return the Stop hook's payload."""
    tui.submit(prompt)
    return finish(tui)


def finish(tui: Tui) -> Json:
    stop = tui.next_hook("Stop")
    tui.next_state("done")
    return stop


def switch(tui: Tui, command: str) -> Json:
    """Send /clear or /resume, wait for both signs of readiness, and return the SessionStart payload."""
    tui.submit(command)
    start = tui.next_hook("SessionStart")
    tui.next_state("idle")
    return start


def leave(tui: Tui, stop: Json) -> Json:
    """/clear, and wait for the record that closes the transcript of the turn that `stop` ended."""
    start = switch(tui, "/clear")
    tui.until("cost-state", lambda: any(one["type"] == "cost-state" for one in read_records(stop["transcript_path"])))
    return start


def read_records(path: str | Path) -> list[Json]:
    whole_lines = Path(path).read_bytes().split(b"\n")[:-1] if Path(path).exists() else []
    return [json.loads(line) for line in whole_lines]


def same(found: Any, expected: Any) -> None:
    assert found == expected, f"expected {expected!r:.600}, found {found!r:.600}"
