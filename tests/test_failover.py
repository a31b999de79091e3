"""Routing among profiles, and what happens when one runs out, is throttled, or is signed out."""

import itertools
import json
import time
from collections import Counter

import pytest

from fake_claude import real_claude
from helpers import (
    HELD,
    answer,
    bash,
    finished_job,
    follow_up,
    kill_daemon,
    rules,
    slots,
    start_held,
    user_settings,
    write_json,
)
from sub_claude.core.recap import CONTINUE

TASK = bash("^task", "echo ran >> log; echo TOOL-OUTPUT")
GO_ON = {"prompt": "Continue the task", "text": "finished on {profile} after: {history}"}
KINDS = pytest.mark.parametrize("subscription", [False, True], ids=["api", "subscription"])


def served(fleet):
    return [request.profile for request in fleet.api.requests if request.status == 200]


def profile(fleet, name):
    return next(listed for listed in fleet.json("profile", "list") if listed["name"] == name)


@KINDS
def test_a_limit_in_mid_task_moves_the_job_with_its_history(fleet, subscription):
    fleet.scenario(rules(TASK, GO_ON) | {"quota": {"a": {"requests": 1}}})
    fleet.add_profiles("a", "b", subscription=subscription)
    fleet.run("profile", "set", "a", "--model", "haiku")
    done = fleet.cli("start", "task", "--block", "-v", "response", "--profile", "a,b", "--allowed-tools", "Bash")
    assert (done.returncode, done.stdout) == (0, "finished on b after: task\n"), done.stderr
    assert "moved from profile a to b" in done.stderr
    last = fleet.api.requests[-1]
    assert (last.prompt, "TOOL-OUTPUT" in json.dumps(last.body), "haiku" in last.model) == (CONTINUE, True, False)
    assert (fleet.project / "log").read_text() == "ran\n"
    assert fleet.job(done.stderr[:8])["profile"] == "b"
    assert "a" not in {slot["profile"] for slot in slots(fleet) if slot["job"]}
    before = len(fleet.api.requests)
    fleet.ask("a resting profile gets no new job", "--profile", "a,b")
    assert [request.profile for request in fleet.api.requests[before:]] == ["b"]


@KINDS
def test_there_and_back_loses_no_turn(fleet, subscription):
    fleet.add_profiles("a", "b", subscription=subscription)
    job = finished_job(fleet, "one", "--profile", "a")
    follow_up(fleet, job, "two", "--profile", "b")
    follow_up(fleet, job, "three", "--profile", "a")
    assert served(fleet) == ["a", "b", "a"]
    assert fleet.api.requests[-1].history == ["one", "two"]


def test_limits_send_a_job_there_and_back(fleet):
    fleet.scenario({"quota": {"a": {"requests": 0}, "b": {"requests": 1}}})
    fleet.add_profiles("a", "b", subscription=True)
    job = finished_job(fleet, "one", "--profile", "a,b")
    assert fleet.cli("followup", job, "two", "--block").returncode == 75
    fleet.api.reset_quota("a")
    fleet.run("approve", job)
    fleet.run("wait", job)
    assert served(fleet) == ["b", "a"]
    refusals_by_b = sum((request.profile, request.status) == ("b", 429) for request in fleet.api.requests)
    last = fleet.api.requests[-1]  # `approve` ends both rests, so b may be tried once more.
    assert [*last.history, last.prompt] == ["one", CONTINUE, "two", *[CONTINUE] * refusals_by_b]


def test_a_fresh_handover_tells_a_new_conversation_where_the_work_stands(fleet):
    fleet.scenario(rules(TASK, GO_ON) | {"quota": {"a": {"requests": 1}}})
    fleet.add_profiles("a", "b")
    fleet.run("fleet", "set", "handover", "fresh")
    fleet.ask("task", "--profile", "a,b", "--allowed-tools", "Bash")
    last = fleet.api.requests[-1]
    assert (last.profile, last.history) == ("b", [])
    assert all(part in last.prompt for part in ("User: task", "Result: TOOL-OUTPUT", "git status", CONTINUE))


