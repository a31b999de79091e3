"""Reading Claude Code's screen: the input box and dialogs. It never decides whether a turn has ended."""

import functools
import re
from dataclasses import dataclass

CURSOR = "❯"
SHELL_MODE = "!"

_TRUST_LABELS = ("Yes, I trust this folder", "Yes, I trust this repository")  # The second in a worktree.
_NUMBER = re.compile(r"^(?:\d+\.\s+)?(?:✔\s+)?")
_SPINNER = re.compile(r"[^\s❯] \S+…(?: \(.*\))?")
_THROUGH_LAST_PROMPT = re.compile(r"(?s:.*)^❯.*(?:\n(?: .*)?$)*", re.M)
_DURATION = re.compile(r"^✻.*", re.M)
# Markdown that is not drawn as written: link targets, fences, list numbers, ticks, tags, entities and escape codes.
_REDRAWN = re.compile(r"\]\(.*?\)|^ *(?:```|~~~|\[.*\]:).*|^[ >]*\d+[.)]|\[[xX]\]|(?s:<.*?>)|&#?\w+;|\x1b\S*", re.M)
_WORD = re.compile(r"[^\W_]+")
_FOOTER_LINES = 4
_ONBOARDING = ("Choose the text style", "Select login method")


@dataclass(frozen=True)
class Dialog:
    text: str
    options: tuple[str, ...]
    selected: int

    @property
    def is_onboarding(self) -> bool:
        return any(words in self.text for words in _ONBOARDING)

    @property
    def trust(self) -> str | None:
        return next((option for option in self.options if option in _TRUST_LABELS), None)

    def find(self, label: str) -> str | None:
        """The option with this label, number, or unmistakable beginning."""
        if label.isdecimal() and 1 <= int(label) <= len(self.options):
            return self.options[int(label) - 1]
        wanted = label.casefold()
        matches = [option for option in self.options if option.casefold() == wanted]
        matches = matches or [option for option in self.options if option.casefold().startswith(wanted)]
        return matches[0] if len(matches) == 1 else None

    @property
    def yes(self) -> str | None:
        """The narrowest consent: they are listed before the wider ones."""
        return next((option for option in self.options if re.match(r"Yes\b|Use this", option)), None)

    @property
    def no(self) -> str | None:
        return next((option for option in self.options if re.match(r"No\b|Continue without", option)), None)

    @property
    def full_resume(self) -> str | None:
        """The way past "Resume from summary" that keeps the whole history."""
        offers_summary = any(option.startswith("Resume from summary") for option in self.options)
        return self.find("Resume full") if offers_summary else None


def _is_rule(line: str) -> bool:
    return line.startswith("──") and line.endswith("─")


@functools.lru_cache(maxsize=8)  # Each new frame is asked several things.
def _split_at_box(screen: str) -> tuple[str, str] | None:
    """The input box's text, and the footer below it."""
    lines = screen.split("\n")
    rules = [index for index, line in enumerate(lines) if _is_rule(line)]
    if not rules:
        return None
    box, below = lines[rules[-2] + 1 if len(rules) > 1 else 0 : rules[-1]], lines[rules[-1] + 1 :]
    footer = "\n".join(below).rstrip()
    if not box or any(line.lstrip().startswith(CURSOR) for line in below):
        return None
    # A long prompt pushes the top of the box off the screen. A dialog has more below its rule, and names its keys.
    is_tall_box = len(rules) == 1 and 0 < len(footer.splitlines()) <= _FOOTER_LINES and "esc to" not in footer.lower()
    is_tall_box = is_tall_box and not any(line[:2].strip() for line in box[1:])
    if is_tall_box or (len(rules) > 1 and box[0].startswith(CURSOR)):
        return "\n".join(box).removeprefix(CURSOR).strip(), footer
    return None


