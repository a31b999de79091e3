"""The one exception that users see, and the exit status that goes with each of its codes."""

lazy import errno
lazy import logging

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_BLOCKED = 3
EXIT_REFUSED = 4
EXIT_NO_QUOTA = 75
EXIT_UNFINISHED = 124

# Begins the message for an id that fits no job. One that fits several has the same code.
UNKNOWN_JOB = "unknown job ID"

# After one of these, a command that starts job after job ends: its next would undo what the user has asked for.
HALTS = {"daemon_stopped": "the daemon was stopped", "pool_stopped": "the pool was stopped"}

_EXIT_BY_CODE = {
    "usage": EXIT_USAGE,
    "config": EXIT_USAGE,
    "limit": EXIT_USAGE,
    "unknown_id": EXIT_REFUSED,
    "nothing_to_wait_for": EXIT_REFUSED,
    "refused": EXIT_REFUSED,
    "out_of_quota": EXIT_NO_QUOTA,
    "timeout": EXIT_UNFINISHED,
}


def exit_status(code: str) -> int:
    return _EXIT_BY_CODE.get(code, EXIT_FAILED)


class SubClaudeError(Exception):
    """Something that the user can act on: `code` is stable, and `message` names the cause and the next step."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class CannotWrite(SubClaudeError):
    """As on a full disk: the same step may work later."""


def first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def explained(error: BaseException) -> SubClaudeError:
    """What the user is told of any failure. A bug of ours goes to the log too."""
    error = first_cause(error)
    if isinstance(error, SubClaudeError):
        return type(error)(error.code, error.message.encode(errors="replace").decode())
    if isinstance(error, UnicodeEncodeError):
        return SubClaudeError("usage", "a prompt, option or directory name is not valid UTF-8")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return CannotWrite("system", f"{error}; check that its disk has room")
    if isinstance(error, OSError):
        return SubClaudeError("system", str(error))

    logging.getLogger(__name__).error("unexpected failure", exc_info=error)
    return SubClaudeError("internal", f"sub-claude has a bug ({error!r}); `sub-claude logs` has the details")
