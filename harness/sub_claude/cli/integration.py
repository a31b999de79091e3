"""mcp, install and uninstall."""

import trio

from sub_claude import paths
from sub_claude.claude import executable
from sub_claude.cli import output
from sub_claude.cli.parser import Arguments
from sub_claude.client import Client
from sub_claude.mcp import plugin
lazy from sub_claude.mcp.server import build  # The SDK takes half a second to import.


def serve(client: Client, arguments: Arguments) -> None:
    try:
        trio.run(build(client).run_stdio_async)
    except* KeyboardInterrupt:
        raise KeyboardInterrupt from None


def install(client: Client, arguments: Arguments) -> None:
    home = paths.home_dir(client.env)
    plugin.install(_claude(client), client.env, home)
    if arguments.json:
        output.json_line({"plugin": plugin.PLUGIN, "installed": True, "path": plugin.folder_in(home)})
    else:
        output.line(f"installed {plugin.PLUGIN}")
        output.note("new Claude Code sessions have its skill and tools; in an open one, run /reload-plugins")


def uninstall(client: Client, arguments: Arguments) -> None:
    was_there = plugin.uninstall(_claude(client), client.env)
    if arguments.json:
        output.json_line({"plugin": plugin.PLUGIN, "installed": False})
    else:
        output.line(f"uninstalled {plugin.PLUGIN}" if was_there else f"{plugin.PLUGIN} was not installed")


def _claude(client: Client) -> str:
    found = executable.find(client.env, client.cwd)
    trio.run(executable.check_version, found, client.env)
    return found
