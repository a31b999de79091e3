"""--worktree and retire: work is kept apart, and is never lost."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pexpect
import pytest

from helpers import HELD, finished_job, follow_up, is_running, kill_daemon, pid_in, rules, slots, start_held
from repositories import (
    branches,
    commit,
    committing,
    git,
    in_worktree,
    make_repository,
    report,
    run_job,
    worktrees,
)

fake_only = pytest.mark.fake_only


def refusal(fleet, job):
    done = fleet.cli("retire", job, "--yes")
    assert (done.returncode, done.stdout) == (4, ""), done.stderr
    return done.stderr


def test_a_job_works_in_its_own_worktree_through_followups_until_it_is_retired(fleet):
    make_repository(fleet)
    base = commit(fleet, {"src/app.txt": "app\n"})
    job, path = in_worktree(fleet, "--name", "Fix the login", prompt=committing("one"), cwd=fleet.project / "src")
    assert fleet.job(job)["cwd"] == str(path / "src")
    assert fleet.job(job)["pool"] == str(fleet.project)
    assert fleet.job(job)["worktree"]["branch"] == "sub-claude/fix-the-login"
    assert not path.is_relative_to(fleet.project)
    fleet.run("offload", job)
    follow_up(fleet, job, committing("two"))
    assert git(fleet, "diff", "--name-only", base, "sub-claude/fix-the-login").split() == ["src/one", "src/two"]
    assert (git(fleet, "rev-parse", "HEAD"), git(fleet, "status", "--porcelain")) == (base, "")
    [slot] = slots(fleet)  # Nothing was started ahead in the worktree.

    assert "the branch sub-claude/fix-the-login stays" in fleet.run("retire", job, "--yes")
    assert not path.exists() and worktrees(fleet) == [] and not is_running(slot["pid"])
    assert branches(fleet) == ["sub-claude/fix-the-login"]
    assert [one["subject"] for one in report(fleet, job)["verified"]["commits"]] == ["Add two", "Add one"]
    assert "+++ b/src/two" in fleet.run("diff", job)
    late = fleet.cli("followup", job, "more")
    assert late.returncode == 4 and "was retired" in late.stderr and "sub-claude/fix-the-login" in late.stderr
    assert "removed already" in refusal(fleet, job)


def test_a_worktree_is_trusted_only_if_its_repository_is(fleet):
    make_repository(fleet)
    fleet.scenario(rules(dialogs=["trust"]))
    fleet.add_profiles("a")
    run_job(fleet, "hello", "--trust")
    in_worktree(fleet)
    in_worktree(fleet, "--profile", "a")
    stranger = fleet.root / "stranger"
    git(fleet, "clone", str(fleet.project), str(stranger))
    for options in [(), ("--profile", "a")]:
        assert run_job(fleet, "hello", "--worktree", *options, cwd=stranger, status=3)["request"]["kind"] == "trust"
    in_worktree(fleet, "--trust", cwd=stranger)
    run_job(fleet, "hello", cwd=stranger)


@fake_only
def test_worktreeinclude_copies_ignored_files_that_match(fleet):
    make_repository(fleet)
    (fleet.project / ".worktreeinclude").write_bytes(
        "\ufeff.env\r\n\r\n# note\r\nbuild/clé/\r\nloose\r\n:*\r\n".encode()
    )
    for name in (".env", "build/clé/key", "build/other", "debug.log", "loose", ":(odd).log"):
        (fleet.project / name).parent.mkdir(parents=True, exist_ok=True)
        (fleet.project / name).write_text(name)
    (fleet.project / ".env").chmod(0o600)
    _, path = in_worktree(fleet)
    copied = {str(file.relative_to(path)) for file in path.rglob("*") if file.is_file()}
    assert copied == {".git", ".gitignore", "README", ".env", "build/clé/key", ":(odd).log"}
    assert (path / ".env").stat().st_mode & 0o777 == 0o600


@fake_only
def test_a_name_is_only_ever_text(fleet):
    make_repository(fleet)
    names = ["../x", "--force", "$(id)", "X", "a/b.lock", "@{-1}", "...", "Café\x1b[2J", "é" * 100]
    with fleet.client() as client:
        jobs = [client.start("hello", name=name, worktree=True) for name in names]
    slugs = ["x", "force", "id", "x-2", "a-b-lock", "1", "task", "café-2j", "é" * 40]
    assert [job["worktree"]["branch"] for job in jobs] == [f"sub-claude/{slug}" for slug in slugs]
    assert {job["worktree"]["path"].rpartition("/")[0] for job in jobs} == {f"{fleet.home}/.sub-claude/worktrees"}
    fleet.run("wait", "--", "--force")
    assert fleet.run("report", "--", "--force").startswith(f"Job {jobs[1]['id']} (--force): finished")
    fleet.run("retire", "--yes", "--", "--force")
    assert "\x1b" not in fleet.run("report", jobs[7]["id"])


@fake_only
def test_retire_refuses_whatever_could_lose_work(fleet):
    make_repository(fleet, HELD, remote=True)
    job, path = in_worktree(fleet)
    commit(fleet, {"work": "1\n"}, cwd=path)
    git(fleet, "branch", "backup", cwd=path)
    assert "1 commit that is neither pushed nor merged" in refusal(fleet, job)
    git(fleet, "switch", "-c", b"caf\xe9", cwd=path)
    assert report(fleet, job)["verified"]["branch"] == r"caf\xe9" and "neither pushed" in refusal(fleet, job)
    git(fleet, "switch", "-", cwd=path)
    git(fleet, "push", "origin", "HEAD", cwd=path)

    git(fleet, "config", "status.showUntrackedFiles", "no")
    (path / "notes").write_text("mine")
    assert "uncommitted files: notes" in refusal(fleet, job)
    (path / "notes").unlink()

    for mark in ("assume-unchanged", "skip-worktree"):
        git(fleet, "update-index", f"--{mark}", "work", cwd=path)
        (path / "work").write_text("hidden\n")
        assert "uncommitted files: work" in refusal(fleet, job)
        (path / "work").write_text("1\n")
        git(fleet, "update-index", f"--no-{mark}", "work", cwd=path)

    git(fleet, "switch", "--detach", cwd=path)
    assert "HEAD is detached" in refusal(fleet, job)
    git(fleet, "switch", "-", cwd=path)

    guest = fleet.run("start", "hold guest", cwd=path)
    assert f"job {guest}, in its worktree, is still running" in refusal(fleet, job)
    fleet.run("stop", guest)
    fleet.run("followup", job, "hold")
    assert "it is still running" in refusal(fleet, job)
    fleet.run("stop", job)

    git(fleet, "worktree", "lock", str(path))
    failed = fleet.cli("retire", job, "--yes")
    assert failed.returncode == 1 and "locked" in failed.stderr and not fleet.job(job)["worktree"]["retired"]
    git(fleet, "worktree", "unlock", str(path))

    assert (path / "work").exists()
    fleet.run("retire", job, "--yes")
    assert not path.exists()
    assert "has no worktree" in refusal(fleet, finished_job(fleet, "hello"))


@fake_only
def test_a_name_used_again_starts_from_the_new_commit(fleet):
    make_repository(fleet)
    first, _ = in_worktree(fleet, "--name", "x", prompt=committing("old"))
    fleet.run("retire", first, "--yes")
    advanced = commit(fleet, {"later": "1\n"})
    _, path = in_worktree(fleet, "--name", "x")
    assert git(fleet, "rev-parse", "HEAD", cwd=path) == advanced
    assert git(fleet, "show", "sub-claude/x:old") == "new"


@fake_only
@pytest.mark.parametrize("how", ["squash", "rebase", "merge"])
def test_merged_work_can_be_retired_after_its_remote_branch_has_gone(fleet, how):
    make_repository(fleet, remote=True)
    lines = [f"{number}\n" for number in range(9)]
    commit(fleet, {"list": "".join(lines)})
    git(fleet, "push")
    job, path = in_worktree(fleet, "--name", "x")
    commit(fleet, {"list": "".join([*lines[:5], "mine\n", *lines[6:]])}, cwd=path)
    commit(fleet, {"more": "2\n"}, cwd=path)
    git(fleet, "push", "-u", "origin", "HEAD", cwd=path)

    forge = fleet.root / "forge"
    git(fleet, "clone", "-b", "main", str(fleet.root / "remote.git"), str(forge))
    commit(fleet, {"list": "".join([*lines[:3], "theirs\n", "too\n", *lines[4:]])}, cwd=forge)
    if how == "rebase":
        git(fleet, "cherry-pick", "..origin/sub-claude/x", cwd=forge)
    else:
        git(fleet, "merge", "--squash" if how == "squash" else "--no-commit", "origin/sub-claude/x", cwd=forge)
        git(fleet, "commit", "-m", "Land x", cwd=forge)
    commit(fleet, {"more": "changed again\n"}, cwd=forge)
    git(fleet, "push", "origin", "main", ":sub-claude/x", cwd=forge)
    git(fleet, "fetch", "--prune")
    assert report(fleet, job)["verified"]["merged"] == "origin/main"

    commit(fleet, {"afterthought": "3\n"}, cwd=path)
    assert "neither pushed nor merged" in refusal(fleet, job)
    git(fleet, "reset", "--hard", "HEAD~", cwd=path)
    fleet.run("retire", job, "--yes")
    assert not path.exists() and branches(fleet) == ["sub-claude/x"]


@fake_only
def test_work_that_was_merged_into_any_local_branch_can_be_retired(fleet):
    make_repository(fleet, remote=True)
    job, _ = in_worktree(fleet, "--name", "x", prompt=committing("one"))
    git(fleet, "switch", "-c", "release")
    git(fleet, "merge", "sub-claude/x")
    assert "Merged: into release" in fleet.run("report", job)
    fleet.run("retire", job, "--yes")


@fake_only
def test_retire_asks_names_ignored_files_and_looks_again_after_the_answer(fleet):
    make_repository(fleet)
    job, path = in_worktree(fleet, prompt="do: touch run.log")
    unasked = fleet.cli("retire", job)
    assert unasked.returncode == 4 and "--yes" in unasked.stderr and "run.log" in unasked.stderr
    assert fleet.json("retire", job, "--dry-run")[0]["ignored"] == ["run.log"]

    def answer(word, meanwhile=lambda: None):
        with pexpect.spawn(fleet.executable, ["retire", job], env=fleet.env, timeout=30) as person:
            person.expect(r"run\.log\s+Retire job \w+\? \[y/N\]")
            meanwhile()
            person.sendline(word)
            person.expect(pexpect.EOF)
            return person.wait()

    assert answer("") == 4
    assert answer("y", (path / "late").touch) == 4
    (path / "late").unlink()
    assert answer("y") == 0 and not path.exists()


@fake_only
def test_a_worktree_that_was_deleted_by_hand_still_reports_and_retires(fleet):
    make_repository(fleet)
    job, path = in_worktree(fleet, prompt=committing("one"))
    shutil.rmtree(path)
    assert report(fleet, job)["verified"]["counts"]["commits"] == 1
    fleet.run("retire", job, "--yes")
    assert worktrees(fleet) == []


@fake_only
@pytest.mark.parametrize("command", [("clean", "--completed"), ("pool", "destroy", "--all"), ("pool", "gc")])
def test_forgetting_a_job_leaves_its_worktree_and_says_where(fleet, command):
    make_repository(fleet)
    job, path = in_worktree(fleet, prompt="do: echo precious > draft")
    fleet.run("pool", "stop")
    done = fleet.cli(*command, cwd=fleet.home)
    assert done.returncode == 0 and f"stays at {path}" in done.stderr
    assert fleet.cli("status", job).returncode == 4
    assert (path / "draft").read_text() == "precious\n"


def slow_checkout(fleet, then):
    """Makes git run a command while it writes a new worktree's files."""
    commit(fleet, {".gitattributes": "README filter=slow\n"})
    git(fleet, "config", "filter.slow.smudge", then)
    git(fleet, "config", "filter.slow.clean", "cat")
    git(fleet, "config", "filter.slow.required", "true")


