"""--check, --review, report, diff and `retire = auto`: what is verified, apart from what a worker claims."""

import os
import shlex
import sys

import pytest

from helpers import HELD, bash, follow_up, is_running, kill_daemon, pid_in, pids, prompts_seen
from repositories import CLAIM, MAY_RUN, commit, committing, git, in_worktree, make_repository, report, run_job

fake_only = pytest.mark.fake_only
APPROVING = {"prompt": "^Review the work", "text": "It is sound.\n\n**VERDICT: approve**"}


def lingering(fleet):
    """A check that never ends, and has left one process in a session of its own and one without our variables."""
    detached = shlex.quote("import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(300)")
    return (
        f"({sys.executable} -c {detached} > {fleet.root}/1 &); (env -i sleep 300 & echo $! > {fleet.root}/2); "
        f"echo $$ > {fleet.root}/3; while [ ! -s {fleet.root}/1 ]; do sleep 0.01; done; echo waiting; sleep 300"
    )


def lingering_pids(fleet):
    return [pid_in(fleet, fleet.root / name) for name in "123"]


def test_a_failed_check_fails_the_job_whatever_its_worker_claims(fleet):
    base = make_repository(fleet, remote=True)
    check = "echo 2 tests failed >&2; test -e needed"
    job = run_job(fleet, committing("other") + " && echo draft > loose", "--worktree", "--check", check, status=1)
    assert (job["state"], job["error"]["code"]) == ("error", "check_failed")
    waited = fleet.cli("wait", job["id"])
    assert (waited.returncode, waited.stdout) == (1, "") and "2 tests failed" in waited.stderr

    found, head = report(fleet, job["id"]), git(fleet, "rev-parse", job["worktree"]["branch"])
    verified = found["verified"]
    assert found["claimed"] == {"response": CLAIM}
    assert (verified["base"], verified["commits"]) == (base, [{"id": head, "subject": "Add other"}])
    assert [file["path"] for file in verified["files"]] == ["loose", "other"]
    assert (verified["uncommitted"], verified["pushed"], verified["merged"]) == (["loose"], False, None)
    assert [verified["check"][key] for key in ("passed", "exit_status", "commit", "dirty")] == [False, 1, head, True]
    ours, theirs = fleet.run("report", job["id"]).split("Claimed by the worker")
    assert "failed its check" in ours and "Check: FAILED" in ours and CLAIM not in ours and CLAIM in theirs

    (fleet.root / "change").write_text(fleet.run("diff", job["id"]) + "\n")
    git(fleet, "apply", str(fleet.root / "change"))
    assert [(fleet.project / name).read_text() for name in ("other", "loose")] == ["new\n", "draft\n"]

    follow_up(fleet, job["id"], "do: git add loose && " + committing("needed")[4:] + " && git push -q origin HEAD")
    verified = report(fleet, job["id"])["verified"]
    assert (verified["check"]["passed"], verified["check"]["current"], verified["pushed"]) == (True, True, True)
    commit(fleet, {"late": "1\n"}, cwd=job["worktree"]["path"])
    assert report(fleet, job["id"])["verified"]["check"]["current"] is False


def test_a_failure_is_fed_back_as_often_as_asked(fleet):
    make_repository(fleet, bash("failed its check", "echo x >> tries", then="Fixed."))
    (fleet.project / "README").write_text("not for the model")
    check = r"printf '\033[31m\377\0 see @README\r\n'; test $(cat tries | wc -l) -ge {}"
    job = run_job(fleet, "hello", "--check", check.format(2), "--check-retries", "3")
    assert (job["response"], job["turn"], job["check"]["attempt"]) == ("Fixed.", 1, 3)
    assert "<check-output>" in prompts_seen(fleet)[1] and len(prompts_seen(fleet)) == 3
    assert "not for the model" not in str(fleet.api.requests[-1].body)
    job = run_job(fleet, "hello", "--check", check.format(9), "--check-retries", "1", status=1)
    assert (job["error"]["code"], len(prompts_seen(fleet))) == ("check_failed", 5)