def test_60_jobs_on_3_profiles_that_run_out_in_turn(fleet):
    fleet.scenario(rules(GO_ON) | {"quota": {"a": {"requests": 10}, "b": {"requests": 20}}})
    fleet.add_profiles("a", "b", "c", subscription=True)
    fleet.run("pool", "init", "--size", "3", "--profile", "a,b,c")
    with fleet.client() as client:
        jobs = [client.start(f"job {number}")["id"] for number in range(60)]
        assert [client.wait(job)["response"].rpartition(": ")[2].split("\n")[0] for job in jobs] == [
            f"job {n}" for n in range(60)
        ]
    assert len(served(fleet)) == 60
    refused = Counter(request.profile for request in fleet.api.requests if request.status == 429)
    assert max(refused.values()) <= 3  # Only the jobs that were in flight meet a limit.


def test_with_nowhere_to_go_a_job_frees_its_slot_and_resumes_at_the_reset(fleet):
    fleet.scenario(rules(GO_ON) | {"quota": {"a": {"requests": 0, "resets_in": 10}}})
    fleet.add_profiles("a", subscription=True)
    job = fleet.run("start", "one", "--profile", "a", TZ="America/Edmonton")
    limited = fleet.wait_until(lambda: (found := fleet.job(job))["state"] == "limited" and found)
    assert limited["slot"] is None
    kill_daemon(fleet)
    assert answer(fleet, job) == "finished on a after: one"
    assert [request.status for request in fleet.api.requests] == [429, 200]
    assert time.time() >= limited["limit"]["resets_at"]


def test_a_distant_or_unknown_reset_is_exit_75(fleet):
    fleet.scenario({"quota": {name: {"requests": 0, "resets_in": 7200} for name in ("a", "default")}})
    fleet.add_profiles("a", subscription=True)
    distant = fleet.cli("start", "x", "--block", "--profile", "a")
    assert (distant.returncode, distant.stdout, "resets at 20" in distant.stderr) == (75, "", True)
    job = distant.stderr[:8]
    assert fleet.job(job)["limit"]["resets_at"] == pytest.approx(time.time() + 7200, abs=120)
    assert fleet.cli("wait", job, "--on-limit", "wait", "--timeout", "0.1").returncode == 124
    failed = fleet.cli("start", "x", "--block", "--profile", "a", "--on-limit", "fail")
    assert (failed.returncode, fleet.job(failed.stderr[:8])["state"]) == (75, "error")
    unknown = fleet.cli("start", "plain", "--block")
    assert (unknown.returncode, "unknown" in unknown.stderr) == (75, True)
    assert [request.profile for request in fleet.api.requests] == ["a", "default"]


def test_one_models_limit_leaves_the_others(fleet):
    fleet.scenario({"quota": {"a": {"requests": 0, "window": "seven_day_opus", "model": "opus", "resets_in": 90_000}}})
    fleet.add_profiles("a", subscription=True)
    assert fleet.cli("start", "big", "--block", "--profile", "a").returncode == 75
    assert fleet.ask("small", "--profile", "a", "--model", "sonnet") == "You said: small"
    assert fleet.cli("start", "big", "--block", "--profile", "a", "--model", "opus").returncode == 75
    assert len(fleet.api.requests) == 2


@pytest.mark.real_only
@pytest.mark.parametrize("model", ["opus", "sonnet"], ids=["by name", "under an alias"])
def test_a_limit_on_the_model_of_the_users_settings_moves_the_job(fleet, model):
    fleet.scenario({"quota": {"a": {"requests": 0, "window": "seven_day_opus", "model": "opus", "resets_in": 90_000}}})
    user_settings(fleet, model=model)
    fleet.add_profiles("a", "b", subscription=True)
    fleet.run("profile", "set", "a", "--env", "ANTHROPIC_DEFAULT_SONNET_MODEL=claude-opus-5-6")
    for prompt in ("one", "two"):
        fleet.ask(prompt, "--profile", "a,b")
    assert [request.profile for request in fleet.api.requests] == ["a", "b", "b"]