def leftovers(fleet):
    return worktrees(fleet) + branches(fleet) + list((fleet.home / ".sub-claude" / "worktrees").glob("[!.]*"))


@fake_only
def test_a_worktree_that_cannot_be_made_leaves_nothing(fleet):
    outside = fleet.cli("start", "--worktree", "hello")
    assert outside.returncode == 2 and "needs a git repository" in outside.stderr
    git(fleet, "init", "-b", "main")
    assert "has none yet" in fleet.cli("start", "--worktree", "hello").stderr
    make_repository(fleet)
    slow_checkout(fleet, "echo no room >&2; false")
    failed = fleet.cli("start", "--worktree", "hello")
    assert (failed.returncode, failed.stdout) == (1, "") and "no room" in failed.stderr
    assert leftovers(fleet) == [] and fleet.json("list", "--all") == []


@fake_only
@pytest.mark.parametrize("victim", ["client", "daemon"])
def test_an_interrupted_creation_blocks_nothing_and_leaves_nothing(fleet, victim):
    make_repository(fleet, HELD)
    slow_checkout(fleet, f"echo $$ > {fleet.root}/pid; exec sleep 300")
    command = [fleet.executable, "start", "--worktree", "hello"]
    with subprocess.Popen(command, cwd=fleet.project, env=fleet.env, stdin=subprocess.DEVNULL) as starting:
        pid = pid_in(fleet, fleet.root / "pid")
        other = start_held(fleet)
        git(fleet, "config", "filter.slow.smudge", "cat")
        if victim == "client":
            starting.kill()
            fleet.wait_until(lambda: leftovers(fleet) == [])
        else:
            kill_daemon(fleet)
            assert starting.wait(60) == 0
            [_, job] = fleet.json("list")
            assert (worktrees(fleet), branches(fleet)) == ([job["worktree"]["path"]], ["sub-claude/hello"])
    assert not is_running(pid) and fleet.job(other)


