"""Environments, which hold secrets and so stay out of the store: one private file for each distinct one."""

import contextlib
import hmac
import json
import os
from collections import Counter
from collections.abc import Callable, Mapping

from sub_claude.errors import SubClaudeError
from sub_claude.files import write_private

NOT_SAVED = "not-saved"  # A name that has no file, so `get` refuses it.


def fingerprint(salt: str, value: object) -> str:
    """Tells values apart without giving them away."""
    return hmac.digest(salt.encode(), json.dumps(value, sort_keys=True).encode(), "sha256").hex()[:32]


class Vault:
    def __init__(self, folder: str, salt: str, is_needed: Callable[[str], bool] = lambda name: False) -> None:
        """A file stays while it is held, or `is_needed` says so."""
        self._folder, self._salt, self._is_needed = folder, salt, is_needed
        self._users: Counter[str] = Counter()

    def put(self, env: Mapping[str, str]) -> str:
        name = fingerprint(self._salt, env)
        path = os.path.join(self._folder, name)
        if not os.path.exists(path):
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            write_private(path, json.dumps(env))
        self.hold(name)
        return name

    def hold(self, name: str) -> None:
        self._users[name] += 1

    def get(self, name: str | None) -> dict[str, str]:
        if name is None:
            return {}
        try:
            with open(os.path.join(self._folder, name), "rb") as file:
                return dict(json.load(file))
        except (OSError, ValueError) as error:
            raise SubClaudeError(
                "environment_lost",
                f"the environment that it was started with is gone from {self._folder} (after a reboot?), "
                "and it will not run with another; send the prompt again",
            ) from error

    def release(self, name: str | None) -> None:
        if name is not None:
            self._users[name] -= 1
            if self._users[name] <= 0:
                del self._users[name]
                self._remove(name)

    def sweep(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            for name in set(os.listdir(self._folder)) - set(self._users):
                self._remove(name)

    def _remove(self, name: str) -> None:
        with contextlib.suppress(OSError):  # A turn must end all the same. The next sweep tries again.
            if not self._is_needed(name):
                os.unlink(os.path.join(self._folder, name))