@pytest.mark.real_only
@pytest.mark.parametrize(("old", "since"), [("opus", {"model": "sonnet"}), ("sonnet", {})], ids=["chosen", "default"])
def test_a_limit_on_a_resumed_conversations_model_spares_the_one_of_now(fleet, old, since):
    del fleet.env["ANTHROPIC_AUTH_TOKEN"]
    real_claude.write_login(config := fleet.home / "config", "a")
    fleet.env["CLAUDE_CONFIG_DIR"] = str(config)
    write_json(config / "settings.json", {} if since else {"model": old})
    fleet.run("pool", "init", "--size", "1", "--trust")
    job = finished_job(fleet, "one")
    fleet.api.set_quota("a", requests=0, window=f"seven_day_{old}", model=old, resets_in=90_000)
    write_json(config / "settings.json", since)
    follow_up(fleet, job, "two")
    assert fleet.ask("three") == "You said: three"
    assert [(old in seen.model, seen.status) for seen in fleet.api.requests[1:]] == [
        (True, 429),
        *[(False, 200)] * 2,
    ]


@pytest.mark.real_only
def test_a_limit_on_a_commands_own_model_spares_the_jobs(fleet):
    fleet.scenario({"quota": {"a": {"requests": 0, "window": "seven_day_opus", "model": "opus", "resets_in": 90_000}}})
    (command := fleet.project / ".claude" / "commands" / "deep.md").parent.mkdir(parents=True)
    command.write_text("---\nmodel: opus\n---\nThink it over.\n")
    user_settings(fleet, model="sonnet")
    fleet.add_profiles("a", subscription=True)
    fleet.run("pool", "init", "--size", "1", "--profile", "a")
    fleet.cli("start", "--block", "--slash", "/deep")
    assert fleet.api.requests[0].status == 429
    assert fleet.cli("start", "--block", "--claude-arg=--model=opus", "big").returncode == 75
    assert fleet.ask("small") == "You said: small"


@pytest.mark.real_only
def test_a_limit_ends_with_a_new_sign_in_or_when_the_user_says_so(fleet):
    def sign_in(name):
        real_claude.write_login(fleet.env["CLAUDE_CONFIG_DIR"], name)

    del fleet.env["ANTHROPIC_AUTH_TOKEN"]
    fleet.env["CLAUDE_CONFIG_DIR"] = str(fleet.home / "config")
    fleet.scenario({"quota": {"a": {"requests": 0, "window": "seven_day", "resets_in": 90_000}}})
    sign_in("a")
    fleet.run("pool", "init", "--size", "1", "--trust")
    assert fleet.cli("start", "one", "--block", "--name", "limited").returncode == 75
    sign_in("b")
    assert fleet.ask("two") == "You said: two"
    sign_in("a")
    assert fleet.cli("start", "three", "--block").returncode == 75
    fleet.api.reset_quota("a")
    fleet.run("approve", "limited")
    answer(fleet, "limited")
    assert [request.profile for request in fleet.api.requests[:3]] == ["a", "b", "a"]


def test_a_throttle_is_retried_on_the_same_profile_in_paced_starts(fleet):
    fleet.scenario(rules({"fail": "throttle", "times": 3}, GO_ON))
    fleet.add_profiles("a", subscription=True)
    fleet.run("pool", "init", "--size", "3", "--profile", "a", "--env", "CLAUDE_CODE_MAX_RETRIES=0")
    with fleet.client() as client:
        jobs = [client.start(f"job {number}")["id"] for number in range(3)]
        assert all(client.wait(job)["response"] for job in jobs)
    assert served(fleet) == ["a"] * 3
    assert (profile(fleet, "a")["state"], profile(fleet, "a")["usage"]["five_hour"]["used_percent"]) == ("ready", None)
    starts = [event["time"] for event in fleet.json("events") if event["event"] == "processing"][-3:]
    assert all(later - earlier >= 0.4 for earlier, later in itertools.pairwise(starts))


