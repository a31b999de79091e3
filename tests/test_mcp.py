"""The MCP server, through the official SDK's client."""

import os
import signal

import psutil
import pytest

from helpers import HELD, bash, kill_daemon, prompts_seen, rules, transcript_of
from repositories import MAY_RUN, branches, committing, make_repository

RECALLS = {"prompt": "^recall", "text": "{profile} heard [{history}]"}


@pytest.fixture(autouse=True)
def small_pool(fleet):
    fleet.scenario(rules(HELD, RECALLS))
    fleet.run("pool", "init", "--size", "2")


def job_of(task_id):
    return task_id.partition(".")[0]


def test_a_task_outlives_a_killed_server_and_so_does_its_conversation(fleet, connect):
    first = connect()
    task = first.delegate("hold")
    fleet.api.wait_for(lambda request: request.prompt == "hold", timeout=45)
    early = first.wait(task, timeout_seconds=0.1)
    assert (early["status"], "still running" in early["next"]) == ("running", True)
    os.kill(first.pid, signal.SIGKILL)

    second = connect(SUB_CLAUDE_CALLER="another")
    assert [found["task_id"] for found in second("list_worker_tasks")["conversations"]] == [task]
    fleet.api.open_gate("hold")
    assert second.wait(task) == {"task_id": task, "status": "completed", "report": "released: hold"}
    kill_daemon(fleet)
    assert second.run("recall")["report"] == "default heard [hold]"
    assert second("get_worker_task_status", task_id=task)["report"] == "released: hold"


def test_tasks_queue_in_order_and_are_cancelled_alone(fleet, connect):
    mcp = connect()
    running, dropped, last = (mcp.delegate(task) for task in ("hold", "never", "recall"))
    assert mcp("get_worker_task_status", task_id=last)["waits_for"] == running
    assert mcp.run("recall apart", fresh=True)["report"] == "default heard []"
    assert mcp("cancel_worker_task", task_id=dropped)["status"] == "cancelled"
    fleet.api.wait_for(lambda request: request.prompt == "hold", timeout=45)
    assert mcp("cancel_worker_task", task_id=running)["status"] == "cancelled"
    assert mcp.wait(last)["status"] == "completed"
    assert "never" not in prompts_seen(fleet)
    assert "nothing to stop" in mcp.refusal("cancel_worker_task", task_id=last)


def test_a_conversation_that_is_gone_or_reset_is_replaced(fleet, connect):
    mcp = connect()
    job = job_of(mcp.run("one")["task_id"])
    fleet.run("offload", job)
    transcript_of(fleet, job).unlink()
    retold = mcp.run("two")
    assert (retold["status"], "no longer has this conversation" in retold["notes"][0]) == ("completed", True)
    fleet.run("clean", job)
    anew = mcp.run("recall")
    assert (anew["report"], "is gone" in anew["notes"][0]) == ("default heard []", True)
    assert mcp("reset_worker_session") == {"set_aside": [job_of(anew["task_id"])]}
    after = mcp.run("recall")
    assert (after["report"], "notes" in after) == ("default heard []", False)


def test_auto_spares_main_and_takes_its_conversation_past_a_limit(fleet, connect):
    fleet.add_profiles("mine", "a", "b", subscription=True)
    fleet.run("profile", "main", "mine")
    mcp = connect()
    assert mcp.run("one")["worker"] == "a"
    fleet.api.set_quota("a", requests=0)
    fleet.scenario(rules({"profile": "b", "text": "b heard [{history}]"}) | {"quota": {"a": {"requests": 0}}})
    moved = mcp.run("two")
    assert (moved["worker"], moved["report"]) == ("b", "b heard [one\ntwo]")
    assert "moved from profile a to b" in moved["notes"][0]
    named = mcp.run("three", worker="a")
    assert (named["status"], "resets at" in named["error"]) == ("limited", True)
    workers = {one["name"]: one for one in mcp("list_worker_accounts")["workers"]}
    assert (workers["a"]["state"], workers["mine"]["usage"]["five_hour"]["used_percent"]) == ("resting", None)
    assert mcp("reset_worker_session", worker="b") == {"set_aside": [job_of(moved["task_id"])]}
    fleet.run("fleet", "set", "workers", "mine")
    assert "never spends" in mcp.refusal("delegate_task_to_worker", task="four")
    assert "mine" not in {request.profile for request in fleet.api.requests}


def test_a_request_is_passed_on_also_to_whoever_waits_behind_it(fleet, connect):
    asks = {
        "prompt": "^ask",
        "steps": [{"question": {"text": "Which?", "options": ["Red", "Blue"]}}, {"text": "{tool_result}"}],
    }
    fleet.scenario(rules(bash("^make", "python3 -c \"open('made', 'w')\""), asks))
    mcp = connect()
    first, second = mcp.delegate("make"), mcp.delegate("ask")
    behind = mcp.wait(second)
    assert (behind["status"], behind["waits_for"], behind["request"]["kind"]) == ("queued", first, "permission")
    assert "made" in mcp("get_worker_task_output", task_id=first, part="request")["text"]
    assert "that request is gone" in mcp.refusal(
        "answer_worker_request", task_id=first, request_id="0", decision="approve"
    )
    assert not (fleet.project / "made").exists()
    mcp("answer_worker_request", task_id=first, request_id=behind["request"]["request_id"], decision="approve")
    question = mcp.wait(second)["request"]
    assert (fleet.project / "made").exists() and question["options"] == ["Red", "Blue"]
    mcp("answer_worker_request", task_id=second, request_id=question["request_id"], decision="answer", text=["Blue"])
    assert "Blue" in mcp.wait(second)["report"]


