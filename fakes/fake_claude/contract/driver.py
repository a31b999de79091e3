"""A small pty driver for the contract cases. It shares no code with sub-claude, whose mistakes it must not repeat."""

import base64
import contextlib
import fcntl
import json
import os
import re
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pyghostty

Json = dict[str, Any]

COLUMNS, ROWS = 120, 40
PATIENCE = 20.0
ENTER, ESCAPE, DOWN, CTRL_C, CTRL_G, CTRL_U = "\r", "\x1b", "\x1b[B", "\x03", "\x07", "\x15"
HTTP_EVENTS = (
    *("SessionEnd", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "PermissionRequest"),
    *("MessageDisplay", "Stop", "StopFailure", "SubagentStart", "SubagentStop", "PreCompact", "PostCompact"),
    *("Notification", "PostToolBatch"),
)
_SIGNAL = re.compile(rb"\x1b\]7501;([^\x07\x1b]*)(?:\x07|\x1b\\)|\x1b\[c|\x1b\[\?2004h")
_PROBE_REPLY = "\x1b]7501;?:states=idle,working,done,blocked,error:kinds=permission,question,auth\x1b\\"
_POST_STDIN = (
    "import socket,sys;b=sys.stdin.buffer.read();s=socket.create_connection(('127.0.0.1',int(sys.argv[1])));"
    "s.sendall(b'POST %b HTTP/1.0\\r\\nContent-Length: %d\\r\\n\\r\\n%b'%(sys.argv[2].encode(),len(b),b));s.recv(99)"
)
# Takes the pty as its controlling terminal. A preexec_fn would do, but is unsafe beside threads.
_ON_TERMINAL = "import os,sys;os.login_tty(0);os.execv(sys.argv[1],sys.argv[1:])"


def paste(text: str) -> str:
    return f"\x1b[200~{text}\x1b[201~"


