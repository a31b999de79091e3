"""Which step answers a request, and what quotas and gates do."""

import subprocess
import sys

import pytest

from fake_claude.engine import Engine
from fake_claude.scenario import ScenarioError, load_scenario

UNIFIED = "anthropic-ratelimit-unified"


def engine_with(*rules, **scenario):
    return Engine(load_scenario({"rule": list(rules), **scenario}))


def ask(engine, *contents, profile="default", model="opus"):
    """`contents` are those of alternating user and assistant messages."""
    messages = [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]
    return engine.respond({"model": model, "messages": messages, "stream": True}, f"fake-key-{profile}")


def said(reply):
    return "|".join(block["text"] for block in reply.body["content"])


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


def result(text):
    return [{"type": "tool_result", "tool_use_id": "id", "content": text}]


def test_an_unmatched_prompt_is_echoed_or_refused():
    assert said(ask(engine_with(), "hi")) == "You said: hi"
    assert len(said(ask(engine_with(), "x" * 100_000))) < 300
    refusal = ask(engine_with(strict=True), "hi there")
    assert refusal.status == 400
    assert "'hi there'" in refusal.error_message


def test_the_first_rule_whose_conditions_all_hold_wins():
    engine = engine_with(
        {"prompt": "go", "profile": "a", "text": "profile"},
        {"prompt": "go", "model": "haiku", "text": "model"},
        {"history": "secret", "text": "history"},
        {"turn": 2, "text": "turn"},
        {"text": "rest"},
    )
    assert said(ask(engine, "go", profile="a", model="haiku")) == "profile"
    assert said(ask(engine, "go", model="haiku")) == "model"
    assert said(ask(engine, "secret", "ok", "go")) == "history"
    assert said(ask(engine, "plain", "ok", "secret")) == "turn"
    assert said(ask(engine, "stop", profile="a")) == "rest"


def test_the_prompt_is_what_the_user_typed():
    engine = engine_with({"text": "{turn}:{history}:{prompt}"})
    typed = "  keep <system-reminder>this</system-reminder>\n"
    content = blocks(
        "<system-reminder>\ncontext\n</system-reminder>\n",
        "<command-name>/clear</command-name>\n  <command-message>clear</command-message>\n",
        "<local-command-stdout></local-command-stdout>\n",
        "unanswered\n",
        "[Request interrupted by user]\n",
        typed,
    )
    assert said(ask(engine, content)) == f"2:unanswered:{typed}"


def test_steps_follow_the_conversation_and_the_last_repeats():
    steps = [{"tool": "Bash", "input": {"command": "echo {1} ${HOME}"}}, {"text": ["got", "{tool_result}"]}]
    engine = engine_with({"prompt": r"run (\S+)", "steps": steps})
    call = ask(engine, "run {turn}").body["content"]
    assert call[0]["input"] == {"command": "echo {turn} ${HOME}"}
    assert said(ask(engine, "run x", call, result(blocks("out")))) == "got|out"
    assert said(ask(engine, "run x", call, result("out"), "got", "Stop hook feedback:\nmore")) == "got|out"
    assert ask(engine, "run x", call, result("out"), "got", "run y").body["stop_reason"] == "tool_use"


def test_a_turn_stays_with_the_rule_whose_times_it_used_up():
    engine = engine_with({"times": 1, "steps": [{"tool": "Bash"}, {"text": "first"}]}, {"text": "later"})
    call = ask(engine, "go").body["content"]
    assert said(ask(engine, "go")) == "later"
    assert said(ask(engine, "go", call, result(""))) == "first"


def test_a_question_is_a_call_of_the_question_tool():
    [call] = ask(engine_with({"question": {"text": "Which?", "options": ["Red", "Blue"]}}), "go").body["content"]
    [question] = call["input"]["questions"]
    assert (call["name"], question["question"]) == ("AskUserQuestion", "Which?")
    assert [option["label"] for option in question["options"]] == ["Red", "Blue"]


def test_a_quota_runs_down_and_resets_on_time():
    now = 1000
    engine = Engine(load_scenario({"quota": {"a": {"requests": 2, "resets_in": 60}}}), clock=lambda: now)
    assert [ask(engine, "go", profile="a").headers[f"{UNIFIED}-5h-utilization"] for _ in range(2)] == ["0.5", "1.0"]
    now = 1059
    limit = ask(engine, "go", profile="a")
    assert (limit.status, limit.headers["retry-after"], limit.headers[f"{UNIFIED}-reset"]) == (429, "1", "1060")
    assert limit.headers[f"{UNIFIED}-status"] == "rejected"
    assert ask(engine, "go", profile="b").status == 200
    now = 1060
    assert [ask(engine, "go", profile="a").status for _ in range(3)] == [200, 200, 429]


def test_a_quota_for_one_model_leaves_the_others():
    quotas = [{"requests": 10}, {"requests": 1, "window": "seven_day_opus", "model": "opus"}]
    engine = engine_with(quota={"a": quotas})
    assert ask(engine, "go", profile="a").status == 200
    assert ask(engine, "go", profile="a").headers[f"{UNIFIED}-representative-claim"] == "seven_day_opus"
    assert ask(engine, "go", profile="a").status == 429
    assert ask(engine, "go", profile="a", model="haiku").headers[f"{UNIFIED}-5h-utilization"] == "0.2"


def test_failures_use_no_quota():
    engine = engine_with({"times": 2, "fail": "overloaded"}, quota={"a": {"requests": 1}})
    assert [ask(engine, "go", profile="a").status for _ in range(4)] == [529, 529, 200, 429]


def test_a_quota_of_nothing_ends_at_its_reset():
    engine = engine_with()
    engine.set_quota("a", requests=0)
    assert ask(engine, "go", profile="a").status == 429
    engine.reset_quota("a")
    assert [ask(engine, "go", profile="a").status for _ in range(2)] == [200, 200]
    with pytest.raises(ScenarioError, match="request"):
        engine.set_quota("a", request=1)


def test_processes_share_quotas_and_gates_through_the_state_file(tmp_path):
    state = tmp_path / "state.json"
    engine = Engine(load_scenario(None), state)
    engine.set_quota("a", requests=150)
    engine.open_gate("go")
    code = """
import sys
from fake_claude.engine import Engine, Scenario
engine = Engine(Scenario(), sys.argv[1])
body = {"messages": [{"role": "user", "content": "hi"}]}
assert engine.gate_is_open("go") and not engine.gate_is_open("other")
print(sum(engine.respond(body, "fake-key-a").status == 200 for _ in range(100)))
"""
    workers = [subprocess.Popen([sys.executable, "-c", code, state], stdout=subprocess.PIPE) for _ in range(3)]
    assert sum(int(worker.communicate()[0]) for worker in workers) == 150
    engine.close_gate("go")
    assert not engine.gate_is_open("go")


@pytest.mark.parametrize("body", [{}, {"messages": "hi"}, {"messages": [{"role": "user", "content": [1]}]}])
def test_a_malformed_request_is_a_400(body):
    assert engine_with().respond(body, "").status == 400
