"""The profile commands, but for `list`."""

import getpass
import json
import os
import subprocess
import sys
import tempfile
from typing import Any

from sub_claude.cli import output
from sub_claude.cli.handing_over import become
from sub_claude.cli.parser import Arguments
from sub_claude.client import Client
from sub_claude.errors import SubClaudeError
from sub_claude.user_files import read_json_object

_FIELDS = ("base_url", "key_env", "key_command", "model", "effort", "permission_mode", "tools", "allowed_tools")
_MOST_KEY_INPUT = 65536
# The pipe closes when the process ends. The loop is for a `claude` that closes it earlier.
_CLEAN_UP = 'read -r _; while kill -0 "$1"; do sleep 0.2; done; rm -rf "$2"'


def _given_fields(arguments: Arguments) -> dict[str, Any]:
    if sum(map(bool, (arguments.key_stdin, arguments.key_env, arguments.key_command))) > 1:
        raise SubClaudeError("usage", "give only one of --key-stdin, --key-env and --key-command")
    fields = {key.replace("_", "-"): value for key, value in arguments.given(*_FIELDS, "max_jobs").items()}
    return fields | ({"env": dict(arguments.env)} if arguments.env else {})


def absolute(directory: str) -> str:
    """An absolute path keeps its spelling: on macOS a sign-in is filed under it."""
    return directory if directory.startswith(("/", "~")) else os.path.abspath(directory)


def _read_key(prompt: str) -> str:
    if not os.isatty(0):
        return sys.stdin.buffer.read(_MOST_KEY_INPUT).decode("utf-8-sig", "replace") if sys.stdin else ""
    try:
        return getpass.getpass(prompt)
    except EOFError:
        return ""


def add(client: Client, arguments: Arguments) -> None:
    name, profile = arguments.name, _given_fields(arguments)
    if (arguments.api or arguments.key_stdin) and not arguments.base_url:
        raise SubClaudeError("usage", "an API profile needs --base-url, such as https://api.anthropic.com")
    if arguments.config_dir is not None:
        if client.is_remote and not arguments.config_dir.startswith(("/", "~")):
            raise SubClaudeError("usage", "with --host, --config-dir is a path there: start it with / or '~/'")
        profile["config-dir"] = absolute(arguments.config_dir)
    key = None
    if arguments.base_url and not arguments.key_env and not arguments.key_command:
        client.call("profile_add", name=name, profile=profile, dry_run=True)
        if not arguments.key_stdin and not os.isatty(0):
            raise SubClaudeError(
                "usage", "no terminal to ask for the key; pass --key-stdin, --key-env or --key-command"
            )
        key = _read_key(f"API key for {name}: ")
    added = client.call("profile_add", name=name, profile=profile, key=key)
    output.result(arguments.json, added, f"profile {name} added")
    if added["kind"] == "subscription" and not added["email"]:
        output.note(f"sign in with `sub-claude profile login {name}`")


def change(client: Client, arguments: Arguments) -> None:
    name, profile = arguments.name, _given_fields(arguments)
    if not (profile or arguments.unset or arguments.key_stdin):
        raise SubClaudeError("usage", "nothing to change; see `sub-claude profile set --help`")
    key = _read_key(f"API key for {name}: ") if arguments.key_stdin else None
    changed = client.call("profile_set", name=name, profile=profile, unset=arguments.unset or [], key=key)
    output.result(arguments.json, changed, f"profile {name} changed")


def remove(client: Client, arguments: Arguments) -> None:
    name = arguments.name
    if not arguments.yes:
        plan = client.call("profile_remove", name=name, dry_run=True)
        effect = "its config dir stays"
        if plan["deletes_config_dir"]:
            effect = f"this deletes {plan['config_dir']}, with its sign-in and conversations"
        if not os.isatty(0):
            raise SubClaudeError("refused", f"pass --yes to remove profile {name}; {effect}")
        if not output.confirm(f"Remove profile {name} ({effect})?"):
            raise SubClaudeError("refused", f"profile {name} was kept")
    output.result(arguments.json, client.call("profile_remove", name=name), f"profile {name} removed")


