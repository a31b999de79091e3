"""Prints how a job's turn ended, and gives the exit status that goes with it."""

import os

from sub_claude import errors
from sub_claude.cli import output
from sub_claude.cli.commands import LEVEL
from sub_claude.cli.parser import converted
lazy from sub_claude.cli.parser import Arguments
lazy from sub_claude.client import Job


def verbosity(arguments: Arguments, default: str | None = None) -> str:
    if arguments.terminal or arguments.verbosity:
        return "raw" if arguments.terminal else str(arguments.verbosity)
    if default is None and os.environ.get("SUB_CLAUDE_TERMINAL") == "--terminal":
        return "raw"
    return default or str(converted("SUB_CLAUDE_VERBOSITY", LEVEL, os.environ.get("SUB_CLAUDE_VERBOSITY") or "raw"))


def print_output(text: str) -> None:
    output.exact(text.rstrip("\n") + "\n")


def report(job: Job, arguments: Arguments, streamed: bool = False) -> int:
    if arguments.json:
        output.json_line(job)
    elif job["output"] is not None and not streamed:
        print_output(job["output"])
    return explain(job)


def explain(job: Job) -> int:
    """Says on stderr why a job has no answer, if it has none."""
    state, name = job["state"], f"job {job['id']}"
    if job.get("timed_out"):
        output.aside(f"{name} is still {state}, and goes on; `sub-claude wait {job['id']}` waits for it")
        return errors.EXIT_UNFINISHED
    if job["request"]:
        output.aside(describe_request(job))
        return errors.EXIT_BLOCKED
    if job.get("limit"):
        output.complain(
            f"{name} is {job['error']['message']}. It resumes by itself; `wait --on-limit wait` stays for it"
        )
        return errors.EXIT_NO_QUOTA
    if job["error"]:
        output.complain(f"{name}{' failed' if state == 'error' else ''}: {job['error']['message']}")
        return errors.EXIT_NO_QUOTA if job["error"]["code"] == "out_of_quota" else errors.EXIT_FAILED
    return 0 if state.startswith("finished") else errors.EXIT_UNFINISHED


def describe_request(job: Job) -> str:
    request, target = job["request"], f"{job['id']} --request {job['request']['id']}"
    kind = request["kind"]
    lines = [f"job {job['id']} is blocked: {kind.replace('_', '-')}"]
    if kind == "question":
        lines += [f"{asked['question']}  [{' | '.join(asked['options'])}]" for asked in request["questions"]]
        answers = " ".join("TEXT" for _ in request["questions"])
        return "\n".join([*lines, f"  sub-claude answer {target} {answers}", f"  sub-claude deny {target} [REASON]"])
    lines += [request["text"], f"  sub-claude approve {target}", f"  sub-claude deny {target} [REASON]"]
    if kind == "dialog" and request["options"]:
        lines.append(f"  sub-claude answer {target} LABEL")
    return "\n".join(lines)
