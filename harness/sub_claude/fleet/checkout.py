"""What is really in a checkout that a worker has used: its commits, its change, and its uncommitted files."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import trio
from msgspec.structs import replace

from sub_claude.core.work import Baseline
from sub_claude.errors import SubClaudeError
from sub_claude.fleet.git import Git, shown
from sub_claude.fleet.project import top_level

PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=none")
_MOST_DISGUISED_FILES = 500
_SUBMODULE = re.compile(rb"\x00160000 [^\t]*\t([^\0]*)")


async def locate(directory: str, env: Mapping[str, str]) -> Baseline | None:
    """The checkout that a directory is in, with nothing known of its past."""
    if not os.path.lexists(os.path.join(top := top_level(directory), ".git")):
        return None
    git = Git.at(top, env)
    git_dir, common = [await git.line("rev-parse", flag) for flag in ("--absolute-git-dir", "--git-common-dir")]
    return Baseline(top=top, git_dir=git_dir, common_dir=os.path.realpath(os.path.join(top, common)))


async def take_baseline(directory: str, env: Mapping[str, str]) -> Baseline | None:
    if (found := await locate(directory, env)) is None:
        return None
    git = Git.at(found.top, env)
    filters = list(await _own_filters(git))
    return replace(found, commit=await git.commit_of("HEAD"), branch=await git.branch(), filters=filters)


async def baseline_in_hindsight(directory: str, env: Mapping[str, str], since: float) -> Baseline | None:
    """For a job that has none. Its filters are the user's own if no file that could name one has changed since."""
    if (found := await locate(directory, env)) is None:
        return None
    git = Git.at(found.top, env)
    fields = await git.records("config", "-z", "--show-origin", "--list")
    files = {os.path.join(found.top, os.fsdecode(origin[5:])) for origin in fields[::2] if origin[:5] == b"file:"}
    is_unchanged = all(os.stat(file).st_ctime < since for file in files)
    return replace(found, filters=list(await _own_filters(git))) if is_unchanged else found


async def _own_filters(git: Git) -> dict[str, str]:
    """The driver of each filter setting in the repository's own config, by a digest of that setting."""
    fields = await git.records("config", "-z", "--show-scope", "--get-regexp", r"^filter\.", fine=(0, 1))
    return {
        hashlib.sha256(setting).hexdigest(): os.fsdecode(setting.partition(b"\n")[0].rpartition(b".")[0])
        for scope, setting in zip(fields[::2], fields[1::2], strict=True)
        if scope in (b"local", b"worktree")
    }


@dataclass
class Status:
    uncommitted: list[str]
    ignored: list[str]


