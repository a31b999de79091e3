"""Slots are reused, never mix jobs or callers, and come and go as the pool's settings say."""

import json
import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from fake_claude import real_claude
from helpers import (
    HELD,
    answer,
    bash,
    claude,
    finished_job,
    follow_up,
    is_running,
    pids,
    prompts_seen,
    rules,
    slots,
    start_held,
)
from repositories import make_repository


def test_200_jobs_from_20_callers_on_4_slots(fleet):
    fleet.run("pool", "init", "--size", "4")
    before = pids(fleet)

    def caller(number):
        prompts = [f"job {number}-{n}" for n in range(10)]
        jobs = [fleet.run("start", prompt, SUB_CLAUDE_CALLER=f"caller {number}") for prompt in prompts]
        assert [answer(fleet, job) for job in jobs] == [f"You said: {prompt}" for prompt in prompts]

    with ThreadPoolExecutor(20) as callers:
        list(callers.map(caller, range(20)))
    assert len(set(prompts_seen(fleet))) == len(fleet.api.requests) == 200
    assert not any(request.history for request in fleet.api.requests)
    assert pids(fleet) == before


def test_history_survives_eviction_pool_stop_and_daemon_stop(fleet):
    fleet.scenario(rules(child_session_drops_transcript=True))
    fleet.env |= {"CLAUDE_CODE_CHILD_SESSION": "1", "CLAUDECODE": "1"}
    fleet.run("pool", "init", "--size", "1")
    before = pids(fleet)
    job = finished_job(fleet, "one")
    assert fleet.job(job)["state"] == "finished(idle)"
    fleet.ask("intruder")
    assert fleet.job(job)["state"] == "finished(offloaded)"
    follow_up(fleet, job, "two")
    assert pids(fleet) == before
    assert fleet.run("pool", "stop") == "pool stopped"
    assert not is_running(before[0])
    follow_up(fleet, job, "three")
    assert len(slots(fleet)) == 1
    fleet.run("daemon", "stop")
    follow_up(fleet, job, "four")
    assert fleet.api.requests[-1].history == ["one", "two", "three"]


@pytest.mark.real_only
@pytest.mark.parametrize("way_back", ["followup", "pin"])
def test_a_worktree_that_the_model_enters_stays_with_its_job_alone(fleet, way_back):
    enter = {"prompt": "^enter", "steps": [{"tool": "EnterWorktree", "input": {"name": "own"}}, {"text": "entered"}]}
    make_repository(fleet, enter, bash("^where", "pwd", then="{tool_result}"))
    fleet.run("pool", "init", "--size", "1", "--allowed-tools", "Bash")
    job = finished_job(fleet, "enter")
    fleet.run("offload", job)
    follow_up(fleet, job, "again") if way_back == "followup" else fleet.run("pin", job)
    fleet.run("offload", job)
    assert fleet.ask("where is the next job") == str(fleet.project)
    assert follow_up(fleet, job, "where now") == str(fleet.project / ".claude" / "worktrees" / "own")
    assert fleet.api.requests[-1].history == ["enter", "again"][: 1 + (way_back == "followup")]


def test_conversations_that_take_turns_in_few_slots_lose_nothing(fleet):
    fleet.run("pool", "init", "--size", "2")

    def converse(name):
        with fleet.client() as client:
            job = client.wait(client.start(f"{name} 0")["id"])
            for turn in range(1, 5):
                assert client.wait(client.followup(job["id"], f"{name} {turn}")["id"])["response"].endswith(str(turn))

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(converse, "abcd"))
    for request in fleet.api.requests:
        name, turn = request.prompt.split()
        assert request.history == [f"{name} {n}" for n in range(int(turn))]


@pytest.mark.parametrize("warm", [True, False])
def test_a_claude_sessions_bash_call_uses_the_pool(fleet, warm):
    command = "echo before; sub-claude -v response start 'from bash' --block 2>/dev/null; echo after"
    fleet.scenario(rules(bash("outer", command)))
    fleet.env["SHELL"] = "/bin/bash"
    del fleet.env["SUB_CLAUDE_CALLER"]
    before = warm and fleet.run("pool", "init", "--size", "2") and pids(fleet)
    outer = claude(fleet, "-p", "outer", "--permission-mode=manual", "--allowed-tools=Bash")
    assert outer == "ran: before\nYou said: from bash\nafter\n"
    assert fleet.json("list", "--all")[0]["caller"].startswith("claude:")
    if warm:
        assert pids(fleet) == before, fleet.run("logs")


