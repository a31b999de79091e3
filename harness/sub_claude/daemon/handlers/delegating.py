"""delegate and reset_conversations: each worker's continuing conversation in a directory.

It is kept here so that it outlives an MCP server, and so that any number of them can share it.
"""

import msgspec
import trio

from sub_claude import protocol
from sub_claude.core import routing
from sub_claude.core.job import Job, Options
from sub_claude.daemon.accounts import needs_of
from sub_claude.daemon.call import Call
from sub_claude.daemon.drafts import draft_delegated
from sub_claude.daemon.handlers import submitting
from sub_claude.daemon.handlers.registry import handles
from sub_claude.daemon.vault import fingerprint

_RECORDS = "conversation"
_choosing = trio.StrictFIFOLock()  # Starting a job can yield, and two first tasks must not make two conversations.


class _Owner(msgspec.Struct, frozen=True):
    """Tasks share a conversation only if they agree in all of this."""

    directory: str
    worker: str
    tags: list[str]  # A rule that binds a task binds everything that the conversation has been told.
    defaults: str  # The pool's, as a digest: a conversation must not keep rights that the user has withdrawn.
    payer: str | None  # Without profiles. Once there are some, `auto` must leave the caller's own account alone.
    executable: str
    parent: str | None


@handles(protocol.Delegate)
async def delegate(call: Call, request: protocol.Delegate) -> object:
    draft, options = await draft_delegated(call, request.options)
    start = protocol.Start(prompt=request.prompt, options=options, key=request.key)
    # Any other option would go on applying to the tasks after this one.
    shareable = Options(profiles=options.profiles, tags=options.tags, worktree=options.worktree)
    if request.fresh or options.worktree or options != shareable:
        return await submitting.start(call, start) | {"conversation": "own"}
    async with _choosing:
        key = msgspec.json.encode(_owner(call, ",".join(request.options.profiles) or routing.AUTO, draft)).decode()
        saved = call.daemon.store.records(_RECORDS, str).get(key)
        if saved and _can_go_on(call.daemon.ledger.get(saved)):
            followup = protocol.Followup(job=saved, prompt=request.prompt, queue=True, key=request.key)
            return await submitting.followup(call, followup) | {"conversation": "continued"}
        accepted = await submitting.start(call, start)
        call.daemon.store.put_record(_RECORDS, key, accepted["id"])
        if saved:
            job = call.find(accepted["id"])
            call.daemon.ledger.note(
                job, f"the saved conversation (job {saved}) is gone, so this task runs in a new one"
            )
            accepted["notes"] = job.notes
        call.daemon.store.commit()
        return accepted | {"conversation": "new"}


@handles(protocol.ResetConversations)
async def reset(call: Call, request: protocol.ResetConversations) -> object:
    """The jobs that no later task will continue. They and their unfinished tasks are left alone."""
    daemon, forgotten = call.daemon, []
    names = tuple(name.strip() for name in request.worker.split(","))
    if names != (routing.AUTO,):
        routing.allowed_profiles(daemon.config.read(), routing.Needs(named=names))
    async with _choosing:
        for key, saved in daemon.store.records(_RECORDS, str).items():
            owner, job = msgspec.json.decode(key, type=_Owner), daemon.ledger.get(saved)
            is_here = (owner.directory, owner.parent) == (call.origin.cwd, call.parent and call.parent.id)
            if is_here and ",".join(names) in (owner.worker, job and job.profile):
                daemon.store.drop_record(_RECORDS, key)
                forgotten.append({"id": saved})
        daemon.store.require_committed()
    return forgotten


def _owner(call: Call, worker: str, draft: Job) -> _Owner:
    allowed = routing.allowed_profiles(call.daemon.config.read(), needs_of(draft))
    payer = draft.credential if allowed == [routing.PLAIN] else None
    untagged = msgspec.to_builtins(
        msgspec.structs.replace(draft.options, tags=(), worktree=draft.options.worktree or None)
    )
    defaults = fingerprint(call.daemon.store.salt, [untagged, draft.extra_env])
    return _Owner(draft.cwd, worker, sorted(draft.options.tags), defaults, payer, draft.executable, draft.parent)


def _can_go_on(job: Job | None) -> bool:
    if job is None or (job.worktree and job.worktree.retired_at):
        return False
    return not (job.error and job.error.code in ("resume_refused", "directory_gone"))
