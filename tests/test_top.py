"""top."""

import os
import re
import signal

import pytest

from helpers import HELD, answer, bash, finished_job, kill_daemon, rules, start_held
from terminals import DETACH

ASKS = bash("^ask", "python3 -c 'print(1)'")


def selected(job):
    return lambda screen: any(line.startswith(">") and job in line for line in screen.split("\n"))


def test_it_follows_jobs_and_attaches_to_the_selected_one(fleet, person):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")
    user = person("top")
    user.sees("1/1 slots")
    done = finished_job(fleet, "first")
    held = start_held(fleet)
    queued = fleet.run("start", "later")
    user.sees(lambda screen: re.search(f"(?s){held} +processing.*{queued} +queued.*{done} +finished", screen))

    user.types("g\x1b[B")
    user.sees(selected(queued))
    user.types("\r")
    user.sees("has no slot yet")
    user.types("k")
    user.sees(selected(held))
    user.types("r")
    user.sees("❯ hold")
    user.types(DETACH)
    user.sees(selected(held))

    fleet.api.open_gate("hold")
    answer(fleet, queued)
    user.sees(lambda screen: re.search(f"(?s){queued} +finished.*Offloaded.*{held}", screen))
    assert selected(held)(user.screen())  # The cursor goes with its job.
    user.types("G")
    user.sees(selected(done))
    user.types("\r")
    user.sees("You said: first")
    user.says("from top")
    user.sees("You said: from top")
    user.types(DETACH)
    user.sees("q quit")
    user.types("q")
    assert "Pool" not in user.is_back_at_the_shell()
    assert answer(fleet, done) == "You said: from top"


def test_it_shows_usage_with_its_age_and_what_holds_jobs_up(fleet):
    fleet.add_profiles("used", "unused", "spent", subscription=True)
    fleet.add_profiles("api")
    fleet.scenario(rules(ASKS) | {"quota": {"used": {"requests": 10, "used": 3}, "spent": {"requests": 0}}})
    fleet.run("pool", "init", "--size", "1", "--profile", "used")
    fleet.json("status", finished_job(fleet, "hi"))
    limited, blocked = (
        fleet.run("start", "no quota", "--profile", "spent"),
        fleet.run("start", "ask", "--profile", "api"),
    )
    fleet.wait_until(lambda: fleet.json("top")[0]["jobs"] == {"limited": 1, "blocked": 1})
    shown = fleet.run("top")
    assert re.search(r"  used .* ████░░░░░░  40% +\d+s ago, resets", shown), shown
    assert re.search(r"unused .* 5h +unknown\n +week +unknown\n", shown), shown
    assert re.search(rf"Blocked\n +{blocked} +blocked .* permission: Bash", shown), shown
    assert re.search(rf"Limited\n +{limited} +limited .* resumes ", shown), shown
    assert "\x1b" not in shown


@pytest.mark.fake_only
def test_looking_is_not_being_shown_a_request(fleet, person):
    steps = [{"tool": "Bash", "input": {"command": f"python3 -c 'print({n})'"}} for n in (1, 2)]
    fleet.scenario(rules({"steps": [*steps, {"text": "done"}]}))
    job = fleet.run("start", "ask twice")
    assert "print(1)" in fleet.cli("wait", job).stderr
    user = person("attach", job)
    user.confirms(until="print(2)")
    fleet.wait_until(lambda: "print(2)" in fleet.run("top"))
    late = fleet.cli("approve", job)
    assert (late.returncode, "that request is gone" in late.stderr) == (4, True)


@pytest.mark.fake_only
def test_text_from_jobs_stays_text(fleet, person):
    finished_job(fleet, "[/b] [red]x[/red] :smile: \x1b]0;own\x07\x9b2J", "--name", "[link=a]\x1b[41m\n日本")
    user = person("top", cols=140)
    user.sees("[link=a]�[41m 日本  [/b] [red]x[/red] :smile: �]0;own��2J")
    assert b"\x1b]" not in user.raw and b"\x1b[41m" not in user.raw


@pytest.mark.fake_only
def test_a_long_queue_scrolls_in_a_small_window(fleet, person):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")
    held = start_held(fleet)
    with fleet.client() as client:
        jobs = [client.start(f"job {number} " + "long " * 30)["id"] for number in range(55)]
    user = person("top", cols=50, rows=10)
    user.sees(selected(held))
    user.types("G")
    assert user.sees(selected(jobs[49])).startswith("sub-claude  1 processing  55 queued")
    user.resizes(90, 70)
    assert held in user.sees("and 5 more")


@pytest.mark.fake_only
def test_it_outlasts_the_daemon_and_does_not_restart_it(fleet, person):
    fleet.run("pool", "init", "--size", "1")
    user = person("top")
    user.sees("1/1 slots")
    fleet.run("daemon", "stop")
    user.sees("the daemon is not running")
    assert fleet.json("daemon", "status")[0]["running"] is False
    user.sees(selected(finished_job(fleet, "back")))
    kill_daemon(fleet)
    user.sees("the daemon is not running")
    user.types("\x03")
    user.is_back_at_the_shell()
    fleet.run("list")  # The next daemon ends the slots of the killed one.


@pytest.mark.fake_only
@pytest.mark.parametrize("attached", [False, True])
def test_a_signal_ends_it_and_restores_the_terminal(fleet, person, attached):
    job = finished_job(fleet, "first")
    user = person("top")
    user.sees(selected(job))
    if attached:
        user.types("\r")
        user.sees("You said: first")
    os.kill(user.pid, signal.SIGTERM)
    user.is_back_at_the_shell()


@pytest.mark.fake_only
def test_it_spans_hosts_and_a_silent_one_delays_no_other(fleet, person, make_host):
    silent, far = make_host("silent").add(), make_host("far").add()
    far.fleet.run("pool", "init", "--size", "1")
    job = finished_job(fleet, "over there", "--host", "far")
    [link] = silent.links()
    link.suspend()
    try:
        user = person("top", rows=40)
        assert re.search("== silent ==\nconnecting", user.sees(selected(job)))
        user.types("\r")
        user.sees("You said: over there")
        user.types(DETACH)
        user.sees("q quit")
        errors = {one["host"]: one["error"] and one["error"]["code"] for one in fleet.json("top")}
        assert errors == {"local": None, "far": None, "silent": "unreachable"}
    finally:
        link.resume()
    user.sees(lambda screen: "connecting" not in screen)
