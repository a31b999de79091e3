"""delegate and reset_conversations: each worker's continuing conversation in a directory.

It is kept here so that it outlives an MCP server, and so that any number of them can share it.
"""

from typing import Any, cast

import msgspec
import trio

from sub_claude import protocol
from sub_claude.core import routing
from sub_claude.core.job import Job, Options
from sub_claude.daemon.accounts import needs_of
from sub_claude.daemon.call import Call
from sub_claude.daemon.handlers import submitting
from sub_claude.daemon.handlers.registry import handles
from sub_claude.errors import SubClaudeError

_RECORDS = "conversation"
_choosing = trio.StrictFIFOLock()  # Starting a job can yield, and two first tasks must not make two conversations.


class _Owner(msgspec.Struct, frozen=True):
    """Tasks share a conversation only if they agree in all of this."""

    directory: str
    worker: str
    tags: list[str]  # A rule that binds a task binds everything that the conversation has been told.
    payer: str | None  # Without profiles. Once there are some, `auto` must leave the caller's own account alone.
    executable: str
    parent: str | None


@handles(protocol.Delegate)
async def delegate(call: Call, request: protocol.Delegate) -> object:
    options = msgspec.structs.replace(request.options, profiles=request.options.profiles or (routing.AUTO,))
    start = protocol.Start(prompt=request.prompt, options=options, key=request.key)
    # Any other option would go on applying to the tasks after this one.
    if request.fresh or options != Options(profiles=options.profiles, tags=options.tags):
        await _owner(call, options)
        return _as_dict(await submitting.start(call, start)) | {"conversation": "own"}
    async with _choosing:
        key = msgspec.json.encode(await _owner(call, options)).decode()
        saved = call.daemon.store.records(_RECORDS, str).get(key)
        if saved and _can_go_on(call.daemon.ledger.get(saved)):
            followup = protocol.Followup(job=saved, prompt=request.prompt, queue=True, key=request.key)
            return _as_dict(await submitting.followup(call, followup)) | {"conversation": "continued"}
        accepted = _as_dict(await submitting.start(call, start))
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


async def _owner(call: Call, options: Options) -> _Owner:
    worker = ",".join(options.profiles)
    draft, config = await submitting.draft_job(call, options), call.daemon.config.read()
    allowed = routing.allowed_profiles(config, needs_of(draft))
    if worker == routing.AUTO and config.fleet.main in allowed and len(config.profiles) > 1:
        raise SubClaudeError(
            "refused",
            f"the fleet's workers and rules leave only the main profile, {config.fleet.main}, and `auto` never spends "
            "its quota; name it as the worker if the user wants that, or see `sub-claude fleet show`",
        )
    payer = draft.credential if allowed == [routing.PLAIN] else None
    return _Owner(draft.cwd, worker, sorted(set(draft.options.tags)), payer, draft.executable, draft.parent)


def _can_go_on(job: Job | None) -> bool:
    if job is None or (job.worktree and job.worktree.retired_at):
        return False
    return not (job.error and job.error.code in ("resume_refused", "directory_gone"))


def _as_dict(accepted: object) -> dict[str, Any]:
    return cast(dict[str, Any], accepted)
