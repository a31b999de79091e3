"""Jobs that start jobs: they cannot clog the pool, run away, or gain anything."""

import pytest

from helpers import HELD, answer, bash, finished_job, follow_up, rules, start_held

ASK = "sub-claude -v response start"


def test_three_levels_deep_in_a_pool_of_one(fleet):
    levels = [
        bash(f"^level {n}", f"{ASK} 'level {n + 1}' --block 2>/dev/null", f"{n}<{{tool_result}}>") for n in range(3)
    ]
    fleet.scenario(rules(*levels))
    fleet.run("pool", "init", "--size", "1", "--allowed-tools", "Bash")
    assert fleet.ask("level 0") == "0<1<2<You said: level 3>>>"
    jobs = fleet.json("list", "--tree")
    assert [job["parent"] for job in jobs] == [None, *(job["id"] for job in jobs[:-1])]
    assert fleet.run("list", "--tree").split("\n")[2].startswith(f"    └── {jobs[2]['id']}")
    assert len(fleet.json("list")) == 1
    fleet.wait_until(lambda: len(fleet.json("pool", "status")[0]["slots"]) == 1)
    fleet.run("clean", jobs[0]["id"])
    assert fleet.run("list", "--all") == ""


def test_a_worker_that_spawns_without_end_is_refused(fleet):
    fleet.scenario(rules(bash("^spawn", "sub-claude -v response start spawn --block --quiet 2>&1 | tail -n 1")))
    fleet.run("pool", "init", "--size", "2", "--allowed-tools", "Bash")
    assert "nest at most 5 deep" in fleet.ask("spawn")
    assert len(fleet.json("list", "--all")) == 6


@pytest.mark.fake_only
def test_fan_out_has_a_limit_and_stop_reaches_the_tree(fleet):
    fleet.scenario(rules(HELD, bash("^fan", "while sub-claude start hold > /dev/null; do :; done")))
    fleet.run("pool", "init", "--size", "1", "--allowed-tools", "Bash")
    assert "50 unfinished children" in fleet.ask("fan")
    fleet.run("stop", "--tree")
    assert {job["state"] for job in fleet.json("list", "--all")[1:]} <= {"stopped", "cancelled"}


@pytest.mark.fake_only
def test_cleaning_children_up_makes_no_room_for_more_than_500(fleet):
    (fleet.project / "churn.py").write_text(
        "from sub_claude.client import Client\n"
        "client = Client()\n"
        "client.start('hold')  # It takes the one slot that we are owed, so the others stay queued.\n"
        "for started in range(2, 600):\n"
        "    client.call('clean', job=client.start('never')['id'], force=True)\n"
        "    print(started, flush=True)\n"
    )
    fleet.scenario(rules(HELD, bash("^churn", "python3 churn.py > counts")))
    fleet.run("pool", "init", "--size", "1", "--allowed-tools", "Bash")
    assert "its limit of 500 jobs" in fleet.ask("churn")
    assert (fleet.project / "counts").read_text().split()[-1] == "500"


@pytest.mark.fake_only
def test_a_profiles_cap_cannot_keep_a_child_from_its_waiting_parent(fleet):
    fleet.scenario(rules(bash("^parent", f"{ASK} child --block 2>/dev/null")))
    fleet.add_profiles("a")
    fleet.run("profile", "set", "a", "--max-jobs", "1")
    assert fleet.ask("parent", "--profile", "a", "--allowed-tools", "Bash") == "ran: You said: child"


def test_a_worker_gains_nothing(fleet):
    attempts = [
        "start x --trust",
        "start x --env A=b",
        "start x --claude-arg=--bare",
        "start x --permission-mode auto",
        "start x --allowed-tools WebFetch",
        "start /login --slash",
        "followup victim x --queue",
        "stop victim",
        "approve victim",
        "key victim Enter",
        "clean --all --force-all",
        "pool stop",
        "-C / pool destroy --all",
        "daemon stop",
        "profile add mine",
    ]
    disguise = "env -u SUB_CLAUDE_SLOT_TOKEN -u SUB_CLAUDE SUB_CLAUDE_CALLER=test"
    script = "; ".join(f"{disguise} sub-claude {attempt} 2>&1 | grep -c 'a worker cannot'" for attempt in attempts)
    fleet.scenario(rules(HELD, bash("^try", script)))
    start_held(fleet, "hold", "--name", "victim")
    assert fleet.ask("try", "--allowed-tools", "Bash").split()[1:] == ["1"] * len(attempts)


def test_a_child_runs_on_its_parents_credential_and_permissions(fleet):
    steal = "ANTHROPIC_AUTH_TOKEN=fake-key-stolen sub-claude start child --permission-mode plan"
    fleet.scenario(rules(bash("^parent", steal, "{tool_result}")))
    parent = finished_job(fleet, "parent", "--allowed-tools", "Bash", ANTHROPIC_AUTH_TOKEN="fake-key-parent")
    child = answer(fleet, parent)
    assert answer(fleet, child) == "You said: child"
    assert {request.profile for request in fleet.api.requests} == {"parent"}
    assert fleet.job(child)["caller"] == f"job:{parent}"


@pytest.mark.fake_only
def test_children_in_a_row_share_one_borrowed_slot_and_others_results_stay_unread(fleet):
    script = f"for n in 1 2 3; do {ASK} child --block; done >/dev/null 2>&1; sub-claude result theirs >/dev/null"
    fleet.scenario(rules(bash("^parent", script)))
    fleet.run("pool", "init", "--size", "1", "--allowed-tools", "Bash")
    theirs = fleet.run("start", "unread", "--name", "theirs")
    fleet.ask("parent")
    assert fleet.run("logs").count("launched") == 2
    assert fleet.cli("wait").stderr == f"--- {theirs} ---\n"


@pytest.mark.fake_only
def test_a_worker_cannot_steer_its_reviewer(fleet):
    fleet.scenario(rules(bash(r"^steer (\w+)", "sub-claude followup {1} mine --profile main 2>&1")))
    fleet.add_profiles("a", "b", "main")
    job = finished_job(fleet, "task", "--profile", "a", "--review", "b", "--allowed-tools", "Bash")
    assert "a worker cannot" in follow_up(fleet, job, f"steer {fleet.job(job)['review']['job']}")


@pytest.mark.fake_only
def test_stopping_a_tree_reaches_the_children_of_a_job_that_has_ended(fleet):
    fleet.scenario(rules(HELD, bash("^parent", "sub-claude start hold")))
    [parent] = fleet.json("start", "parent", "--block", "--allowed-tools", "Bash")
    fleet.run("stop", parent["id"], "--tree")
    assert fleet.json("list", "--all")[1]["state"] == "stopped"
    assert fleet.cli("stop", parent["id"], "--tree").returncode == 4
