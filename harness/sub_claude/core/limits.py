"""Each limit on input, set above real use. docs/cli.md lists them."""

from sub_claude.errors import SubClaudeError

PROMPT_BYTES = 8 * 2**20
FRAME_BYTES = 64 * 2**20  # Room for the largest prompt after JSON has escaped it.
QUEUED_JOBS = 50_000
QUEUED_FOLLOWUPS = 1000
POOL_SIZE = 256
DEFAULT_POOL_SIZE = 5
DEPTH = 5
CHILDREN = 50  # Unfinished children of one job.
DESCENDANTS = 500  # All the jobs below one that a user started.
NAME_CHARACTERS = 100
CHECK_RETRIES = 20
DIFF_BYTES = 32 * 2**20
TASKS = 1000  # In one file or plan.
OPTION_BYTES = 100_000  # Linux takes 128 KiB in one argument.


def too_long(source: str) -> SubClaudeError:
    return SubClaudeError(
        "limit", f"{source} is over the limit of {PROMPT_BYTES // 2**20} MiB; name a file in the prompt instead"
    )
