"""While the daemon cannot write, it refuses new work, loses none, and tells the truth."""

import contextlib
import resource

import pytest

from helpers import HELD, answer, finished_job, kill_daemon, prompts_seen, rules, start_held


@contextlib.contextmanager
def full_disk(fleet, room=0):
    """For the daemon alone, whose files cannot grow past `room` bytes."""
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux's prlimit")
    daemon = fleet.json("daemon", "status")[0]["pid"]
    before = resource.prlimit(daemon, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        yield daemon
    finally:
        resource.prlimit(daemon, resource.RLIMIT_FSIZE, before)


@pytest.mark.fake_only
def test_a_store_that_cannot_grow_refuses_new_work_and_loses_no_result(fleet):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")
    job = start_held(fleet)
    with full_disk(fleet):
        refused = fleet.cli("start", "more")
        assert (refused.returncode, refused.stdout, "disk has room" in refused.stderr) == (1, "", True)
        fleet.api.open_gate("hold")
        assert "disk has room" in fleet.cli("wait", job).stderr
    assert answer(fleet, job) == "released: hold"
    kill_daemon(fleet)
    assert [listed["response"] for listed in fleet.json("list")] == ["released: hold"]


def test_a_turn_typed_on_a_full_disk_is_kept_and_harms_no_other_job(fleet):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "3")
    job, bystander = finished_job(fleet, "one"), fleet.run("start", "hold", OTHER="environment")
    fleet.api.wait_for(lambda request: request.prompt == "hold", timeout=45)
    with full_disk(fleet):
        fleet.run("input", job, "by hand")
        fleet.api.wait_for(lambda request: request.prompt == "by hand", timeout=45)
    fleet.api.open_gate("hold")
    assert [answer(fleet, job), answer(fleet, bystander)] == ["You said: by hand", "released: hold"]


def has_ended(fleet, job):
    return fleet.job(job)["state"] not in ("queued", "processing")


@pytest.mark.fake_only
@pytest.mark.parametrize("needs_launch", [False, True])
def test_queued_jobs_wait_for_room_and_run_once(fleet, needs_launch):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")
    first = start_held(fleet)
    queued = [fleet.run("start", f"queued {n}", *["--model", "haiku"] * needs_launch) for n in range(3)]
    with full_disk(fleet):
        fleet.api.open_gate("hold")
        fleet.wait_until(lambda: has_ended(fleet, first))
        assert "it stays queued for now: cannot use" in fleet.cli("wait", queued[0], "--timeout", "0.1").stderr
        assert [fleet.job(job)["state"] for job in queued] == ["queued"] * 3
    assert [answer(fleet, job) for job in queued] == [f"You said: queued {n}" for n in range(3)]
    assert prompts_seen(fleet) == ["hold", "queued 0", "queued 1", "queued 2"]


@pytest.mark.fake_only
def test_a_prompt_too_large_for_the_room_that_is_left_waits_too(fleet):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")
    start_held(fleet)
    job = fleet.run("start", "-", stdin=(prompt := "a line of the prompt\n" * 50_000 + "its end"))
    log = fleet.home / ".sub-claude" / "state" / "store.sqlite-wal"
    with full_disk(fleet, room=log.stat().st_size + len(prompt) // 2):
        fleet.api.open_gate("hold")
        fleet.wait_until(lambda: "closes: cannot use" in fleet.run("logs"))
        assert not has_ended(fleet, job)
    answer(fleet, job)
    assert prompts_seen(fleet) == ["hold", prompt]
    assert fleet.run("capture", job, "-v", "conversation").count("[user]") == 1


@pytest.mark.fake_only
def test_a_checked_answer_is_kept_and_so_is_the_daemon_that_holds_it(fleet):
    fleet.scenario(rules({"prompt": "hold", "gate": "hold", "text": (text := "x" * 3_000_000)}))
    job = start_held(fleet, "hold", "--check", "true")
    with full_disk(fleet) as daemon:
        fleet.api.open_gate("hold")
        fleet.wait_until(lambda: has_ended(fleet, job))
        assert fleet.job(job)["response"] == text
        assert "disk has room" in fleet.cli("wait").stderr  # And not that every result has been printed.
        refused = fleet.cli("daemon", "stop")
        assert (refused.returncode, "not saved" in refused.stderr, f"kill {daemon}" in refused.stderr) == (
            4,
            True,
            True,
        )
    fleet.run("daemon", "stop")
    assert answer(fleet, job) == text


@pytest.mark.fake_only
def test_a_verdict_is_kept_and_a_review_that_cannot_start_says_why(fleet):
    fleet.scenario(rules({"prompt": "^Review the work", "gate": "review", "text": "VERDICT: approve"}, HELD))
    fleet.add_profiles("a", "b")
    reviewed, unreviewed = fleet.run("start", "one", "--review", "b"), start_held(fleet, "hold", "--review", "b")
    fleet.api.wait_for(lambda request: request.prompt.startswith("Review"), timeout=45)
    with full_disk(fleet):
        fleet.api.open_gate("review")
        fleet.api.open_gate("hold")
        fleet.wait_until(lambda: has_ended(fleet, reviewed) and has_ended(fleet, unreviewed))
    assert [answer(fleet, job) for job in (reviewed, unreviewed)] == ["You said: one", "released: hold"]
    assert fleet.job(reviewed)["review"]["verdict"] == "approve"
    assert "disk has room" in fleet.job(unreviewed)["review"]["text"]


@pytest.mark.fake_only
def test_a_command_that_fails_names_the_file_and_has_no_effect_later(fleet):
    fleet.run("pool", "init", "--size", "1")
    job = finished_job(fleet, "one")
    fleet.run("offload", job)
    [pool] = fleet.json("pool", "list")
    with full_disk(fleet):
        for command in (["clean", job], ["pool", "resize", "2"], ["pool", "destroy", pool["id"]], ["start", "two"]):
            done = fleet.cli(*command)
            assert (done.returncode, "disk has room" in done.stderr, str(fleet.root) in done.stderr) == (1, True, True)
    assert fleet.ask("three") == "You said: three"
    assert [listed["prompt"] for listed in fleet.json("list")] == ["one", "three"]
    assert [pool["size"] for pool in fleet.json("pool", "list")] == [1]
