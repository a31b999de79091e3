"""The host commands, and the commands that have to run on the host itself."""

import contextlib
import json
import os
import sys
from typing import Any, NoReturn

from sub_claude import wire
from sub_claude.cli import output
from sub_claude.cli.handing_over import become
from sub_claude.cli.parser import Arguments
from sub_claude.client import AUTO, LOCAL, Client
from sub_claude.errors import SubClaudeError
from sub_claude.hosts import registry, ssh, survey
from sub_claude.hosts.remote import Remote
from sub_claude.hosts.router import Router
lazy from sub_claude.cli import main
lazy from sub_claude.hosts.relay import serve, settle_directory

COMMAND_BYTES = 60_000  # Twice this, as hex digits, has to fit in one argument.


def add(client: Client, arguments: Arguments) -> None:
    name, replaced = arguments.name, []
    with contextlib.closing(Router(client.on(None, "~"))) as router:  # Wherever we are, that host has a home.
        router.require_user()

        def change(hosts: dict[str, registry.Host]) -> None:
            replaced.extend([hosts[name]] if name in hosts else [])
            try:
                hosts[name] = _updated(hosts.get(name), arguments)
            except ValueError as error:
                raise SubClaudeError("usage", str(error)) from None

        registry.edit(client.env, change)
        host = registry.read(client.env)[name]
        if replaced and replaced[0].bin != host.bin:
            router.records.hang_up(replaced[0])
        [answer] = survey.ask(router, [name], "room", {}, None)
    done = f"host {name} {'changed' if replaced else 'added'}"
    output.json_line(_describe(host, answer)) if arguments.json else output.line(done)
    if trouble := _trouble(_describe(host, answer)):
        output.warn(trouble)


def _updated(before: registry.Host | None, arguments: Arguments) -> registry.Host:
    destination = arguments.destination
    if before and destination not in (None, before.destination):
        raise ValueError(f"host {before.name} is {before.destination} already; `sub-claude host remove` it first")
    projects = dict(before.projects) if before else {}
    for here, there in arguments.map or ():
        top = os.path.realpath(os.path.expanduser(here))
        if not there:
            projects.pop(top, None)
        elif os.path.isdir(top):
            projects[top] = there
        else:
            raise ValueError(f"--map {here}: there is no such directory on this machine")
    if destination is None:
        destination = before.destination if before else arguments.name
    bin = arguments.bin if arguments.bin is not None else before.bin if before else registry.DEFAULT_BIN
    return registry.Host(arguments.name, destination, bin, projects)


def remove(client: Client, arguments: Arguments) -> None:
    name = arguments.name
    with contextlib.closing(Router(client)) as router:
        router.require_user()
        registry.edit(client.env, lambda hosts: router.records.hang_up(hosts.pop(registry.find(hosts, name).name)))
    output.json_line({"name": name}) if arguments.json else output.line(f"host {name} removed; its jobs stay there")


def list_hosts(client: Client, arguments: Arguments) -> None:
    hosts = registry.read(client.env)
    if client.host not in (None, AUTO, LOCAL):
        hosts = {str(client.host): registry.find(hosts, str(client.host))}
    described = {}
    with contextlib.closing(Router(client)) as router:
        for name in hosts:
            router.records.set_silent(name, False)  # Whoever asks this wants them all tried afresh.
        for answer in survey.ask(router, list(hosts), "room", {}):
            described[answer.host] = _describe(hosts[answer.host], answer)
            if arguments.json:
                output.json_line(described[answer.host])
    if arguments.json:
        return
    if not hosts:
        output.note("there are no hosts; `sub-claude host add NAME` adds one")
        return
    header = ["HOST", "DESTINATION", "STATE", "VERSION", "FREE", "PROFILES"]
    output.table([header, *(_row(described[name]) for name in hosts)])
    for trouble in filter(None, map(_trouble, described.values())):
        output.note(trouble)


def _trouble(host: dict[str, Any]) -> str | None:
    if host["error"]:
        return str(host["error"]["message"])
    return f"host {host['name']} cannot run a job: {host['obstacle']}" if host["obstacle"] else None


def _describe(host: registry.Host, answer: survey.Answer) -> dict[str, Any]:
    room, error = answer.result or {}, answer.error
    return vars(host) | {
        "reachable": not error,
        "error": error and {"code": error.code, "message": error.message},
        "version": room["version"].partition("/")[0] if room else None,
        **{key: room.get(key) for key in ("free", "size", "profiles", "cwd", "obstacle")},
    }


def _row(host: dict[str, Any]) -> list[str]:
    if not host["reachable"]:
        return [host["name"], host["destination"], "unreachable", "-", "-", "-"]
    slots, profiles = f"{host['free']}/{host['size']}", ",".join(host["profiles"]) or "-"
    return [host["name"], host["destination"], "reachable", host["version"], slots, profiles]


def run_there(client: Client, argv: list[str]) -> NoReturn:
    """Replaces this process with an ssh that runs the same command line on the host."""
    with contextlib.closing(Router(client)) as router:
        member = router.member(str(client.host))
        assert isinstance(member, Remote)
        member.is_daemon_running()  # It fails with our explanation, where ssh would give only its own.
        sender = member.origin() | {"needs_directory": client.host_dir is not None}
    payload = wire.dumps({"argv": argv, "from": sender}).encode()
    if len(payload) > COMMAND_BYTES:
        raise SubClaudeError("limit", f"a command for another host may have {COMMAND_BYTES} bytes; pipe the rest in")
    host = registry.read(client.env)[member.name]
    command = ssh.run_command(host.destination, host.bin, payload, os.isatty(0) and os.isatty(1))
    try:
        become(command, ssh.environment(client.env))
    except OSError as error:
        raise SubClaudeError("host_setup", f"cannot run ssh: {error.strerror}") from None


def relay(client: Client, arguments: Arguments) -> int:
    if arguments.payload is None:
        if sys.stdin.isatty():
            raise SubClaudeError("usage", "`host relay` is for ssh to run; see `sub-claude host add --help`")
        serve()
        return 0
    try:
        payload = json.loads(bytes.fromhex(arguments.payload))
        argv, sender = payload["argv"], payload["from"]
    except ValueError, KeyError, TypeError:
        raise SubClaudeError("usage", "`host relay` is for ssh to run; see `sub-claude host add --help`") from None
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.chdir(settle_directory(sender))
    return main.run(argv, is_far_end=True)