@fake_only
def test_a_repeated_key_makes_one_worktree(fleet):
    make_repository(fleet)

    def start(_):
        with fleet.client() as client:
            return client.call("start", prompt={"text": "hello"}, options={"worktree": True}, key="same")["id"]

    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(start, range(8)))) == 1
    assert len(worktrees(fleet)) == 1 and branches(fleet) == ["sub-claude/hello"]


@fake_only
def test_a_caller_inside_a_git_hook_does_not_tie_the_worker_to_its_checkout(fleet):
    base = make_repository(fleet)
    bound = {"GIT_DIR": f"{fleet.project}/.git", "GIT_INDEX_FILE": f"{fleet.project}/.git/index"}
    job, _ = in_worktree(fleet, prompt=committing("one"), **bound)
    assert (git(fleet, "rev-parse", "main"), git(fleet, "status", "--porcelain")) == (base, "")
    assert report(fleet, job)["verified"]["counts"]["commits"] == 1


@fake_only
def test_a_directory_rule_follows_the_job_into_its_worktree(fleet):
    make_repository(fleet)
    commit(fleet, {"secret/file": "1\n"})
    fleet.add_profiles("a", "b")
    with open(fleet.home / ".sub-claude" / "config.toml", "a") as config:
        config.write(f'\n[[fleet.rules]]\ndirectory = {json.dumps(f"{fleet.project}/secret")}\nprofiles = ["b"]\n')
    assert run_job(fleet, "hello", "--worktree", cwd=fleet.project / "secret")["profile"] == "b"
    refused = fleet.cli("start", "--review", "a", "hello", cwd=fleet.project / "secret")
    assert refused.returncode == 2 and "is bound to b" in refused.stderr


@pytest.mark.fake_only
def test_a_file_that_only_uncommitted_rules_ignore_stays_out_of_the_worktree(fleet):
    make_repository(fleet)
    files = {
        ".gitignore": ".env\nsecret\n",
        ".worktreeinclude": ".env\nsecret\ncache/\n",
        ".env": "",
        "secret": "canary",
    }
    (fleet.project / "cache").mkdir()
    for name, text in (files | {"cache/.gitignore": "*\n", "cache/kept": ""}).items():
        (fleet.project / name).write_text(text)
    job, path = in_worktree(fleet)
    assert [(path / name).exists() for name in (".env", "cache/kept", "secret")] == [True, True, False]
    assert (fleet.run("diff", job), "secret not copied" in fleet.job(job)["notes"][0]) == ("", True)


@pytest.mark.fake_only
def test_the_diff_of_text_that_is_not_utf_8_can_be_applied(fleet):
    make_repository(fleet)
    job, path = in_worktree(fleet)
    (path / "menu").write_bytes("café\n".encode("latin-1"))
    subprocess.run(f"sub-claude diff {job} | git apply", shell=True, cwd=fleet.project, env=fleet.env, check=True)
    assert (fleet.project / "menu").read_bytes() == (path / "menu").read_bytes()
