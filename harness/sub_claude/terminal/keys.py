"""Key names, as tmux spells them."""

from sub_claude.errors import SubClaudeError

BACKSPACE = b"\x7f"
ENTER = b"\r"
ESCAPE = b"\x1b"
UP = b"\x1b[A"
DOWN = b"\x1b[B"

_NAMED = {
    "enter": ENTER,
    "escape": ESCAPE,
    "esc": ESCAPE,
    "tab": b"\t",
    "btab": b"\x1b[Z",
    "s-tab": b"\x1b[Z",
    "space": b" ",
    "bspace": b"\x7f",
    "dc": b"\x1b[3~",
    "delete": b"\x1b[3~",
    "ic": b"\x1b[2~",
    "up": UP,
    "down": DOWN,
    "right": b"\x1b[C",
    "left": b"\x1b[D",
    "home": b"\x1b[H",
    "end": b"\x1b[F",
    "pageup": b"\x1b[5~",
    "ppage": b"\x1b[5~",
    "pagedown": b"\x1b[6~",
    "npage": b"\x1b[6~",
    **{f"f{number}": b"\x1bO%c" % letter for number, letter in enumerate(b"PQRS", 1)},
    **{f"f{number}": b"\x1b[%d~" % code for number, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)},
}


def encode_key(name: str) -> bytes:
    if len(name) == 1:
        return name.encode()
    if name.lower() in _NAMED:
        return _NAMED[name.lower()]
    if name.startswith("M-"):
        return ESCAPE + encode_key(name[2:])
    if name.startswith("C-") and len(name) == 3 and "@" <= name[2].upper() <= "_":
        return bytes([ord(name[2].upper()) & 0x1F])
    raise SubClaudeError("usage", f"unknown key {name!r}; try Enter, Escape, Tab, BTab, Up, Down, C-c or a character")


def paste(text: str) -> bytes:
    """A bracketed paste. Without its escapes, the text cannot end the paste early and go on as keys."""
    return b"\x1b[200~" + text.replace("\x1b", "").encode() + b"\x1b[201~"
