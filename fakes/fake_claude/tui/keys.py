"""Turns the bytes from a terminal into keys, pastes and replies to queries."""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

LONG_PASTE = 800
_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_NAMES = {
    "\r": "enter",
    "\n": "newline",
    "\x1b\r": "newline",
    "\x7f": "backspace",
    "\x08": "backspace",
    "\x03": "ctrl+c",
    "\x04": "ctrl+d",
    "\x07": "ctrl+g",
    "\x15": "ctrl+u",
    "\x1b": "escape",
    "\x1b[A": "up",
    "\x1bOA": "up",
    "\x1b[B": "down",
    "\x1bOB": "down",
    "\x1b[Z": "shift+tab",
}
SEQUENCE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]P][^\x07\x1b]*(?:\x07|\x1b\\)|\x1bO[A-Z]"
_TOKEN = re.compile(rf"(?P<text>[^\x00-\x1f\x7f]+)|{SEQUENCE}|\x1b\r|.", re.DOTALL)
_UNFINISHED = re.compile(r"\x1b(\[[0-?]*[ -/]*|[\]P][^\x07\x1b]*\x1b?|O)?\Z")


class Key(NamedTuple):
    name: str
    text: str = ""


class KeyDecoder:
    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = ""
        self._paste: list[str] | None = None

    @property
    def is_undecided(self) -> bool:
        """An ESC has come that may be the Escape key, or the start of a sequence."""
        return self._pending == "\x1b" and self._paste is None

    def decide(self) -> Key:
        self._pending = ""
        return Key("escape")

    def feed(self, data: bytes) -> Iterator[Key]:
        text, self._pending, at = self._pending + self._utf8.decode(data), "", 0
        if self._paste is None and len(text) > LONG_PASTE and "\x1b" not in text:
            # So much at once is taken for a paste, and an Enter in it is lost.
            yield Key("paste", text)
            return
        while at < len(text):
            if self._paste is not None:
                end = text.find(_PASTE_END, at)
                if end < 0:
                    safe = max(at, len(text) - len(_PASTE_END))
                    self._paste.append(text[at:safe])
                    self._pending = text[safe:]
                    return
                pasted, self._paste, at = "".join(self._paste) + text[at:end], None, end + len(_PASTE_END)
                yield Key("paste", pasted)
            elif _UNFINISHED.match(text, at):
                self._pending = text[at:]
                return
            elif token := _TOKEN.match(text, at):
                at = token.end()
                if token[0] == _PASTE_START:
                    self._paste = []
                elif token["text"]:
                    yield Key("text", token[0])
                elif token[0].startswith("\x1b]7501;?"):
                    yield Key("status_protocol")
                elif token[0] in _NAMES:
                    yield Key(_NAMES[token[0]])
