"""How ssh is run, and what its failures mean."""

lazy from collections.abc import Mapping

from sub_claude.errors import SubClaudeError

GREETING = b"sub-claude relay "  # Then the version. What comes before it is from the shell's start-up files.
SECONDS_TO_CONNECT = 10

_OPTIONS = (
    f"ConnectTimeout={SECONDS_TO_CONNECT}",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "ControlMaster=no",  # A master of the user's is used. Were ours one, its end would cut their sessions.
)
# The installers of both sub-claude and Claude Code use this folder, and only a login shell puts it on PATH.
_LAUNCHER = 'PATH=$PATH:$HOME/.local/bin; cd; exec "$0" host relay "$@"'


def link_command(destination: str, bin: str) -> list[str]:
    return _command(destination, bin, ["-T", "-o", "BatchMode=yes"], "")


def run_command(destination: str, bin: str, payload: bytes, on_terminal: bool) -> list[str]:
    """The payload goes as hex digits, which mean nothing to a shell. Only a person at a terminal gets prompts."""
    flags = ["-t"] if on_terminal else ["-T", "-o", "BatchMode=yes"]
    return _command(destination, bin, [*flags, "-o", "ServerAliveInterval=5"], f" {payload.hex()}")


def _command(destination: str, bin: str, flags: list[str], tail: str) -> list[str]:
    options = [word for option in _OPTIONS for word in ("-o", option)]
    program = f"./{bin[2:]}" if bin.startswith("~/") else bin
    return ["ssh", *flags, *options, "--", destination, f"exec /bin/sh -c '{_LAUNCHER}' '{program}'{tail}"]


def environment(env: Mapping[str, str]) -> dict[str, str]:
    """ssh and a ProxyCommand need the caller's. No SendEnv can pass on what is left out here."""
    return {name: value for name, value in env.items() if not name.startswith(("ANTHROPIC", "CLAUDE", "SUB_CLAUDE"))}


def explain(destination: str, bin: str, status: int | None, said: str) -> SubClaudeError:
    """`unreachable` may pass by itself; `host_setup` needs the user."""
    last = " ".join(said.strip().splitlines()[-1:])[:300]
    if "Host key verification failed" in said:
        state = "has changed" if "HAS CHANGED" in said else "is not known"
        return SubClaudeError("host_setup", f"its host key {state}; run `ssh {destination}` to check it")
    if status == 255 and ("Permission denied (" in said or "authentication failures" in said):
        advice = f"`ssh {destination}` has to work with no prompt, so load a key with ssh-add"
        return SubClaudeError("host_setup", f"ssh could not sign in ({last}); {advice}")
    if status in (126, 127):
        advice = "install sub-claude there, or name it with `sub-claude host add NAME --bin PATH`"
        return SubClaudeError("host_setup", f"{bin} cannot be run there ({last}); {advice}")
    if status is not None and 0 <= status < 255:
        return SubClaudeError("host_setup", f"`{bin} host relay` ended with status {status} there: {last or 'silent'}")
    return SubClaudeError("unreachable", f"unreachable ({last or 'no answer'}); try `ssh {destination}`")
