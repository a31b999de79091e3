"""fake-claude: a small working model of Claude Code, awkward habits included. See docs/fake-claude.md.

It runs on asyncio, because importing trio alone takes most of the time in which the real one starts.
"""

from typing import Any

Json = dict[str, Any]


class Refusal(Exception):
    """fake-claude cannot start. The message goes to stderr, and the exit code is 1."""
