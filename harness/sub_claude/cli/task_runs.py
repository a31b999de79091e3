"""fleet plan and fleet run."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from sub_claude import errors, tasks
from sub_claude.cli import outcomes, output
from sub_claude.cli.parser import Arguments
from sub_claude.cli.work import result_of
from sub_claude.client import Client
from sub_claude.tasks import Outcome, Run

_GOES_ON = "started tasks go on, and the same command picks the run up"


def plan(client: Client, arguments: Arguments) -> int:
    with Run(client, tasks.read_tasks(arguments.file), arguments.label or "") as planning:
        entries = planning.plan()
    if arguments.json:
        for entry in entries:
            output.json_line(entry)
    else:
        _table(["task", "after", "host", "profile", "why"], [_planned(entry) for entry in entries])
    faulty = [entry for entry in entries if entry["error"]]
    for entry in faulty:
        output.complain(f"task {entry['name']!r}: {entry['why']}")
    return errors.exit_status(faulty[0]["error"]["code"]) if faulty else 0


def _planned(entry: dict[str, Any]) -> dict[str, Any]:
    return entry | {"task": entry["name"], "after": ", ".join(entry["after"])}


def _table(columns: list[str], rows: list[dict[str, Any]]) -> None:
    used = [column for column in columns if any(row.get(column) for row in rows)]
    output.table([[column.upper() for column in used], *([str(row.get(key) or "-") for key in used] for row in rows)])


def run(client: Client, arguments: Arguments) -> int:
    with Run(client, tasks.read_tasks(arguments.file), arguments.label or "") as running:
        try:
            with _progress(running, bool(arguments.quiet)) as tell:
                results = running.run(arguments.jobs or tasks.AT_ONCE, arguments.timeout or None, tell)
        except KeyboardInterrupt:
            output.aside(f"interrupted; {_GOES_ON}")
            raise
        reports = [_report_or_none(client, running, outcome) for outcome in results]
    if arguments.json:
        for outcome, report in zip(results, reports, strict=True):
            bare = {"id": outcome.job and outcome.job["id"], "state": outcome.state}
            stands = report or bare | {"error": msgspec.to_builtins(outcome.error)}
            output.json_line({"task": outcome.task.name, "earlier": outcome.is_earlier, **stands})
    else:
        columns = ["task", "result", "job", "host", "profile", "check", "review", "commits", "uncommitted", "branch"]
        _table(columns, list(map(_row, results, reports, strict=True)))
    if earlier := sum(outcome.is_earlier for outcome in results):
        client.on_note(f"{earlier} of these were started by an earlier run; a new --label runs them all again")
    return _explain(results)


def _report_or_none(client: Client, running: Run, outcome: Outcome) -> dict[str, Any] | None:
    """A job that has been cleaned away, or whose host is out of reach, must not cost the others their rows."""
    try:
        return running.report(outcome)
    except errors.SubClaudeError as error:
        client.on_note(f"task {outcome.task.name!r} has no report: {error.message}")
        return None


def _result(outcome: Outcome) -> str:
    if outcome.job and not outcome.error and outcome.state != "pending":
        return result_of(outcome.job)
    return {"error": "failed", "pending": "not started"}.get(outcome.state, outcome.state)


def _row(outcome: Outcome, report: dict[str, Any] | None) -> dict[str, Any]:
    row = {"task": outcome.task.name, "result": _result(outcome)}
    if report is None:
        return row
    check, review, counts = report["verified"]["check"], report["review"], report["verified"]["counts"]
    return row | {
        "job": report["id"],
        "host": report.get("host"),
        "profile": report["profile"],
        "check": check and ("passed" if check["passed"] else "FAILED"),
        "review": review and (review["verdict"] or "no verdict"),
        "commits": "commits" in counts and str(counts["commits"]),
        "uncommitted": counts.get("uncommitted"),
        "branch": (tree := report["worktree"]) and tree["branch"] + (" (retired)" if tree["retired"] else ""),
    }


def _explain(results: list[Outcome]) -> int:
    """What needs the user comes first, then what is unfinished: both mean that the run is to be picked up."""
    statuses = set()
    for outcome in results:
        if outcome.state not in ("finished", "pending"):
            output.aside(f"--- {output.one_line(outcome.task.name)} ---")
            if outcome.error:
                output.complain(outcome.error.message)
            statuses.add(outcomes.explain(outcome.job) if outcome.job and not outcome.error else errors.EXIT_FAILED)
    if not all(outcome.has_ended for outcome in results):
        output.aside(f"not finished; {_GOES_ON}")
    by_urgency = (errors.EXIT_BLOCKED, errors.EXIT_UNFINISHED, errors.EXIT_NO_QUOTA, errors.EXIT_FAILED)
    return next((status for status in by_urgency if status in statuses), 0)


@contextlib.contextmanager
def _progress(running: Run, is_quiet: bool) -> Iterator[Callable[[Outcome], None]]:
    """On a terminal, a line for each change above a bar. Elsewhere only notes, and what a task asks."""
    told: set[str] = set()

    def news(outcome: Outcome, with_state: bool) -> list[str]:
        name, job = output.one_line(outcome.task.name), outcome.job or {}
        lines = [f"note: {name}: {note}" for note in job.get("notes", ()) if not is_quiet]
        if job.get("request"):
            lines.append(f"{name}: {outcomes.describe_request(job)}")
        elif with_state:
            lines.append(f"{name}: {_result(outcome)}" + (f" [{job['profile']}]" if job.get("profile") else ""))
        fresh = [line for line in lines if line not in told]
        told.update(fresh)
        return fresh

    if is_quiet or not os.isatty(2):
        yield lambda outcome: output.aside("\n".join(lines)) if (lines := news(outcome, False)) else None
        return

    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        bar = progress.add_task("", total=len(running.outcomes))

        def tell(outcome: Outcome) -> None:
            for line in news(outcome, True):
                progress.console.out(output.harmless(line), highlight=False)
            unfinished = Counter(other.state for other in running.outcomes.values() if not other.has_ended)
            summary = ", ".join(f"{count} {state}" for state, count in unfinished.items())
            progress.update(bar, completed=len(running.outcomes) - unfinished.total(), description=summary)

        yield tell
