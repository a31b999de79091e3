"""start, followup, wait, result, capture, offload, status and list."""

import json
import re
import signal
import subprocess

import pytest

from helpers import FIRST_EXAMPLE, HELD, answer, bash, finished_job, follow_up, rules, start_held, transcript_of

FIELDS = {"id", "state", "profile", "cwd", "session_id", "parent", "response", "error", "request", "usage", "worktree"}


def test_the_first_example(fleet):
    (fleet.root / "other").mkdir()
    done = subprocess.run(
        ["bash", "-ec", FIRST_EXAMPLE],
        cwd=fleet.project,
        env=fleet.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("You said: analyze the codebase") == 3
    assert done.stdout.endswith("You said: review this\n\n+a diff\npool initialized (3 slots)\n")
    assert "--no-stdin" in done.stderr


def test_block_puts_the_id_on_stderr_and_only_the_answer_on_stdout(fleet):
    done = fleet.cli("start", "two", "words", "--block", "-v", "response")
    assert (done.returncode, done.stdout) == (0, "You said: two words\n")
    assert re.fullmatch(r"[0-9a-f]{8}\n", done.stderr)


def test_each_verbosity_live_offloaded_restarted_and_pruned(fleet):
    fleet.scenario(rules(bash("first", "echo tool-$((40+2))", then="answer one")))
    job = finished_job(fleet, "first", "--allowed-tools", "Bash")
    follow_up(fleet, job, "second")

    def check():
        shown = {level: fleet.run("capture", job, "-v", level) for level in ("response", "conversation", "full", "raw")}
        assert shown["response"] == "You said: second"
        said = "[user]\nfirst\n\n[assistant]\nanswer one\n\n[user]\nsecond\n\n[assistant]\nYou said: second"
        assert shown["conversation"] == said
        assert re.search(r"first.*Bash.*echo tool.*tool-42.*answer one.*second", shown["full"], re.S)
        assert "❯" not in shown["full"]
        assert re.search(r"❯ first.*answer one.*You said: second", shown["raw"], re.S)
        assert "\x1b" not in shown["raw"]

    check()
    assert fleet.cli("capture", job).stderr == ""
    fleet.run("offload", job)
    assert fleet.job(job)["state"] == "finished(offloaded)"
    assert "snapshot" in fleet.cli("capture", job).stderr
    check()
    fleet.run("daemon", "stop")
    transcript_of(fleet, job).unlink()
    check()
    done = fleet.cli("followup", job, "third", "--block")
    assert "no longer has this conversation" in done.stderr
    assert re.search("first.*answer one.*second.*third$", fleet.api.requests[-1].prompt, re.S)


@pytest.mark.fake_only
def test_a_followup_waits_for_a_transcript_that_trails_the_clear(fleet):
    fleet.scenario(rules({"prompt": "recall", "text": "heard [{history}]"}, transcript_lag=1))
    fleet.run("pool", "init", "--size", "1")
    with fleet.client() as client:
        job, other = client.start("first")["id"], client.start("other")["id"]
        client.wait(other)
        done = client.wait(client.followup(job, "recall")["id"])
    assert (done["response"], done["notes"]) == ("heard [first]", [])


def test_a_transcript_that_was_deleted_while_in_use_is_retold(fleet):
    job = finished_job(fleet, "first")
    fleet.run("offload", job)
    transcript = transcript_of(fleet, job)
    last_record = transcript.read_text().splitlines(keepends=True)[-1]
    assert json.loads(last_record)["type"] == "cost-state"
    transcript.write_text(last_record)
    assert "no longer has this conversation" in fleet.cli("followup", job, "second", "--block").stderr
    assert re.search("first.*You said: first.*second$", fleet.api.requests[-1].prompt, re.S)


def test_raw_has_the_answer_and_nothing_of_the_slots_earlier_jobs(fleet):
    fleet.scenario(rules({"prompt": "long", "text": "\n\n".join(f"EARLIER {n}" for n in range(100))}))
    fleet.run("pool", "init", "--size", "1")
    assert "EARLIER 0\n" in fleet.run("start", "long", "--block")
    for number in range(8):
        raw = fleet.run("start", f"short {number}", "--block")
        assert re.findall(r"You said: short (\d)", raw) == [str(number)]
        assert "EARLIER" not in raw


def test_a_running_job_can_be_looked_at_but_has_no_result(fleet):
    steps = [{"text": "so far", "tool": "Bash", "input": {"command": "echo x"}}, {"gate": "end", "text": "the end"}]
    fleet.scenario(rules({"prompt": "work", "steps": steps}))
    job = fleet.run("start", "work", "--allowed-tools", "Bash")
    fleet.wait_until(lambda: fleet.run("capture", job, "-v", "response") == "so far")
    assert "echo x" in fleet.wait_until(lambda: "Bash" in (full := fleet.run("capture", job, "-v", "full")) and full)
    for refused in (["result", job], ["followup", job, "more"], ["offload", job], ["cancel", job], ["clean", job]):
        assert fleet.cli(*refused).returncode == 4
    timed_out = fleet.cli("wait", job, "--timeout", "0.1")
    assert (timed_out.returncode, timed_out.stdout) == (124, "")
    fleet.api.open_gate("end")
    assert answer(fleet, job) == fleet.run("result", job, "-v", "response") == "the end"


@pytest.mark.fake_only
def test_a_bare_wait_gives_each_of_the_callers_results_once(fleet):
    fleet.scenario(rules(HELD))
    assert fleet.cli("wait").returncode == 4
    early, late = fleet.run("start", "early"), start_held(fleet)
    fleet.ask("printed already")
    other = fleet.run("start", "not mine", SUB_CLAUDE_CALLER="other")
    first = fleet.cli("wait", "-v", "response")
    assert (first.stdout, first.stderr) == ("You said: early\n", f"--- {early} ---\n")
    assert fleet.cli("wait", "--timeout", "0.1").returncode == 124
    fleet.api.open_gate("hold")
    assert fleet.cli("wait").stderr == f"--- {late} ---\n"
    assert fleet.cli("wait").returncode == 4
    assert fleet.cli("wait", "--all").stderr == f"--- {other} ---\n"


@pytest.mark.fake_only
def test_waiting_for_several_jobs_goes_on_past_a_failure(fleet):
    fleet.scenario(rules({"prompt": "bad", "fail": "billing"}))
    bad, good = fleet.run("start", "bad"), fleet.run("start", "good")
    done = fleet.cli("-v", "response", "wait", bad, good)
    assert (done.returncode, done.stdout) == (1, "You said: good\n")
    assert re.search(f"--- {bad} ---.*Credit balance.*--- {good} ---", done.stderr, re.S)


def test_follow_prints_text_before_the_turn_ends(fleet):
    steps = [{"text": "early", "tool": "Bash", "input": {"command": "true"}}, {"gate": "end", "text": "late"}]
    fleet.scenario(rules({"prompt": "work", "steps": steps}))
    job = fleet.run("start", "work", "--allowed-tools", "Bash")
    with subprocess.Popen([fleet.executable, "wait", job, "--follow"], env=fleet.env, stdout=subprocess.PIPE) as follow:
        assert follow.stdout.read(5) == b"early"
        fleet.api.open_gate("end")
        assert follow.stdout.read() == b"\nlate\n"
    assert follow.returncode == 0
    assert fleet.run("wait", job, "--follow") == "late"


def test_json_has_the_promised_fields_with_tokens_and_cost(fleet):
    fleet.scenario(rules({"text": "  exact \n\n", "input_tokens": 1000}))
    [job] = fleet.json("start", "hello", "--block")
    assert job.keys() >= FIELDS
    assert (job["state"], job["response"], job["cwd"]) == ("finished(idle)", "  exact \n\n", str(fleet.project))
    assert job["usage"]["input_tokens"] == 1000
    fleet.run("offload", job["id"])
    [again] = fleet.json("followup", job["id"], "again", "--block")
    assert again["usage"]["input_tokens"] == 2000
    assert again["usage"]["cost_usd"] == pytest.approx(2 * job["usage"]["cost_usd"]) != 0
    assert [listed.keys() >= FIELDS for listed in fleet.json("list")] == [True]
    assert [event["event"] for event in fleet.json("events")] == ["queued", "processing", "finished"] * 2


@pytest.mark.fake_only
def test_a_job_is_found_by_prefix_or_name_from_any_directory(fleet):
    job = finished_job(fleet, "line one\nline two " + "x" * 80, "--name", "mine")
    line = f"{job}   finished(idle)   line one line two {'x' * 39}...   [name: mine]"
    assert fleet.run("status", job[:5], cwd="/") == fleet.run("status", "mine", cwd="/") == fleet.run("ls") == line
    assert fleet.run("list", SUB_CLAUDE_CALLER="other") == ""
    assert fleet.run("list", "--all", SUB_CLAUDE_CALLER="other") == line
    assert fleet.run("uuid", job).startswith(f"claude-uuid: {fleet.job(job)['session_id']} | slot: 0")
    unknown = fleet.cli("status", "nobody")
    assert (unknown.returncode, "unknown job ID" in unknown.stderr) == (4, True)


def test_options_reach_claude(fleet):
    fleet.ask("hi", "--model", "sonnet", "--effort", "low", "--tools", "Read", "--append-system-prompt", "-- be MARKED")
    request = fleet.api.requests[-1]
    assert "sonnet" in request.model
    assert {tool["name"] for tool in request.body["tools"]} & {"Read", "Bash", "Edit"} == {"Read"}
    assert "-- be MARKED" in json.dumps(request.body["system"])
    assert request.body["output_config"]["effort"] == "low"
    fleet.ask("plain")
    assert "sonnet" not in fleet.api.requests[-1].model


@pytest.mark.fake_only
def test_map_keeps_the_order_and_goes_on_past_a_failed_line(fleet):
    fleet.scenario(rules({"prompt": "slow", "delay": 0.3}, {"prompt": "bad", "fail": "billing"}))
    done = fleet.cli("map", "<{}>", stdin="\ufeffslow\r\n\r\nbad\r\nquick é")
    assert (done.returncode, done.stdout) == (1, "You said: <slow>\n\nYou said: <quick é>\n")
    assert "line 3" in done.stderr
    pairs = fleet.json("map", "--jobs", "1", stdin="a\rb\r")
    assert [(pair["input"], pair["response"]) for pair in pairs] == [("a", "You said: a"), ("b", "You said: b")]


@pytest.mark.fake_only
@pytest.mark.parametrize(("stopped", "status"), [("daemon", "daemon not running"), ("pool", "stopped")])
def test_map_does_not_start_again_what_the_user_has_stopped(fleet, stopped, status):
    fleet.scenario(rules(HELD))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([fleet.executable, "map", "--jobs", "1"], cwd=fleet.project, env=fleet.env, **pipes) as run:
        run.stdin.write(b"hold\nnever\n")
        run.stdin.flush()
        fleet.api.wait_for(lambda request: request.prompt == "hold", timeout=45)
        fleet.run(stopped, "stop")
        assert f"the {stopped} was stopped, so line 2 and on were not run" in run.communicate()[1].decode()
    assert status in fleet.run(stopped, "status")


@pytest.mark.fake_only
def test_an_interrupted_map_sends_no_further_line(fleet):
    fleet.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([fleet.executable, "map", "--jobs", "9"], cwd=fleet.project, env=fleet.env, **pipes) as run:
        run.stdin.write(b"hold\n" + b"queued\n" * 8)
        run.stdin.flush()
        fleet.api.wait_for(lambda request: request.prompt == "hold", timeout=45)
        fleet.wait_until(lambda: len(fleet.json("list")) == 9)
        run.send_signal(signal.SIGINT)
        run.communicate()
    assert sorted(job["state"][:7] for job in fleet.json("list")) == ["cancell"] * 8 + ["stopped"]


@pytest.mark.fake_only
def test_map_refuses_a_bad_option_once_and_a_closed_stdin(fleet):
    done = fleet.cli("map", "--profile", "typo", stdin="a\nb\n")
    assert (done.returncode, done.stdout, done.stderr.count("\n"), "typo" in done.stderr) == (2, "", 1, True)
    closed = subprocess.run("sub-claude map <&-", shell=True, env=fleet.env, capture_output=True, timeout=45)
    assert (closed.returncode, b"pipe them in" in closed.stderr) == (2, True)


@pytest.mark.fake_only
def test_a_name_means_this_projects_job_before_a_newer_one_elsewhere(fleet):
    (other := fleet.root / "other").mkdir()
    here, there = (fleet.run("start", "x", "--name", "parser", cwd=cwd) for cwd in (fleet.project, other))
    assert [fleet.json("status", "parser", cwd=cwd)[0]["id"] for cwd in (fleet.project, other)] == [here, there]
    assert "unknown option --name" in fleet.cli("followup", here, "x", "--name", "renamed").stderr
