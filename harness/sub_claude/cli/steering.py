"""The commands that act on a job, and mostly print nothing."""

from sub_claude.cli import output
from sub_claude.cli.parser import Arguments, converted, positive
from sub_claude.client import Client
from sub_claude.errors import SubClaudeError


def _act(client: Client, arguments: Arguments, operation: str, said: str = "", **fields: object) -> None:
    result = client.call(operation, None, job=arguments.job, **fields)
    if arguments.json:
        for item in result if isinstance(result, list) else [result]:
            output.json_line(item if isinstance(item, dict) else {"id": item})
    elif said:
        output.line(said.format(id=result["id"]))


def _scope(arguments: Arguments) -> str:
    return "all" if arguments.all else "tree" if arguments.tree else "own"


def approve(client: Client, arguments: Arguments) -> None:
    _act(client, arguments, "respond", verdict="approve", request=arguments.request)


def deny(client: Client, arguments: Arguments) -> None:
    _act(client, arguments, "respond", verdict="deny", words=arguments.reason, request=arguments.request)


def answer(client: Client, arguments: Arguments) -> None:
    _act(client, arguments, "respond", verdict="answer", words=arguments.text, request=arguments.request)


def stop(client: Client, arguments: Arguments) -> None:
    _act(client, arguments, "stop", scope=_scope(arguments))


def cancel(client: Client, arguments: Arguments) -> None:
    _act(client, arguments, "cancel")


def offload(client: Client, arguments: Arguments) -> None:
    _act(client, arguments, "offload")


def clean(client: Client, arguments: Arguments) -> None:
    if not (arguments.job or arguments.completed or arguments.tree or arguments.all):
        raise SubClaudeError("usage", "say what to clean: a job, --completed, --tree or --all")
    _act(client, arguments, "clean", scope=_scope(arguments), **arguments.given("completed", "force", "force_all"))


def pin(client: Client, arguments: Arguments) -> None:
    seconds = converted("pin", positive, arguments.seconds or "120")
    _act(client, arguments, "pin", f"pinned {{id}} for {seconds}s", seconds=seconds)
    output.warn("a pinned job keeps its slot from other jobs; `sub-claude unpin` frees it sooner")


def unpin(client: Client, arguments: Arguments) -> None:
    _act(client, arguments, "unpin", "unpinned {id}")


def type_input(client: Client, arguments: Arguments) -> None:
    _act(client, arguments, "input", text=" ".join(arguments.text))


def key(client: Client, arguments: Arguments) -> None:
    _act(client, arguments, "key", keys=arguments.keys)
