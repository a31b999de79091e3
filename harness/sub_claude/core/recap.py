"""What a model is told when its work was cut off, or its conversation cannot be carried along."""

from collections.abc import Sequence

from sub_claude.core.job import Entry

CONTINUE = "Continue the task from where it was interrupted. Do not repeat work that is already complete."

_LABELS = {"prompt": "User", "text": "You", "tool_call": "You ran", "tool_result": "Result"}
_STEP_CHARACTERS = 2000
_ALL_STEPS_CHARACTERS = 60_000


def retell(entries: Sequence[Entry], prompt: str) -> str:
    """Every prompt in full, and as many of the latest steps as fit."""
    told: list[str] = []
    room = _ALL_STEPS_CHARACTERS
    for entry in reversed(entries):
        if entry.kind == "prompt":
            told.append(f"User: {entry.text}")
        elif entry.kind in _LABELS and room > 0:
            text = entry.text[:_STEP_CHARACTERS] + (" [cut]" if len(entry.text) > _STEP_CHARACTERS else "")
            told.append(f"{_LABELS[entry.kind]}: {text}")
            room -= len(text)
    history = "\n\n".join(reversed(told))
    return (
        "This continues an earlier conversation in the same directory, retold below; older steps may be left out. "
        "Its work is in the files, so look at them (git status, git log) before you change anything.\n\n"
        f"<earlier-conversation>\n{history}\n</earlier-conversation>\n\n{prompt}"
    )
