"""map: a job for each line of stdin, with the results in the order of the lines."""

import contextlib
import io
import os
import queue
import sys
import threading
lazy from collections.abc import Callable, Iterator

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.progress_bar import ProgressBar
lazy from rich.table import Table

from sub_claude.cli import outcomes, output, prompts
from sub_claude.client import AUTO
from sub_claude.core.limits import DEFAULT_POOL_SIZE, POOL_SIZE, PROMPT_BYTES, too_long
from sub_claude.errors import EXIT_FAILED, HALTS, SubClaudeError, explained
lazy from sub_claude.cli.parser import Arguments
lazy from sub_claude.client import Client, Job

RESULTS_HELD_BACK = 10_000  # Behind one slow line.


class _Line:
    def __init__(self, number: int, data: bytes) -> None:
        self.number, self.data = number, data
        self.text = data.decode(errors="replace")
        self.job_id: str | None = None
        self.outcome: Job | SubClaudeError = SubClaudeError("internal", "sub-claude has a bug")
        self.done = threading.Event()

    @property
    def error_code(self) -> str | None:
        if isinstance(self.outcome, SubClaudeError):
            return self.outcome.code
        return str(self.outcome["error"]["code"]) if self.outcome["error"] else None


class _Mapper:
    def __init__(self, client: Client, arguments: Arguments) -> None:
        self._client, self._arguments = client, arguments
        self._typed = " ".join(arguments.prompt)
        self._template = "\n\n".join(filter(None, (self._typed, arguments.file and prompts.read_file(arguments.file))))
        self._options = prompts.job_options(arguments)
        self._level = outcomes.verbosity(arguments, "response")
        self._check_options()
        self._free = threading.Semaphore(min(arguments.jobs or self._default_width(), 2 * POOL_SIZE))
        self.lines: queue.Queue[_Line | SubClaudeError | None] = queue.Queue(RESULTS_HELD_BACK)
        self.unfinished: set[_Line] = set()
        self.read = self.finished = 0
        self.abandoned_because: str | None = None

    def _check_options(self) -> None:
        """Once, or a mistake in them would fail each line in turn. With `auto`, one host's refusal is no mistake."""
        if self._client.host != AUTO and (error := self._client.call("plan", jobs=[self._options])[0]["error"]):
            raise SubClaudeError(error["code"], error["message"])

    def _default_width(self) -> int:
        """Twice the pool, so that a slot which comes free always finds a job queued."""
        if self._client.host == AUTO:
            return 2 * sum(int(room["size"]) for room in self._client.rooms(**self._options))
        try:
            return 2 * int(self._client.call("pool_status")["size"])
        except SubClaudeError as error:
            if error.code != "refused":
                raise
            return 2 * DEFAULT_POOL_SIZE

    def feed(self) -> None:
        ending: SubClaudeError | None = None
        try:
            self._start_lines()
        except Exception as error:
            ending = explained(error)
        self.lines.put(ending)

    def _start_lines(self) -> None:
        # Latin-1 passes bytes through, for each line to be decoded alone, while any kind of line end is understood.
        stdin = io.TextIOWrapper(io.FileIO(0, closefd=False), encoding="latin-1")
        for number, data in enumerate(iter(lambda: stdin.readline(PROMPT_BYTES + 1).encode("latin-1"), b""), 1):
            if len(data) > PROMPT_BYTES:
                raise too_long(f"line {number}")
            if data.removeprefix(b"\xef\xbb\xbf").strip():
                self._free.acquire()
                if self.abandoned_because:
                    raise SubClaudeError("abandoned", f"{self.abandoned_because}, so line {number} and on were not run")
                self._start(_Line(number, data.rstrip(b"\n")))

    def _start(self, line: _Line) -> None:
        """Here and not in the line's thread, so that jobs are queued in order."""
        self.read += 1
        client = self._client.copy()
        try:
            line.text = prompts.decode(line.data, "it")
            template = self._template if "{}" in self._template else f"{self._template}\n\n{{}}".lstrip("\n")
            prompt = {"text": template.replace("{}", line.text), "typed": self._typed}
            line.job_id = client.submit("start", prompt=prompt, options=self._options)["id"]
            self.unfinished.add(line)
        except SubClaudeError as error:
            line.outcome = error
        threading.Thread(target=self._finish, args=(client, line), daemon=True).start()
        self.lines.put(line)

    def _finish(self, client: Client, line: _Line) -> None:
        try:
            if line.job_id:
                line.outcome = client.wait(line.job_id, verbosity=self._level, usage=bool(self._arguments.json))
                if request := line.outcome["request"]:  # Nobody will answer it, and enough of them would jam the pool.
                    client.call("stop", job=line.job_id)
                    advice = (
                        "pass --trust" if request["kind"] == "trust" else "allow it with --allowed-tools, or use start"
                    )
                    asked = output.one_line(request["text"])[:200]
                    line.outcome = SubClaudeError("blocked", f"it asked ({request['kind']}): {asked}; {advice}")
                elif line.outcome["state"] == "limited":  # Or it would spend the next window with nobody to read it.
                    client.call("stop", job=line.job_id)
                    line.outcome = SubClaudeError("out_of_quota", f"it is {line.outcome['error']['message']}")
        except SubClaudeError as error:
            line.outcome = error
        finally:
            self.abandoned_because = self.abandoned_because or HALTS.get(line.error_code or "")
            client.close()
            self.unfinished.discard(line)
            self.finished += 1
            self._free.release()
            line.done.set()