def test_a_claim_of_success_is_set_against_the_check_and_no_work_is_retired(fleet, connect):
    make_repository(fleet)
    fleet.run("pool", "init", *MAY_RUN)
    mcp = connect()
    good = mcp.delegate(committing("good"), worktree=True, name="../x $(id)", check="test -e good")
    bad = mcp.delegate("do: touch draft", worktree=True, check="echo it is missing; false")
    assert (mcp.wait(good)["check_passed"], mcp.wait(bad)["status"]) == (True, "failed")
    report = mcp("get_worker_task_report", task_id=bad)
    assert report["claimed_by_worker"] == "All done, and the tests pass."
    assert (report["verified"]["check"]["output"], report["verified"]["uncommitted"]) == ("it is missing\n", ["draft"])
    assert "draft" in mcp.refusal("retire_worker_task", task_id=bad, confirmed=True)

    more = mcp("follow_up_worker_task", task_id=good, message=committing("more"))["task_id"]
    path = mcp.wait(more)["worktree"]["path"]
    assert len(mcp("get_worker_task_report", task_id=more)["verified"]["commits"]) == 2
    assert "+++ b/more" in mcp("get_worker_task_output", task_id=more, part="diff")["text"]
    assert not mcp("retire_worker_task", task_id=more)["removed"] and os.path.isdir(path)
    assert mcp("retire_worker_task", task_id=more, confirmed=True)["branch"] in branches(fleet)
    assert not os.path.exists(path)


