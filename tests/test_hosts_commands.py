"""Worktrees, rules, top, doctor and the MCP server with other machines."""

import json

import pytest

from helpers import HELD, prompts_seen, rules
from mcp_session import connect  # noqa: F401
from repositories import committing, git, make_repository, run_job, worktrees

pytestmark = pytest.mark.fake_only


def test_work_on_a_host_is_checked_reported_and_retired_from_here(fleet, make_host):
    host = make_host().add()
    make_repository(host.fleet)
    job = run_job(fleet, committing("new.txt"), "--host", "one", "--worktree", "--check", "test -f new.txt")
    assert worktrees(host.fleet) == [job["worktree"]["path"]]
    assert "Add new.txt" in fleet.run("report", job["id"])
    assert "+new" in fleet.run("diff", job["id"])
    git(host.fleet, "merge", job["worktree"]["branch"])
    fleet.run("retire", job["id"], "--yes")
    assert worktrees(host.fleet) == []


def test_a_rule_for_this_directory_binds_its_place_on_the_host(fleet, make_host):
    host = make_host().add()
    host.fleet.add_profiles("a", "b")
    fleet.run("--host", "one", "fleet", "set", "rule", "b", "--directory", ".")
    assert fleet.json("--host", "one", "start", "hello", "--block")[0]["profile"] == "b"
    assert [line.split()[0] for line in fleet.run("--host", "one", "profile", "list").splitlines()[1:]] == ["a", "b"]
    assert fleet.cli("--host", "one", "profile", "add", "c", "--config-dir", "here").returncode == 2


def test_top_spans_hosts_and_doctor_examines_one(fleet, make_host):
    one, two = make_host("one").add(), make_host("two").add()
    one.fleet.scenario(rules(HELD))
    job = fleet.run("--host", "one", "start", "hold")
    two.wire.cut(stay_down=True)
    shown = {overview["host"]: overview for overview in fleet.json("top")}
    assert [shown[name]["error"] and shown[name]["error"]["code"] for name in shown] == [None, None, "unreachable"]
    assert job in json.dumps(shown["one"])
    examined = fleet.cli("--host", "one", "doctor").stdout
    assert str(one.fleet.home) in examined
    assert str(fleet.home) not in examined


def test_the_mcp_tools_span_hosts(fleet, make_host, connect):  # noqa: F811
    host = make_host().add()
    host.fleet.add_profiles("far")
    mcp = connect()
    assert [(one["name"], one["host"]) for one in mcp("list_worker_accounts")["workers"]] == [("far", "one")]
    done = mcp.run("hello", worker="far", host="auto")
    assert (done["report"], done["host"]) == ("You said: hello", "one")
    later = connect(SUB_CLAUDE_CALLER="another")
    assert [found["task_id"] for found in later("list_worker_tasks")["conversations"]] == [done["task_id"]]


def test_a_task_file_runs_across_hosts_and_only_once(fleet, make_host):
    one, two = make_host("one").add(), make_host("two").add()
    (fleet.project / "tasks.toml").write_text(
        '[[task]]\nname = "a"\nprompt = "first"\nhost = "one"\n'
        '[[task]]\nname = "b"\nprompt = "second"\nhost = "auto"\nprofile = "far"\nafter = ["a"]\n'
        '[[task]]\nname = "c"\nprompt = "third"\n'
    )
    two.fleet.add_profiles("far")
    assert [entry["host"] for entry in fleet.json("fleet", "plan", "tasks.toml")][:2] == ["one", "two"]
    for _ in range(2):
        done = fleet.json("fleet", "run", "tasks.toml")
        assert [(task["task"], task["host"]) for task in done] == [("a", "one"), ("b", "two"), ("c", "local")]
    assert [len(prompts_seen(machine)) for machine in (one.fleet, two.fleet, fleet)] == [1, 1, 1]
    assert {task["host"] for task in fleet.json("--host", "one", "fleet", "run", "tasks.toml", "--label", "x")} == {
        "one",
        "two",
    }
