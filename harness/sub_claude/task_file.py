"""Reading a task file. docs/tasks.md describes it."""

import graphlib
import hashlib
import math
import os
import tomllib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import msgspec

from sub_claude.core import limits
from sub_claude.core.job import Options
from sub_claude.errors import SubClaudeError
from sub_claude.toml_files import read_text, slip_in


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    prompt: str
    options: dict[str, Any]
    after: tuple[str, ...] = ()
    host: str | None = None
    identity: str = ""  # The same on every reading, for as long as it is the same task.


class _File(msgspec.Struct, forbid_unknown_fields=True):
    task: list[dict[str, Any]] = []
    defaults: dict[str, Any] = {}


class _Own(msgspec.Struct):
    """The keys of a task that are no job options."""

    prompt: str | None = None
    prompt_file: str | None = None
    after: tuple[str, ...] = ()
    host: str | None = None


def read_tasks(path: str) -> list[Task]:
    try:
        document = msgspec.convert(tomllib.loads(read_text(path, "usage")), _File)
        if not document.task:
            raise ValueError("there is no [[task]]")
        if len(document.task) > limits.TASKS:
            raise SubClaudeError("limit", f"{path}: a file may have at most {limits.TASKS} tasks")
        tasks = _tasks_in(document, path)
        waves(tasks)
    except (ValueError, RecursionError) as error:
        raise SubClaudeError("usage", f"{path}: {_as_written(error)}") from None
    return tasks


def waves(tasks: list[Task]) -> list[list[Task]]:
    """Groups of tasks that can run at once, each in the order of the file. Raises ValueError."""
    position = {task.name: index for index, task in enumerate(tasks)}
    if twice := [name for name, count in Counter(task.name for task in tasks).items() if count > 1]:
        raise ValueError(f"two tasks are named {twice[0]!r}")
    for task in tasks:
        if unknown := [name for name in task.after if name not in position]:
            raise ValueError(f"task {task.name!r} comes after {unknown[0]!r}, and no task has that name")
    sorter, groups = graphlib.TopologicalSorter({task.name: task.after for task in tasks}), []
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"these tasks wait for each other: {' -> '.join(error.args[1])}") from None
    while ready := sorter.get_ready():
        groups.append([tasks[index] for index in sorted(position[name] for name in ready)])
        sorter.done(*ready)
    return groups


def _tasks_in(document: _File, path: str) -> list[Task]:
    tasks, seen = [], Counter[tuple[str | None, str]]()
    source = os.path.realpath(path) if os.path.isfile(path) else ""
    for number, table in enumerate(document.task, 1):
        try:
            own, options = _split(_as_fields(document.defaults), _as_fields(table))
            prompt = _prompt(own, os.path.dirname(source))
        except ValueError as error:
            named = f" ({table['name']!r})" if "name" in table else ""
            raise ValueError(f"task {number}{named}: {_as_written(error)}") from None
        seen[options.name, prompt] += 1  # Not its number, which changes when another is put before it.
        identity = hashlib.sha256(ascii((source, options.name, prompt, seen[options.name, prompt])).encode())
        name = f"task {number}" if options.name is None else options.name
        tasks.append(Task(name, prompt, msgspec.to_builtins(options), own.after, own.host, identity.hexdigest()))
    return tasks


def _as_fields(table: dict[str, Any]) -> dict[str, Any]:
    fields = {"profiles" if key == "profile" else key.replace("-", "_"): value for key, value in table.items()}
    if len(fields) < len(table):
        raise ValueError("a key is given twice, in two spellings")
    for key in ("profiles", "tags"):
        if isinstance(fields.get(key), str):
            fields[key] = [word.strip() for word in fields[key].split(",") if word.strip()]
    if isinstance(fields.get("after"), str):
        fields["after"] = [fields["after"]]
    return fields


def _split(defaults: dict[str, Any], given: dict[str, Any]) -> tuple[_Own, Options]:
    fields = defaults | given
    for key, kind in (("env", dict), ("tags", list)):  # A tag can bind a task to profiles, so none is dropped.
        if isinstance(defaults.get(key), kind) and isinstance(given.get(key), kind):
            fields[key] = defaults[key] | given[key] if kind is dict else defaults[key] + given[key]
    if endless := [key for key, value in fields.items() if isinstance(value, float) and not math.isfinite(value)]:
        raise ValueError(f"`{endless[0].replace('_', '-')}` needs a finite number")
    options = {key: value for key, value in fields.items() if key not in _Own.__struct_fields__}
    return msgspec.convert(fields, _Own), msgspec.convert(options, Options)


def _as_written(error: Exception) -> str:
    if not isinstance(error, msgspec.ValidationError):
        return str(error)
    place, problem = slip_in(error)
    return (f"`{place[1:]}` {problem}" if place else problem).replace("_", "-")


def _prompt(own: _Own, folder: str) -> str:
    from_file = None if own.prompt_file is None else read_text(os.path.join(folder, own.prompt_file), "usage")
    prompt = "\n\n".join(filter(None, (own.prompt, from_file)))
    if not prompt.strip():
        raise ValueError("it needs a `prompt` or a `prompt-file` with some text")
    if len(prompt.encode()) > limits.PROMPT_BYTES:
        raise ValueError(limits.too_long("its prompt").message)
    return prompt
