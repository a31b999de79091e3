"""What config.toml and task files share: reading them as people save them, and naming a slip in their own terms."""

import re

import msgspec

from sub_claude.core.limits import PROMPT_BYTES
from sub_claude.errors import SubClaudeError

_TYPES = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


def read_text(path: str, error_code: str, if_absent: str | None = None) -> str:
    """Also for the prompt files that a task file names, hence the limit."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(PROMPT_BYTES + 1)
    except OSError as error:
        if if_absent is not None and isinstance(error, FileNotFoundError):
            return if_absent
        raise SubClaudeError(error_code, f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SubClaudeError(error_code, f"{path} is not UTF-8 text; save it as UTF-8") from None
    if "\0" in text:
        raise SubClaudeError(error_code, f"{path} has NUL bytes, so it is not UTF-8 text")
    if len(text) > PROMPT_BYTES:
        raise SubClaudeError("limit", f"{path} is over the limit of {PROMPT_BYTES // 2**20} MiB")
    return text


def slip_in(error: msgspec.ValidationError) -> tuple[str, str]:
    """Its place, such as `.rules[0].tag`, and what is wrong there."""
    problem, _, place = str(error).partition(" - at `$")
    problem = problem.replace("Object contains unknown field", "unknown key")
    if problem.startswith("Expected"):
        problem = re.sub(r"`(\w+)(?: \| null)?`", lambda kind: _TYPES.get(kind[1], kind[0]), problem)
        problem = problem.replace("Expected", "needs", 1).replace(", got", ", not")
    return place.rstrip("`"), problem
