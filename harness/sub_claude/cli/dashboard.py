"""What `top` draws. Every string becomes a `Text`, so nothing that a job says is read as markup or an escape code."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from sub_claude.cli.output import one_line
from sub_claude.cli.profile_table import age, remarks_on, when
from sub_claude.client import LOCAL, state_of

Overview = dict[str, Any]
Job = dict[str, Any]

BAR_CELLS = 10
LONGEST_TEXT = 300
_WINDOWS = {"five_hour": "5h", "seven_day": "week"}
_STYLES = {
    **dict.fromkeys(("processing", "ready"), "green"),
    **dict.fromkeys(("blocked", "error", "out"), "bold red"),
    **dict.fromkeys(("limited", "resting", "full", "stopped"), "yellow"),
    "queued": "cyan",
}


@dataclass(frozen=True)
class Line:
    text: Text
    job: tuple[str, str] | None = None  # Host and id, on a line that can be selected.


def plain(text: object, style: str = "", width: int = 0) -> Text:
    cell = Text(one_line(str(text)[:LONGEST_TEXT]), style=style)
    cell.pad_right(max(width - cell.cell_len, 0))
    return cell


def _row(*cells: Text | None, indent: str = "  ") -> Text:
    return Text(indent) + Text("  ").join(cell for cell in cells if cell)


def _heading(title: str, detail: str = "") -> Iterator[Line]:
    yield Line(Text())
    yield Line(_row(plain(title, "bold"), plain(detail, "dim"), indent=""))


def summary(overviews: list[Overview]) -> Text:
    counts = sum((Counter(overview.get("jobs", {})) for overview in overviews), Counter[str]())
    states = [plain(f"{number} {state}", _STYLES[state]) for state, number in sorted(counts.items())]
    return _row(plain("sub-claude", "bold"), *(states or [plain("no unfinished jobs", "dim")]), indent="")


def lines(overviews: list[Overview]) -> list[Line]:
    """An overview with `error` stands for a daemon that has not answered."""
    return [line for overview in overviews for line in _of_host(overview, is_alone=len(overviews) == 1)]


def _of_host(overview: Overview, is_alone: bool) -> Iterator[Line]:
    host = overview["host"]
    if host != LOCAL or not is_alone:
        yield from _heading(f"== {host} ==")
    if overview["error"]:
        yield Line(plain(overview["error"]["message"], "yellow"))
        return

    def job_line(job: Job, *before: Text, detail: str = "") -> Line:
        state = state_of(job)
        cells = (
            plain(job["id"]),
            plain(state, _STYLES.get(state, "dim"), 10),
            plain(age(max(int(overview["time"] - job["updated_at"]), 0)), "dim", 4),
            plain(job["profile"] or "", "magenta"),
            plain(job["name"] or "", "bold"),
            plain(detail or job["prompt"]),
        )
        return Line(_row(*before, *cells), (host, job["id"]))

    if overview["profiles"]:
        yield from _heading("Profiles")
        yield from map(Line, _profiles(overview["profiles"]))
    for state in ("blocked", "limited"):
        if overview[state]:
            yield from _heading(state.title())
            yield from (job_line(job, detail=_obstacle(job)) for job in overview[state])
            yield from _more(overview["jobs"][state] - len(overview[state]))
    for pool in overview["pools"]:
        yield from _heading(
            f"Pool {pool['project']}", f"{len(pool['slots'])}/{pool['size']} slots, {pool['queued']} queued"
        )
        for slot in pool["slots"]:
            number = plain(slot["slot"], "dim", 2)
            marks = ["[pinned] "] * bool(slot["pinned_for"]) + ["[attached] "] * bool(slot["viewers"])
            if slot["job"]:
                yield job_line(slot["job"], number, detail="".join(marks) + slot["job"]["prompt"])
            else:
                idle = plain("-", "dim", 8), plain(slot["state"], "dim", 16), plain(slot["profile"] or "", "magenta")
                yield Line(_row(number, *idle))
        for job in pool["queue"]:
            cells = plain("-", "dim", 2), plain(job["id"]), plain("queued", _STYLES["queued"], 16), plain(job["prompt"])
            yield Line(_row(*cells), (host, job["id"]))
        yield from _more(pool["queued"] - len(pool["queue"]))
    if not overview["pools"]:
        yield from _heading("No pool is running", "`sub-claude start` or `pool init` starts one")
    if overview["ended"]:
        yield from _heading("Offloaded", "the latest")
        yield from map(job_line, overview["ended"])


def _more(hidden: int) -> list[Line]:
    return [Line(_row(plain(f"and {hidden} more", "dim")))] * (hidden > 0)


def _obstacle(job: Job) -> str:
    if job["request"]:
        return f"{job['request']['kind'].replace('_', '-')}: {job['request']['text']}"
    limit = job["limit"]
    return (
        f"{'resumes' if limit['resets_at'] else 'reset unknown, next try'} {when(limit['retry_at'])}: {job['prompt']}"
    )


def _profiles(profiles: list[dict[str, Any]]) -> Iterator[Text]:
    names = [profile["name"] + " (main)" * profile["main"] for profile in profiles]
    width = max(map(len, names))
    for name, profile in zip(names, profiles, strict=True):
        state = plain(profile["state"], _STYLES[profile["state"]], 7)
        start = plain(name, "magenta", width), state, plain(f"{profile['running']} running")
        if profile["kind"] == "api":
            yield _row(*start, plain(f"API, ${profile['cost_usd']:.2f} so far"))
        else:
            # A line for each window, so that both fit 80 columns with their ages.
            first, second = (_usage(label, profile["usage"][window]) for window, label in _WINDOWS.items())
            yield _row(*start, first)
            yield _row(second, indent=" " * (_row(*start).cell_len + 2))
        yield from (_row(plain(remark, "yellow"), indent="    ") for remark in remarks_on(profile))


def _usage(label: str, window: dict[str, Any]) -> Text:
    used, seconds = window["used_percent"], window["age_seconds"]
    seen = "" if seconds is None else f"{age(seconds)} ago"
    if used is None:  # An empty bar would read as nothing used.
        return _row(plain(label, width=4), plain(f"unknown{seen and f' (last seen {seen})'}", "dim"), indent="")
    filled = min(round(used / 100 * BAR_CELLS), BAR_CELLS)
    bar = Text.assemble(("█" * filled, "red" if used >= 90 else "green"), ("░" * (BAR_CELLS - filled), "dim"))
    resets = f", resets {when(window['resets_at'])}" if window["resets_at"] else ""
    return _row(plain(label, width=4), bar, plain(f"{used:.0f}%", width=4), plain(seen + resets, "dim"), indent="")
