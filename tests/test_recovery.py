"""Crashes and faults lose no job, repeat no prompt, and leave nothing behind."""

import contextlib
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import (
    HELD,
    answer,
    bash,
    finished_job,
    follow_up,
    is_running,
    kill_daemon,
    pid_in,
    pids,
    prompts_seen,
    rules,
    slots,
    start_held,
    transcript_of,
    user_settings,
)


@contextlib.contextmanager
def stand_in_daemon(fleet):
    """A listening socket where clients look for their daemon."""
    (link := fleet.home / ".sub-claude" / "state" / "socket").parent.mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as listener, tempfile.TemporaryDirectory(dir="/tmp") as short:
        listener.bind(f"{short}/socket")
        listener.listen()
        listener.settimeout(45)
        link.symlink_to(f"{short}/socket")
        yield listener


def test_after_a_crash_of_the_daemon_every_job_is_accounted_for(fleet):
    fleet.scenario(rules(bash("^running", "setsid sleep 600 & echo $! > pid; sleep 600")))
    fleet.run("pool", "init", "--size", "1", "--allowed-tools", "Bash")
    finished, running = finished_job(fleet, "finished"), fleet.run("start", "running")
    leftovers = [pid_in(fleet, fleet.project / "pid"), *pids(fleet)]
    queued = [fleet.run("start", f"queued {n}") for n in range(2)]
    kill_daemon(fleet)
    assert [answer(fleet, job) for job in (finished, *queued)] == [
        f"You said: {p}" for p in ("finished", "queued 0", "queued 1")
    ]
    assert fleet.job(running)["error"]["code"] == "daemon_died"
    assert not any(map(is_running, leftovers))
    assert prompts_seen(fleet) == ["finished", "running", "queued 0", "queued 1"]
    follow_up(fleet, finished, "more")
    assert fleet.api.requests[-1].history == ["finished"]
    assert follow_up(fleet, running, "carry on").endswith("carry on")