def _above_box(screen: str) -> str:
    if not _split_at_box(screen):
        return screen
    lines = screen.split("\n")
    return "\n".join(lines[: [index for index, line in enumerate(lines) if _is_rule(line)][-2:][0]])


def input_box(screen: str) -> str | None:
    """What the input box shows, placeholder included; None when a dialog or shell mode has its place."""
    parts = _split_at_box(screen)
    return parts[0] if parts else None


def open_draft(screen: str) -> str | None:
    """The box's line when a person has left it in shell mode, or with completions below it. Neither is a dialog."""
    lines = screen.split("\n")
    rules = [index for index, line in enumerate(lines) if _is_rule(line)]
    if len(rules) < 2 or _split_at_box(screen):
        return None
    box = "\n".join(lines[rules[-2] + 1 : rules[-1]])
    is_completing = box.startswith(CURSOR) and any(word[0] in "/@" for word in box.split())
    return box if box.startswith(SHELL_MODE) or is_completing else None


def is_painted_at_rest(screen: str) -> bool:
    parts = _split_at_box(screen)
    # In 2.1.299 the footer does not tell: only the spinner, above the box, does.
    return parts is not None and "esc to interrupt" not in parts[1] and not _SPINNER.fullmatch(last_lines(screen, 1))


def shows_end_of(screen: str, answer: str) -> bool:
    """Whether the answer's last words are drawn below the last prompt, however they are styled and wrapped."""
    said = _above_box(screen)
    prompt = _THROUGH_LAST_PROMPT.match(said)
    letters = "".join(_WORD.findall(_DURATION.sub("", said[prompt.end() if prompt else 0 :])))
    end = "\n".join(answer[-1000:].rstrip().split("\n")[-12:])  # No more than is sure to fit on the screen.
    return all(word[-40:] in letters for word in _WORD.findall(_REDRAWN.sub(" ", end))[-4:])


def asks_to_review(screen: str) -> bool:
    """Whether the box holds text, above the notice that invisible characters were taken out of a prompt."""
    box, footer = _split_at_box(screen) or ("", "")
    return bool(box) and "invisible character" in footer


def read_dialog(screen: str) -> Dialog | None:
    if not screen.strip() or _split_at_box(screen) or open_draft(screen):
        return None
    lines = screen.rstrip().split("\n")
    rules = [index for index, line in enumerate(lines[:-1]) if _is_rule(line)]
    lines = [line for line in lines[rules[-1] if rules else 0 :] if not _is_rule(line)]
    text = "\n".join(line.rstrip() for line in lines if not line.lstrip().startswith("╌")).strip("\n")
    cursors = [index for index, line in enumerate(lines) if line.lstrip().startswith(CURSOR + " ")]
    if not cursors:
        return Dialog(text, (), 0)
    at = cursors[-1]
    column = lines[at].index(CURSOR) + 2
    first = last = at
    while first > 0 and lines[first - 1].strip() and not lines[first - 1][:column].strip():
        first -= 1
    while last + 1 < len(lines) and lines[last + 1].strip() and not lines[last + 1][:column].strip():
        last += 1
    # In a numbered list, a line without a number describes the option above it.
    numbered = re.match(r"\d+\. ", lines[at][column:])
    rows = [row for row in range(first, last + 1) if not numbered or re.match(r"\d+\. ", lines[row][column:])]
    return Dialog(text, tuple(_NUMBER.sub("", lines[row][column:].strip()) for row in rows), rows.index(at))


def last_lines(screen: str, count: int = 8) -> str:
    """The end of what was said on screen, for an error message."""
    lines = _above_box(screen).split("\n")
    return "\n".join([line.rstrip() for line in lines if line.strip() and not _is_rule(line)][-count:])


def says_unknown_command(screen: str, name: str) -> bool:
    """No hook or report tells a command that does not exist from one that has run."""
    return re.search(rf"Unknown command: {re.escape(name)}(?![\w:-])", last_lines(screen, 4)) is not None
