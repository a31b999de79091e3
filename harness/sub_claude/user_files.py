"""Reading files that people edit while the daemon runs, and writing files that only their owner may read."""

import contextlib
import itertools
import json
import os
import tempfile
from collections.abc import Callable
from typing import Any

_MOST_FILES = 512
_MOST_FOLDERS = 100


class ParsedFiles[T]:
    """Parses a file again only when it has changed. Callers share the result, so they must not alter it."""

    def __init__(self, parse: Callable[[str], T], missing: T) -> None:
        self._parse = parse
        self._missing = missing
        self._known: dict[str, tuple[tuple[int, ...], T]] = {}

    def get(self, path: str) -> T:
        try:
            status = os.stat(path)
        except FileNotFoundError, NotADirectoryError:
            return self._missing
        except OSError:
            return self._parse(path)  # It meets the same error, and knows what that means for its kind of file.
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        known = self._known.get(path)
        if known is None or known[0] != version:
            if len(self._known) >= _MOST_FILES:
                self._known.clear()
            known = self._known[path] = (version, self._parse(path))
        return known[1]


def files_in(folder: str, suffix: str) -> list[str]:
    """Their paths in order, without hidden ones. A folder that cannot be read has none."""
    try:
        return _visible(folder, os.listdir(folder), suffix)
    except OSError:
        return []


def _visible(folder: str, names: list[str], suffix: str) -> list[str]:
    return [f"{folder}/{name}" for name in sorted(names) if name.endswith(suffix) and name[0] != "."]


def files_below(folder: str, suffix: str) -> list[str]:
    """Like `files_in`, at any depth and through links, in the first folders only: a link may lead to a whole disk."""
    found, seen = [], set()
    for at, folders, names in itertools.islice(os.walk(folder, followlinks=True), _MOST_FOLDERS):
        if (real := os.path.realpath(at)) in seen:
            folders.clear()
        else:
            seen.add(real)
            folders[:] = sorted(name for name in folders if name[0] != "." and name != "node_modules")
            found += _visible(at, names, suffix)
    return found


def read_json_object(path: str) -> dict[str, Any]:
    """Raises OSError or ValueError."""
    if os.path.exists(path) and not os.path.isfile(path):  # A repository can link to a pipe or a device.
        raise ValueError("not a regular file")
    with open(path, encoding="utf-8-sig") as file:
        try:
            content = json.load(file)
        except RecursionError:
            raise ValueError("nested too deeply") from None
    if not isinstance(content, dict):
        raise ValueError("not a JSON object")
    return content


def json_object_or_empty(path: str) -> dict[str, Any]:
    try:
        return read_json_object(path)
    except OSError, ValueError:
        return {}


cached_json_object = ParsedFiles[dict[str, Any]](json_object_or_empty, {}).get


def table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    """The object under `key` in somebody else's JSON, where anything else counts as an empty one."""
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def listed(value: object) -> list[Any]:
    """A value in somebody else's JSON that may be one item or a list of them."""
    return value if isinstance(value, list) else [value]


def save_private(path: str, text: str) -> None:
    """Replace the file in one step that survives a power cut. A symbolic link, as into dotfiles, stays one."""
    folder, name = os.path.split(os.path.realpath(path))
    os.makedirs(folder, mode=0o700, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=folder, prefix=f".{name}.")
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, os.path.join(folder, name))
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