@pytest.mark.fake_only
def test_a_waiting_client_outlives_a_crash_but_not_a_stop(fleet):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")

    def waiting_for(prompt):
        command = [fleet.executable, "start", prompt, "--block", "-v", "response", "--no-stdin"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        client = subprocess.Popen(command, cwd=fleet.project, env=fleet.env, text=True, **pipes)
        return client, client.stderr.readline().strip()

    start_held(fleet, "hold 1")
    client, _ = waiting_for("after the crash")
    kill_daemon(fleet)
    assert client.communicate()[0] == "You said: after the crash\n"
    held = start_held(fleet, "hold 2")
    queued = fleet.run("start", "after the stop")
    fleet.run("daemon", "stop")
    assert fleet.run("daemon", "status") == "daemon not running"
    assert (answer(fleet, queued), fleet.job(held)["state"]) == ("You said: after the stop", "stopped")


@pytest.mark.fake_only
@pytest.mark.parametrize(("deaths", "outcome"), [(12, "You said: hi"), (20, "ended before it had answered")])
def test_a_client_asks_again_of_daemons_that_die_in_a_row_but_not_for_ever(fleet, deaths, outcome):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with stand_in_daemon(fleet) as listener:
        client = subprocess.Popen(
            [fleet.executable, "start", "hi", "--block", "--no-stdin"], cwd=fleet.project, env=fleet.env, **pipes
        )
        for _ in range(deaths - 1):
            listener.accept()[0].close()
        last = listener.accept()[0]
    last.close()
    assert outcome in client.communicate()[0].decode()


@pytest.mark.fake_only
def test_a_queued_job_whose_environment_is_gone_fails_and_says_so(fleet):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")
    start_held(fleet)
    queued = fleet.run("start", "queued")
    kill_daemon(fleet)
    for runtime in fleet.home.glob("tmp/sub-claude-*"):
        shutil.rmtree(runtime)
    done = fleet.cli("wait", queued)
    assert (done.returncode, "environment" in done.stderr) == (1, True)


def test_a_slot_that_dies_fails_only_its_own_job_and_leaves_no_process(fleet):
    fleet.scenario(rules(HELD, bash("^doomed", "echo $$ > pid; sleep 600")))
    fleet.run("pool", "init", "--size", "2", "--allowed-tools", "Bash")
    doomed, bystander = fleet.run("start", "doomed"), start_held(fleet)
    tool = pid_in(fleet, fleet.project / "pid")
    fleet.wait_until(lambda: "doomed" in fleet.run("capture", doomed))
    with subprocess.Popen(["sleep", "600"], env=fleet.env, cwd=fleet.project) as unrelated:
        os.kill(fleet.job(doomed)["pid"], signal.SIGKILL)
        done = fleet.cli("wait", doomed)
        assert (done.returncode, "killed by signal 9" in done.stderr) == (1, True)
        fleet.wait_until(lambda: not is_running(tool))
        assert unrelated.poll() is None
        unrelated.kill()
    assert "❯ doomed" in fleet.run("capture", doomed)
    fleet.api.open_gate("hold")
    assert answer(fleet, bystander) == "released: hold"
    fleet.wait_until(lambda: sorted(slot["state"] for slot in slots(fleet)) == ["fresh", "idle"])


@pytest.mark.fake_only
def test_a_binary_that_always_crashes_gives_an_error_and_no_loop(fleet):
    fleet.scenario(rules(crash_at_start="libfoo is missing"))
    for command, state in ((["pool", "init"], "stopped"), (["start", "x", "--block"], "running")):
        done = fleet.cli(*command)
        assert (done.returncode, "libfoo is missing" in done.stderr) == (1, True)
        assert fleet.json("pool", "status")[0]["state"] == state
    fleet.wait_until(lambda: not slots(fleet))
    assert fleet.run("logs").count("launched") <= 4


@pytest.mark.fake_only
def test_garbage_and_clients_that_hang_or_die_affect_nobody(fleet):
    fleet.scenario(rules({"prompt": "big", "text": "x" * 3_000_000}))
    big = finished_job(fleet, "big")
    address = os.readlink(fleet.home / ".sub-claude" / "state" / "socket")
    for garbage in (b"\xff\x00garbage\n", b"[]\n", b'{"version": 1, "op": "daemon_status"}\n', b"[" * 100_000 + b"\n"):
        with socket.socket(socket.AF_UNIX) as raw:
            raw.connect(address)
            raw.sendall(garbage)
            assert b'"code":"usage"' in raw.recv(4096)
    with fleet.client() as never_reads, fleet.client() as leaves:
        never_reads.begin("result", job=big)
        leaves.begin("result", job=big)
        leaves.close()
        assert fleet.ask("fine") == "You said: fine"
    piped = subprocess.run(
        f"sub-claude result {big} -v response | head -c 1", shell=True, env=fleet.env, capture_output=True
    )
    assert (piped.stdout, piped.stderr) == (b"x", b"")


@pytest.mark.fake_only
def test_a_client_of_another_version_replaces_only_an_idle_daemon(fleet):
    fleet.scenario(rules(HELD))
    job = start_held(fleet)
    daemon = fleet.json("daemon", "status")[0]["pid"]

    def greet():
        with fleet.client() as client:
            connection = client.connect()
            connection.send({"version": "99/1", "op": "list"})
            code = connection.receive()["error"]["code"]
            connection.close()
            return code

    assert greet() == "version"
    fleet.api.open_gate("hold")
    answer(fleet, job)
    assert greet() == "daemon_replaced"
    assert answer(fleet, job) == "released: hold"
    assert fleet.json("daemon", "status")[0]["pid"] != daemon


@pytest.mark.fake_only
def test_a_damaged_or_newer_store_is_named_and_left_alone(fleet):
    finished_job(fleet, "one")
    fleet.run("daemon", "stop")
    store = fleet.home / ".sub-claude" / "state" / "store.sqlite"
    connection = sqlite3.connect(store)
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    assert "newer sub-claude" in fleet.cli("list").stderr
    store.write_bytes(damaged := b"not a database" * 1000)
    done = fleet.cli("list")
    assert (done.returncode, f"{store} (file is not a database); it is damaged" in done.stderr) == (1, True)
    assert store.read_bytes() == damaged


@pytest.mark.fake_only
def test_a_deleted_directory_fails_its_jobs_alone(fleet):
    doomed = fleet.root / "doomed"
    doomed.mkdir()
    job = finished_job(fleet, "one", cwd=doomed)
    doomed.rmdir()
    done = fleet.cli("followup", job, "two", "--block")
    assert (done.returncode, f"{doomed} no longer exists" in done.stderr) == (1, True)
    assert fleet.ask("elsewhere") == "You said: elsewhere"
    doomed.mkdir()
    follow_up(fleet, job, "three")
    assert fleet.api.requests[-1].history == ["one"]


def test_a_damaged_transcript_does_not_stop_a_followup(fleet):
    fleet.scenario(rules({"input_tokens": 100}))
    job = finished_job(fleet, "one")
    fleet.run("offload", job)
    transcript = transcript_of(fleet, job)
    with transcript.open("a") as file:
        file.write('{"type":"from-the-future","message":7}\n{"type":"assistant","mess\n')
    assert fleet.json("followup", job, "two", "--block")[0]["usage"]["input_tokens"] == 200
    assert fleet.api.requests[-1].history == ["one"]


@pytest.mark.fake_only
def test_an_update_of_claude_spares_the_running_job_and_serves_the_next(fleet):
    fleet.scenario(rules(HELD, bash("which", "echo $BUILD")))
    claude = fleet.root / "claude"

    def install(build):
        (draft := fleet.root / "draft").write_text(f'#!/bin/sh\nBUILD={build} exec fake-claude "$@"\n')
        draft.chmod(0o755)
        draft.replace(claude)

    install("old")
    fleet.env["SUB_CLAUDE_BIN"] = str(claude)
    fleet.run("pool", "init", "--size", "2", "--allowed-tools", "Bash")
    job = start_held(fleet)
    install("new")
    assert fleet.ask("which") == "ran: new"
    fleet.api.open_gate("hold")
    assert answer(fleet, job) == "released: hold"
    assert follow_up(fleet, job, "which") == "ran: new"


@pytest.mark.fake_only
def test_a_process_that_starts_without_status_reports_is_replaced(fleet):
    (mute := fleet.root / "mute.toml").write_text('[tui]\nversion = "2.1.200"\n')
    (claude := fleet.root / "claude").write_text(
        f"#!/bin/sh\n[ -t 0 ] && mkdir {fleet.root}/once 2>/dev/null && FAKE_CLAUDE_SCENARIO={mute}\n"
        'exec fake-claude "$@"\n'
    )
    claude.chmod(0o755)
    assert fleet.ask("hi", SUB_CLAUDE_BIN=str(claude)) == "You said: hi"
    assert "sends no status reports" in fleet.run("logs")
    fleet.run("daemon", "stop")
    (fleet.root / "once").rmdir()
    findings = fleet.json("doctor", SUB_CLAUDE_BIN=str(claude))
    assert [finding["status"] for finding in findings if finding["check"] == "hooks"] == ["ok"]
    (fleet.root / "once").rmdir()
    user_settings(fleet, disableAllHooks=True)
    assert "disableAllHooks" in fleet.cli("doctor", SUB_CLAUDE_BIN=str(claude)).stdout
    assert (fleet.root / "once").exists()


@pytest.mark.fake_only
def test_one_directorys_oddities_do_not_harm_other_jobs(fleet):
    fleet.scenario(rules(HELD))
    job = start_held(fleet)
    (settings := fleet.root / "odd" / ".claude").mkdir(parents=True)
    (settings / "settings.json").write_text('{"permissions": {"defaultMode": ["plan"]}}')
    fleet.run("start", "x", cwd=settings.parent)
    (latin := fleet.root / os.fsdecode(b"caf\xe9")).mkdir()
    for command in (["pool", "init"], ["start", "x"]):
        done = fleet.cli(*command, cwd=latin)
        assert (done.returncode, "UTF-8" in done.stderr) == (2, True)
    fleet.api.open_gate("hold")
    assert answer(fleet, job) == "released: hold"


@pytest.mark.fake_only
def test_a_wait_that_is_asked_again_keeps_its_deadline_and_repeats_no_text(fleet):
    def serve(listener, asked):
        for reply in ('{"item": "one\\n"}', '{"item": "one\\ntwo\\n"}\n{"result": {"response": null}}'):
            with listener.accept()[0] as connection, connection.makefile("rw") as daemon:
                asked.append(json.loads(daemon.readline())["fields"]["timeout"])
                print(reply, file=daemon)

    asked, shown = [], []
    with stand_in_daemon(fleet) as listener, ThreadPoolExecutor() as threads, fleet.client() as client:
        threads.submit(serve, listener, asked)
        client.wait("job", timeout=60, follow=True, on_item=shown.append)
    assert (shown, asked[0], asked[1] < 60) == (["one\n", "two\n"], 60, True)


@pytest.mark.fake_only
@pytest.mark.parametrize("is_crash", [False, True])
def test_a_long_conversations_raw_output_is_never_a_turn_behind(fleet, is_crash):
    fleet.scenario(rules({"prompt": "long", "text": "a line of the long answer\n" * 2000}))
    job = finished_job(fleet, "long")
    fleet.run("followup", job, "short", "--block")
    kill_daemon(fleet) if is_crash else fleet.run("offload", job)
    shown = fleet.run("result", job)
    assert (shown.count("long answer"), "You said: short" in shown, "[assistant]" in shown) == (2000, True, is_crash)
