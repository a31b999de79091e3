"""Connections to a real sshd that are cut, go silent, or stay down."""

import json
import subprocess
import threading

import pytest

from helpers import HELD, answer, prompts_seen, rules
from sub_claude.errors import SubClaudeError

fake_only = pytest.mark.fake_only


@pytest.fixture
def host(make_host):
    made = make_host().add()
    made.fleet.scenario(rules(HELD))
    made.fleet.run("pool", "init", "--size", "1")
    return made


@pytest.fixture
def spawn(fleet):
    started = []

    def start(*words):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(
            subprocess.Popen([fleet.executable, *words], cwd=fleet.project, env=fleet.env, text=True, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def outcome(process):
    return process.stdout.read(), process.wait()


def test_an_answer_arrives_once_through_a_cut_in_mid_turn(fleet, host, spawn):
    blocking = spawn("--host", "one", "-v", "response", "start", "hold", "--block")
    job = blocking.stderr.readline().strip()
    host.fleet.api.wait_for(lambda request: request.prompt == "hold", timeout=45)
    host.wire.cut(stay_down=True)
    assert any("trying again" in line for line in blocking.stderr)
    host.fleet.api.open_gate("hold")
    fleet.wait_until(lambda: host.fleet.job(job)["response"])
    host.wire.is_down = False
    assert outcome(blocking) == ("released: hold\n", 0)
    assert prompts_seen(host.fleet) == ["hold"]
    assert fleet.cli("wait").returncode == 4


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_follow_prints_nothing_twice_and_loses_no_answer(fleet, host, spawn, ends_meanwhile):
    steps = [
        {"text": "Looking.", "tool": "Bash", "input": {"command": "true"}},
        {"gate": "end", "text": "Looking. Found it.\nThe end."},
    ]
    host.fleet.scenario(rules({"prompt": "look", "steps": steps}))
    following = spawn("--host", "one", "start", "look", "--follow", "--allowed-tools", "Bash")
    job = following.stderr.readline().strip()
    assert following.stdout.read(len("Looking.")) == "Looking."
    host.wire.cut(stay_down=ends_meanwhile)
    if not ends_meanwhile:
        fleet.wait_until(lambda: host.wire.connections > 1)
        assert fleet.job(job)["state"] == "processing"
    host.fleet.api.open_gate("end")
    fleet.wait_until(lambda: host.fleet.job(job)["response"])
    host.wire.is_down = False
    assert outcome(following) == ("\nLooking. Found it.\nThe end.\n", 0)


@fake_only
def test_prompts_whose_replies_are_lost_make_one_turn_each(fleet, host):
    with fleet.client().on("one") as client:

        def without_reply(submit, prompt):
            def cut_once_taken():
                host.fleet.api.wait_for(lambda request: request.prompt == prompt, timeout=45)
                host.wire.cut()

            host.wire.loses_replies = True
            (cutter := threading.Thread(target=cut_once_taken)).start()
            job = submit(prompt)
            cutter.join()
            return client.wait(job["id"])

        job = without_reply(client.start, "first")
        assert without_reply(lambda prompt: client.followup(job["id"], prompt), "second")["turn"] == 2
    assert host.wire.connections == 3
    assert len(host.fleet.json("list", "--all")) == 1
    assert prompts_seen(host.fleet) == ["first", "second"]


@fake_only
def test_a_result_sent_into_a_dead_link_stays_unread(fleet, host, spawn):
    host.fleet.scenario(
        rules(
            {
                "prompt": "hold",
                "steps": [
                    {"text": "On it.", "tool": "Bash", "input": {"command": "true"}},
                    {"gate": "end", "text": "done"},
                ],
            }
        )
    )
    following = spawn("--host", "one", "start", "hold", "--follow", "--allowed-tools", "Bash")
    job = following.stderr.readline().strip()
    assert following.stdout.read(2) == "On"
    host.wire.loses_replies = True
    host.fleet.api.open_gate("end")
    fleet.wait_until(lambda: host.fleet.job(job)["response"])
    following.kill()
    host.wire.cut()
    assert fleet.run("-v", "response", "wait") == "done"


@fake_only
def test_a_bare_wait_that_is_cut_while_taking_a_result_gets_it_again(fleet, host):
    text = "word " * 6000 + "end"
    host.fleet.scenario(rules({"prompt": "long", "text": text}))
    job = fleet.run("--host", "one", "start", "long")
    fleet.wait_until(lambda: host.fleet.job(job)["response"])
    host.wire.cuts_after = len(text) // 2
    assert fleet.run("-v", "response", "wait") == text
    assert host.wire.connections == 2
    assert fleet.cli("wait").returncode == 4


@fake_only
def test_events_go_on_after_a_cut(fleet, host, spawn):
    job = fleet.run("--host", "one", "start", "hold")
    events = map(json.loads, spawn("--host", "one", "events", "--follow").stdout)
    assert [next(events)["event"] for _ in range(2)] == ["queued", "processing"]
    host.wire.cut()
    host.fleet.api.open_gate("hold")
    assert next(events)["event"] == "finished"
    assert fleet.job(job)["response"] == "released: hold"


@fake_only
def test_a_task_file_rides_out_an_outage(fleet, host, spawn):
    tasks = '[[task]]\nname = "a"\nprompt = "hold"\n[[task]]\nname = "b"\nprompt = "next"\nafter = ["a"]\n'
    (fleet.project / "tasks.toml").write_text(tasks)
    running = spawn("--json", "--host", "one", "fleet", "run", "tasks.toml")
    host.fleet.api.wait_for(lambda request: request.prompt == "hold", timeout=45)
    host.wire.cut(stay_down=True)
    assert any("out of reach" in line for line in running.stderr)
    host.fleet.api.open_gate("hold")
    host.wire.is_down = False
    assert outcome(running)[1] == 0
    assert prompts_seen(host.fleet) == ["hold", "next"]


@fake_only
def test_an_action_whose_reply_is_lost_is_not_repeated(fleet, host, spawn):
    job = fleet.run("--host", "one", "start", "hold")
    host.wire.loses_replies = True
    stopping = spawn("stop", job)
    fleet.wait_until(lambda: host.fleet.job(job)["error"])
    host.wire.cut()
    assert stopping.wait() == 1
    assert "see whether it took effect" in stopping.stderr.read()


@fake_only
def test_a_host_that_is_down_is_shown_and_delays_no_other(fleet, host, spawn):
    fleet.run("pool", "init", "--size", "1")
    owed = fleet.run("--host", "one", "start", "far")
    host.wire.cut(stay_down=True)
    [near] = fleet.json("--host", "auto", "start", "near")
    assert near["host"] == "local"
    assert fleet.run("-v", "response", "wait") == "You said: near"
    listed = fleet.cli("list", "--all")
    assert (listed.returncode, listed.stdout.split()[0]) == (0, near["id"])
    assert "host one: unreachable" in listed.stderr
    assert fleet.run("host", "list").splitlines()[1].split()[2] == "unreachable"
    assert fleet.cli("--host", "one", "start", "never").returncode == 1
    assert fleet.cli("wait", owed, "--timeout", "0.2").returncode == 124
    assert "It was done on: local" in fleet.cli("stop").stderr
    waiting = spawn("-v", "response", "wait")
    assert "trying again" in waiting.stderr.readline()
    host.wire.is_down = False
    assert outcome(waiting) == ("You said: far\n", 0)
    host.wire.cut(stay_down=True)
    assert fleet.cli("wait").returncode == 4  # It owes nothing now.
    assert prompts_seen(host.fleet) == ["far"]


@fake_only
def test_a_link_that_goes_silent_is_replaced(fleet, host, spawn):
    job = fleet.run("--host", "one", "start", "far")
    near = fleet.run("start", "near")
    host.wire.loses_requests = host.wire.loses_replies = True
    waiting = spawn("-v", "response", "wait", job)
    assert json.loads(spawn("--json", "list", "--all").stdout.readline())["id"] == near
    assert fleet.json("wait")[0]["id"] == near
    with fleet.client() as client:
        answers = [(found.host, found.error and found.error.code) for found in client.ask_all("pool_list", patience=2)]
    assert sorted(answers) == [("local", None), ("one", "unreachable")]
    [link] = host.links()
    fleet.wait_until(lambda: link not in host.links())
    host.wire.cut()
    assert outcome(waiting) == ("You said: far\n", 0)


@fake_only
def test_a_host_that_missed_its_time_is_waited_for_again_once_it_is_connected(fleet, host):
    with fleet.client() as client:

        def errors(patience):
            return [found.host for found in client.ask_all("pool_list", patience=patience) if found.error]

        assert errors(60) == []
        host.wire.delay = 1
        assert errors(0.5) == ["one"]
        fleet.wait_until(lambda: errors(60) == [])


@fake_only
def test_a_reader_that_stalls_holds_up_no_other_call(fleet, host):
    text = "word " * 600_000
    host.fleet.scenario(rules({"prompt": "^long", "text": "ok"}))
    with fleet.client().on("one") as stalled, stalled.copy() as other:
        job = stalled.start(f"long {text}")["id"]
        answer(fleet, job)
        connection = stalled.begin("capture", job=job, verbosity="conversation")
        assert other.wait(other.start("short")["id"])["response"] == "You said: short"
        assert text.strip() in connection.receive()["result"]["output"]


@fake_only
def test_another_thread_can_abandon_a_wait(fleet, host):
    fleet.run("--host", "one", "start", "hold")
    with fleet.client() as client:
        (timer := threading.Timer(0.2, client.abandon)).start()
        with pytest.raises(SubClaudeError) as raised:
            client.wait()
        timer.join()
    assert raised.value.code == "abandoned"
    host.fleet.api.open_gate("hold")
    assert fleet.run("-v", "response", "wait") == "released: hold"
