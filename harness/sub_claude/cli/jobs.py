"""start, followup, wait, result and capture."""

import time

from sub_claude.cli import outcomes, output, prompts
from sub_claude.errors import EXIT_UNFINISHED, SubClaudeError
lazy from sub_claude.cli.parser import Arguments
lazy from sub_claude.client import Client, Job


def start(client: Client, arguments: Arguments) -> int:
    _check_waiting(arguments)
    options = prompts.job_options(arguments)
    job = client.start(*prompts.read_prompt(arguments), slash=bool(arguments.slash), **options)
    return _after_submitting(client, arguments, job)


def followup(client: Client, arguments: Arguments) -> int:
    _check_waiting(arguments)
    options = prompts.job_options(arguments) | arguments.given("queue", "slash")
    job = client.followup(arguments.job, *prompts.read_prompt(arguments), **options)
    return _after_submitting(client, arguments, job)


def _check_waiting(arguments: Arguments) -> None:
    """Before there is a job."""
    outcomes.verbosity(arguments)
    if arguments.timeout and not arguments.block and not arguments.follow:
        raise SubClaudeError("usage", "--timeout limits a wait, so it needs --block; --max-time limits the job's turn")


def _after_submitting(client: Client, arguments: Arguments, job: Job) -> int:
    if not arguments.block and not arguments.follow:
        output.result(arguments.json, job, job["id"])
        return 0
    output.aside(job["id"])
    if job["pressure"] and not arguments.quiet:
        waiting = "1 job is" if job["queued"] == 1 else f"{job['queued']} jobs are"
        output.warn(f"{waiting} queued; `sub-claude pool resize N` adds slots")
    if job["pressure"] == "over_threshold":
        return EXIT_UNFINISHED
    return _wait_for(client, arguments, job["id"], arguments.timeout or None, job["turn"])


def wait(client: Client, arguments: Arguments) -> int:
    names = arguments.jobs
    if len(names) < 2:
        return _wait_for(client, arguments, names[0] if names else None, arguments.timeout or None)
    deadline, statuses = time.monotonic() + (arguments.timeout or 0), []
    for job in [client.status(name)["id"] for name in names]:  # An unknown id is refused before any waiting.
        output.aside(f"--- {job} ---")
        left = max(deadline - time.monotonic(), 0) if arguments.timeout else None
        statuses.append(_wait_for(client, arguments, job, left))
    return next(filter(None, statuses), 0)


def _wait_for(
    client: Client, arguments: Arguments, name: str | None, timeout: float | None, turn: int | None = None
) -> int:
    streamed: list[str] = []

    def stream(text: str) -> None:
        streamed[:] = [text]
        output.json_line({"text": text}) if arguments.json else output.exact(text)

    job = client.wait(
        name,
        timeout=timeout,
        turn=turn,
        scope="all" if arguments.all else "own",
        verbosity="response"
        if arguments.follow
        else outcomes.verbosity(arguments, "response" if arguments.json else None),
        usage=bool(arguments.json),
        on_item=stream,
        **arguments.given("follow", "on_limit"),
    )
    if name is None:
        output.aside(f"--- {job['id']} ---")
        for note in job["notes"]:
            client.on_note(f"job {job['id']}: {note}")
    if streamed and not arguments.json and not streamed[0].endswith("\n"):
        output.exact("\n")
    return outcomes.report(job, arguments, streamed=bool(streamed))


def result(client: Client, arguments: Arguments) -> int:
    level = outcomes.verbosity(arguments, "response" if arguments.json else None)
    return outcomes.report(
        client.call("result", job=arguments.job, verbosity=level, usage=bool(arguments.json)), arguments
    )


def capture(client: Client, arguments: Arguments) -> None:
    job = client.call("capture", job=arguments.job, verbosity=outcomes.verbosity(arguments))
    if arguments.json:
        output.json_line(job)
    elif job["output"]:
        outcomes.print_output(job["output"])
