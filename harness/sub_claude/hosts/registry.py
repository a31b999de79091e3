"""hosts.json. It is not part of config.toml, because a TOML parser would slow every call."""

import os
lazy import fcntl
lazy import json
lazy from collections.abc import Callable, Mapping
lazy from typing import Any

from sub_claude import paths, wire
from sub_claude.client import AUTO, LOCAL
from sub_claude.errors import SubClaudeError
lazy from sub_claude.user_files import save_private

DEFAULT_BIN = "sub-claude"
NAME_CHARACTERS = 64
DESTINATION_CHARACTERS = 1000


class Host:
    """`projects` maps directories here to directories there."""

    def __init__(self, name: str, destination: str, bin: str, projects: dict[str, str]) -> None:
        self.name, self.destination, self.bin, self.projects = name, destination, bin, projects
        if not _is_made_of(name, "._-") or not name[0].isalnum() or len(name) > NAME_CHARACTERS:
            raise ValueError(f"{name[:80]!r} is no host name: use up to {NAME_CHARACTERS} letters, digits, ., - and _")
        if name in (AUTO, LOCAL):
            raise ValueError(f"--host {name} has a meaning of its own, so give the host another name")
        # ssh puts a destination's parts into a ProxyCommand, which a shell runs.
        looks_like_option = any(part.startswith("-") for part in destination.removeprefix("ssh://").split("@"))
        if not _is_made_of(destination, "._-@:%+/[]") or looks_like_option or len(destination) > DESTINATION_CHARACTERS:
            raise ValueError(
                f"{destination[:80]!r} is no ssh destination: give [USER@]HOST or ssh://[USER@]HOST[:PORT], "
                "and put options in ~/.ssh/config"
            )
        if not bin or bin[0] == "-" or not bin.isprintable() or set(bin) & set("'\\!"):  # Shells differ on these.
            raise ValueError(f"{bin[:80]!r} cannot be the path of sub-claude: it may not start with - or have ' \\ !")
        for here, there in projects.items():
            if not here.startswith(("/", "~")) or not there or "\0" in here + there:
                raise ValueError(f"a project maps an absolute path here to a path there, not {here!r} to {there!r}")

    def mapped(self, directory: str, home: str) -> str | None:
        """Where a local directory is on this host, by the deepest project that holds it."""
        tops = {os.path.realpath(expand_home(here, home)): there for here, there in self.projects.items()}
        for top in sorted(tops, key=len, reverse=True):
            if (moved := rebase(directory, top, tops[top])) is not None:
                return moved
        return None


def _is_made_of(text: str, signs: str) -> bool:
    return bool(text) and text.isascii() and all(character.isalnum() or character in signs for character in text)


def expand_home(path: str, home: str) -> str:
    return rebase(path, "~", home) or path


def rebase(path: str, old: str, new: str) -> str | None:
    """None unless `path` is `old` or below it."""
    old = os.path.join(old, "")
    if not os.path.join(path, "").startswith(old):
        return None
    return os.path.join(new, rest) if (rest := path[len(old) :]) else new


def read(env: Mapping[str, str]) -> dict[str, Host]:
    path = paths.hosts_file(env)
    try:
        with open(path, "rb") as file:
            text = file.read().decode("utf-8-sig").strip()
        return {name: _host(name, entry) for name, entry in _table(wire.loads(text or "{}"), "the file").items()}
    except FileNotFoundError, NotADirectoryError:
        return {}
    except OSError as error:
        raise SubClaudeError("config", f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise SubClaudeError(
            "config", f"{path}: {error}; mend the file, or delete it and add the hosts again"
        ) from None


def _table(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a JSON object")
    return value


def _host(name: str, entry: object) -> Host:
    fields = {"destination": name, "bin": DEFAULT_BIN, "projects": {}} | _table(entry, f"host {name!r}")
    destination, bin = fields.pop("destination"), fields.pop("bin")
    projects = _table(fields.pop("projects"), f"projects of {name!r}")
    if fields:
        raise ValueError(f"host {name!r} has the unknown key {next(iter(fields))!r}")
    if not (isinstance(destination, str) and isinstance(bin, str) and all(type(p) is str for p in projects.values())):
        raise ValueError(f"destination, bin and the projects of {name!r} must be strings")
    return Host(name, destination, bin, projects)


def find(hosts: dict[str, Host], name: str) -> Host:
    if name not in hosts:
        raise SubClaudeError("config", f"there is no host {name!r}; see `sub-claude host list` and `host add`")
    return hosts[name]


def edit(env: Mapping[str, str], change: Callable[[dict[str, Host]], None]) -> None:
    path = paths.hosts_file(env)
    try:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with open(f"{path}.lock", "w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            change(hosts := read(env))
            entries = {name: {k: v for k, v in vars(host).items() if k != "name"} for name, host in hosts.items()}
            if entries or os.path.islink(path):
                save_private(path, json.dumps(entries, indent=2) + "\n")
            else:
                os.unlink(path)  # Its absence is what keeps local calls at their fastest.
    except OSError as error:
        raise SubClaudeError("config", f"cannot write {path}: {error.strerror}") from None
