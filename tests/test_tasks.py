"""fleet plan and fleet run."""

import contextlib
import json
import re
import signal
import subprocess

import pexpect
import pytest
import tomlkit

from helpers import HELD, bash, prompts_seen, rules
from repositories import CLAIM, branches, committing, git, make_repository, report, worktrees
from sub_claude.errors import SubClaudeError
from sub_claude.tasks import read_tasks

fake_only = pytest.mark.fake_only


def task_file(fleet, *tasks, **defaults):
    path = fleet.root / "tasks.toml"
    path.write_text(tomlkit.dumps({"defaults": defaults, "task": list(tasks)}))
    return path


def results(fleet, path, *options, status=0):
    done = fleet.cli("--json", "fleet", "run", path, *options)
    assert done.returncode == status, done.stderr
    return {row["task"]: row for row in map(json.loads, done.stdout.splitlines())}


def test_five_tasks_in_five_worktrees_on_two_profiles_of_which_one_runs_out(fleet):
    names, files = ["one", "two", "three", "four", "liar"], ["one", "two", "three", "four", "something-else"]
    # After a hand-over, a worker finishes whatever its first profile left undone.
    going_on = [
        bash("^Continue the task", committing(file)[4:], then=CLAIM) | {"history": f"> {file} "} for file in files
    ]
    base = make_repository(fleet, *going_on)
    fleet.add_profiles("a", "b", subscription=True)
    fleet.run("fleet", "set", "workers", "a,b")
    fleet.api.set_quota("a", requests=1)
    tasks = [{"name": name, "prompt": committing(name), "check": f"test -e {name}"} for name in names]
    tasks[-1]["prompt"] = committing("something-else")
    path = task_file(fleet, *tasks, worktree=True, **{"allowed-tools": "Bash"})

    assert [entry["profile"] for entry in fleet.json("fleet", "plan", path)] == ["a", "b", "a", "b", "a"]
    assert (fleet.json("list", "--all"), fleet.json("pool", "list"), worktrees(fleet)) == ([], [], [])

    done = fleet.cli("fleet", "run", path)
    assert done.returncode == 1, done.stderr
    rows = {row.split()[0]: row for row in done.stdout.splitlines()}
    assert list(rows) == ["TASK", *names] and "failed its check" in rows["liar"] and "finished" in rows["one"]
    reports = [report(fleet, name) for name in names]
    assert [found["verified"]["check"]["passed"] for found in reports] == [True] * 4 + [False]
    assert {found["claimed"]["response"] for found in reports} == {CLAIM}
    assert {found["profile"] for found in reports} == {"b"}
    assert any("moved from profile a to b" in note for found in reports for note in found["notes"])
    changed = [[file["path"] for file in found["verified"]["files"]] for found in reports]
    assert changed == [[file] for file in files]
    assert [found["verified"]["counts"]["commits"] for found in reports] == [1] * 5
    assert len(worktrees(fleet)) == 5 and git(fleet, "rev-parse", "HEAD") == base


@fake_only
def test_a_plan_follows_rules_and_caps_and_names_every_mistake(fleet):
    fleet.add_profiles("a", "b")
    fleet.run("profile", "set", "b", "--max-jobs", "1")
    fleet.run("fleet", "set", "rule", "b", "--tag", "private")
    good = [{"prompt": "hi", "tags": ["private"]}, {"prompt": "hi", "tags": "private"}, {"prompt": "hi"}]
    planned = fleet.json("fleet", "plan", task_file(fleet, *good))
    assert [entry["profile"] for entry in planned] == ["b", "b", None] and "max-jobs" in planned[1]["why"]
    path = task_file(fleet, *good, {"prompt": "hi", "profiles": ["c"]}, {"prompt": "hi", "worktree": True})
    done = fleet.cli("fleet", "plan", path)
    assert done.returncode == 2 and "no profile 'c'" in done.stderr and "needs a git repository" in done.stderr
    assert fleet.cli("fleet", "run", path).returncode == 2 and fleet.json("list") == []


@fake_only
def test_a_plan_foresees_a_key_that_this_caller_lacks(fleet):
    fleet.run("profile", "add", "a", "--api", "--base-url", fleet.api.url, "--key-env", "KEY_OF_A")
    fleet.add_profiles("b")
    either = task_file(fleet, {"prompt": "hi", "profiles": ["a", "b"]})
    assert fleet.json("fleet", "plan", either)[0]["profile"] == "b"
    assert fleet.json("fleet", "plan", either, KEY_OF_A="fake-key-a")[0]["profile"] == "a"
    done = fleet.cli("fleet", "plan", task_file(fleet, {"prompt": "hi", "profiles": ["a"]}))
    assert (done.returncode, "$KEY_OF_A, which is not set" in done.stderr) == (2, True)


