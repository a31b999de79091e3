"""report, diff, retire and plan."""

import time
from collections import Counter
from typing import Any

import msgspec

from sub_claude import protocol
from sub_claude.core import limits, routing
from sub_claude.core.job import Failure, Job
from sub_claude.daemon import views
from sub_claude.daemon.call import Call
from sub_claude.daemon.drafts import foresee
from sub_claude.daemon.handlers.registry import handles
from sub_claude.daemon.parking import describe_limit
from sub_claude.errors import SubClaudeError
from sub_claude.fleet import keys, landing, worktrees
from sub_claude.fleet.checkout import Checkout

LISTED = 200  # Of each list in a report. Its `counts` are of everything.
_NOT_IN_GIT = "its directory is not in a git repository"
_LATE = "commits and changes count from the followup that first asked for a check or review"
_GIT_FACTS = ("base", "head", "branch", "commits", "files", "uncommitted", "ignored", "has_remote", "pushed", "merged")


@handles(protocol.Report)
async def report(call: Call, request: protocol.Report) -> object:
    job = call.find(request.job)
    described = views.describe(call.daemon, job)
    check, facts = job.check, dict[str, Any].fromkeys((*_GIT_FACTS, "problem"))
    try:
        found = await call.daemon.worktrees.inspect(job, call.job_env)
        facts |= await _git_facts(job, found) if found else {"problem": _NOT_IN_GIT}
    except SubClaudeError as error:
        facts["problem"] = error.message
    lists = {name: value for name, value in facts.items() if isinstance(value, list)}
    facts |= {name: value[:LISTED] for name, value in lists.items()}
    facts["counts"] = {name: len(value) for name, value in lists.items()}
    facts["check"] = None
    if check:
        is_current = check.commit and check.commit == facts["head"] and not check.dirty and not facts["uncommitted"]
        facts["check"] = msgspec.structs.asdict(check) | {"current": bool(is_current)}
    del described["check"]
    if job.baseline and job.baseline.is_late:
        described["notes"] = [*described["notes"], _LATE]
    return described | {"verified": facts, "claimed": {"response": described["response"]}}


async def _git_facts(job: Job, found: Checkout) -> dict[str, Any]:
    status, commits = await found.status(), await found.commits() if job.baseline else None
    facts: dict[str, Any] = {
        "base": found.baseline.commit,
        "head": found.head,
        "branch": found.branch,
        "commits": commits,
        "files": await found.changed_files(_since(job, found)),
        "uncommitted": status.uncommitted,
        "ignored": status.ignored,
        "has_remote": await landing.has_remote(found),
    }
    if commits and found.head:
        facts["pushed"] = not await landing.unpushed(found, found.head)
        own = {found.branch, job.worktree.branch if job.worktree else None}
        facts["merged"] = await landing.merged_into(found, found.head, own)
    return facts


def _since(job: Job, found: Checkout) -> str | None:
    return job.baseline.commit if job.baseline else found.head


@handles(protocol.Diff)
async def diff(call: Call, request: protocol.Diff) -> object:
    job = call.find(request.job)
    if (found := await call.daemon.worktrees.inspect(job, call.job_env)) is None:
        raise SubClaudeError("refused", f"job {job.id} has no diff: {_NOT_IN_GIT}")
    if job.baseline is None:
        await call.note(f"job {job.id} has no worktree, check or review, so this is only what is uncommitted there")
    patch, is_cut = await found.diff(since := _since(job, found), limits.DIFF_BYTES)
    if is_cut:
        raise SubClaudeError(
            "limit", f"the diff is over {limits.DIFF_BYTES // 2**20} MiB; run `git diff {since}` in {job.cwd}"
        )
    if folders := await found.closed_folders():
        await call.note(
            f"git cannot show the files in {worktrees.some_of(folders)}: a submodule's folder or a repository"
        )
    text = patch.decode(errors="replace")
    exact = None if text.encode() == patch else patch  # JSON carries bytes as base64.
    return {"id": job.id, "base": since, "head": found.head, "diff": text, "diff_base64": exact}


@handles(protocol.Retire)
async def retire(call: Call, request: protocol.Retire) -> object:
    call.require_user("retire a worktree")
    return await call.daemon.worktrees.retire(call.find(request.job), call.job_env, request.dry_run)


@handles(protocol.Plan)
async def plan(call: Call, request: protocol.Plan) -> object:
    """As if the jobs were started in this order, and none had ended meanwhile."""
    if len(request.jobs) > limits.TASKS:
        raise SubClaudeError("limit", f"a plan has at most {limits.TASKS} jobs")
    seen, planned, is_repository_known = call.daemon.pools.survey(), [], False
    for index, options in enumerate(request.jobs):
        entry: dict[str, Any] = {"name": options.name, "profile": None, "why": None, "job": None, "error": None}
        try:
            if earlier := call.daemon.store.submission(request.keys[index] if index < len(request.keys) else None):
                job = call.find(earlier[0])
                if (directory := job.origin or job.cwd) != call.origin.cwd:
                    advice = "run the file there to pick that up, or pass --label to run it here too"
                    raise SubClaudeError("usage", f"it was started in {directory}, as job {job.id}; {advice}")
                entry |= {"job": job.id, "profile": job.profile, "why": f"started earlier as {job.id}: {job.state}"}
            else:
                job = await foresee(call, options, request.delegated)
                if job.options.worktree and not is_repository_known:
                    is_repository_known = bool(await worktrees.source_of(job.cwd, call.job_env))
                entry["profile"], entry["why"] = _route(call, job, seen.running, seen.warm)
        except SubClaudeError as error:
            entry |= {"why": error.message, "error": Failure(error.code, error.message)}
        planned.append(entry)
    return planned


def _route(call: Call, job: Job, running: Counter[str], warm: set[str]) -> tuple[str | None, str]:
    accounts, config = call.daemon.accounts, call.daemon.config.read()
    job.keyless = tuple(name for name, one in config.profiles.items() if keys.lacks_variable(one, call.job_env))
    route, waits = accounts.route(job, config, running, warm), ""
    if isinstance(route, routing.Later):  # Ask again as if there were no caps, to learn whom it would wait for.
        uncapped = {name: msgspec.structs.replace(one, max_jobs=None) for name, one in config.profiles.items()}
        route = accounts.route(job, msgspec.structs.replace(config, profiles=uncapped), running, warm)
        waits = "once it has room (max-jobs); "
    if isinstance(route, routing.Chosen):
        if route.profile in job.keyless:
            raise keys.unset_variable(route.profile, config.profiles[route.profile])
        running[route.profile] += 1
        return route.profile or None, waits + route.why if route.profile else "as plain `claude` from this shell"
    if isinstance(route, routing.Later):
        return None, f"its profiles take no job for {max(route.at - time.time(), 1):.0f} s"
    if isinstance(route, routing.NeedsUser):
        mend = call.daemon.pools.parking.how_to_mend
        return None, "; ".join(f"profile {name} needs you: {mend(name)}" for name in route.failures)
    return None, describe_limit(route)
