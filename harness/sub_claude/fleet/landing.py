"""Whether commits have reached a remote or another branch, as far as this repository knows. Nothing is fetched."""

import contextlib
import os
import re

import trio

from sub_claude.core.work import BRANCH_PREFIX
from sub_claude.errors import SubClaudeError
from sub_claude.fleet.checkout import PLAIN_DIFF, Checkout
from sub_claude.fleet.git import Git

_MOST_CANDIDATES = 500
_MOST_PATHS = 200  # On a command line.
# Without context, so that a change is still the same after the lines around it have moved on.
_PATCH = ("diff-tree", "-r", "--unified=0", "--full-index", *PLAIN_DIFF)
_CHANGED_LINE = re.compile(rb"^(?!--- |\+\+\+ )([-+])(.*)", re.MULTILINE)


async def has_remote(checkout: Checkout) -> bool:
    return bool(await checkout.git.run("remote"))


async def unpushed(checkout: Checkout, tip: str) -> int:
    """How many of the job's commits are on no remote's branch."""
    base = filter(None, [checkout.baseline.commit])
    return int(await checkout.git.line("rev-list", "--count", tip, "--not", "--remotes", *base, "--"))


async def merged_into(checkout: Checkout, tip: str, own: set[str | None]) -> str | None:
    """A branch that has this work, by a merge, a rebase or a squash. The job's `own` branches do not count."""
    git, onto = checkout.git, checkout.baseline.branch
    names = dict.fromkeys(filter(None, (onto, "main", "master")))
    patterns = [f"refs/{place}/{name}" for name in names for place in ("heads", "remotes/*")]
    listed = await git.lines(
        "for-each-ref", "--format=%(objectname) %(refname:lstrip=2)", *patterns, "refs/remotes/*/HEAD"
    )
    targets = dict(line.split(" ") for line in reversed(listed) if line.partition(" ")[2] not in own)
    columns = "--format=%(objectname) %(refname:lstrip=2) %(if)%(worktreepath)%(then)in-use%(end)"
    for line in await git.lines("for-each-ref", columns, f"--contains={tip}", "refs/heads"):
        commit, name, in_use = line.split(" ")
        is_copy = (commit == tip and not in_use) or name.startswith(BRANCH_PREFIX)
        if name not in own and (name in names or not is_copy):
            return name
    for target, name in targets.items():
        # A partial clone lacks the files of commits that it has only fetched.
        with contextlib.suppress(SubClaudeError):
            if await _has_each_commit(checkout, target, tip) or await _has_squashed(checkout, target, tip):
                return name
    return None


async def _has_each_commit(checkout: Checkout, target: str, tip: str) -> bool:
    git, base = checkout.git, filter(None, [checkout.baseline.commit])
    missing = await git.run("rev-list", tip, "--not", target, *base, "--")
    if not missing:
        return True
    if await git.run("rev-list", "--merges", "--no-walk", "--stdin", stdin=missing):  # It may hold changes of its own.
        return False
    paths = await git.records("diff-tree", "-r", "-z", "--name-only", "--no-commit-id", "--stdin", stdin=missing)
    wanted = await _patch_ids(git, await git.run(*_PATCH, "--stdin", stdin=missing))
    return bool(wanted) and wanted <= await _patches_on(git, target, tip, paths)


async def _has_squashed(checkout: Checkout, target: str, tip: str) -> bool:
    git = checkout.git
    fork = await git.line("merge-base", target, tip, fine=(0, 1))
    for start in dict.fromkeys(filter(None, (fork, checkout.baseline.commit))):
        if paths := await git.records("diff-tree", "-r", "-z", "--name-only", start, tip, "--"):
            whole = await _patch_ids(git, await git.run(*_PATCH, start, tip, "--"))
            if whole & await _patches_on(git, target, tip, paths[:1]):
                return True
    return False


async def _patches_on(git: Git, target: str, tip: str, paths: list[bytes]) -> set[bytes]:
    """Of the commits that `target` has and `tip` has not, those that touch these files."""
    unique = dict.fromkeys(paths)
    only = [f":(top,literal){os.fsdecode(path)}" for path in unique] if len(unique) <= _MOST_PATHS else []
    span = (f"--max-count={_MOST_CANDIDATES}", "--no-merges", "--full-history", target, f"^{tip}")
    candidates = await git.run("rev-list", *span, "--", *only)
    return await _patch_ids(git, await git.run(*_PATCH, "--stdin", stdin=candidates))


async def _patch_ids(git: Git, patches: bytes) -> set[bytes]:
    """Lines go in as hex, since indentation counts, and before git 2.39 `patch-id` always drops white space."""
    exact = await trio.to_thread.run_sync(_CHANGED_LINE.sub, lambda line: line[1] + line[2].hex().encode(), patches)
    return {line.split()[0] for line in (await git.run("patch-id", "--stable", stdin=exact)).splitlines()}
