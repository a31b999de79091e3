"""The `sub-claude` command."""

from __future__ import annotations

import os
import sys

from sub_claude import __version__
from sub_claude.cli import output
from sub_claude.cli.commands import ALIASES, COMMANDS, EVERYWHERE
from sub_claude.cli.parser import Arguments, parse
from sub_claude.client import Client
from sub_claude.errors import SubClaudeError, exit_status

EXIT_INTERRUPTED = 130
EXIT_READER_GONE = 0


def main() -> None:
    status = run(sys.argv[1:])
    os._exit(status)  # Nothing is buffered, and tearing the interpreter down would take a tenth of the run.


def run(argv: list[str]) -> int:
    try:
        name, arguments = parse(argv, COMMANDS, ALIASES, EVERYWHERE)
        return _dispatch(name, arguments)
    except SubClaudeError as error:
        output.complain(error.message)
        return exit_status(error.code)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except output.ReaderGone:
        return EXIT_READER_GONE


def _dispatch(name: str, arguments: Arguments) -> int:
    if arguments.version:
        output.line(f"sub-claude {__version__}")
        return 0
    if arguments.help or name not in COMMANDS:
        from sub_claude.cli.helptext import help_for

        if name and not arguments.help:
            raise SubClaudeError("usage", f"`{name}` needs a subcommand\n\n{help_for(name)}")
        output.line(help_for(name))
        return 0
    module, function = COMMANDS[name].run.split(":")
    command = getattr(__import__(f"sub_claude.cli.{module}", fromlist=[function]), function)
    return int(command(_client(arguments), arguments) or 0)


def _client(arguments: Arguments) -> Client:
    if arguments.directory is not None:
        try:
            os.chdir(arguments.directory)
        except OSError as error:
            raise SubClaudeError("usage", f"-C {arguments.directory}: {error.strerror}") from None
    return Client(on_note=None if arguments.quiet else output.note)