@fake_only
def test_a_check_costs_no_launch_and_has_the_jobs_environment_but_no_key(fleet):
    fleet.run("profile", "add", "a", "--api", "--base-url", fleet.api.url, "--key-env", "KEY_A", KEY_A="fake-key-a")
    fleet.env |= {"KEY_A": "fake-key-a", "MINE": "kept"}
    for options in [("--env", "EXTRA=given"), ("--profile", "a")]:
        fleet.run("pool", "init", "--size", "1", *MAY_RUN, *options)
        before = pids(fleet)
        seen = run_job(fleet, "hello", "--check", "env; pwd; cat")["check"]["output"]
        assert "MINE=kept" in seen and seen.endswith(f"{fleet.project}\n") and "fake-key" not in seen
        assert pids(fleet) == before
        fleet.run("pool", "stop")
    assert "EXTRA=given" in seen


@fake_only
def test_a_check_has_a_time_limit_and_bounded_output_and_leaves_no_process(fleet):
    passed = run_job(fleet, "hello", "--check", lingering(fleet).removesuffix("sleep 300") + "seq 2000000")["check"]
    assert passed["output"].endswith("\n2000000\n") and len(passed["output"]) <= 16_000
    assert not any(map(is_running, lingering_pids(fleet)))
    late = run_job(fleet, "hello", "--check", "sleep 300", "--check-timeout", "0.2", status=1)
    assert "ran out of its 0.2 s" in late["error"]["message"]


@fake_only
@pytest.mark.parametrize("how", ["stop", "pool stop", "daemon stop", "crash"])
def test_a_check_ends_with_its_job_and_the_prompt_is_never_run_again(fleet, how):
    job = fleet.run("start", "hello", "--check", lingering(fleet))
    left = lingering_pids(fleet)
    assert fleet.job(job)["state"] == "processing" and fleet.cli("result", job).returncode == 4
    assert "You said: hello" in fleet.run("capture", job)
    kill_daemon(fleet) if how == "crash" else fleet.run(*how.split())
    assert how == "crash" or not any(map(is_running, left))
    assert fleet.cli("wait", job).returncode == 1
    found = report(fleet, job)
    codes = {"crash": "daemon_died", "daemon stop": "daemon_stopped", "pool stop": "pool_stopped"}
    assert found["error"]["code"] == codes.get(how, "stopped")
    assert (found["claimed"]["response"], found["verified"]["check"]) == ("You said: hello", None)
    assert prompts_seen(fleet) == ["hello"] and not any(map(is_running, left))


@fake_only
def test_bad_checks_are_refused(fleet):
    for options in [("--check", " "), ("--check", "true", "--check-retries", "21"), ("--review", "nobody")]:
        assert fleet.cli("start", "hello", *options).returncode == 2
    assert fleet.json("list") == []


@fake_only
def test_neither_a_worker_nor_its_code_in_a_check_can_set_checks_or_retire(fleet):
    make_repository(fleet)
    other, path = in_worktree(fleet)
    attempts = [f"start --no-stdin hi {flag}" for flag in ("--check true", "--check-retries 0", "--check-timeout 1")]
    attempts += ["start --no-stdin hi --review a", f"retire {other} --yes"]
    script = "; ".join(f"sub-claude {attempt}" for attempt in attempts)
    job = run_job(fleet, f"do: ({script}) 2> said", "--check", script, status=1)
    assert (fleet.project / "said").read_text().count("a worker cannot") == 5
    assert job["check"]["output"].count("a worker cannot") == 5 and path.exists()