@fake_only
def test_after_orders_tasks_and_a_failure_skips_only_what_depends_on_it(fleet):
    path = task_file(
        fleet,
        {"name": "last", "prompt": "last", "after": ["middle"]},
        {"name": "middle", "prompt": "middle", "after": ["first", "shaky"]},
        {"name": "second", "prompt": "second", "after": "first", "check": "test -e checked"},
        {"name": "first", "prompt": "first", "check": "touch checked"},
        {"name": "shaky", "prompt": "shaky", "check": "test -e mended"},
    )
    states = {name: row["state"].partition("(")[0] for name, row in results(fleet, path, status=1).items()}
    assert states == {
        "last": "skipped",
        "middle": "skipped",
        "second": "finished",
        "first": "finished",
        "shaky": "error",
    }
    (fleet.project / "mended").touch()
    fleet.run("followup", "shaky", "mend it", "--block")
    results(fleet, path)
    assert prompts_seen(fleet)[2:] == ["second", "mend it", "middle", "last"]


def test_an_interrupted_run_is_picked_up_without_repeating_a_task(fleet):
    make_repository(fleet, HELD)
    tasks = [{"name": "a", "prompt": "quick"}, {"name": "b", "prompt": "hold", "after": ["a"]}]
    path = task_file(fleet, *tasks, {"prompt": "end", "after": ["b"]}, worktree=True)
    command = [fleet.executable, "fleet", "run", path]
    with subprocess.Popen(command, cwd=fleet.project, env=fleet.env, stderr=subprocess.PIPE) as running:
        fleet.api.wait_for(lambda request: request.prompt == "hold", timeout=60)
        running.send_signal(signal.SIGINT)
        assert b"picks the run up" in running.stderr.read() and running.wait() == 130
    assert results(fleet, path, "--timeout", "0.1", status=124)["task 3"]["state"] == "pending"
    fleet.api.open_gate("hold")
    assert [row["earlier"] for row in results(fleet, path).values()] == [True, True, False]
    fleet.run("daemon", "stop")
    path = task_file(fleet, {"prompt": "new"}, *tasks, {"prompt": "end", "after": ["b"]}, worktree=True)
    results(fleet, path)
    assert prompts_seen(fleet) == ["quick", "hold", "end", "new"] and len(branches(fleet)) == 4


@fake_only
def test_a_new_label_runs_tasks_again_and_so_does_a_run_whose_task_never_reached_a_model(fleet):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")
    path = task_file(fleet, {"name": "a", "prompt": "hold"}, {"name": "b", "prompt": "behind"})
    results(fleet, path, "--timeout", "0.1", status=124)
    fleet.api.wait_for(lambda request: request.prompt == "hold", timeout=45)
    fleet.run("pool", "stop")
    fleet.api.open_gate("hold")
    assert [row["state"][:7] for row in results(fleet, path, status=1).values()] == ["stopped", "finishe"]
    results(fleet, path, "--label", "again")
    assert prompts_seen(fleet) == ["hold", "behind", "hold", "behind"]


@contextlib.contextmanager
def run_until_held(fleet, path, *options):
    command, pipes = (
        [fleet.executable, "fleet", "run", path, *options],
        dict.fromkeys(("stdout", "stderr"), subprocess.PIPE),
    )
    with subprocess.Popen(command, cwd=fleet.project, env=fleet.env, text=True, **pipes) as running:
        try:
            fleet.api.wait_for(lambda request: request.prompt == "hold", timeout=60)
            yield running
        finally:
            running.kill()


@fake_only
def test_a_run_does_not_start_a_stopped_pool_again(fleet):
    fleet.scenario(rules(HELD))
    with run_until_held(fleet, task_file(fleet, {"prompt": "hold"}, {"prompt": "next"}), "--jobs", "1") as running:
        fleet.run("pool", "stop")
        assert "the pool was stopped; run the file again" in running.communicate()[1]
    assert (running.returncode, len(fleet.json("list", "--all"))) == (1, 1)


