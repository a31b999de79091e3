"""Making a job's worktree, and removing one when that can lose nothing."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Mapping, Sequence

import msgspec
import trio

from sub_claude.core.work import BRANCH_PREFIX, Baseline, Worktree
from sub_claude.errors import SubClaudeError
from sub_claude.fleet import checkout, landing
from sub_claude.fleet.checkout import Checkout
from sub_claude.fleet.git import Git, shown

INCLUDE_FILE = ".worktreeinclude"
_FILES_NAMED = 10


async def source_of(directory: str, env: Mapping[str, str]) -> Baseline:
    source = await checkout.take_baseline(directory, env)
    if source is None:
        raise SubClaudeError("usage", f"a worktree needs a git repository, and {directory} is not in one")
    if source.commit is None:
        raise SubClaudeError("usage", f"a worktree starts from a commit, and {source.top} has none yet")
    return source


async def free_branch(source: Baseline, env: Mapping[str, str], slug: str) -> str:
    """Never one that exists: that would start from an old commit, with another task's work."""
    refs = await Git.at(source.top, env).lines("for-each-ref", "--format=%(refname)", f"refs/heads/{BRANCH_PREFIX}")
    taken = {ref.split("/")[3].lower() for ref in refs}
    names = itertools.chain([slug], (f"{slug}-{number}" for number in itertools.count(2)))
    return BRANCH_PREFIX + next(name for name in names if name not in taken)


async def create(source: Baseline, worktree: Worktree, origin: str, env: Mapping[str, str]) -> tuple[Baseline, str]:
    """The new checkout, and the directory in it that matches `origin`. After a failure, call `undo_creation`."""
    assert source.commit
    git, folder = Git.at(source.top, env), os.path.dirname(worktree.path)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    await trio.Path(folder, ".gitignore").write_text("*\n")  # In case our home is itself in a checkout.
    await git.run("worktree", "add", "--quiet", "--no-track", "-b", worktree.branch, worktree.path, source.commit)
    cwd = os.path.normpath(os.path.join(worktree.path, os.path.relpath(origin, source.top)))
    _make_folder(cwd)  # The commit may have no file in it.
    git_dir = await Git.at(worktree.path, env).line("rev-parse", "--absolute-git-dir")
    return msgspec.structs.replace(source, top=worktree.path, git_dir=git_dir), cwd


async def include_ignored(source: str, worktree: str, env: Mapping[str, str]) -> list[str]:
    """Copies the ignored files that .worktreeinclude names. Returns those that the worktree would not ignore."""
    if not os.path.isfile(os.path.join(source, INCLUDE_FILE)):
        return []
    listing = ("ls-files", "-z", "--others", "--ignored", f"--exclude-from={INCLUDE_FILE}")
    matching = list(map(os.fsdecode, await Git.at(source, env).records(*listing)))
    copied = await trio.to_thread.run_sync(_copy, source, worktree, await _ignored(source, matching, env))
    # Asked only now, since a folder such as .venv brings its own .gitignore.
    exposed = sorted(set(copied) - set(await _ignored(worktree, copied, env)))
    for path in exposed:
        os.unlink(os.path.join(worktree, path))
    return [shown(os.fsencode(path)) for path in exposed]


async def _ignored(top: str, paths: Sequence[str], env: Mapping[str, str]) -> list[str]:
    # The "./" keeps a name that starts with a colon from being read as pathspec magic.
    asked = b"".join(b"./" + os.fsencode(path) + b"\0" for path in paths)
    found = await Git.at(top, env).records("check-ignore", "-z", "--stdin", stdin=asked, fine=(0, 1))
    return [os.fsdecode(path).removeprefix("./") for path in found]


def _copy(source: str, destination: str, paths: Sequence[str]) -> list[str]:
    copied = []
    for path in paths:
        trio.from_thread.check_cancelled()
        target = os.path.normpath(os.path.join(destination, path))
        if not path.endswith("/") and not os.path.lexists(target):  # Git lists a nested repository as a folder.
            _make_folder(os.path.dirname(target))
            shutil.copy2(os.path.join(source, path), target, follow_symlinks=False)
            copied.append(path)
    return copied


def _make_folder(path: str) -> None:
    if os.path.realpath(path) != path:
        raise SubClaudeError("usage", f"{path} is a folder in your checkout but a link in its commit; commit first")
    os.makedirs(path, exist_ok=True)


async def undo_creation(source: Baseline, worktree: Worktree, env: Mapping[str, str]) -> None:
    """Only for a worktree that no job has had."""
    assert source.commit
    git = Git.at(source.top, env)
    await trio.to_thread.run_sync(lambda: shutil.rmtree(worktree.path, ignore_errors=True))
    with contextlib.suppress(SubClaudeError):  # Git locks a worktree until it is complete.
        await git.run("worktree", "remove", "--force", "--force", worktree.path)
    with contextlib.suppress(SubClaudeError):
        await git.run("update-ref", "-d", f"refs/heads/{worktree.branch}", source.commit)


async def require_nothing_to_lose(found: Checkout, worktree: Worktree) -> list[str]:
    """Returns the ignored files that would go with the worktree."""
    if not found.has_files:
        return []
    status = await found.status()
    if status.uncommitted:
        raise SubClaudeError("refused", f"it has uncommitted files: {some_of(status.uncommitted)}")
    if found.branch is None:
        raise SubClaudeError("refused", f"its HEAD is detached, at {(found.head or '')[:12]}; put that on a branch")
    own = {found.branch, worktree.branch}
    for branch in sorted(own) if await landing.has_remote(found) else []:
        tip = found.head if branch == found.branch else await found.git.commit_of(f"refs/heads/{branch}")
        if tip and (count := await landing.unpushed(found, tip)) and not await landing.merged_into(found, tip, {*own}):
            commits = "1 commit that is" if count == 1 else f"{count} commits that are"
            raise SubClaudeError(
                "refused", f"{branch} has {commits} neither pushed nor merged (if merged elsewhere, `git fetch` first)"
            )
    return status.ignored


async def remove(found: Checkout) -> None:
    """Without --force, so git looks once more for changes, and refuses a worktree that is locked or has submodules."""
    baseline = found.baseline
    if found.has_files or os.path.isdir(baseline.git_dir):
        await found.git.run("worktree", "remove", baseline.top)
    if os.path.lexists(baseline.top):
        raise SubClaudeError("git", f"git left {baseline.top} behind; is a program still writing there?")


def some_of(paths: Sequence[str]) -> str:
    rest = len(paths) - _FILES_NAMED
    return ", ".join(paths[:_FILES_NAMED]) + (f" and {rest} more" if rest > 0 else "")
