"""report, diff and retire."""

import binascii
import os
lazy from collections.abc import Iterator
lazy from typing import Any

from sub_claude.cli import outcomes, output
from sub_claude.client import state_of
from sub_claude.errors import SubClaudeError
lazy from sub_claude.cli.parser import Arguments
lazy from sub_claude.client import Client, Job


def report(client: Client, arguments: Arguments) -> None:
    job = client.call("report", job=arguments.job)
    output.result(arguments.json, job, "\n".join(_report_lines(job)))
    if job["request"] and not arguments.json:
        output.aside(outcomes.describe_request(job))


def result_of(job: Job) -> str:
    """The state, in the words that matter to someone who wants the work."""
    if job["state"] == "error":
        return "failed its check" if job["error"]["code"] == "check_failed" else "failed"
    return state_of(job)


def _report_lines(job: Job) -> Iterator[str]:
    name = f" ({output.one_line(job['name'])})" if job["name"] else ""
    yield f"Job {job['id']}{name}: {result_of(job)}" + (f", on profile {job['profile']}" if job["profile"] else "")
    if job["error"] and job["error"]["code"] != "check_failed":
        yield from _quoted(job["error"]["message"])
    if worktree := job["worktree"]:
        yield f"Worktree: {worktree['path']}{' (retired)' if worktree['retired'] else ''}, branch {worktree['branch']}"
    yield from (f"Note: {output.one_line(note)}" for note in job["notes"])
    yield "\nVerified by sub-claude"
    yield from _check_lines(job["verified"]["check"])
    yield from _git_lines(job["verified"])
    if review := job["review"]:
        yield f"\nReview by {review['profile']}: {review['verdict'] or 'no verdict'}"
        yield from _quoted(review["text"])
    yield "\nClaimed by the worker"
    yield from _quoted(job["claimed"]["response"]) if job["claimed"]["response"] else ["  nothing"]


def _quoted(text: str, indent: str = "  ") -> Iterator[str]:
    """With a bar, so that nobody's words can pass for a line of ours."""
    return (f"{indent}| {line}".rstrip() for line in text.rstrip().splitlines())


def _check_lines(check: dict[str, Any] | None) -> Iterator[str]:
    if check is None:
        yield "  Check: none has run"
        return
    where = f" on {check['commit'][:12]}" if check["commit"] else ""
    if check["dirty"]:
        where += " with uncommitted files"
    elif check["commit"] and not check["current"]:
        where += ", and the files have changed since"
    attempt = f", attempt {check['attempt']}" if check["attempt"] > 1 else ""
    how = f"{check['seconds']:g} s{attempt}" if check["passed"] else f"{check['outcome']}{attempt}"
    yield f"  Check: {'passed' if check['passed'] else 'FAILED'}{where} ({how}): {output.one_line(check['command'])}"
    if not check["passed"]:
        yield from _quoted(check["output"], "    ")


def _git_lines(verified: dict[str, Any]) -> Iterator[str]:
    def listing(title: str, key: str, items: list[str]) -> Iterator[str]:
        count = verified["counts"][key]
        yield f"  {title}: {count or 'none'}"
        yield from (f"    {output.one_line(item)}" for item in items)
        if count > len(items):
            yield f"    and {count - len(items)} more"

    if verified["problem"]:
        yield f"  Git: {output.one_line(verified['problem'])}"
        return
    yield f"  HEAD: {(verified['head'] or 'no commit')[:12]}, {verified['branch'] or 'detached'}"
    if verified["commits"] is None:
        yield "  Commits: not known without a worktree, check or review"
    else:
        commits = [f"{commit['id'][:12]} {commit['subject']}" for commit in verified["commits"]]
        yield from listing(f"Commits since {(verified['base'] or 'the start')[:12]}", "commits", commits)
    yield from listing("Files changed", "files", list(map(_changed_file, verified["files"])))
    yield from listing("Uncommitted", "uncommitted", verified["uncommitted"])
    if verified["pushed"] is not None:
        yield f"  Pushed: {'yes' if verified['pushed'] else 'no' if verified['has_remote'] else 'there is no remote'}"
        yield f"  Merged: {'into ' + verified['merged'] if verified['merged'] else 'no'}"


def _changed_file(file: dict[str, Any]) -> str:
    return f"{file['path']} " + ("(binary)" if file["added"] is None else f"(+{file['added']} -{file['removed']})")


def diff(client: Client, arguments: Arguments) -> None:
    change = client.call("diff", job=arguments.job)
    if arguments.json:
        output.json_line(change)
    elif change["diff_base64"] and not os.isatty(1):
        output.write_bytes(binascii.a2b_base64(change["diff_base64"]))
    else:
        output.exact(change["diff"])


def retire(client: Client, arguments: Arguments) -> None:
    job = arguments.job
    if arguments.dry_run or not arguments.yes:
        plan = client.call("retire", job=job, dry_run=True)
        job, effect = plan["id"], _effect(plan, "would remove", "would go")
        if arguments.dry_run:
            output.result(arguments.json, plan, effect)
            return
        if not os.isatty(0):
            raise SubClaudeError("refused", f"pass --yes to retire job {job}, which {effect}")
        if not output.confirm(f"This {effect}\nRetire job {job}?"):
            raise SubClaudeError("refused", f"the worktree of job {job} was kept")
    retired = client.call("retire", job=job)
    output.result(arguments.json, retired, _effect(retired, "removed", "went"))


def _effect(plan: dict[str, Any], removes: str, goes: str) -> str:
    lines = [f"{removes} {plan['path']}; the branch {plan['branch']} stays"]
    if plan["ignored"]:
        lines += [f"These ignored files {goes} with it:", *(f"  {output.one_line(path)}" for path in plan["ignored"])]
    return "\n".join(lines)
