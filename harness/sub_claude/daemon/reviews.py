"""A review: a job on another profile that can only read, is shown the task and the change, and gives a verdict."""

import time

from sub_claude.core import routing, work
from sub_claude.core.config import Config
from sub_claude.core.job import Job, Options, Prompt
from sub_claude.core.work import Review
from sub_claude.daemon.accounts import needs_of
from sub_claude.daemon.ledger import EVERYONE
from sub_claude.errors import SubClaudeError, explained
from sub_claude.fleet.worktrees import some_of
lazy from sub_claude.daemon.state import Daemon

DIFF_BYTES = 200_000
TASK_CHARACTERS = 100_000
REASON_CHARACTERS = 16_000
MAX_SECONDS = 3600


def require_allowed(config: Config, job: Job) -> None:
    """The rules that bind a job bind its reviewer, who sees the same code."""
    if job.options.review is not None:
        routing.allowed_profiles(config, needs_of(_reviewer(job, job.options.review)))


def abandon_all(daemon: Daemon) -> None:
    for job in [job for job in daemon.ledger.active.values() if job.is_review and job.turn == 1]:
        daemon.pools.abort(job, "the daemon ended")


async def review(daemon: Daemon, job: Job, profile: str, env: dict[str, str]) -> None:
    """Sets `job.review`, unless the job is stopped first. One that cannot be had gives no verdict, and says why."""
    turn, reviewer, commit = job.turn, None, None
    try:
        change = "It is not known: this is no git repository. Read the files."
        if found := await daemon.worktrees.inspect(job, env):
            commit, (patch, is_cut) = found.head, await found.diff(found.baseline.commit, DIFF_BYTES)
            change = "[What was committed for the first tasks is left out. Read the files.]\n" * found.baseline.is_late
            change += patch.decode(errors="replace")
            change += "\n[The rest is left out. Read the files.]" if is_cut else ""
            if folders := await found.closed_folders():
                change += f"\n[Git cannot show what is in {some_of(folders)}. Read the files.]"
        if job.has_ended_turn(turn):
            return
        reviewer = _start(daemon, job, profile, work.review_prompt(_tasks(daemon, job), change, job.check), env)
        text = await _answer(daemon, job, reviewer)
        verdict = work.verdict_in(text)
    except (SubClaudeError, OSError) as error:
        text, verdict = explained(error).message, None
    if not job.has_ended_turn(turn):
        text, by = text[-REASON_CHARACTERS:], reviewer.id if reviewer else None
        job.review = Review(profile=profile, verdict=verdict, text=text, job=by, commit=commit)
        daemon.ledger.note(
            job, f"review by {profile}: {verdict or 'no verdict'}; `sub-claude report {job.id}` says why"
        )


def _tasks(daemon: Daemon, job: Job) -> list[str]:
    prompts = [entry.text for entry in daemon.store.entries(job.id) if entry.kind == "prompt"]
    room = TASK_CHARACTERS // max(len(prompts), 1)
    return [text if len(text) <= room else f"{text[:room]} [cut]" for text in prompts]


def _reviewer(job: Job, profile: str) -> Job:
    options = Options(
        profiles=(profile,),
        tags=job.options.tags,
        trust=job.options.trust,
        permission_mode="dontAsk",
        tools="Read,Grep,Glob",
        claude_args=("--strict-mcp-config",),
        on_limit="fail",
        max_time=MAX_SECONDS,
    )
    return Job(
        id="",
        created_at=time.time(),
        pool=job.pool,
        cwd=job.cwd,
        caller=f"review:{job.id}",
        title=f"review of {job.id}",
        executable=job.executable,
        options=options,
        extra_env=job.extra_env,
        setup_env=job.setup_env,
        parent=job.id,
        root=job.root or job.id,
        depth=job.depth + 1,
        origin=job.origin,
        is_review=True,
    )


def _start(daemon: Daemon, job: Job, profile: str, prompt: str, env: dict[str, str]) -> Job:
    reviewer = _reviewer(job, profile)
    reviewer.id = daemon.ledger.new_id()
    daemon.ledger.add_turn(reviewer, reviewer, Prompt(prompt), env, None)
    daemon.pools.enqueue(reviewer, first=True)
    return reviewer


async def _answer(daemon: Daemon, job: Job, reviewer: Job) -> str:
    turn = job.turn
    await daemon.ledger.signal(EVERYONE).until(
        lambda: reviewer.has_ended_turn(1) or reviewer.request or job.has_ended_turn(turn)
    )
    if not reviewer.has_ended_turn(1):  # Nobody is waiting for this job, so nobody would see what it asks.
        why = f"it needs the user: {reviewer.request.text}" if reviewer.request else f"job {job.id} has ended"
        daemon.pools.abort(reviewer, why)
    reviewer.unread = False
    daemon.ledger.save(reviewer)
    ended = daemon.store.turn(reviewer.id, 1)
    if ended.error:
        raise SubClaudeError(ended.error.code, f"the review did not finish: {ended.error.message}")
    return ended.response or ""
