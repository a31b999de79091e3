"""attach, as a person at a terminal meets it."""

import os
import signal
import subprocess

import pytest

from helpers import HELD, answer, bash, finished_job, follow_up, kill_daemon, prompts_seen, rules, slots, start_held
from terminals import DETACH

pytestmark = pytest.mark.usefixtures("pool_of_one")


@pytest.fixture
def pool_of_one(fleet):
    fleet.scenario(rules(HELD, bash("^touch", "python3 -c \"open('made', 'w')\"")))
    fleet.run("pool", "init", "--size", "1")


def slot_size(fleet):
    name = subprocess.check_output(["ps", "-o", "tty=", "-p", str(slots(fleet)[0]["pid"])], text=True).strip()
    descriptor = os.open(f"/dev/{name}", os.O_RDONLY | os.O_NOCTTY)
    try:
        return tuple(os.get_terminal_size(descriptor))
    finally:
        os.close(descriptor)


def has_rule(cols):
    return lambda screen: "─" * cols in screen.split("\n")


@pytest.mark.fake_only
def test_keys_are_dropped_during_a_check_and_the_viewer_stays(fleet, person):
    os.mkfifo(gate := fleet.root / "gate")
    job = fleet.run("start", "first", "--check", f"cat {gate}")
    with gate.open("w"):  # Opens once the check runs.
        user = person("attach", job, cols=120, rows=40)
        user.sees("You said: first")
        rung = user.raw.count(b"\a")
        user.types("early\r")
        user.sees(lambda _: user.raw.count(b"\a") > rung)
    answer(fleet, job)
    user.types("late")
    assert "early" not in user.sees("late")


def test_an_idle_job_is_painted_at_once_and_a_typed_turn_is_tracked(fleet, person):
    job = finished_job(fleet, "first")
    user = person("attach", job, cols=120, rows=40)  # The slot's own size, so Claude Code has no reason to draw.
    user.sees("You said: first")
    user.says("hold by hand")
    fleet.wait_until(lambda: fleet.job(job)["state"] == "processing")
    user.types(DETACH)
    assert "You said" not in user.is_back_at_the_shell()
    fleet.api.open_gate("hold by hand")
    assert answer(fleet, job) == "released: hold by hand"
    assert fleet.job(job)["turn"] == 2
    assert "[user]\nhold by hand" in fleet.run("-v", "conversation", "result", job)


def test_the_smallest_window_that_can_type_decides_the_size(fleet, person):
    job = finished_job(fleet, "first")
    wide = person("attach", job, cols=140, rows=45)
    wide.sees(has_rule(140))
    wide.resizes(130, 35)
    wide.sees(has_rule(130))
    narrow = person("attach", job, cols=70, rows=20)
    narrow.sees(has_rule(70))
    wide.sees(has_rule(70))
    assert slot_size(fleet) == (70, 20)
    wide.says("for both")
    for viewer in (wide, narrow):
        assert viewer.sees("You said: for both").count("❯ for both") == 1
    narrow.types(DETACH)
    wide.sees(has_rule(130))
    wide.types(DETACH)
    fleet.wait_until(lambda: slot_size(fleet) == (120, 40))


@pytest.mark.real_only
def test_an_editor_or_a_redraw_never_reaches_the_viewers_own_screen(fleet, person):
    fleet.env["EDITOR"] = str(editor := fleet.root / "editor")
    editor.write_text("#!/bin/sh\nprintf '\\033[?1049h\\033[3Jediting'; read -r _; printf '\\033[?1049l'\n")
    editor.chmod(0o755)
    user = person("attach", finished_job(fleet, "first"))
    user.sees(has_rule(100))
    user.types("\x07")
    user.sees("editing")
    user.types("\r")
    user.sees(lambda screen: "editing" not in screen and "You said: first" in screen)
    user.resizes(90, 25)
    user.sees(has_rule(90))
    user.types(DETACH)
    assert "You said" not in user.is_back_at_the_shell()
    assert b"\x1b[3J" not in user.raw and user.raw.count(b"\x1b[?1049l") == 1


def test_a_tiny_window_does_not_stop_followups(fleet, person):
    job = finished_job(fleet, "first")
    person("attach", job, cols=8, rows=3)
    fleet.wait_until(lambda: slots(fleet)[0]["viewers"])
    pid = fleet.job(job)["pid"]
    assert follow_up(fleet, job, "second") == "You said: second"
    assert fleet.job(job)["pid"] == pid


