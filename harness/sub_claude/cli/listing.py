"""status, list and uuid."""

lazy from collections.abc import Iterator

from sub_claude.cli import output
from sub_claude.client import LOCAL
lazy from sub_claude.cli.outcomes import describe_request
lazy from sub_claude.cli.parser import Arguments
lazy from sub_claude.client import Client, Job


def summary(job: Job) -> str:
    labels = "".join(f"   [{key}: {output.one_line(job[key])}]" for key in ("name", "profile") if job.get(key))
    if job.get("host", LOCAL) != LOCAL:
        labels += f"   [host: {job['host']}]"
    return f"{job['id']}   {job['state']}   {output.one_line(job['prompt'])}{labels}"


def status(client: Client, arguments: Arguments) -> None:
    job = client.status(arguments.job, usage=bool(arguments.json))
    if arguments.json:
        output.json_line(job)
        return
    output.line(summary(job))
    if job["request"]:
        output.aside(describe_request(job))
    elif job["error"]:
        output.note(job["error"]["message"])


def list_jobs(client: Client, arguments: Arguments) -> None:
    jobs: list[Job] = []

    def show(batch: list[Job]) -> None:
        if arguments.json:
            for job in batch:
                output.json_line(job)
        elif arguments.tree:
            jobs.extend(batch)
        else:
            output.line("\n".join(map(summary, batch)))

    scope = "all" if arguments.all else "tree" if arguments.tree else "own"
    client.call("list", show, scope=scope, responses=bool(arguments.json))
    if jobs:
        output.line("\n".join(_tree(jobs)))


def _tree(jobs: list[Job]) -> Iterator[str]:
    children: dict[str, list[Job]] = {job["id"]: [] for job in jobs}
    roots: list[Job] = []
    for job in jobs:
        children.get(job["parent"], roots).append(job)

    def below(job: Job, indent: str) -> Iterator[str]:
        for child in children[job["id"]]:
            is_last = child is children[job["id"]][-1]
            yield f"{indent}{'└── ' if is_last else '├── '}{summary(child)}"
            yield from below(child, indent + ("    " if is_last else "│   "))

    for root in roots:
        yield summary(root)
        yield from below(root, "")


def uuid(client: Client, arguments: Arguments) -> None:
    job = client.status(arguments.job)
    if arguments.json:
        output.json_line(job)
    else:
        slot = "none" if job["slot"] is None else job["slot"]
        output.line(f"claude-uuid: {job['session_id'] or 'none'} | slot: {slot} | status: {job['state']}")