def test_an_outage_moves_a_job_once_and_never_bounces_it(fleet):
    fleet.scenario(
        rules(
            {"history": "everywhere", "fail": "server_error"},
            {"prompt": "everywhere", "fail": "server_error"},
            {"profile": "a", "fail": "overloaded"},
            GO_ON,
        )
    )
    fleet.add_profiles("a", "b", "c")
    fleet.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    assert fleet.ask("here", "--profile", "a,b") == "finished on b after: here"
    done = fleet.cli("start", "everywhere", "--block", "--profile", "b,c")
    assert (done.returncode, "500" in done.stderr, done.stderr.count("moved")) == (1, True, 1)


def test_a_bad_request_fails_the_job_alone(fleet):
    fleet.scenario(rules({"prompt": "bad", "fail": "bad_request"}))
    fleet.add_profiles("a", "b")
    assert fleet.cli("start", "bad", "--block", "--profile", "a,b").returncode == 1
    fleet.ask("good", "--profile", "a,b")
    assert {request.profile for request in fleet.api.requests} == {"a"}


@pytest.mark.parametrize("failure", ["auth", "billing"])
def test_a_profile_is_out_until_it_is_mended_and_its_jobs_are_kept(fleet, failure):
    fleet.scenario(rules({"profile": "a", "fail": failure}, GO_ON))
    fleet.add_profiles("a", "b")
    fleet.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    assert fleet.ask("moves", "--profile", "a,b") == "finished on b after: moves"
    before = len(fleet.api.requests)
    kept = [fleet.run("start", f"kept {n}", "--profile", "a") for n in range(3)]
    done = fleet.cli("wait", kept[0])
    assert (done.returncode, "profile login a" in done.stderr, len(fleet.api.requests)) == (3, True, before)
    fleet.scenario({})
    fleet.run("approve", kept[0])
    assert [answer(fleet, job) for job in kept] == [f"You said: kept {n}" for n in range(3)]


def test_foreign_thinking_does_not_stop_a_moved_job(fleet):
    refusal = {"profile": "b", "times": 1, "fail": "bad_request", "message": "Invalid `signature` in `thinking` block"}
    fleet.scenario(rules({"profile": "a", "thinking": "hmm", "text": "from a"}, refusal))
    fleet.add_profiles("a")
    fleet.add_profiles("b", subscription=True)
    job = finished_job(fleet, "one", "--profile", "a")
    done = fleet.cli("followup", job, "two", "--profile", "b", "--block", "-v", "response")
    assert done.stdout == "You said: two\n"
    assert "thinking" in done.stderr


@pytest.mark.fake_only
def test_a_request_for_consent_to_switch_accounts_goes_to_the_user(fleet):
    fleet.scenario(rules(GO_ON, dialogs=["account_switch"]) | {"quota": {"a": {"requests": 0}}})
    fleet.add_profiles("a", "b", subscription=True)
    done = fleet.cli("start", "one", "--block", "--profile", "a,b")
    assert (done.returncode, served(fleet)) == (3, [])
    fleet.run("approve", done.stderr[:8])
    assert answer(fleet, done.stderr[:8]) == "finished on b after: one"