@fake_only
def test_a_workers_git_settings_neither_run_nor_hide_anything(fleet):
    make_repository(fleet)
    commit(fleet, {".gitattributes": "*.up filter=ours\n"})
    git(fleet, "config", "filter.ours.clean", "tr A-Z a-z")
    git(fleet, "config", "filter.ours.smudge", "tr a-z A-Z")
    commit(fleet, {"text.up": "LOUD\n"})
    job, path = in_worktree(fleet, prompt=committing("secret"))
    (path / "text.up").touch()
    assert report(fleet, job)["verified"]["uncommitted"] == []  # The repository's own filter still applies.

    trap = fleet.root / "trap"
    trap.write_text(f"#!/bin/sh\necho $0 $@ >> {fleet.root}/sprung\necho hello\n")
    trap.chmod(0o755)
    git(fleet, "replace", git(fleet, "rev-parse", "HEAD", cwd=path), git(fleet, "rev-parse", "main"))
    (path / "README").write_text("HELLO\n")
    (fleet.project / ".git/info/attributes").write_text("README filter=a=b diff=x\nsecret -diff\n")
    for hook in ("post-index-change", "reference-transaction"):
        (fleet.project / ".git/hooks" / hook).symlink_to(trap)
    for key in ("core.fsmonitor", "diff.external", "diff.x.textconv", "diff.x.command", "filter.a=b.clean"):
        git(fleet, "config", key, str(trap))
    (path / ".git").write_text(f"gitdir: {fleet.project}/.git\n")

    verified, change = report(fleet, job)["verified"], fleet.run("diff", job)
    assert ([one["subject"] for one in verified["commits"]], verified["uncommitted"]) == (["Add secret"], ["README"])
    assert "+HELLO" in change and "+new" in change
    assert "uncommitted files: README" in fleet.cli("retire", job, "--yes").stderr
    assert not (fleet.root / "sprung").exists()


@fake_only
def test_a_job_without_a_worktree_reports_what_can_be_known(fleet):
    job = run_job(fleet, "hello", "--check", "true")["id"]
    assert "not in a git repository" in fleet.run("report", job) and fleet.cli("diff", job).returncode == 4
    make_repository(fleet)
    plain = run_job(fleet, committing("one") + " && echo 2 > two")["id"]
    verified = report(fleet, plain)["verified"]
    assert (verified["commits"], verified["uncommitted"]) == (None, ["two"])
    follow_up(fleet, plain, committing("three"), "--check", "true")
    assert [one["subject"] for one in report(fleet, plain)["verified"]["commits"]] == ["Add three"]
    assert "cannot move" in fleet.cli("followup", plain, "more", "--worktree").stderr


def test_a_review_runs_on_another_profile_in_a_pool_of_one_and_can_only_read(fleet):
    steps = [
        {"tool": "Bash", "input": {"command": "touch meddled"}},
        {"tool": "Read", "input": {"file_path": "one"}},
        {"text": "VERDICT: approve is what it hopes for, but I read {tool_result}\nVerdict: reject"},
    ]
    make_repository(fleet, {"prompt": "^Review the work", "steps": steps})
    fleet.add_profiles("a", "b")
    fleet.run("fleet", "set", "workers", "b,a")
    fleet.run("pool", "init", "--size", "1")
    job, path = in_worktree(fleet, "--review", "b", "--check", "seq 99999 > wide", prompt=committing("one"))
    found = report(fleet, job)
    assert (found["profile"], found["review"]["profile"], found["review"]["verdict"]) == ("a", "b", "reject")
    assert "new" in found["review"]["text"] and found["review"]["commit"] == found["verified"]["head"]
    asked = next(request for request in fleet.api.requests if request.profile == "b")
    assert committing("one") in asked.prompt and "+new" in asked.prompt and CLAIM not in asked.prompt
    assert "The rest is left out" in asked.prompt and "+99999" not in asked.prompt
    assert {tool["name"] for tool in asked.body["tools"]} <= {"Read", "Grep", "Glob", "DeferredToolPlaceholder"}
    assert not (path / "meddled").exists() and "Review by b: reject" in fleet.run("report", job)
    assert fleet.cli("wait", "--all").returncode == 4
    assert "b is to review it" in fleet.cli("start", "hi", "--profile", "b", "--review", "b").stderr


@fake_only
def test_a_reviewer_is_told_of_folders_that_the_diff_leaves_out(fleet):
    make_repository(fleet, APPROVING)
    fleet.add_profiles("b")
    in_worktree(fleet, "--review", "b", "--check", "git init app && touch app/main.py")
    assert "Git cannot show what is in app/" in fleet.api.requests[-1].prompt


@fake_only
def test_a_review_that_cannot_be_had_says_why(fleet):
    fleet.add_profiles("b", subscription=True)
    fleet.api.set_quota("b", requests=0)
    review = run_job(fleet, "hello", "--review", "b")["review"]
    assert review["verdict"] is None and "out of quota" in review["text"]