def main(client: Client, arguments: Arguments) -> None:
    if arguments.name is not None and arguments.none:
        raise SubClaudeError("usage", "give a name or --none, not both")
    if arguments.name is None and not arguments.none:
        name = client.call("fleet_show")["main"]
    else:
        name = client.call("fleet_set", settings={"main": arguments.name})["main"]
    output.result(arguments.json, {"main": name}, f"the main profile is {name}" if name else "there is no main profile")


def import_profiles(client: Client, arguments: Arguments) -> None:
    imported = client.call("profile_import")
    for profile in imported:
        output.result(arguments.json, profile, f"profile {profile['name']} imported")
    if not imported:
        output.note("found nothing new in ~/.clausona/ or ~/.claude-<name>")


def login(client: Client, arguments: Arguments) -> None:
    name = arguments.name
    [profile] = client.call("profile_list", name=name)
    if arguments.key_stdin or (profile["key"] == "stored" and os.isatty(0)):
        key = _read_key(f"API key for {name} (Enter keeps the stored one): ")
        if key or not os.isatty(0):
            client.call("profile_set", name=name, key=key)
    profile = client.call(
        "profile_login", name=name, account_before=None if profile["key"] else _sign_in(client, arguments)
    )
    output.result(
        arguments.json, profile, f"profile {name} is ready" + (f" ({profile['email']})" if profile["email"] else "")
    )


def _sign_in(client: Client, arguments: Arguments) -> object:
    """Runs Claude Code's own sign-in. Returns the account that the profile had before."""
    launch, env = _launch(client, arguments.name, {})
    output.note("open the link in a private browser window, or the browser signs in with the account that it has now")
    flags = [flag for flag, wanted in (("--console", arguments.console), ("--sso", arguments.sso)) if wanted]
    command = [launch["executable"], "--settings", launch["settings_file"], "auth", "login", *flags]
    try:
        status = subprocess.run(command, env=env, stdout=2, check=False).returncode
    except OSError as error:
        raise _cannot_run(launch, error) from None
    if status:
        raise SubClaudeError("sign_in", f"the sign-in did not finish (claude ended with status {status}); try again")
    return launch["account"]


def run(client: Client, arguments: Arguments) -> None:
    passed, settings = _take_settings(arguments.args[1:] if arguments.args[:1] == ["--"] else arguments.args)
    launch, env = _launch(client, arguments.name, settings)
    command = [launch["executable"], *launch["flags"], "--settings", launch["settings_file"], *passed]
    try:
        become(command, env)  # Job control, and tools that watch a pane, then see `claude` itself.
    except OSError as error:
        raise _cannot_run(launch, error) from None


def _cannot_run(launch: dict[str, Any], error: OSError) -> SubClaudeError:
    return SubClaudeError("claude_missing", f"cannot run {launch['executable']}: {error.strerror}")


def _take_settings(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Claude Code reads only the last --settings, so the user's own has to be merged into the profile's."""
    settings: dict[str, Any] = {}
    kept, rest = [], iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if flag != "--settings":
            kept += [word, *rest] if word == "--" else [word]
            continue
        value = value if equals else next(rest, "")
        try:
            settings = json.loads(value) if value.lstrip().startswith("{") else read_json_object(value)
        except (OSError, ValueError) as error:
            raise SubClaudeError("usage", f"--settings takes a JSON object or a file with one: {error}") from None
    return kept, settings


def _launch(client: Client, name: str, settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    launch = client.call("profile_launch", name=name, folder=_folder_for_this_process(), settings=settings)
    kept = {variable: value for variable, value in client.env.items() if variable not in launch["unset"]}
    return launch, kept | launch["set"]


def _folder_for_this_process() -> str:
    """A private folder that goes when this process does, also after an exec or a kill."""
    folder = tempfile.mkdtemp(prefix="sub-claude-run-")
    reading, writing = os.pipe()
    os.set_inheritable(writing, True)
    subprocess.Popen(
        ["/bin/sh", "-c", _CLEAN_UP, "sh", str(os.getpid()), folder],
        stdin=reading,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": os.environ.get("PATH", "") + ":/usr/bin:/bin"},
        start_new_session=True,
    )
    os.close(reading)
    return folder
