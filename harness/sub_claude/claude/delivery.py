"""Turns a prompt into what has to be entered so that the model gets it as text. docs/prompts.md lists each change."""

import os
import re
import unicodedata

from sub_claude.core.job import Prompt

LONGEST_PLAIN_PASTE = 790  # Past 800 UTF-16 units or two newlines, a paste is wrapped as untrusted content.

_EXIT_WORDS = {"exit", "quit", ":q", ":q!", ":wq", ":wq!"}
# The @ comes before the look behind it, so that the search can skip through a megabyte.
_MENTION = re.compile(r'@(?<![^\s\ufeff。、？！]@)(?:"([^"\n]{1,4096})"|(\S+))')
_AT_AFTER_ODD = re.compile(r"@(?<=[^\s!-~]@)")
_ODD_RUN_BEFORE_AT = re.compile(r"(?<![^\s。、？！])[^\s!-~。、？！]++(?=@)")
_NAMES_AGENT_OR_RESOURCE = re.compile(r"agent-|.*\(agent\)$|[^:\s]+:[a-z][\w+.-]*:")
_NOT_COMPARED = re.compile(r"[^!-\[\]-~]+")
_PASTE_WOULD_CHANGE = re.compile(r"^\s*!|\.(?:png|jpe?g|gif|webp)\b", re.IGNORECASE)


def prepare(prompt: Prompt, directories: set[str], home: str) -> str:
    """`directories` are those against which Claude Code may resolve an @path."""
    text = prompt.text.replace("\r\n", "\n").replace("\r", "\n")  # Claude Code does this to some prompts only.
    text = text if prompt.slash else _disarm_command(text)
    if "@" in text and prompt.text != prompt.typed:
        text = _disarm_mentions(text, prompt.typed, directories, home)
    # Claude Code trims the space. Without it, Enter after a final \, :emoji or @path edits and does not send.
    return text.rstrip() + " "


def survives_paste(text: str) -> bool:
    return (
        len(text.encode("utf-16-le")) <= 2 * LONGEST_PLAIN_PASTE
        and text.count("\n") <= 2
        and all(character == "\n" or not _is_invisible(character) for character in text)
        and not _PASTE_WOULD_CHANGE.search(text)
    )


def is_receipt_for(sent: str, received: str) -> bool:
    """Whether Claude Code got this prompt and nothing else, allowing for what it does to invisible characters."""
    return sent.rstrip() == received or _NOT_COMPARED.sub("", sent) == _NOT_COMPARED.sub("", received)


def _is_invisible(character: str) -> bool:
    return (
        not character.isprintable()
        or unicodedata.category(character) == "Mn"  # Variation selectors among them.
        or character in "\u115f\u1160\u2800\u3164\uffa0"
    )


def _is_blank(character: str) -> bool:
    return character.isspace() or _is_invisible(character)


def is_blank(text: str) -> bool:
    return all(map(_is_blank, text))


def _disarm_command(text: str) -> str:
    """Claude Code drops invisible characters and spaces before it looks for a command, so we look past them too."""
    start = next((index for index, character in enumerate(text) if not _is_blank(character)), 0)
    head = "".join(c for c in text[start : start + 200] if c.isspace() or not _is_invisible(c))
    word = head.split(maxsplit=1)[0] if head.strip() else ""
    is_command = word.startswith("/") and not re.search(r"[/*]", word[1:])
    is_exit = head.strip() in _EXIT_WORDS and is_blank(text[start + 200 :])
    return f"{text[:start]}\\{text[start:]}" if is_command or is_exit else text


def _disarm_mentions(text: str, typed: str, directories: set[str], home: str) -> str:
    """Escapes only what would attach something, which leaves a diff's @@ and a decorator as they are."""
    verdicts = {match[0]: False for match in _MENTION.finditer(typed)}

    def attaches(target: str) -> bool:
        target = "".join(character for character in target[:4096] if character.isprintable())
        # Claude Code ends the name at its last ASCII word character, and reads #L1-2 as lines.
        names = {target, re.sub(r"(?a)(?<=\w)\W+$", "", target)}
        names |= {name.partition("#")[0] for name in names}
        paths = {home + name[1:] if name == "~" or name.startswith("~/") else name for name in names if name}
        return bool(_NAMES_AGENT_OR_RESOURCE.match(target)) or any(
            os.path.lexists(os.path.normpath(os.path.join(directory, path)))
            for directory in directories
            for path in paths
        )

    def disarm(match: re.Match[str]) -> str:
        if match[0] not in verdicts:
            verdicts[match[0]] = attaches(match[1] or match[2])
        rest = match[0][1:]
        inner = _disarm_mentions(rest, typed, directories, home) if match[1] and "@" in rest else rest
        return f"\\@{inner}" if verdicts[match[0]] else f"@{inner}"

    # What Claude Code would drop anyway goes first where it touches an @, or it could hide a mention from us.
    if _AT_AFTER_ODD.search(text):
        text = _ODD_RUN_BEFORE_AT.sub(lambda match: "" if is_blank(match[0]) else match[0], text)
    is_harmless = not any(quoted or attaches(bare) for quoted, bare in set(_MENTION.findall(text)))
    return text if is_harmless else _MENTION.sub(disarm, text)
