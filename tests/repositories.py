"""Git repositories for the tests of worktrees, checks and task files."""

import json
import subprocess
from pathlib import Path

from helpers import bash, rules

CLAIM = "All done, and the tests pass."
# A prompt such as "do: touch x" makes the worker run that command, and claim success whatever came of it.
DOING = bash(r"^do: (.*)", "{1}", then=CLAIM)
MAY_RUN = ("--allowed-tools", "Bash")


def git(fleet, *arguments, cwd=None):
    done = subprocess.run(["git", *arguments], cwd=cwd or fleet.project, env=fleet.env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().strip()


def commit(fleet, files, cwd=None):
    for name, text in files.items():
        path = Path(cwd or fleet.project, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    git(fleet, "add", "--", *files, cwd=cwd)
    git(fleet, "commit", "-m", f"Write {', '.join(files)}", cwd=cwd)
    return git(fleet, "rev-parse", "HEAD", cwd=cwd)


def make_repository(fleet, *more_rules, remote=False):
    (fleet.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    git(fleet, "init", "-b", "main")
    base = commit(fleet, {"README": "hello\n", ".gitignore": "*.log\n.env\nbuild/\n"})
    if remote:
        git(fleet, "init", "--bare", str(fleet.root / "remote.git"))
        git(fleet, "remote", "add", "origin", str(fleet.root / "remote.git"))
        git(fleet, "push", "-u", "origin", "main")
    fleet.scenario(rules(*more_rules, DOING))
    return base


def committing(name):
    return f"do: echo new > {name} && git add {name} && git commit -qm 'Add {name}'"


def run_job(fleet, prompt, *options, status=0, **keywords):
    done = fleet.cli("--json", "start", "--block", *MAY_RUN, *options, "--", prompt, **keywords)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def in_worktree(fleet, *options, prompt="hello", **keywords):
    """A finished job's id, and its worktree."""
    job = run_job(fleet, prompt, "--worktree", *options, **keywords)
    return job["id"], Path(job["worktree"]["path"])


def report(fleet, job):
    return fleet.json("report", job)[0]


def worktrees(fleet):
    return [line[9:] for line in git(fleet, "worktree", "list", "--porcelain").splitlines() if line[:9] == "worktree "][
        1:
    ]


def branches(fleet):
    return git(fleet, "for-each-ref", "--format=%(refname:short)", "refs/heads/sub-claude/").splitlines()
