"""OSC 7501, the program status protocol: Claude Code says in its output what state it is in."""

import base64
import binascii
from dataclasses import dataclass

PROBE = b"7501;?"
# It counts the probe as answered only once the device attributes query behind it is answered too.
PROBE_REPLY = b"\x1b]7501;?:states=idle,working,done,blocked,error:kinds=permission,question,auth\x1b\\\x1b[?62;22c"


@dataclass(frozen=True)
class Status:
    state: str = ""
    kind: str = ""
    message: str = ""
    task: str = ""  # Set in reports on a background task, and not on the session.

    @property
    def awaits_answer(self) -> bool:
        return self.state == "blocked" and self.kind != "auth"

    @property
    def only_background_left(self) -> bool:
        """A turn that leaves a shell running never reports `done`; this comes in its place."""
        return self.state == "working" and self.message.endswith("still running")

    @property
    def at_rest(self) -> bool:
        return self.state in ("idle", "done", "error") or self.kind == "auth" or self.only_background_left


def parse_status(osc: bytes) -> Status | None:
    """The report in an OSC sequence's body, if it is one."""
    number, _, body = osc.decode(errors="replace").partition(";")
    fields = dict(pair.partition("=")[::2] for pair in body.split(":"))
    if number != "7501" or not fields.get("state"):
        return None
    try:
        message = base64.b64decode(fields.get("msg", "").encode() + b"==").decode(errors="replace")
    except binascii.Error:
        message = ""
    return Status(fields["state"], fields.get("kind", ""), message, fields.get("id", ""))
