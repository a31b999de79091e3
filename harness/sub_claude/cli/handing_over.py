"""For the commands that end by becoming another program."""

import os
import signal
from collections.abc import Mapping
from typing import NoReturn


def become(command: list[str], env: Mapping[str, str]) -> NoReturn:
    """Raises OSError."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(command[0], command, env)
