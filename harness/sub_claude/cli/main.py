"""The `sub-claude` command."""

import os
import sys

from sub_claude import __version__
from sub_claude.cli import output
from sub_claude.cli.commands import ALIASES, COMMANDS, EVERYWHERE
from sub_claude.cli.parser import Arguments, parse
from sub_claude.client import AUTO, LOCAL, Client
from sub_claude.errors import SubClaudeError, exit_status
lazy from sub_claude.cli.helptext import help_for
lazy from sub_claude.cli.hosts import run_there

EXIT_INTERRUPTED = 130
EXIT_READER_GONE = 0

# These start a program or change files of their machine, so with --host the whole command runs there.
_RUN_ON_THE_HOST = ("profile login", "profile run", "doctor", "install", "uninstall")
_NEVER_ON_A_HOST = {
    "run": "runs a script on this machine; pass --host to the commands in the script",
    "host add": "changes this machine's list of hosts",
    "host remove": "changes this machine's list of hosts",
    "host relay": "is for ssh to run",
}


def main() -> None:
    status = run(sys.argv[1:])
    os._exit(status)  # Nothing is buffered, and tearing the interpreter down would take a tenth of the run.


def run(argv: list[str], is_far_end: bool = False) -> int:
    """At the far end of ssh, --host and -C have had their effect already."""
    try:
        name, arguments = parse(argv, COMMANDS, ALIASES, EVERYWHERE)
        if is_far_end:
            arguments.host = arguments.directory = None
        return _dispatch(name, arguments, argv)
    except SubClaudeError as error:
        output.complain(error.message)
        return exit_status(error.code)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except output.ReaderGone:
        return EXIT_READER_GONE


def _dispatch(name: str, arguments: Arguments, argv: list[str]) -> int:
    if arguments.version:
        output.line(f"sub-claude {__version__}")
        return 0
    if arguments.help or name not in COMMANDS:
        if name and not arguments.help:
            raise SubClaudeError("usage", f"`{name}` needs a subcommand\n\n{help_for(name)}")
        output.line(help_for(name))
        return 0
    if arguments.host not in (None, LOCAL) and name in _NEVER_ON_A_HOST:
        raise SubClaudeError("usage", f"`{name}` takes no --host: it {_NEVER_ON_A_HOST[name]}")
    client = _client(arguments)
    if client.host == AUTO and (name in _RUN_ON_THE_HOST or name.startswith(("pool ", "profile ", "daemon "))):
        raise SubClaudeError("usage", f"--host auto chooses where a new job runs; for `{name}`, name a host")
    if client.is_remote and name in _RUN_ON_THE_HOST:
        run_there(client, argv)
    module, function = COMMANDS[name].run.split(":")
    command = getattr(__import__(f"sub_claude.cli.{module}", fromlist=[function]), function)
    return int(command(client, arguments) or 0)


def _client(arguments: Arguments) -> Client:
    host, directory = arguments.host, arguments.directory
    is_here = host in (None, LOCAL) or (host == AUTO and os.path.isdir(directory or ""))
    if directory is not None and is_here:
        try:
            os.chdir(directory)
        except OSError as error:
            raise SubClaudeError("usage", f"-C {directory}: {error.strerror}") from None
        directory = os.getcwd() if host == AUTO else None
    return Client(on_note=None if arguments.quiet else output.note, host=host, host_dir=directory)
