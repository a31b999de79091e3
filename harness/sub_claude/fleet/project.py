"""Which project a directory belongs to."""

import os


def top_level(directory: str) -> str:
    """Of the checkout that it is in; outside git, the directory itself.

    Looks at the files that git would, since running git would take longer than the rest of a request.
    """
    top = directory
    while not os.path.isfile(f"{top}/.git") and not os.path.exists(f"{top}/.git/HEAD"):
        if top == (top := os.path.dirname(top)):
            return directory
    return top


def project_of(directory: str) -> str:
    """Its top level; for a worktree, that of the main checkout."""
    top = top_level(directory)
    try:
        git_dir = os.path.join(top, _first_line(f"{top}/.git").removeprefix("gitdir: "))
        common = os.path.realpath(os.path.join(git_dir, _first_line(os.path.join(git_dir, "commondir"))))
    except OSError, ValueError:  # A main checkout, or a submodule.
        return top
    return os.path.dirname(common) if os.path.basename(common) == ".git" else common


def _first_line(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.readline().rstrip(b"\r\n"))