def test_each_project_has_its_own_directory_and_instructions(fleet):
    other = fleet.root / "other"
    other.mkdir()
    real_claude.prepare_home(fleet.home, [other])
    for project in (fleet.project, other):
        (project / "CLAUDE.md").write_text(f"RULES-OF-{project.name}")
    fleet.scenario(rules(bash("where", "pwd")))
    jobs = [
        fleet.run("-C", path, "start", f"where {path.name}", "--allowed-tools", "Bash")
        for path in (fleet.project, other)
    ]
    assert [answer(fleet, job) for job in jobs] == [f"ran: {fleet.project}", f"ran: {other}"]
    for request in fleet.api.requests:
        body = json.dumps(request.body)
        assert [name for name in ("project", "other") if f"RULES-OF-{name}" in body] == [request.prompt.split()[1]]
    assert len(fleet.json("pool", "list")) == 2


def test_instructions_edited_while_a_slot_was_warm_are_used(fleet):
    instructions = fleet.project / "CLAUDE.md"
    instructions.write_text("OLD-RULES")
    fleet.run("pool", "init", "--size", "1")
    for rules_now in ("NEW-RULES", "NEWEST-RULES"):
        instructions.write_text(rules_now)
        job = finished_job(fleet, "hello")
        assert rules_now in json.dumps(fleet.api.requests[-1].body)
        fleet.run("offload", job)


@pytest.mark.real_only
def test_commits_and_skills_added_while_a_slot_was_warm_are_seen(fleet):
    def git(*arguments):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments],
            cwd=fleet.project,
            env=fleet.env,
            check=True,
        )

    git("init", "-q")
    fleet.run("pool", "init", "--size", "1")
    git("commit", "-q", "--allow-empty", "-m", "NEW-COMMIT")
    fleet.ask("one")
    assert "NEW-COMMIT" in json.dumps(fleet.api.requests[-1].body)
    (skill := fleet.project / ".claude" / "skills" / "new").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: NEW-SKILL\n---\nDo it.")
    fleet.ask("two")
    assert "NEW-SKILL" in json.dumps(fleet.api.requests[-1].body)


def test_callers_never_run_on_each_others_credentials_or_environment(fleet):
    fleet.scenario(rules(bash("env", "echo $WHO-$EXTRA")))
    fleet.run("pool", "init", "--size", "2", "--allowed-tools", "Bash")
    callers = {name: {"WHO": name, "ANTHROPIC_AUTH_TOKEN": f"fake-key-{name}"} for name in "ab"}
    jobs = [
        (name, fleet.run("start", f"env {name}", "--env", f"EXTRA=s3cret{name}", **callers[name])) for name in "abab"
    ]
    assert [answer(fleet, job) for _, job in jobs] == [f"ran: {name}-s3cret{name}" for name, _ in jobs]
    job = jobs[0][1]
    refused = fleet.cli("followup", job, "env b", **callers["b"])
    assert (refused.returncode, "another credential" in refused.stderr) == (4, True)
    assert follow_up(fleet, job, "env a", **callers["a"]) == "ran: a-s3creta"
    assert all(request.profile == request.prompt[-1] for request in fleet.api.requests)
    assert "$WHO" in fleet.run("logs")
    fleet.run("daemon", "stop")
    kept = [
        path
        for path in (*fleet.home.glob(".sub-claude/**/*"), *fleet.home.glob("tmp/sub-claude-*/**/*"))
        if path.is_file()
    ]
    assert not [path for path in kept if b"fake-key" in path.read_bytes()]


@pytest.mark.fake_only
def test_racing_callers_start_one_private_daemon_in_a_home_of_any_length(fleet):
    home = fleet.root / ("long name " * 15)
    fleet.env["SUB_CLAUDE_HOME"] = str(home)
    assert fleet.json("daemon", "status") == [{"running": False, "pid": None}]
    with ThreadPoolExecutor(20) as callers:
        jobs = list(callers.map(lambda number: fleet.run("start", f"job {number}"), range(20)))
    assert [answer(fleet, job) for job in jobs] == [f"You said: job {number}" for number in range(20)]
    assert fleet.run("logs").count(" started: pid") == 1
    assert stat.S_IMODE(os.stat(home / "state" / "socket").st_mode) == 0o600
    assert stat.S_IMODE(os.stat(home / "state").st_mode) == 0o700


