"""A whole sub-claude installation in a folder: its own home, daemon, project and API."""

import json
import os
import subprocess
import sysconfig
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import tomlkit

from fake_claude import real_claude
from fake_claude.api import FakeApi
from sub_claude.client import Client

PathLike = str | os.PathLike[str]

SECONDS_TO_WAIT = 90


class Fleet:
    """Nothing of the caller's environment gets in, so it cannot reach an account, even with a real `claude`."""

    def __init__(self, root: PathLike, claude: PathLike | None = None) -> None:
        self.root = Path(root).resolve()
        self.home, self.project = self.root / "home", self.root / "project"
        self.project.mkdir(parents=True)
        self.api = FakeApi().__enter__()
        scripts = sysconfig.get_path("scripts")
        self.executable = os.path.join(scripts, "sub-claude")
        self.env = real_claude.throwaway_env(self.home, self.api.url)
        self.env |= {
            "PATH": f"{scripts}:{self.env['PATH']}",
            "SUB_CLAUDE_BIN": os.fspath(claude or "fake-claude"),
            "SUB_CLAUDE_CALLER": "test",
            "FAKE_CLAUDE_SCENARIO": str(self.root / "scenario.toml"),
            "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
        }
        real_claude.prepare_home(self.home, [self.project])
        self.scenario({})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            with self.client() as client:
                client.stop_daemon()
        finally:
            self.api.__exit__(None, None, None)

    def scenario(self, scenario: PathLike | Mapping[str, Any]) -> None:
        """A TOML file or a dict. Its `tui` table applies to the fakes that start from now on."""
        self.api.load(scenario)
        if isinstance(scenario, Mapping):
            text = tomlkit.dumps({"tui": scenario.get("tui", {})}).encode()
        else:
            text = Path(scenario).read_bytes()
        Path(self.env["FAKE_CLAUDE_SCENARIO"]).write_bytes(text)

    def cassette(self, cassette: PathLike) -> None:
        """Replays a file, or a bundled cassette by name, in place of a scenario."""
        port = int(self.api.url.rpartition(":")[2])
        self.api.__exit__(None, None, None)
        self.api = FakeApi(cassette=cassette, port=port).__enter__()

    def add_profiles(self, *names: str, subscription: bool = False) -> None:
        """Each gets the dummy key or sign-in that scenarios know by the same name."""
        for name in names:
            if subscription:
                self.run("profile", "add", name, "--env", f"ANTHROPIC_BASE_URL={self.api.url}")
                real_claude.write_login(self.home / ".sub-claude" / "profiles" / name, name)
            else:
                self.run(
                    "profile",
                    "add",
                    name,
                    "--api",
                    "--base-url",
                    self.api.url,
                    "--key-command",
                    f"echo fake-key-{name}",
                )

    def client(self, cwd: PathLike | None = None, **env: str) -> Client:
        return Client(cwd or self.project, self.env | env)

    def cli(
        self, *arguments: PathLike, stdin: str | bytes | None = None, cwd: PathLike | None = None, **env: str
    ) -> subprocess.CompletedProcess[str]:
        """Runs `sub-claude`, whatever its exit status. Keyword arguments in capitals are added to its environment."""
        done = subprocess.run(
            [self.executable, *arguments],
            cwd=cwd or self.project,
            env=self.env | env,
            input=stdin.encode() if isinstance(stdin, str) else stdin or b"",
            capture_output=True,
            timeout=SECONDS_TO_WAIT,
            check=False,
        )
        return subprocess.CompletedProcess(done.args, done.returncode, done.stdout.decode(), done.stderr.decode())

    def run(self, *arguments: PathLike, **keywords: Any) -> str:
        """The stdout of a `sub-claude` command that has to succeed, without its last newline."""
        done = self.cli(*arguments, **keywords)
        if done.returncode != 0:
            raise AssertionError(f"sub-claude {arguments} gave exit {done.returncode}:\n{done.stderr}")
        return done.stdout.removesuffix("\n")

    def ask(self, prompt: str, *options: str, **keywords: Any) -> str:
        """The answer of a new job."""
        return self.run("-v", "response", "start", "--block", *options, "--", prompt, **keywords)

    def job(self, job: str) -> dict[str, Any]:
        with self.client() as client:
            return client.status(job)

    def json(self, *arguments: PathLike, **keywords: Any) -> list[Any]:
        """The objects that a command prints with --json."""
        return [json.loads(line) for line in self.run("--json", *arguments, **keywords).splitlines()]

    def wait_until[T](self, condition: Callable[[], T], timeout: float = SECONDS_TO_WAIT / 2) -> T:
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"still not true after {timeout:g} s")
            time.sleep(0.02)
        return value