def test_read_only_follows_the_job_and_changes_nothing(fleet, person):
    job = start_held(fleet)
    watcher = person("attach", job, "--read-only", cols=60, rows=15)
    watcher.sees("hold")
    watcher.types("\x1b")
    watcher.types("sneak\r")
    fleet.api.open_gate("hold")
    screen = watcher.sees(lambda screen: "released: hold" in screen and "esc to interrupt" not in screen)
    assert sum(line.startswith("──") for line in screen.split("\n")) == 2, screen
    assert slot_size(fleet) == (120, 40)
    watcher.types("q")
    watcher.is_back_at_the_shell()
    assert answer(fleet, job) == "released: hold"
    assert "sneak" not in fleet.run("capture", job)


def test_an_offloaded_job_is_loaded_and_keeps_its_slot_while_attached(fleet, person):
    job = finished_job(fleet, "first")
    finished_job(fleet, "other")
    assert fleet.job(job)["state"] == "finished(offloaded)"
    user = person("attach", job)
    assert "other" not in user.sees("You said: first")
    user.says("second")
    user.sees("You said: second")
    assert list(fleet.api.requests[-1].history) == ["first"]
    fleet.wait_until(lambda: fleet.job(job)["state"] == "finished(idle)")
    waiting = fleet.run("start", "third")
    assert fleet.job(waiting)["state"] == "queued"
    user.types(DETACH)
    assert answer(fleet, waiting) == "You said: third"


@pytest.mark.parametrize(
    "draft", [["half a thought"], ["!", "touch oops"], ["/", "hel"]], ids=["text", "shell", "slash"]
)
def test_a_draft_is_never_merged_into_a_followup(fleet, person, draft):
    job = finished_job(fleet, "first")
    user = person("attach", job)
    user.sees("You said: first")
    for keys in draft:
        before = user.screen()
        user.types(keys)
        user.sees(lambda screen: screen != before and keys in screen)  # noqa: B023
    assert follow_up(fleet, job, "echo second > second") == "You said: echo second > second"
    assert prompts_seen(fleet) == ["first", "echo second > second"]
    assert os.listdir(fleet.project) == []
    user.sees("You said: echo second")


@pytest.mark.real_only
def test_a_stashed_draft_that_comes_back_is_not_merged_either(fleet, person):
    job = finished_job(fleet, "first")
    user = person("attach", job)
    user.sees("You said: first")
    user.types("for later")
    user.sees("for later")
    user.types("\x13")
    user.sees(lambda screen: "for later" not in screen)
    assert follow_up(fleet, job, "second") == "You said: second"
    user.sees("for later")
    assert follow_up(fleet, job, "third") == "You said: third"


def test_a_request_can_be_answered_on_screen(fleet, person):
    job = fleet.run("start", "touch it")
    assert fleet.cli("wait", job).returncode == 3
    user = person("attach", job)
    user.confirms(until="ran:")
    assert answer(fleet, job).startswith("ran:")
    assert (fleet.project / "made").exists()


def test_the_terminal_is_restored_on_every_way_out(fleet, person):
    job = finished_job(fleet, "first")

    def attached():
        user = person("attach", job)
        user.sees("You said: first")
        return user

    for number in (signal.SIGTERM, signal.SIGHUP):
        os.kill((user := attached()).pid, number)
        assert "detached by a signal" in user.is_back_at_the_shell()
    user = attached()
    fleet.run("offload", job)
    assert "has left its slot" in user.is_back_at_the_shell()
    user = attached()
    kill_daemon(fleet)
    assert "connection to the daemon was lost" in user.is_back_at_the_shell(1)
    assert follow_up(fleet, job, "second") == "You said: second"


@pytest.mark.fake_only
def test_what_cannot_be_attached_is_refused(fleet, person):
    start_held(fleet)
    queued = fleet.run("start", "later")
    assert "has no slot yet" in person("attach", queued).is_back_at_the_shell(4)
    assert "unknown job" in person("attach", "nobody").is_back_at_the_shell(4)
    piped = fleet.cli("attach", queued)
    assert (piped.returncode, "needs a terminal" in piped.stderr) == (2, True)
