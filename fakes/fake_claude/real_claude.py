"""Install a real Claude Code for tests, and give it a home where it can reach no account."""

import fcntl
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fake_claude.tui.account import owner

PINNED = "2.1.358"
PACKAGE = "@anthropic-ai/claude-code"
_YEAR_2100_MS = 4_102_444_800_000


class NpmMissing(RuntimeError):
    """Claude Code has to be installed, and there is no npm to do it."""


class InstallFailed(RuntimeError):
    """npm could not install the version that was asked for."""


def install(version: str = PINNED, into: str | os.PathLike[str] | None = None) -> Path:
    """Return the `claude` of that version under `into`, installing it first if it is not there.

    `into` defaults to $FAKE_CLAUDE_TOOLS, or else ./.tools.
    """
    # A tag such as "latest" would name a folder whose content goes stale.
    if not re.fullmatch(r"\d+\.\d+\.\d+(-[\w.]+)?", version):
        raise InstallFailed(f"{version!r} is not an exact Claude Code version, such as {PINNED}")
    tools = Path(into or os.environ.get("FAKE_CLAUDE_TOOLS") or ".tools").resolve()
    folder = tools / f"claude-{version}"
    executable = folder / "node_modules" / ".bin" / "claude"
    if executable.exists():
        return executable
    npm = shutil.which("npm")
    if npm is None:
        raise NpmMissing(f"npm is needed to install {PACKAGE}@{version}, and it is not on PATH")
    tools.mkdir(parents=True, exist_ok=True)
    with open(tools / f".claude-{version}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not executable.exists():
            _npm_install(npm, version, folder)
    return executable


def _npm_install(npm: str, version: str, folder: Path) -> None:
    # The folder appears in one rename, so nobody runs half an install.
    staging = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    done = subprocess.run(
        [npm, "install", "--no-audit", "--no-fund", "--prefix", str(staging), f"{PACKAGE}@{version}"],
        env={name: value for name, value in os.environ.items() if not name.startswith(("CLAUDE", "ANTHROPIC_"))},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode != 0:
        shutil.rmtree(staging)
        raise InstallFailed(f"npm could not install {PACKAGE}@{version}:\n{done.stderr.strip()}")
    shutil.rmtree(folder, ignore_errors=True)
    staging.rename(folder)


def throwaway_env(home: str | os.PathLike[str], api_url: str) -> dict[str, str]:
    """An environment built from nothing, with a dummy key for the API at `api_url`. Creates `home`/tmp."""
    temp = Path(home, "tmp")
    temp.mkdir(mode=0o700, parents=True, exist_ok=True)
    return {
        "HOME": os.fspath(home),
        "TMPDIR": str(temp),
        "XDG_RUNTIME_DIR": str(temp),
        "CLAUDE_CODE_TMPDIR": str(temp),
        "PATH": "/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "TERM": "xterm-256color",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "ANTHROPIC_BASE_URL": api_url,
        "ANTHROPIC_AUTH_TOKEN": "fake-key-default",
    }


def prepare_home(home: str | os.PathLike[str], trusted: Iterable[str | os.PathLike[str]] = ()) -> None:
    """Mark onboarding as done and the folders as trusted. `home` is a HOME or a CLAUDE_CONFIG_DIR."""
    state = _read_state(home)
    state["hasCompletedOnboarding"] = True
    for folder in trusted:
        state.setdefault("projects", {}).setdefault(os.path.realpath(folder), {})["hasTrustDialogAccepted"] = True
    _write_private(Path(home, ".claude.json"), state)


def write_login(config_dir: str | os.PathLike[str], name: str) -> None:
    """Make a CLAUDE_CONFIG_DIR look signed in to a subscription, with the dummy token that scenarios call `name`."""
    credentials = Path(config_dir, ".credentials.json")
    if credentials.exists() and b"sk-ant-oat01-fake-" not in credentials.read_bytes():
        raise FileExistsError(f"{credentials} holds a login that is not a dummy; it was left alone")
    login = {
        "accessToken": f"sk-ant-oat01-fake-{name}",
        "refreshToken": f"sk-ant-ort01-fake-{name}",
        "expiresAt": _YEAR_2100_MS,
        "scopes": ["user:inference", "user:profile"],
        "subscriptionType": "max",
    }
    _write_private(credentials, {"claudeAiOauth": login})
    state = _read_state(config_dir)
    state["hasCompletedOnboarding"] = True
    state["oauthAccount"] = owner(name) | {"emailAddress": f"{name}@example.com", "organizationName": name}
    _write_private(Path(config_dir, ".claude.json"), state)


def _read_state(folder: str | os.PathLike[str]) -> dict[str, Any]:
    path = Path(folder, ".claude.json")
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _write_private(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text(json.dumps(content, indent=2))