def map_lines(client: Client, arguments: Arguments) -> int:
    if sys.stdin is None or os.isatty(0):
        raise SubClaudeError("usage", "map reads its lines from stdin: pipe them in")
    mapper, failed = _Mapper(client, arguments), False
    threading.Thread(target=mapper.feed, daemon=True).start()
    try:
        with _progress(mapper) as pause:
            while line := mapper.lines.get():
                if isinstance(line, SubClaudeError):
                    raise line
                line.done.wait()
                with pause():
                    failed |= _report(line, arguments)
    except KeyboardInterrupt, output.ReaderGone:  # Nobody will read the rest, so it must not spend quota.
        mapper.abandoned_because = "it was interrupted"
        # The last first, or a slot that comes free would take a line that is still queued.
        for line in sorted(mapper.unfinished, key=lambda line: -line.number):
            with contextlib.suppress(SubClaudeError):
                client.call("stop", job=line.job_id)
        raise
    return EXIT_FAILED if failed else 0


def _report(line: _Line, arguments: Arguments) -> bool:
    """Whether the line failed. It then gives an empty line, so that results stay beside their inputs."""
    job = line.outcome
    if isinstance(job, SubClaudeError):
        error = {"code": job.code, "message": job.message}
        job = {"id": line.job_id, "state": "error", "response": None, "output": None, "error": error, "request": None}
    if arguments.json:
        output.json_line({"line": line.number, "input": line.text, **job})
    else:
        outcomes.print_output(job["output"] or "")
    if job["output"] is not None and not job["error"]:
        return False
    output.aside(f"--- line {line.number} ---")
    outcomes.explain(job) if job["id"] else output.complain(job["error"]["message"])
    return True


@contextlib.contextmanager
def _progress(mapper: _Mapper) -> Iterator[Callable[[], contextlib.AbstractContextManager[None]]]:
    """A bar on a terminal's stderr. Yields a way to take it off the screen while a result is printed."""
    if not os.isatty(2):
        yield contextlib.nullcontext
        return

    def draw() -> Table:
        row = Table.grid(padding=1)
        row.add_row(ProgressBar(mapper.read or 1, mapper.finished, width=40), f"{mapper.finished}/{mapper.read} jobs")
        return row

    live = Live(
        get_renderable=draw, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False
    )

    @contextlib.contextmanager
    def pause() -> Iterator[None]:
        live.stop()
        yield
        live.start(refresh=True)

    with live:
        yield pause
