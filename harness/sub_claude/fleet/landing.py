"""Whether commits have reached a remote or another branch, as far as this repository knows. Nothing is fetched."""

import os

from sub_claude.core.work import BRANCH_PREFIX
from sub_claude.fleet.checkout import PLAIN_DIFF, Checkout
from sub_claude.fleet.git import Git

_MOST_CANDIDATES = 500
# Without context, so that a change is still the same after the lines around it have moved on.
_PATCH = ("diff-tree", "-r", "--unified=0", "--full-index", *PLAIN_DIFF)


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
    holders = await git.lines("for-each-ref", "--format=%(refname:lstrip=2)", f"--contains={tip}", "refs/heads")
    for name in holders:
        if name not in own and (name == onto or not name.startswith(BRANCH_PREFIX)):
            return name
    for target, name in targets.items():
        if await _has_each_commit(checkout, target, tip) or await _has_squashed(checkout, target, tip):
            return name
    return None


async def _has_each_commit(checkout: Checkout, target: str, tip: str) -> bool:
    base = [f"^{checkout.baseline.commit}"] if checkout.baseline.commit else []
    return not await checkout.git.run("rev-list", "--cherry-pick", "--right-only", f"{target}...{tip}", *base, "--")


async def _has_squashed(checkout: Checkout, target: str, tip: str) -> bool:
    git = checkout.git
    fork = await git.line("merge-base", target, tip, fine=(0, 1))
    for start in dict.fromkeys(filter(None, (fork, checkout.baseline.commit))):
        if paths := await git.records("diff-tree", "-r", "-z", "--name-only", start, tip, "--"):
            whole = await _patch_ids(git, await git.run(*_PATCH, start, tip, "--"))
            span = (f"--max-count={_MOST_CANDIDATES}", "--no-merges", "--full-history", target, f"^{tip}")
            candidates = await git.run("rev-list", *span, "--", f":(top,literal){os.fsdecode(paths[0])}")
            if whole & await _patch_ids(git, await git.run(*_PATCH, "--stdin", stdin=candidates)):
                return True
    return False


async def _patch_ids(git: Git, patches: bytes) -> set[bytes]:
    return {line.split()[0] for line in (await git.run("patch-id", "--stable", stdin=patches)).splitlines()}