@pytest.mark.fake_only
def test_workers_share_the_load_and_main_is_used_only_when_named(fleet):
    fleet.scenario(rules(HELD))
    fleet.add_profiles("boss", "a", "b", "unlisted")
    fleet.run("profile", "main", "boss")
    fleet.run("fleet", "set", "workers", "boss,a,b")
    jobs = [start_held(fleet, f"hold {n}") for n in range(4)]
    assert Counter(fleet.job(job)["profile"] for job in jobs) == {"a": 2, "b": 2}
    assert "headroom" in fleet.job(jobs[0])["why"]
    fleet.api.open_gate("hold 1")
    answer(fleet, jobs[1])
    follow_up(fleet, jobs[1], "stays")
    assert fleet.api.requests[-1].profile == fleet.api.requests[1].profile
    fleet.ask("named", "--profile", "boss")
    assert fleet.api.requests[-1].profile == "boss"


def test_a_profile_at_max_usage_is_skipped_and_the_choice_says_so(fleet):
    fleet.scenario({"quota": {"a": {"requests": 100, "used": 94}}})
    fleet.add_profiles("a", "b", subscription=True)
    fleet.json("start", "reads the usage", "--block", "--profile", "a")
    [job] = fleet.json("start", "next", "--block", "--profile", "a,b")
    assert (job["profile"], "a skipped: 95% used" in job["why"]) == ("b", True)


@pytest.mark.fake_only
def test_a_profiles_cap_holds_its_jobs_back_and_no_others(fleet):
    fleet.scenario(rules(HELD))
    fleet.add_profiles("a", "b")
    fleet.run("profile", "set", "a", "--max-jobs", "1")
    start_held(fleet, "hold", "--profile", "a")
    second = fleet.run("start", "second", "--profile", "a")
    assert fleet.ask("third", "--profile", "b") == "You said: third"
    assert fleet.job(second)["state"] == "queued"
    fleet.api.open_gate("hold")
    assert answer(fleet, second) == "You said: second"


@pytest.mark.fake_only
def test_rules_bind_tags_directories_and_children_on_hand_over_too(fleet):
    child = bash(
        "^parent",
        "sub-claude start child --profile b 2>&1; cd /; sub-claude start child --block -v response 2>/dev/null",
    )
    fleet.scenario(rules(child) | {"quota": {"a": {"requests": 3}}})
    fleet.add_profiles("a", "b")
    with (fleet.home / ".sub-claude" / "config.toml").open("a") as config:
        config.write(f'\n[[fleet.rules]]\ndirectory = "{fleet.project}"\nprofiles = ["a"]\n')
        config.write('[[fleet.rules]]\ntag = "cheap"\nprofiles = ["b"]\n')
    (fleet.project / ".sub-claude").mkdir()
    (fleet.project / ".sub-claude" / "config.toml").write_text('[fleet]\nworkers = ["b"]\nrules = []\n')
    for refused in (["--profile", "b"], ["--tag", "cheap"]):
        done = fleet.cli("start", "x", *refused)
        assert (done.returncode, "is bound to" in done.stderr) == (2, True)
    assert fleet.ask("parent", "--allowed-tools", "Bash").endswith("You said: child")
    assert fleet.cli("start", "x", "--block", "--profile", "a,b").returncode == 75
    assert {request.profile for request in fleet.api.requests} == {"a"}
    fleet.ask("elsewhere", "--tag", "cheap", cwd=fleet.root)
    assert fleet.api.requests[-1].profile == "b"


@pytest.mark.real_only
def test_a_limit_met_on_the_fake_does_not_rest_the_real_profile(fleet):
    fleet.scenario(rules({"prompt": "on the fake", "fail": "usage_limit"}))
    fleet.add_profiles("a", subscription=True)
    assert fleet.cli("start", "on the fake", "--block", "--profile", "a", SUB_CLAUDE_BIN="fake-claude").returncode == 75
    assert fleet.ask("really", "--profile", "a") == "You said: really"


def test_a_turn_typed_by_hand_moves_too_with_the_jobs_environment(fleet):
    fleet.scenario(rules({"prompt": "typed", "fail": "usage_limit"}, bash("Continue the task", "echo $MARK")))
    fleet.add_profiles("a", "b", subscription=True)
    job = finished_job(fleet, "one", "--profile", "a,b", "--allowed-tools", "Bash", MARK="kept")
    fleet.run("input", job, "typed")
    assert (answer(fleet, job), fleet.job(job)["profile"]) == ("ran: kept", "b")


