"""The input box, and what it does to text on the way to the model."""

import os
import re

from fake_claude.tui.keys import LONG_PASTE, SEQUENCE
from fake_claude.tui.session import Prompt

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_INVISIBLE = re.compile("[\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_PLACEHOLDER = re.compile(r"\[Pasted text #\d+(?: \+\d+ lines)?\]")
_EMOJI_NAME = re.compile(r"(?<!\S):[a-z]{2,}\Z")
_IMAGE = re.compile(r"(?m)^.{1,1000}\.(?:png|jpe?g|gif|webp)$")


def _plain(text: str) -> str:
    return _CONTROLS.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


def _wrap(pasted: str) -> str:
    tag = f'pasted_content id="{os.urandom(2).hex()}"'
    return f"\n\n<{tag}>\n{pasted.removesuffix(chr(10))}\n</{tag}>\n"


class InputBox:
    def __init__(self, *, wraps_pastes: bool) -> None:
        self._wraps_pastes = wraps_pastes
        self.text = ""
        self.is_shell = False
        self.notice = ""
        self.is_loading_image = False
        self._pastes: dict[str, str] = {}

    def set(self, text: str) -> None:
        self.text, self.is_shell = text, False

    def type(self, text: str) -> None:
        if text.startswith("!") and not self.text and not self.is_shell:
            text, self.is_shell = text[1:], True
        self.text += text

    def paste(self, text: str) -> None:
        text = _plain(re.sub(SEQUENCE, "", text)).replace("\t", "    ")
        with_images = _IMAGE.sub(lambda line: "[Image #1]" if os.path.isfile(line[0]) else line[0], text)
        self.is_loading_image, text = with_images != text, with_images
        lines = text.count("\n")
        if len(text) <= LONG_PASTE and lines <= 2:
            return self.type(text)
        if text.startswith("!") and not self.text:
            text, self.is_shell = text[1:], True
        placeholder = f"[Pasted text #{len(self._pastes) + 1}{f' +{lines} lines' if lines else ''}]"
        self._pastes[placeholder] = text
        self.text += placeholder

    def expanded(self) -> str:
        return _PLACEHOLDER.sub(lambda found: self._pastes.get(found[0], found[0]), self.text)

    def take_from_editor(self, text: str) -> None:
        self._pastes.clear()
        self.set(_INVISIBLE.sub("", _plain(text)).removesuffix("\n"))

    def erase_character(self) -> None:
        self.is_shell = self.is_shell and bool(self.text)
        self.text = self.text[:-1]

    def erase_line(self) -> None:
        self.text = self.text[:-1] if self.text.endswith("\n") else self.text[: self.text.rfind("\n") + 1]

    def enter(self) -> Prompt | None:
        """Take the prompt out of the box, unless Enter means something else just now."""
        if self.is_loading_image:
            return None
        if self.text.endswith("\\"):
            self.text = self.text[:-1] + "\n"
        elif name := _EMOJI_NAME.search(self.text, max(0, len(self.text) - 30)):
            self.text = self.text[: name.start()] + "🙂 "
        elif count := len(_INVISIBLE.findall(self.expanded())):
            self.text = _INVISIBLE.sub("", self.text)
            self._pastes = {key: _INVISIBLE.sub("", text) for key, text in self._pastes.items()}
            self.notice = f"Removed {count} invisible character{'s' * (count > 1)} · review your prompt · enter to send"
        elif self.text.strip():
            prompt = Prompt(self.expanded() if self.is_shell else self._as_sent(), is_shell=self.is_shell)
            self._pastes.clear()
            self.set("")
            return prompt
        return None

    def _as_sent(self) -> str:
        if not self._wraps_pastes:
            return self.expanded().rstrip()

        def escape(text: str) -> str:
            return re.sub(r"<(?=/?pasted_content)", r"<\\", text)

        def fill(found: re.Match[str]) -> str:
            return _wrap(escape(self._pastes[found[0]])) if found[0] in self._pastes else found[0]

        return _PLACEHOLDER.sub(fill, escape(self.text.rstrip()))