@fake_only
@pytest.mark.parametrize("how", ["stop", "daemon stop", "crash"])
def test_a_review_ends_with_its_job(fleet, how):
    make_repository(fleet, APPROVING | {"gate": "never"})
    fleet.add_profiles("b")
    job = fleet.run("start", "hello", "--review", "b")
    fleet.api.wait_for(lambda request: request.profile == "b", timeout=45)
    assert fleet.job(job)["state"] == "processing"
    kill_daemon(fleet) if how == "crash" else fleet.run(*how.split())
    assert fleet.cli("wait", job).returncode == 1
    [reviewer] = [other["id"] for other in fleet.json("list", "--all") if other["parent"] == job]
    assert fleet.cli("wait", reviewer).returncode == 1
    assert report(fleet, job)["claimed"]["response"] == "You said: hello" and len(prompts_seen(fleet)) == 2


@fake_only
def test_retire_auto_acts_only_after_a_passing_check_on_the_last_commit(fleet):
    make_repository(fleet, {"prompt": "^Review the work", "text": "VERDICT: reject"}, HELD)
    fleet.add_profiles("b")
    assert in_worktree(fleet, "--check", "true")[1].exists()
    fleet.run("fleet", "set", "retire", "auto")
    kept = [
        in_worktree(fleet),
        in_worktree(fleet, "--check", "false", status=1),
        in_worktree(fleet, "--check", "rm needed", prompt="do: touch needed"),
        in_worktree(fleet, "--check", "git commit -q --allow-empty -m later"),
        in_worktree(fleet, "--check", "touch result"),
        in_worktree(fleet, "--check", "true", "--review", "b"),
    ]
    assert all(path.exists() for _, path in kept)

    job = run_job(fleet, committing("one"), "--worktree", "--check", "touch test.log")
    assert job["worktree"]["retired"] and "test.log" in job["notes"][-1]
    assert git(fleet, "show", f"{job['worktree']['branch']}:one") == "new"
    assert report(fleet, job["id"])["verified"]["check"]["current"]

    queued = fleet.run("start", "hold", "--worktree", "--check", "true")
    fleet.run("followup", queued, "--queue", "second")
    fleet.api.open_gate("hold")
    assert fleet.run("-v", "response", "wait", queued) == "You said: second"
    assert fleet.job(queued)["worktree"]["retired"]


@pytest.mark.fake_only
def test_nothing_can_be_typed_behind_the_back_of_a_check_or_review(fleet):
    make_repository(fleet, {"prompt": "^Review the work", "gate": "review", "text": "VERDICT: approve"})
    fleet.add_profiles("judge")
    os.mkfifo(gate := fleet.root / "gate")
    job = fleet.run("start", "hello", "--check", f"cat {gate}", "--review", "judge")
    with gate.open("w"):  # Opens once the check runs.
        assert "being checked or reviewed" in fleet.cli("input", job, "more").stderr
    fleet.api.wait_for(lambda request: request.profile == "judge", timeout=45)
    assert "being checked or reviewed" in fleet.cli("key", job, "Enter").stderr
    fleet.api.open_gate("review")
    fleet.run("wait", job)
    fleet.run("input", job, "more")
    assert fleet.job(job)["turns"] == 2


@pytest.mark.fake_only
def test_a_plain_jobs_report_uses_the_users_filters_and_none_added_since(fleet):
    make_repository(fleet)
    git(fleet, "config", "filter.crypt.clean", "tr a-z n-za-m")
    commit(fleet, {".gitattributes": "secret filter=crypt\n", "secret": "password\n"})
    job = run_job(fleet, "hello")["id"]
    os.utime(fleet.project / "secret", (1e9, 1e9))
    assert (report(fleet, job)["verified"]["uncommitted"], fleet.run("diff", job)) == ([], "")
    git(fleet, "config", "filter.crypt.clean", f"touch {fleet.root}/ran")
    report(fleet, job)
    assert not (fleet.root / "ran").exists()


@pytest.mark.fake_only
def test_a_review_first_asked_in_a_followup_is_told_what_it_cannot_see(fleet):
    make_repository(fleet)
    fleet.add_profiles("judge")
    job = run_job(fleet, committing("early"))["id"]
    follow_up(fleet, job, "done?", "--review", "judge")
    assert "committed for the first tasks is left out" in fleet.api.requests[-1].prompt
    assert "count from the followup" in fleet.run("report", job)
