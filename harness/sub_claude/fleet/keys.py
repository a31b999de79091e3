"""The keys of API profiles: from a variable, from a command, or stored by us."""

import contextlib
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import trio

from sub_claude.core.config import Profile
from sub_claude.errors import SubClaudeError
from sub_claude.fleet.children import end_session
from sub_claude.user_files import save_private

TIME_LIMIT = 30  # Seconds: enough to answer a password manager's or a locked keyring's prompt.
LONGEST_KEY = 16384
_KEYRING_SCRIPT = os.path.join(os.path.dirname(__file__), "keyring_process.py")

# Both by home and profile name. Under the lock, many jobs that start together ask the keyring once.
_from_keyring: dict[tuple[str, str], str] = {}
_locks: defaultdict[tuple[str, str], trio.Lock] = defaultdict(trio.Lock)


def lacks_variable(profile: Profile, env: Mapping[str, str]) -> bool:
    return bool(profile.key_env and not env.get(profile.key_env))


def unset_variable(name: str, profile: Profile) -> SubClaudeError:
    problem = f"profile {name} takes its key from ${profile.key_env}, which is not set here"
    return SubClaudeError("config", f"{problem}; export it, or store a key with {_store_command(name)}")


async def resolve_key(name: str, profile: Profile, home: str, env: Mapping[str, str]) -> str:
    """The key of an API profile, for a caller whose environment is `env`."""
    if profile.key_env:
        if lacks_variable(profile, env):
            raise unset_variable(name, profile)
        return checked_key(env[profile.key_env], f"${profile.key_env}")
    if profile.key_command:
        return await _run_key_command(name, profile.key_command, env)
    async with _locks[home, name]:
        return _read_key_file(name, home) or await _read_keyring(name, home, env)


async def store_key(name: str, key: str, home: str, env: Mapping[str, str]) -> list[str]:
    """Returns a note for the user if there is no keyring, and the key had to go into a file."""
    key, path = checked_key(key, "the input"), _key_file(name, home)
    async with _locks[home, name]:
        _from_keyring.pop((home, name), None)
        if (await _ask_keyring("set", name, home, env, key))["backend"]:
            _remove(path)
            return []
        try:
            save_private(path, key + "\n")
            os.chmod(os.path.dirname(path), 0o700)
        except OSError as error:
            raise SubClaudeError("config", f"cannot write {path}: {error.strerror}") from None
        return [f"no keyring is available here, so the key is in {path}, unencrypted and readable only by you"]


async def delete_key(name: str, home: str, env: Mapping[str, str]) -> list[str]:
    """Returns a note for the user if the key may be left in a keyring that cannot be reached."""
    async with _locks[home, name]:
        _from_keyring.pop((home, name), None)
        deleted = _remove(_key_file(name, home))
        with contextlib.suppress(SubClaudeError):
            deleted |= (await _ask_keyring("delete", name, home, env))["backend"]
    if deleted:
        return []
    return [f"the keyring cannot be reached from here; if it has {name!r} under {_service(home)!r}, delete that"]


async def has_keyring(home: str, env: Mapping[str, str]) -> bool:
    return bool((await _ask_keyring("get", "(any)", home, env))["backend"])


def checked_key(text: str, source: str) -> str:
    key = text.strip()
    if not key:
        raise SubClaudeError("config", f"{source} holds no key")
    if len(key) > LONGEST_KEY or not re.fullmatch(r"[!-~]+", key):
        rule = f"one is a single word of up to {LONGEST_KEY} ASCII characters"
        raise SubClaudeError("config", f"{source} is not an API key: {rule}")
    return key


def _store_command(name: str) -> str:
    return f"`sub-claude profile set {name} --key-stdin`"


def _key_file(name: str, home: str) -> str:
    return os.path.join(home, "keys", name)


def _service(home: str) -> str:
    return f"sub-claude:{os.path.realpath(home)}"


def _remove(path: str) -> bool:
    try:
        os.unlink(path)
    except FileNotFoundError:
        return False
    return True


def _read_key_file(name: str, home: str) -> str | None:
    path = _key_file(name, home)
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return checked_key(file.read(), path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SubClaudeError("config", f"cannot read {path}: {error.strerror}") from None


async def _read_keyring(name: str, home: str, env: Mapping[str, str]) -> str:
    if (home, name) not in _from_keyring:
        reply = await _ask_keyring("get", name, home, env)
        if not reply.get("key"):
            cause = "none is stored" if reply["backend"] else "no keyring can be reached from here"
            raise SubClaudeError("config", f"profile {name} has no key: {cause}; store one with {_store_command(name)}")
        _from_keyring[home, name] = reply["key"]
    return _from_keyring[home, name]


async def _ask_keyring(action: str, name: str, home: str, env: Mapping[str, str], key: str = "") -> dict[str, Any]:
    # A process of its own has the caller's D-Bus session, can be ended, and keeps keyring's imports out of the daemon.
    # With -I and our sys.path, the caller's PYTHONPATH plays no part.
    request = {"action": action, "service": _service(home), "name": name, "key": key, "path": sys.path}
    try:
        status, line = await _first_line([sys.executable, "-I", _KEYRING_SCRIPT], env, json.dumps(request).encode())
        reply: dict[str, Any] = {"error": f"exit status {status}"} if status else json.loads(line)
    except trio.TooSlowError:
        reply = {"error": f"no answer in {TIME_LIMIT} s"}
    if "error" in reply:
        cause = reply["error"].replace(key, "<key>") if key else reply["error"]
        advice = "unlock it, or give the profile --key-env or --key-command"
        raise SubClaudeError("config", f"the keyring failed for profile {name} ({cause}); {advice}")
    return reply


async def _run_key_command(name: str, command: str, env: Mapping[str, str]) -> str:
    # Errors reach the store and the log, so they quote neither the command nor its output.
    source = f"the key-command of profile {name}"
    advice = f"try it in a terminal, or change it with `sub-claude profile set {name} --key-command CMD`"
    try:
        status, line = await _first_line(["/bin/sh", "-c", command], env)
    except trio.TooSlowError:
        raise SubClaudeError("config", f"{source} did not end in {TIME_LIMIT} s; {advice}") from None
    if status:
        raise SubClaudeError("config", f"{source} ended with status {status}; {advice}")
    return checked_key(line, f"the first line from the key-command of profile {name}")


async def _first_line(argv: list[str], env: Mapping[str, str], stdin: bytes = b"") -> tuple[int, str]:
    """Exit status and first line of output. An agent that the program leaves running is not waited for."""
    process = await trio.lowlevel.open_process(
        argv,
        env=dict(env),
        cwd=env["HOME"] if os.path.isdir(env.get("HOME", "")) else "/",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    output = b""
    try:
        with trio.fail_after(TIME_LIMIT):
            with contextlib.suppress(trio.BrokenResourceError):
                await process.stdin.send_all(stdin)
            await process.stdin.aclose()
            while (
                b"\n" not in output and len(output) < 4 * LONGEST_KEY and (more := await process.stdout.receive_some())
            ):
                output += more
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_discard, process.stdout)
                status = await process.wait()
                nursery.cancel_scope.cancel()
    finally:
        await end_session(process)
        await trio.aclose_forcefully(process.stdin)
    return status, output.partition(b"\n")[0].decode("utf-8-sig", "replace")


async def _discard(stream: trio.abc.ReceiveStream) -> None:
    async for _ in stream:
        pass