@dataclass
class Checkout:
    git: Git
    baseline: Baseline
    head: str | None
    branch: str | None  # None: HEAD is detached.
    has_files: bool  # False once a worktree is gone, and only its commits are left.

    @classmethod
    async def open(cls, baseline: Baseline, env: Mapping[str, str]) -> Self:
        """Git is told where everything is, since the worker can rewrite `.git` and `core.worktree`."""
        git = _offline(baseline.top, env).with_variables(GIT_DIR=baseline.git_dir, GIT_WORK_TREE=baseline.top)
        # Git runs filters to compare files. One that was not there before the job is the worker's code.
        added = {driver for digest, driver in (await _own_filters(git)).items() if digest not in baseline.filters}
        git = git.with_settings({f"{name}.{key}": "" for name in added for key in ("clean", "process", "required")})
        return cls(git, baseline, await git.commit_of("HEAD"), await git.branch(), has_files=True)

    @classmethod
    async def remains(cls, baseline: Baseline, env: Mapping[str, str], branch: str, commit: str | None) -> Self:
        git = _offline(baseline.common_dir, env).with_variables(GIT_DIR=baseline.common_dir)
        return cls(git, baseline, await git.commit_of(commit or f"refs/heads/{branch}"), branch, has_files=False)

    async def status(self) -> Status:
        if not self.has_files:
            return Status([], [])
        async with self._honest_index() as git:
            flags = ("--untracked-files=normal", "--ignored=matching", "--no-renames", "--ignore-submodules=none")
            entries = await git.records("status", "--porcelain=v1", "-z", *flags)
        uncommitted = [shown(entry[3:]) for entry in entries if not entry.startswith(b"!!")]
        ignored = [shown(entry[3:]) for entry in entries if entry.startswith(b"!!")]
        return Status(uncommitted + await self._filled_submodules(), ignored)

    async def closed_folders(self) -> list[str]:
        """Those with files that no diff has."""
        if not self.has_files:
            return []
        untracked = await self.git.records("ls-files", "-z", "--others", "--exclude-standard")
        return [shown(path) for path in untracked if path.endswith(b"/")] + await self._filled_submodules()

    async def _filled_submodules(self) -> list[str]:
        """Git never looks into the folder of a submodule that is not checked out, not even before deleting it."""

        def is_filled(path: bytes) -> bool:
            with contextlib.suppress(OSError):
                names = os.listdir(os.path.join(os.fsencode(self.baseline.top), path))
                return bool(names) and b".git" not in names
            return False

        listed = await self.git.run("ls-files", "-z", "--stage")
        return [f"{shown(path)}/" for path in _SUBMODULE.findall(b"\0" + listed) if is_filled(path)]

    async def commits(self) -> list[dict[str, str]]:
        """Those since the baseline, newest first."""
        if self.head is None:
            return []
        span = [self.head, *([f"^{self.baseline.commit}"] if self.baseline.commit else [])]
        listed = await self.git.run("rev-list", "--format=%H %s", "--encoding=UTF-8", *span, "--")
        lines = [shown(line).partition(" ") for line in listed.split(b"\n")[1::2]]
        return [{"id": commit, "subject": subject} for commit, _, subject in lines]

    async def changed_files(self, since: str | None) -> list[dict[str, Any]]:
        """Committed or not. Git counts no lines in a binary file."""
        async with self._comparing(since) as (git, compare):
            counts = await _line_counts(git, compare)
        return [
            {"path": shown(path), "added": _number(added), "removed": _number(removed)}
            for added, removed, path in counts
        ]

    async def diff(self, since: str | None, most: int) -> tuple[bytes, bool]:
        """The change, committed or not, and whether it was cut after `most` bytes."""
        async with self._comparing(since) as (git, compare):
            binary = [os.fsdecode(path) for added, _, path in await _line_counts(git, compare) if added == b"-"]
            # An attribute can declare any file binary, which would hide what was written to it.
            disguised = await trio.to_thread.run_sync(self._text_files, binary)
            others = (f":(exclude,literal){path}" for path in disguised)
            text = await git.run(*compare, "--patch", "--find-renames", "--", *others, cut_at=most)
            if disguised:
                only = (f":(literal){path}" for path in disguised)
                text += await git.run(*compare, "--patch", "--text", "--", *only, cut_at=most)
        return text[:most], len(text) > most

    def _text_files(self, paths: list[str]) -> list[str]:
        def is_text(path: str) -> bool:
            with contextlib.suppress(OSError):
                if os.path.isfile(path):
                    with open(path, "rb") as file:
                        return b"\0" not in file.read(8000)  # Git's own test.
            return False

        return [path for path in paths if is_text(os.path.join(self.baseline.top, path))][:_MOST_DISGUISED_FILES]

    @contextlib.asynccontextmanager
    async def _comparing(self, since: str | None) -> AsyncIterator[tuple[Git, tuple[str, ...]]]:
        """The command that compares a commit, or with None an empty tree, with all that is here now."""
        since = since or await self.git.line("hash-object", "-t", "tree", "--stdin")
        if not self.has_files:
            if self.head is None:
                raise SubClaudeError("git", f"{self.baseline.top} is gone, and so is its branch {self.branch}")
            yield self.git, ("diff-tree", "-r", *PLAIN_DIFF, since, self.head)
            return
        async with self._honest_index() as git:
            anywhere = git.with_settings({"core.sparseCheckout": "false"})
            await anywhere.run("add", "--intent-to-add", "--all", "--ignore-errors", fine=(0, 1))
            await git.run("update-index", "-q", "--unmerged", "--refresh", fine=(0, 1))
            yield git, ("diff-index", *PLAIN_DIFF, since)

    @contextlib.asynccontextmanager
    async def _honest_index(self) -> AsyncIterator[Git]:
        """A copy of the index, without the marks that tell git to overlook a file."""
        with tempfile.TemporaryDirectory(prefix="sub-claude-index-") as folder:
            git = self.git.with_variables(GIT_INDEX_FILE=os.path.join(folder, "index"))
            with contextlib.suppress(FileNotFoundError):  # With its date, by which git tells what to read again.
                await trio.to_thread.run_sync(shutil.copy2, os.path.join(self.baseline.git_dir, "index"), folder)
            listed = await git.run("ls-files", "-z", "-v")
            for flag, paths in (await trio.to_thread.run_sync(self._overlooked, listed)).items():
                if paths:
                    await git.run("update-index", flag, "-z", "--stdin", stdin=b"\0".join(paths) + b"\0")
            yield git

    def _overlooked(self, listed: bytes) -> dict[str, list[bytes]]:
        top, entries = os.fsencode(self.baseline.top), listed.split(b"\0")
        skipped = (entry[2:] for entry in entries if entry[:1] in (b"S", b"s"))
        return {
            "--no-assume-unchanged": [entry[2:] for entry in entries if entry[:1].islower()],
            # The ones that are absent belong to a sparse checkout.
            "--no-skip-worktree": [path for path in skipped if os.path.lexists(os.path.join(top, path))],
        }


def _offline(directory: str, env: Mapping[str, str]) -> Git:
    """To fetch a missing object, git would run whatever the repository names as its transport."""
    return Git.at(directory, env).with_variables(GIT_NO_LAZY_FETCH="1", GIT_ALLOW_PROTOCOL="none")


async def _line_counts(git: Git, compare: tuple[str, ...]) -> list[list[bytes]]:
    return [record.split(b"\t", 2) for record in await git.records(*compare, "--numstat", "-z", "--")]


def _number(count: bytes) -> int | None:
    return int(count) if count.isdigit() else None
