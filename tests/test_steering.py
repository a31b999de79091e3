"""stop, clean, pin, input, key, followup --queue, --slash, --max-time and run."""

import pytest

from helpers import (
    HELD,
    answer,
    bash,
    finished_job,
    follow_up,
    hook,
    is_running,
    pid_in,
    pids,
    prompts_seen,
    rules,
    start_held,
    user_settings,
)


def test_stop_before_any_output_leaves_an_idle_slot_with_an_empty_box(fleet):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")
    before = pids(fleet)
    job = finished_job(fleet, "earlier")
    fleet.run("followup", job, "hold\nin\nlines")
    fleet.api.wait_for(lambda request: request.prompt.startswith("hold"), timeout=45)
    assert fleet.run("stop", job) == ""
    done = fleet.cli("wait", job, "-v", "response")
    assert (done.returncode, done.stdout, fleet.job(job)["state"]) == (1, "", "stopped")
    assert "lines" not in fleet.run("capture", job).rpartition("❯")[2]
    assert fleet.cli("stop", job).returncode == 4
    assert follow_up(fleet, job, "clean") == "You said: clean"
    assert pids(fleet) == before


def test_stop_and_max_time_end_a_running_tool(fleet):
    fleet.scenario(rules(bash(r"run (\w+)", "echo $$ > {1}; sleep 600")))
    stopped = fleet.run("start", "run a", "--allowed-tools", "Bash")
    tool = pid_in(fleet, fleet.project / "a")
    fleet.run("stop")
    fleet.wait_until(lambda: not is_running(tool))
    assert follow_up(fleet, stopped, "next") == "You said: next"
    late = fleet.cli("start", "run b", "--block", "--max-time", "1", "--allowed-tools", "Bash")
    assert (late.returncode, "--max-time" in late.stderr) == (1, True)


@pytest.mark.fake_only
def test_stop_while_the_slot_is_starting_sends_nothing(fleet):
    fleet.scenario(rules(startup_delay=30))
    job = fleet.run("start", "never")
    fleet.run("stop", job)
    assert (fleet.job(job)["state"], prompts_seen(fleet)) == ("stopped", [])


def test_queued_followups_run_in_order_and_each_has_its_own_result(fleet):
    fleet.scenario(rules(HELD))
    job = start_held(fleet)
    with fleet.client() as client:
        turns = [client.followup(job, prompt, queue=True)["turn"] for prompt in ("two", "dropped", "three")]
        client.call("stop", job=job, turn=turns[1])
        fleet.api.open_gate("hold")
        assert client.wait(job)["response"] == "You said: three"
        results = [client.wait(job, turn=turn)["response"] for turn in (1, *turns)]
    assert results == ["released: hold", "You said: two", None, "You said: three"]
    assert fleet.api.requests[-1].history == ["hold", "two"]


@pytest.mark.fake_only
def test_a_wait_for_a_queued_followup_says_what_holds_up_the_turn_ahead(fleet):
    fleet.scenario(rules(bash("^make", "touch made")))
    job = fleet.run("start", "make it", "--permission-mode", "manual")
    behind = fleet.cli("followup", job, "next", "--queue", "--block")
    assert (behind.returncode, "touch made" in behind.stderr) == (3, True)
    fleet.run("followup", job, "last", "--queue")
    assert [event["event"] for event in fleet.json("events")] == ["queued", "processing", "blocked"]
    fleet.run("approve", job)
    assert answer(fleet, job) == "You said: last"

    fleet.add_profiles("a", subscription=True)
    fleet.api.set_quota("a", requests=0, resets_in=90_000)
    behind = fleet.cli("followup", fleet.run("start", "hello", "--profile", "a"), "next", "--queue", "--block")
    assert (behind.returncode, "It resumes by itself" in behind.stderr) == (75, True)


@pytest.mark.fake_only
def test_a_wait_for_a_job_that_is_cleaned_away_says_so(fleet):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")
    start_held(fleet)
    job = fleet.run("start", "queued")
    with fleet.client() as client:
        waiting = client.begin("wait", job=job)
        assert fleet.job(job)["state"] == "queued"  # By this answer, the daemon has read the earlier request.
        fleet.run("clean", job, "--force")
        assert "was cleaned away" in waiting.receive()["error"]["message"]


@pytest.mark.parametrize("rest", ["", "; sleep 300"], ids=["finished", "stopped"])
def test_a_process_that_a_command_leaves_behind_ends_with_the_offload(fleet, rest):
    user_settings(fleet, hooks=hook("Stop", "sleep 30 >/dev/null 2>&1 &"))
    fleet.scenario(rules(bash("^serve", f"sh serve{rest}"), bash("^look", "ls")))
    (fleet.project / "serve").write_text("setsid sleep 300 >/dev/null 2>&1 & echo $! > pid")
    fleet.run("pool", "init", "--size", "1", "--allowed-tools", "Bash")
    assert fleet.job(finished_job(fleet, "look"))["background"] == []
    job = fleet.run("start", "serve")
    pid = pid_in(fleet, fleet.project / "pid")
    fleet.run("stop" if rest else "wait", job)
    assert f"(pid {pid})" in fleet.job(job)["notes"][-1]
    follow_up(fleet, job, "again")
    assert fleet.job(job)["background"] == [f"sleep (pid {pid})"] and is_running(pid)
    fleet.run("offload", job)
    assert not is_running(pid)


@pytest.mark.fake_only
def test_a_queued_followup_says_that_its_pool_was_stopped(fleet):
    fleet.scenario(rules(HELD))
    job = start_held(fleet)
    with fleet.client() as client:
        turn = client.followup(job, "later", queue=True)["turn"]
        fleet.run("pool", "stop")
        assert client.wait(job, turn=turn)["error"]["code"] == "pool_stopped"