@fake_only
def test_a_task_that_is_cleaned_away_during_the_run_keeps_its_row(fleet):
    fleet.scenario(rules(HELD))
    path = task_file(fleet, {"name": "one", "prompt": "quick"}, {"name": "two", "prompt": "hold", "after": "one"})
    with run_until_held(fleet, path) as running:
        fleet.run("clean", "one")
        fleet.api.open_gate("hold")
        table, notes = running.communicate()
    assert [row.split()[:2] for row in table.splitlines()[1:]] == [["one", "finished"], ["two", "finished"]]
    assert (running.returncode, "task 'one' has no report" in notes) == (0, True)


@fake_only
def test_a_quiet_run_shows_a_request_while_other_tasks_run(fleet):
    fleet.scenario(rules(HELD, bash("^ask", "python3 -c pass")))
    with run_until_held(fleet, task_file(fleet, {"prompt": "hold"}, {"prompt": "ask"}), "--quiet") as running:
        assert "is blocked: permission" in running.stderr.readline()


@fake_only
def test_a_task_can_turn_off_its_pools_worktree_and_time_limit(fleet):
    make_repository(fleet, {"prompt": "^slow", "delay": 0.3})
    fleet.run("pool", "init", "--size", "1", "--worktree", "--max-time", "0.01")
    [row] = results(fleet, task_file(fleet, {"prompt": "slow", "worktree": False, "max-time": 0})).values()
    assert row["worktree"] is None
    assert fleet.json("start", "slow", "--block", "--max-time", "0")[0]["worktree"]


@fake_only
def test_a_blocked_task_ends_the_run_with_its_request_once_the_others_are_done(fleet):
    make_repository(fleet)
    path = task_file(fleet, {"name": "asks", "prompt": "do: git gc"}, {"prompt": "x"}, {"prompt": "y", "after": "asks"})
    done = fleet.cli("fleet", "run", path)
    assert done.returncode == 3 and "sub-claude approve" in done.stderr
    assert [re.split("  +", row)[1] for row in done.stdout.splitlines()[1:]] == ["blocked", "finished", "not started"]
    fleet.run("approve", "asks")
    results(fleet, path)


@fake_only
def test_a_run_with_no_quota_ends_with_the_reset_time(fleet):
    fleet.add_profiles("a", subscription=True)
    fleet.api.set_quota("a", requests=0)
    done = fleet.cli("fleet", "run", task_file(fleet, {"prompt": "hi", "profile": "a"}))
    assert done.returncode == 75 and "limited" in done.stdout and "resets at" in done.stderr, done


@fake_only
def test_a_terminal_shows_progress_and_names_stay_text(fleet):
    make_repository(fleet)
    names = ["../x", "--force", "$(id)", "[bold]\x1b]0;owned\x07"]
    path = fleet.root / "tasks.toml"
    path.write_text("".join(f'[[task]]\nname = {json.dumps(name)}\nprompt = "hi"\nworktree = true\n' for name in names))
    env = fleet.env | {"TERM": "xterm"}
    shown, status = pexpect.run(f"{fleet.executable} fleet run {path}", 60, True, cwd=fleet.project, env=env)
    assert status == 0 and b"4/4" in shown and b"$(id): finished" in shown
    assert b"[bold]" in shown and b"\x1b]0;" not in shown
    assert branches(fleet) == [f"sub-claude/{slug}" for slug in ("bold-0-owned", "force", "id", "x")]


@fake_only
def test_files_work_as_people_save_them_and_are_the_same_tasks(fleet):
    text = '\n[[task]]\nname = "café"\nprompt = """\nRésumé @brief.md\n\nof"""\nprompt-file = "brief.md"\n\n\n'
    path, brief = fleet.root / "tasks.toml", fleet.root / "brief.md"
    for start, line_end in [("\ufeff", "\r\n"), ("", "\n")]:
        path.write_bytes((start + text.replace("\n", line_end)).encode())
        brief.write_bytes(f"{start}naïve{line_end}{line_end}end".encode())
        assert list(results(fleet, path)) == ["café"]
    [prompt] = prompts_seen(fleet)
    assert prompt.startswith("Résumé ") and prompt.endswith("brief.md\n\nof\n\nnaïve\n\nend")