def test_a_limit_met_by_background_work_does_not_trap_the_followup(fleet):
    serve = bash("serve", "while [ ! -e quit ]; do sleep 0.05; done", then="serving", run_in_background=True)
    fleet.scenario(rules(serve, GO_ON) | {"quota": {"a": {"requests": 2}}})
    fleet.add_profiles("a", "b", subscription=True)
    job = finished_job(fleet, "serve", "--profile", "a,b", "--allowed-tools", "Bash")
    (fleet.project / "quit").touch()
    fleet.api.wait_for(lambda request: request.status == 429, timeout=45)
    # It goes straight to b if a's usage is known by then, and else meets the limit first.
    assert follow_up(fleet, job, "next").startswith(("You said: next", "finished on b"))
    assert (fleet.api.requests[-1].profile, fleet.api.requests[-1].history[0]) == ("b", "serve")


@pytest.mark.fake_only
def test_a_stop_that_comes_just_after_a_limit_holds(fleet):
    fleet.scenario(rules({"fail": "usage_limit"}, transcript_lag=2))
    job = fleet.run("start", "work")
    fleet.wait_until(lambda: "429" in fleet.run("capture", job))
    fleet.run("stop", job)
    assert fleet.job(job)["state"] == "stopped"


@pytest.mark.fake_only
def test_a_followup_that_is_blocked_on_sign_in_can_be_denied_while_it_keeps_a_slot(fleet):
    fleet.scenario(rules({"prompt": "bad", "fail": "billing"}))
    fleet.add_profiles("a")
    job = finished_job(fleet, "fine", "--profile", "a")
    fleet.run("pin", job)
    assert fleet.cli("start", "bad", "--block", "--profile", "a").returncode == 3
    assert fleet.cli("followup", job, "more", "--block").returncode == 3
    fleet.run("deny", job)
    assert fleet.job(job)["state"] == "error"


@pytest.mark.fake_only
def test_a_profile_whose_key_this_caller_lacks_is_passed_over(fleet):
    fleet.run("profile", "add", "a", "--api", "--base-url", fleet.api.url, "--key-env", "KEY_OF_A")
    fleet.add_profiles("b")
    done = fleet.cli("start", "x", "--block", "--profile", "a,b")
    assert (done.returncode, "KEY_OF_A" in done.stderr) == (0, True)
    fleet.ask("y", "--profile", "a,b", KEY_OF_A="fake-key-a")
    assert served(fleet) == ["b", "a"]
    assert fleet.cli("start", "z", "--block", "--profile", "a").returncode == 1


@pytest.mark.fake_only
def test_a_jobs_own_tag_does_not_free_it_from_the_rule_of_its_pools(fleet):
    fleet.add_profiles("a", "b")
    fleet.run("fleet", "set", "rule", "a", "--tag", "private")
    fleet.run("pool", "init", "--size", "1", "--tag", "private")
    assert "tag private is bound to a" in fleet.cli("start", "x", "--tag", "urgent", "--profile", "b").stderr
    assert fleet.json("start", "x", "--tag", "urgent")[0]["tags"] == ["private", "urgent"]


@pytest.mark.fake_only
def test_map_leaves_no_line_to_spend_the_next_window(fleet):
    fleet.add_profiles("a", subscription=True)
    fleet.scenario({"quota": {"a": {"requests": 1, "resets_in": 7200}}})
    fleet.run("fleet", "set", "max-usage", "100")
    done = fleet.cli("map", "--profile", "a", "--jobs", "1", stdin="one\ntwo\nthree\n")
    assert (done.returncode, done.stdout, done.stderr.count("resets at")) == (1, "You said: one\n\n\n", 2)
    assert {job["state"] for job in fleet.json("list")[1:]} <= {"stopped", "cancelled"}
