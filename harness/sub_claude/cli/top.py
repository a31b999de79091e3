"""top: the live view, its keys, and the threads that feed it."""

import contextlib
import io
import itertools
import os
import re
import select
import threading
import time
from dataclasses import dataclass, field

from rich.console import Console
from rich.text import Text

from sub_claude.cli import attach, dashboard, output, own_terminal
from sub_claude.cli.dashboard import Line, Overview
from sub_claude.cli.parser import Arguments
from sub_claude.client import Client
from sub_claude.errors import SubClaudeError

SECONDS_FOR_A_HOST = 3.0
SECONDS_BETWEEN_RETRIES = 1.0
SECONDS_BETWEEN_SSH_RETRIES = 10.0

_HELP = "↑↓ select   Enter attach   r watch   q quit   (Ctrl+] comes back here)"
_KEY = re.compile(rb"\x1b[\[O][0-?]*[@-~]|.", re.DOTALL)
_QUIT = (b"q", b"\x03", b"\x04")
_READ_ONLY = {b"\r": False, b"\n": False, b"a": False, b"r": True}
_MOVES = {
    **dict.fromkeys((b"k", b"\x1b[A", b"\x1bOA"), -1),
    **dict.fromkeys((b"j", b"\x1b[B", b"\x1bOB"), 1),
    b"\x1b[5~": -10,
    b"\x1b[6~": 10,
    b"g": -(10**9),
    b"G": 10**9,
}


def top(client: Client, arguments: Arguments) -> None:
    hosts = client.hosts()
    if own_terminal.is_interactive() and not arguments.json:
        _run(_View([_Feed(client.on(host, client.host_dir), _failed(host, "", "connecting")) for host in hosts]))
        return
    answers = {answer.host: answer for answer in client.ask_all("overview", patience=SECONDS_FOR_A_HOST)}
    if error := answers[hosts[0]].error:
        raise error
    overviews = [
        _failed(host, error.code, error.message)
        if (error := answers[host].error)
        else _answered(host, answers[host].result)
        for host in hosts
    ]
    if arguments.json:
        for overview in overviews:
            output.json_line(overview)
    else:
        rows = [dashboard.summary(overviews), *(line.text for line in dashboard.lines(overviews))]
        output.line("\n".join(row.plain.rstrip() for row in rows))


def _answered(host: str, overview: Overview) -> Overview:
    return {"host": host, "error": None, **overview}


def _failed(host: str, code: str, message: str) -> Overview:
    return {"host": host, "error": {"code": code, "message": message}}


class _Feed:
    """One daemon's latest overview. Its thread does all the waiting, so no daemon holds up the keys or another one."""

    def __init__(self, client: Client, latest: Overview) -> None:
        self.client, self.latest, self.host = client, latest, latest["host"]

    def follow(self, wake: int) -> None:
        def publish(overview: Overview) -> None:
            self.latest = overview
            with contextlib.suppress(BlockingIOError):
                os.write(wake, b".")

        client = self.client.copy()
        client.on_note = lambda note: None
        for attempt in itertools.count():
            pause = SECONDS_BETWEEN_RETRIES
            try:
                if not attempt or client.is_daemon_running():  # Looking on must not undo `daemon stop`.
                    client.call("overview", lambda item: publish(_answered(self.host, item)), follow=True)
                publish(_failed(self.host, "daemon_stopped", "the daemon is not running; any other command starts it"))
            except SubClaudeError as error:
                publish(_failed(self.host, error.code, error.message))
                if error.code == "host_setup":  # A server may ban a client that keeps failing to sign in.
                    return
                pause = SECONDS_BETWEEN_SSH_RETRIES if error.code == "unreachable" else pause
            client.close()
            time.sleep(pause)


@dataclass
class _View:
    feeds: list[_Feed]
    lines: list[Line] = field(default_factory=list)
    selected: tuple[str, str] | None = None
    row: int = 0
    first_row: int = 0
    message: str = ""
    drawn: str = ""

    def move(self, steps: int) -> None:
        """A job may have two lines, and lines come and go: the cursor stays on its job's nearest one."""
        rows = [row for row, line in enumerate(self.lines) if line.job]
        if not rows:
            self.selected = None
            return
        same = [row for row in rows if self.lines[row].job == self.selected]
        at = rows.index(min(same or rows, key=lambda row: abs(row - self.row)))
        self.row = rows[min(max(at + steps, 0), len(rows) - 1)]
        self.selected = self.lines[self.row].job
        if steps < 0 and self.row == rows[0]:
            self.first_row = 0

    def draw(self) -> None:
        overviews = [feed.latest for feed in self.feeds]
        self.lines = dashboard.lines(overviews)
        self.move(0)
        cols, rows = own_terminal.window()
        room = max(rows - 2, 1)
        self.first_row = max(min(self.first_row, self.row, len(self.lines) - room), self.row - room + 1, 0)
        body = [line.text for line in self.lines[self.first_row : self.first_row + room]]
        if self.selected:
            body[self.row - self.first_row] = Text(">", "reverse") + self.lines[self.row].text[1:]
            body[self.row - self.first_row].stylize("reverse")
        below = len(self.lines) - self.first_row - len(body)
        footer = Text(self.message, "yellow") if self.message else Text(f"+{below}  " * (below > 0) + _HELP, "dim")
        frame = _render([dashboard.summary(overviews), *body, *[Text()] * (room - len(body)), footer][:rows], cols)
        if frame != self.drawn:
            self.drawn = frame
            output.write_bytes(frame.encode(errors="replace"))


def _render(rows: list[Text], cols: int) -> str:
    drawn = io.StringIO()
    console = Console(file=drawn, force_terminal=True, width=cols, height=len(rows))
    for row in rows:
        console.print(row, no_wrap=True, overflow="ellipsis")
    # Each row is placed, and none may wrap: terminals disagree about the width of some characters.
    placed = (f"\x1b[{number}H\x1b[K{row}" for number, row in enumerate(drawn.getvalue().split("\n")[:-1], 1))
    return f"\x1b[?2026h\x1b[?25l\x1b[?7l{''.join(placed)}\x1b[?2026l"


def _run(view: _View) -> None:
    news, wake = os.pipe()
    os.set_blocking(wake, False)
    for feed in view.feeds:
        threading.Thread(target=feed.follow, args=[wake], daemon=True).start()
    while (read_only := _until_chosen(view, news)) is not None and view.selected:
        host, job = view.selected
        client = next(feed.client for feed in view.feeds if feed.host == host)
        try:
            ending = attach.attach_to(client.copy(), job, read_only)
        except SubClaudeError as error:
            ending = error.message
        except KeyboardInterrupt:  # While the job was loading.
            ending = ""
        if ending == attach.BY_SIGNAL:
            return
        view.message = "" if ending == attach.BY_KEY else output.one_line(ending)


def _until_chosen(view: _View, news: int) -> bool | None:
    """Shows the view until the user quits (None), or asks to attach: read-only, or not."""
    with own_terminal.taken_over() as signals:
        view.drawn = ""
        while True:
            view.draw()
            ready = select.select([0, signals, news], [], [])[0]
            if signals in ready:
                if own_terminal.ending_signal(signals):
                    return None
                view.drawn = ""
            if news in ready:
                os.read(news, 65536)
            for key in _KEY.findall(own_terminal.read_keys() or _QUIT[0]) if 0 in ready else ():
                view.message = ""
                if key in _QUIT:
                    return None
                if key in _READ_ONLY and view.selected:
                    return _READ_ONLY[key]
                view.move(_MOVES.get(key, 0))
