"""What the tools return. It all lands in a model's context, so empty fields are left out and long ones cut."""

import re
from typing import Any, Literal, Required, TypedDict, cast

from sub_claude.client import LOCAL, state_of

Job = dict[str, Any]

REPORT_CHARACTERS = 4000
DETAIL_CHARACTERS = 2000
LISTED = 20

Status = Literal["queued", "running", "blocked", "limited", "completed", "failed", "cancelled"]

_STATUS: dict[str, Status] = {
    "processing": "running",
    "finished": "completed",
    "error": "failed",
    "stopped": "cancelled",
    **{state: state for state in cast(tuple[Status, ...], ("queued", "blocked", "limited", "cancelled"))},
}


class Request(TypedDict, total=False):
    request_id: Required[str]
    kind: Required[str]
    text: str
    questions: list[dict[str, Any]]
    options: list[str]


class Task(TypedDict, total=False):
    task_id: Required[str]
    status: Required[Status]
    name: str
    worker: str
    host: str
    why: str
    conversation: Literal["new", "continued", "own"]
    worktree: dict[str, Any]
    report: str
    report_is_cut: bool
    error: str
    check_passed: bool
    review_verdict: str
    request: Request
    waits_for: str
    notes: list[str]
    next: str


class Verification(TypedDict, total=False):
    task: Required[Task]
    verified: Required[dict[str, Any]]
    review: dict[str, Any]
    claimed_by_worker: str


class Page(TypedDict):
    text: str
    total_characters: int
    next_offset: int | None


class Accounts(TypedDict):
    workers: list[dict[str, Any]]
    fleet: dict[str, Any]
    notes: list[str]


class Conversations(TypedDict):
    conversations: list[dict[str, Any]]
    older: int
    notes: list[str]


def task_id(job: Job) -> str:
    return f"{job['id']}.{job['turn']}"


def parse_task_id(text: str) -> tuple[str, int | None]:
    """A job's id or name alone means its current turn."""
    found = re.fullmatch(r"([0-9a-f]{8})\.([1-9][0-9]{0,8})", text.strip())
    return (found[1], int(found[2])) if found else (text.strip(), None)


def status_of(job: Job) -> Status:
    return _STATUS[state_of(job)]


def shorten(text: str, most: int) -> str:
    """Keeps both ends: the conclusion of a report, like the failure in a log, comes last."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[... {len(text) - most} characters left out ...]\n{text[-most // 2 :]}"


def filled(fields: dict[str, Any]) -> Any:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def task(job: Job, ahead: Job | None = None) -> Task:
    """`ahead` is the turn that its conversation is at, if that is an earlier one."""
    response, current = job["response"] or "", ahead or job
    fields = {
        "task_id": task_id(job),
        "status": status_of(job),
        "name": job["name"],
        "worker": job["profile"],
        "host": job.get("host") if job.get("host") != LOCAL else None,
        "why": job["why"] if "queued" in job else None,  # Only on being accepted.
        "conversation": job.get("conversation"),
        "worktree": job["worktree"],
        "report": shorten(response, REPORT_CHARACTERS),
        "report_is_cut": len(response) > REPORT_CHARACTERS or None,
        "error": (error := job["error"] or (ahead and ahead["error"])) and shorten(error["message"], DETAIL_CHARACTERS),
        "check_passed": job["check"] and job["check"]["passed"],
        "review_verdict": job["review"] and (job["review"]["verdict"] or "none"),
        "request": current["request"] and _request(current["request"]),
        "waits_for": ahead and task_id(ahead),
        "notes": job["notes"],
        "next": _next_step(job, current),
    }
    return cast(Task, filled(fields))


def _request(request: dict[str, Any]) -> Request:
    shown = {name: request[name] for name in ("kind", "questions", "options")}
    return cast(
        Request, filled({"request_id": request["id"], "text": shorten(request["text"], REPORT_CHARACTERS), **shown})
    )


def _next_step(job: Job, current: Job) -> str | None:
    if request := current["request"]:
        step = (
            "Call" if request["kind"] == "question" else "Show the request to the user, and pass on their decision with"
        )
        whole = " Its text is cut: read all of it first (get_worker_task_output, part request)."
        return f"{step} answer_worker_request for task {task_id(current)}." + whole * (
            len(request["text"]) > REPORT_CHARACTERS
        )
    if current["limit"]:
        return "It resumes by itself at the reset. To run it elsewhere, cancel it and delegate it to another worker."
    if status_of(job) in ("queued", "running"):
        return "It is still running. Call wait_for_worker_task, now or after other work."
    if len(job["response"] or "") > REPORT_CHARACTERS:
        return "get_worker_task_output has the whole report."
    return None


def verification(report: Job, asked: Job) -> Verification:
    """`report` is of the conversation as it is now, and `asked` is one of its turns."""
    verified = {
        name: value[:LISTED] if isinstance(value, list) else value for name, value in report["verified"].items()
    }
    if check := report["verified"]["check"]:
        verified["check"] = check | {"output": shorten(check["output"], DETAIL_CHARACTERS)}
    review = report["review"] and report["review"] | {"text": shorten(report["review"]["text"], DETAIL_CHARACTERS)}
    claimed, notes = shorten(asked["response"] or "", REPORT_CHARACTERS), report["notes"]
    if asked["turn"] != report["turn"]:
        notes = [*asked["notes"], f"what was verified is as of task {task_id(report)}, in the same conversation"]
    known = {"task": task(asked | {"notes": notes, "response": None}), "verified": filled(verified)}
    return cast(Verification, known | filled({"review": review, "claimed_by_worker": claimed}))


def account(profile: dict[str, Any]) -> dict[str, Any]:
    """Usage that is not known stays in, as null: left out, it would read as none used."""
    names = ("name", "kind", "main", "worker", "state", "running", "max_jobs", "model", "cost_usd", "rests", "out")
    shown: dict[str, Any] = filled({name: profile[name] for name in names})
    if profile.get("host", LOCAL) != LOCAL:
        shown["host"] = profile["host"]
    return shown | ({"usage": profile["usage"]} if profile["kind"] == "subscription" else {})


def conversation(job: Job) -> dict[str, Any]:
    shown = {"task_id": task_id(job), "status": status_of(job), "tasks": job["turns"], "began_with": job["prompt"]}
    where = {"worker": job["profile"], "host": job.get("host") if job.get("host") != LOCAL else None}
    return cast(dict[str, Any], filled(shown | where | {"name": job["name"]}))