@pytest.mark.fake_only
def test_clean_refuses_running_jobs_unless_forced(fleet):
    fleet.scenario(rules(HELD))
    finished_job(fleet, "done")
    theirs = finished_job(fleet, "theirs", SUB_CLAUDE_CALLER="other")
    first, second = start_held(fleet, "hold 1"), start_held(fleet, "hold 2")
    assert [fleet.cli("clean", *target).returncode for target in ([], ["--tree"], ["--all", "--force"])] == [2, 4, 4]
    assert [fleet.cli("clean", "", option).returncode for option in ("--completed", "--tree")] == [4, 4]
    assert len(fleet.json("list")) == 3  # A script's id was empty, which must not mean every job.
    fleet.run("clean", "--completed")
    fleet.run("clean", first, "--force")
    assert [job["id"] for job in fleet.json("list", "--all")] == [theirs, second]
    fleet.run("clean", "--all", "--force-all")
    assert fleet.run("list", "--all") == ""
    assert fleet.ask("still works") == "You said: still works"


def test_a_pin_loads_a_job_and_keeps_others_out_of_its_slot(fleet):
    fleet.run("pool", "init", "--size", "1")
    job = finished_job(fleet, "one")
    fleet.run("offload", job)
    assert fleet.cli("key", job, "Enter").returncode == 4
    assert fleet.run("pin", job) == f"pinned {job} for 120s"
    assert fleet.job(job)["state"] == "finished(idle)"
    waiting = fleet.run("start", "waits")
    assert follow_up(fleet, job, "two") == "You said: two"
    assert fleet.job(waiting)["state"] == "queued"
    assert fleet.run("unpin", job) == f"unpinned {job}"
    assert answer(fleet, waiting) == "You said: waits"


def test_typed_input_is_a_turn_and_a_draft_is_not(fleet):
    job = finished_job(fleet, "one")
    fleet.run("input", job, "by hand")
    assert answer(fleet, job) == "You said: by hand"
    fleet.run("key", job, "d", "r", "a", "f", "t")
    follow_up(fleet, job, "three")
    assert prompts_seen(fleet) == ["one", "by hand", "three"]
    assert fleet.cli("key", job, "Hyper-x").returncode == 2


def test_slash_sends_a_command_on_purpose(fleet):
    (fleet.project / ".claude" / "commands").mkdir(parents=True)
    (fleet.project / ".claude" / "commands" / "greet.md").write_text("Greet $ARGUMENTS warmly")
    job = finished_job(fleet, "/greet Ada", "--slash")
    assert "Greet Ada warmly" in fleet.api.requests[-1].prompt
    unknown = fleet.cli("followup", job, "/nosuch word", "--slash", "--block")
    assert (unknown.returncode, "no command /nosuch" in unknown.stderr) == (1, True)
    assert fleet.cli("followup", job, "/cost", "--slash", "--block").returncode == 3
    fleet.run("deny", job)
    answer(fleet, job)
    assert follow_up(fleet, job, "text") == "You said: text"


@pytest.mark.fake_only
def test_run_passes_everything_through_to_a_script(fleet):
    assert fleet.cli("run", "--list").returncode == 1
    for folder, word in ((fleet.project / ".sub-claude", "project"), (fleet.home / ".sub-claude", "global")):
        (folder / "commands").mkdir(parents=True)
        script = folder / "commands" / "say.sh"
        script.write_text(
            f'#!/bin/sh\n# Description: the {word} one\necho {word} "$@" $SUB_CLAUDE_VERBOSITY; cat; exit 7\n'
        )
        script.chmod(0o755)
    done = fleet.cli("-v", "full", "run", "say", "--help", "$(id)", stdin="data")
    assert (done.returncode, done.stdout) == (7, "project --help $(id) full\ndata")
    assert fleet.run("run", "-l").split("\n")[1].split() == ["say", "(global)", "the", "global", "one"]
    assert fleet.cli("run", "../say").returncode == 2


@pytest.mark.fake_only
def test_a_failed_turn_is_told_of_when_a_queued_one_follows_it(fleet):
    fleet.scenario(rules({"prompt": "first", "gate": "go", "fail": "billing"}))
    job = fleet.run("start", "first")
    fleet.run("followup", job, "second", "--queue")
    fleet.api.open_gate("go")
    done = fleet.cli("wait", "-v", "response")
    assert (done.stdout, "turn 1 ended with no answer: Credit" in done.stderr) == ("You said: second\n", True)


@pytest.mark.fake_only
def test_variables_given_with_env_are_kept_only_as_long_as_their_job(fleet):
    def kept():
        return len(list(fleet.home.glob(".sub-claude/state/env/*")))

    assert (fleet.cli("start", "x", "--env", "A=refused", "--profile", "nobody").returncode, kept()) == (2, 0)
    jobs = [finished_job(fleet, "x", "--env", "A=secret") for _ in range(2)]
    fleet.run("clean", jobs[0])
    assert kept() == 1
    fleet.run("clean", jobs[1])
    assert kept() == 0


@pytest.mark.fake_only
def test_a_variable_that_is_replaced_leaves_the_disk(fleet):
    for value in ("pools-old", "pools-new"):
        fleet.run("pool", "init", "--size", "1", "--env", f"A={value}")
    job = finished_job(fleet, "x", "--env", "B=jobs-old")
    fleet.run("followup", job, "x", "--block", "--env", "B=jobs-new")
    kept = "".join(path.read_text() for path in fleet.home.glob(".sub-claude/state/env/*"))
    assert ("-old" in kept, "pools-new" in kept, "jobs-new" in kept) == (False, True, True)