class HookSink(ThreadingHTTPServer):
    """Receives hooks and status-line input on loopback. `answers` maps an event to what the hook replies."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _HookHandler)
        self.hooks: list[Json] = []
        self.headers: list[dict[str, str]] = []
        self.status_lines: list[Json] = []
        self.answers: dict[str, Callable[[Json], Json]] = {}
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def command(self, path: str) -> str:
        return shlex.join([sys.executable, "-I", "-S", "-c", _POST_STDIN, str(self.server_port), path])

    def settings(self) -> Json:
        hooks = {event: [{"hooks": [{"type": "http", "url": self.url}]}] for event in HTTP_EVENTS}
        return {"hooks": hooks | {"SessionStart": [{"hooks": [{"type": "command", "command": self.command("/hook")}]}]}}

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _HookHandler(BaseHTTPRequestHandler):
    server: HookSink

    def do_POST(self) -> None:
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/status-line":
            self.server.status_lines.append(payload)
        else:
            self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
            self.server.hooks.append(payload)
        answer = self.server.answers.get(payload.get("hook_event_name"))
        body = json.dumps(answer(payload) if answer else {}).encode()
        with contextlib.suppress(OSError):  # Claude hangs up on a hook that it no longer needs.
            self.wfile.write(
                b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Tui:
    """A running `claude`. Each `next_*` waits for the next such signal after the last one that it returned."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, sink: HookSink) -> None:
        self.sink = sink
        self.reports: list[dict[str, str]] = []
        self.output: list[tuple[float, bytes]] = []
        self.paste_mode_count = 0
        self._hook_cursor = self._report_cursor = 0
        self._lock = threading.Lock()
        self._closing = False
        self._terminal = pyghostty.Terminal(COLUMNS, ROWS)
        self._master, slave = os.openpty()
        self.resize(COLUMNS, ROWS)
        launcher = [sys.executable, "-I", "-S", "-c", _ON_TERMINAL]
        self.process = subprocess.Popen([*launcher, *argv], env=env, cwd=cwd, stdin=slave)
        os.close(slave)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        pending = b""
        while True:
            if not select.select([self._master], [], [], 0.02)[0]:
                if self._closing:
                    return
                continue
            try:
                data = os.read(self._master, 65536)
            except OSError:
                return
            if not data:
                return
            with self._lock:
                self._terminal.feed(data)
                self.output.append((time.monotonic(), data))
            pending += data
            end = 0
            for match in _SIGNAL.finditer(pending):
                self._on_signal(match)
                end = match.end()
            pending = pending[end:][-4096:]

    def _on_signal(self, match: re.Match[bytes]) -> None:
        if match[0] == b"\x1b[c":
            self.send("\x1b[?62;22c")
        elif match[1] is None:
            self.paste_mode_count += 1
        elif match[1] == b"?":
            self.send(_PROBE_REPLY)
        else:
            report = dict(pair.split("=", 1) for pair in match[1].decode().split(":"))
            texts = {key: base64.b64decode(report[key]).decode() for key in ("msg", "title") if key in report}
            self.reports.append(report | texts)

    def send(self, keys: str) -> None:
        data = keys.encode()
        while data:
            data = data[os.write(self._master, data) :]

    def submit(self, text: str) -> None:
        self.send(paste(text) + ENTER)

    def resize(self, columns: int, rows: int) -> None:
        with self._lock:
            self._terminal.resize(columns, rows)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def screen(self) -> str:
        with self._lock:
            return str(self._terminal.text()).replace("\xa0", " ")

    def scrollback(self) -> str:
        with self._lock:
            return str(self._terminal.contents()).replace("\xa0", " ")

    def cursor_line(self) -> str:
        with self._lock:
            lines, row = str(self._terminal.text()).split("\n"), self._terminal.cursor[1]
        return lines[row].replace("\xa0", " ").rstrip() if row < len(lines) else ""

    def until[T](self, what: str, condition: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            if time.monotonic() > deadline:
                hooks = [hook["hook_event_name"] for hook in self.sink.hooks]
                raise TimeoutError(f"no {what}\nhooks: {hooks}\nreports: {self.reports}\n{self.screen()}")
            time.sleep(0.005)
        return found

    def next_hook(self, event: str) -> Json:
        def find() -> int | None:
            later = range(self._hook_cursor, len(self.sink.hooks))
            return next((at + 1 for at in later if self.sink.hooks[at]["hook_event_name"] == event), None)

        self._hook_cursor = self.until(f"{event} hook", find)
        return self.sink.hooks[self._hook_cursor - 1]

    def next_state(self, state: str, message: str = "") -> dict[str, str]:
        def matches(report: dict[str, str]) -> bool:
            return report["state"] == state and "id" not in report and message in report.get("msg", "")

        def find() -> int | None:
            return next(
                (at + 1 for at in range(self._report_cursor, len(self.reports)) if matches(self.reports[at])), None
            )

        self._report_cursor = self.until(f"state={state} {message}", find)
        return self.reports[self._report_cursor - 1]

    def shows(self, text: str) -> None:
        self.until(f"{text!r} on the screen", lambda: text in self.screen())

    def press_until(self, keys: str, done: Callable[[], bool]) -> None:
        """A dialog is deaf for a moment after it opens, and gives no sign of when that ends."""
        pressed_at = time.monotonic()

        def press() -> bool:
            nonlocal pressed_at
            if not done() and time.monotonic() > pressed_at + 0.7:
                pressed_at = time.monotonic()
                self.send(keys)
            return done()

        self.until(f"effect of {keys!r}", press)

    def exit_code(self) -> int:
        self.until("exit", lambda: self.process.poll() is not None)
        return self.process.returncode

    def close(self) -> None:
        if self._closing:
            return
        self.process.send_signal(signal.SIGHUP)
        try:
            self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._closing = True
        self._reader.join()
        os.close(self._master)