@pytest.mark.fake_only
def test_the_queue_is_first_in_first_out_and_warns_under_pressure(fleet):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")
    start_held(fleet)
    warned = fleet.cli("start", "1", "--block", "--timeout", "0.1")
    assert "1 job is queued" in warned.stderr
    fleet.run("pool", "init", "--pressure-threshold", "3")
    cancelled = fleet.run("start", "never")
    returned = fleet.cli("start", "2", "--block")
    assert (returned.returncode, returned.stdout) == (124, "")
    fleet.run("cancel", cancelled)
    assert (fleet.cli("wait", cancelled).returncode, fleet.job(cancelled)["state"]) == (1, "cancelled")
    assert "Queue: 2 pending" in fleet.run("pool", "status")
    fleet.api.open_gate("hold")
    answer(fleet, returned.stderr[:8])
    assert prompts_seen(fleet) == ["hold", "1", "2"]


@pytest.mark.fake_only
def test_a_pool_keeps_one_slot_cleared(fleet):
    fleet.run("pool", "init", "--size", "2")
    first, second = finished_job(fleet, "first"), finished_job(fleet, "second")
    fleet.wait_until(lambda: sorted(slot["state"] for slot in slots(fleet)) == ["fresh", "idle"])
    assert [fleet.job(job)["state"] for job in (first, second)] == ["finished(offloaded)", "finished(idle)"]


@pytest.mark.fake_only
def test_the_cleared_slot_follows_a_change_in_the_callers_environment(fleet):
    fleet.run("pool", "init", "--size", "4")
    from_before = set(pids(fleet))
    jobs = []
    for number in range(3):
        jobs.append(finished_job(fleet, f"job {number}", VIRTUAL_ENV="/activated"))
        fleet.wait_until(lambda: any(s["state"] == "fresh" and s["pid"] not in from_before for s in slots(fleet)))
    assert [fleet.job(job)["state"] for job in jobs[1:]] == ["finished(idle)"] * 2
    assert fleet.job(finished_job(fleet, "from the first shell"))["pid"] in from_before


@pytest.mark.fake_only
def test_timers_end_processes_and_keep_jobs(fleet):
    fleet.run("pool", "init", "--size", "1", "--idle-timeout", "0.2")
    job = finished_job(fleet, "one")
    fleet.wait_until(lambda: fleet.job(job)["state"] == "finished(offloaded)")
    fleet.run("pool", "init", "--ttl", "0.5")
    fleet.wait_until(lambda: not slots(fleet))
    assert fleet.json("pool", "status")[0]["state"] == "stopped"
    follow_up(fleet, job, "two")
    assert fleet.api.requests[-1].history == ["one"]


@pytest.mark.fake_only
def test_resize_never_interrupts_a_job(fleet):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")
    assert fleet.run("pool", "resize", "3") == "pool resized to 3 slots"
    assert [slot["state"] for slot in slots(fleet)] == ["fresh"] * 3
    jobs = [start_held(fleet, f"hold {n}") for n in range(2)]
    assert fleet.run("pool", "resize", "1") == "pool shrinking to 1 slots"
    for number, job in enumerate(jobs):
        fleet.api.open_gate(f"hold {number}")
        assert answer(fleet, job) == f"released: hold {number}"
    fleet.wait_until(lambda: len(slots(fleet)) == 1)
    assert fleet.cli("pool", "resize", "1000").returncode == 2


@pytest.mark.fake_only
def test_all_pools_together_stay_under_the_cap(fleet):
    (fleet.home / ".sub-claude").mkdir()
    (fleet.home / ".sub-claude" / "config.toml").write_text("[fleet]\nmax-processes = 2\n")
    for name in "abc":
        (fleet.root / name).mkdir()
        assert fleet.ask(name, cwd=fleet.root / name) == f"You said: {name}"
        assert sum(slot["state"] != "closing" for pool in fleet.json("pool", "list") for slot in pool["slots"]) <= 2


@pytest.mark.fake_only
def test_only_destroy_and_gc_forget(fleet):
    jobs = {}
    for name in ("project", "stopped", "running"):
        (fleet.root / name).mkdir(exist_ok=True)
        fleet.run("-C", fleet.root / name, "pool", "init", "--size", "1")
        jobs[name] = finished_job(fleet, name, cwd=fleet.root / name)
    fleet.run("pool", "stop")
    fleet.run("-C", "../stopped", "pool", "stop")
    assert fleet.run("pool", "gc").endswith("1 pool removed")
    assert [job["prompt"] for job in fleet.json("list")] == ["project", "running"]
    running = fleet.json("-C", "../running", "pool", "status")[0]
    assert fleet.run("pool", "destroy", running["id"]) == f"pool {running['id']} destroyed"
    assert not is_running(running["slots"][0]["pid"])
    fleet.run("pool", "destroy", "--all")
    assert (fleet.run("pool", "list"), fleet.run("list")) == ("no pools found", "")