@pytest.mark.fake_only
def test_servers_that_race_share_one_conversation(fleet, connect):
    servers = [connect(), connect(SUB_CLAUDE_CALLER="another")]
    fleet.run("daemon", "stop")
    spelt = [{}, {"worktree": False}]  # A model may spell a default out.
    calls = [servers[n % 2].begin("delegate_task_to_worker", task=f"task {n}", **spelt[n // 4]) for n in range(8)]
    tasks = [call.result(60).structured_content["task_id"] for call in calls]
    assert sorted(tasks) == [f"{job_of(tasks[0])}.{n}" for n in range(1, 9)]
    assert [servers[0].wait(task)["report"] for task in tasks] == [f"You said: task {n}" for n in range(8)]


@pytest.mark.fake_only
def test_no_conversation_is_shared_across_directories_workers_tags_or_payers(fleet, connect):
    mcp = connect()
    (fleet.project / "below").mkdir()
    tasks = [mcp.delegate("plain"), connect(cwd=fleet.project / "below").delegate("below")]
    fleet.add_profiles("a", "b")
    fleet.run("fleet", "set", "workers", "a,b")
    (config := fleet.home / ".sub-claude" / "config.toml").write_text(
        config.read_text() + '\n[[fleet.rules]]\ntag = "secret"\nprofiles = ["b"]\n'
    )
    results = [mcp.run("recall", **how) for how in ({}, {"tags": ["secret"]}, {"worker": "a"}, {"worker": "b"})]
    assert [result["report"] for result in results] == [f"{name} heard []" for name in "abab"]
    assert len({job_of(task) for task in tasks + [result["task_id"] for result in results]}) == 6
    assert "bound to b" in mcp.refusal("delegate_task_to_worker", task="x", worker="a", tags=["secret"])
    plan = mcp("plan_worker_tasks", tasks=[{"name": "x", "tags": ["secret"]}, {"name": "y", "worker": "nobody"}])
    assert [(one.get("worker"), one["can_run"]) for one in plan["result"]] == [("b", True), (None, False)]


@pytest.mark.fake_only
def test_a_cancelled_wait_leaves_the_job_alone_and_its_result_unread(fleet, connect):
    mcp = connect()
    task = mcp.delegate("hold")

    def connections():
        return [one for one in psutil.Process(mcp.pid).net_connections("unix") if one.fd > 2]

    idle = len(connections())
    waits = [mcp.begin("wait_for_worker_task", task_id=task, timeout_seconds=1e9) for _ in range(45)]
    fleet.wait_until(lambda: len(connections()) == idle + 45)
    assert mcp("get_worker_task_status", task_id=task)["status"] == "running"
    for wait in waits:
        wait.cancel()
    fleet.wait_until(lambda: len(connections()) == idle)
    fleet.api.open_gate("hold")
    assert fleet.run("-v", "response", "wait") == "released: hold"


@pytest.mark.fake_only
def test_a_report_on_an_earlier_task_has_that_tasks_claim(fleet, connect):
    mcp = connect()
    first, second = (mcp.run(prompt)["task_id"] for prompt in ("one", "two"))
    report = mcp("get_worker_task_report", task_id=first)
    assert (report["task"]["task_id"], report["claimed_by_worker"]) == (first, "You said: one")
    assert second in report["task"]["notes"][-1]


@pytest.mark.fake_only
def test_a_long_report_is_cut_and_can_be_read_in_pages(fleet, connect):
    whole = "\n".join(f"línea {n}" for n in range(5000))
    fleet.scenario(rules({"prompt": "long", "text": whole}))
    mcp = connect()
    done = mcp.run("long")
    assert done["report_is_cut"] and len(done["report"]) < 4100 and done["report"].endswith("línea 4999")
    mcp.run("something later")
    text, offset = "", 0
    while offset is not None:
        page = mcp("get_worker_task_output", task_id=done["task_id"], offset=offset)
        text, offset = text + page["text"], page["next_offset"]
    assert text == whole


@pytest.mark.fake_only
def test_tools_are_described_and_bad_input_is_named(fleet, connect):
    mcp = connect()
    tools = {tool.name: tool for tool in mcp.portal.call(mcp.client.list_tools).tools}
    assert all(tool.description and tool.output_schema and tool.annotations for tool in tools.values())
    assert tools["delegate_task_to_worker"].input_schema["required"] == ["task"]
    assert tools["wait_for_worker_task"].annotations.read_only_hint
    assert not tools["answer_worker_request"].annotations.read_only_hint
    assert "empty" in mcp.refusal("delegate_task_to_worker", task=" ")
    assert "empty" in mcp.refusal("delegate_task_to_worker", task="x", check="")
    assert "worktre" in mcp.refusal("delegate_task_to_worker", task="x", worktre=True)
    assert "no profile 'nobody'" in mcp.refusal("delegate_task_to_worker", task="x", worker="nobody")
    assert "no profile 'nobody'" in mcp.refusal("reset_worker_session", worker="nobody")
    assert "unknown job" in mcp.refusal("wait_for_worker_task", task_id="nothing")
    assert fleet.run("list", "--all") == ""
    (fleet.project / "secret").write_text("the contents")
    job = job_of(mcp.run("!id and @secret")["task_id"])
    assert "the contents" not in str(fleet.api.requests[-1].body)
    for tool in ("get_worker_task_status", "cancel_worker_task", "wait_for_worker_task"):
        assert "no turn 9" in mcp.refusal(tool, task_id=f"{job}.9")


@pytest.mark.fake_only
def test_tasks_run_on_other_hosts_and_one_that_is_down_is_only_noted(fleet, connect, make_host):
    far, down = make_host("far").add(), make_host("down").add()
    far.fleet.scenario(rules(HELD, RECALLS))
    far.fleet.add_profiles("there")
    far.fleet.run("pool", "init", "--size", "1")
    down.wire.cut(stay_down=True)
    mcp = connect()
    accounts = mcp("list_worker_accounts")
    assert [(one["host"], one["name"]) for one in accounts["workers"]] == [("far", "there")]
    assert any(note.startswith("host down") for note in accounts["notes"])
    first = mcp.run("one", host="far")
    second = connect().run("recall", host="far")
    assert (second["host"], second["report"]) == ("far", "there heard [one]")
    assert mcp.run("recall", host="auto", worker="there")["report"] == "there heard []"
    held = mcp("follow_up_worker_task", task_id=first["task_id"], message="hold")["task_id"]
    assert mcp("cancel_worker_task", task_id=held)["status"] == "cancelled"
    assert len(mcp("list_worker_tasks")["conversations"]) == 2
    assert mcp("reset_worker_session", host="far") == {"set_aside": [job_of(held)]}
    assert not fleet.api.requests


@pytest.mark.fake_only
def test_a_conversation_ends_with_the_pool_defaults_that_it_began_under(fleet, connect):
    fleet.scenario(rules(bash("^act", "python3 -c 1")))
    fleet.run("pool", "init", *MAY_RUN)
    mcp = connect()
    assert mcp.run("act")["status"] == "completed"
    fleet.run("pool", "init", "--allowed-tools", "Read")
    assert mcp.run("act")["status"] == "blocked"


@pytest.mark.fake_only
def test_auto_keeps_to_the_pools_profiles_and_the_plan_agrees(fleet, connect):
    fleet.add_profiles("mine", "a", "b")
    fleet.run("profile", "main", "mine")
    fleet.run("fleet", "set", "workers", "b")
    fleet.run("pool", "init", "--profile", "mine,a")
    mcp = connect()

    def planned():
        return mcp("plan_worker_tasks", tasks=[{"name": "t"}])["result"][0]

    assert (planned()["worker"], mcp.run("one")["worker"]) == ("a", "a")
    fleet.run("pool", "init", "--profile", "mine")
    assert ("never spends" in planned()["why"], planned()["can_run"]) == (True, False)
    assert "never spends" in mcp.refusal("delegate_task_to_worker", task="two")