@fake_only
def test_tasks_run_on_their_hosts_and_are_found_there_again(fleet, make_host):
    host = make_host().add()
    make_repository(host.fleet)
    there = {"prompt": committing("far"), "worktree": True, "check": "test -e far", "allowed-tools": "Bash"}
    anywhere = {"prompt": "anywhere", "host": "auto", "worktree": True, "after": ["there"]}
    path = task_file(fleet, {"name": "there", "host": "one", **there}, anywhere, {"prompt": "here"})
    make_repository(fleet)
    fleet.run("pool", "init", "--size", "1")  # So that the other host has more room.
    assert [entry["host"] for entry in fleet.json("fleet", "plan", path)] == ["one", "one", None]
    first = results(fleet, path)
    assert [row["host"] for row in first.values()] == ["one", "one", "local"]
    assert first["there"]["verified"]["check"]["passed"] and len(worktrees(host.fleet)) == 2
    host.fleet.run("pool", "resize", "1")
    fleet.run("pool", "resize", "2")
    assert [row["id"] for row in results(fleet, path).values()] == [row["id"] for row in first.values()]
    assert (len(prompts_seen(host.fleet)), prompts_seen(fleet)) == (2, ["here"])
    fleet.run("retire", "there", "--yes")
    assert len(worktrees(host.fleet)) == 1


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", r"there is no \[\[task\]\]"),
        (b"[[task]\n", "line 1"),
        (b'[[tasks]]\nprompt = "x"', "unknown key `tasks`"),
        (b'[[task]]\nname = "a"', r"task 1 \('a'\): it needs a `prompt`"),
        (b'[[task]]\nprompt = "x"\ncheck-time = 1', "task 1: unknown key `check-time`"),
        (b'[[task]]\nprompt = "x"\ncheck-timeout = "1"', "`check-timeout` needs a number, not text in quotes"),
        (b'[[task]]\nprompt = "x"\ncheck-timeout = inf', "check-timeout"),
        (b'[[task]]\nprompt-file = "absent"', "cannot read .*absent"),
        (b'[[task]]\nprompt = "x"\nafter = ["b"]', "no task has that name"),
        (b'[[task]]\nname = "a"\nprompt = "x"\nafter = ["a"]', "wait for each other: a -> a"),
        (b'[[task]]\nname = "a"\nprompt = "x"\n' * 2, "two tasks are named 'a'"),
        (b'[[task]]\nprompt = "x"\n' * 1001, "at most 1000 tasks"),
        ('[[task]]\nprompt = "é"'.encode("latin-1"), "not UTF-8"),
        ('[[task]]\nprompt = "x"'.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, complaint):
    (tmp_path / "t.toml").write_bytes(content)
    with pytest.raises(SubClaudeError, match=complaint):
        read_tasks(str(tmp_path / "t.toml"))


def test_a_task_overrides_defaults_but_adds_to_their_tags_and_variables(tmp_path):
    (tmp_path / "t.toml").write_text(
        '[defaults]\nworktree = true\nmodel = "m"\ntags = ["private"]\nenv = {A = "1"}\n'
        '[[task]]\nprompt = "x"\nmodel = "n"\ntags = ["ui"]\nenv = {B = "2"}\nhost = "big"\n'
    )
    [task] = read_tasks(str(tmp_path / "t.toml"))
    assert task.options == {"worktree": True, "model": "n", "tags": ("private", "ui"), "env": {"A": "1", "B": "2"}}
    assert task.host == "big"


@fake_only
def test_a_run_from_another_directory_neither_repeats_a_task_nor_claims_its_result(fleet):
    make_repository(fleet)
    (below := fleet.project / "below").mkdir()
    results(fleet, path := task_file(fleet, {"prompt": "lint"}))
    done = fleet.cli("fleet", "run", path, cwd=below)
    assert (done.returncode, f"started in {fleet.project}," in done.stderr, prompts_seen(fleet)) == (2, True, ["lint"])
    assert fleet.json("fleet", "run", path, "--label", "below", cwd=below)[0]["cwd"] == str(below)


@fake_only
def test_a_task_that_never_ran_is_tried_again_with_its_keys_as_they_are_now(fleet):
    fleet.run("profile", "add", "a", "--api", "--base-url", fleet.api.url, "--key-command", "false")
    results(fleet, task_file(fleet, {"name": "t", "prompt": "hi", "profiles": ["a"]}), status=1)
    again = results(fleet, task_file(fleet, {"name": "t", "prompt": "hi", "check": "false"}), status=1)["t"]
    assert (again["name"], again["profile"], again["error"]["code"]) == ("t", None, "check_failed")
