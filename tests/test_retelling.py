"""What Claude Code has not saved of a conversation is told to it again, once."""

import itertools

import pytest

from helpers import HELD, bash, finished_job, follow_up, rules, transcript_of
from sub_claude.core.recap import CONTINUE


def lose_records_from(text, fleet, job):
    """As a kill does, since Claude Code writes its records a moment after it reports a turn's end."""
    paths = f"**/{fleet.job(job)['session_id']}.jsonl"
    fleet.wait_until(lambda: any('"cost-state"' in path.read_text() for path in fleet.home.glob(paths)))
    (path,) = fleet.home.glob(paths)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(itertools.takewhile(lambda line: text not in line, lines)))


def test_a_turn_that_was_never_saved_is_retold_when_it_continues(fleet):
    fleet.scenario(rules(bash("^task", "echo TOOL-OUTPUT")) | {"quota": {"a": {"requests": 2}}})
    fleet.add_profiles("a", subscription=True)
    job = finished_job(fleet, "one", "--profile", "a", "--allowed-tools", "Bash")
    assert fleet.cli("followup", job, "task two", "--block").returncode == 75
    lose_records_from("task two", fleet, job)
    fleet.api.reset_quota("a")
    fleet.run("approve", job)
    fleet.run("wait", job)
    last = fleet.api.requests[-1]
    assert last.history == ["one"]
    assert "<earlier-conversation>\nUser: task two\n" in last.prompt
    assert ("Result: TOOL-OUTPUT" in last.prompt, last.prompt.endswith(CONTINUE)) == (True, True)
    assert "the rest was retold" in fleet.job(job)["notes"][-1]


def test_an_answer_that_was_never_saved_is_retold_once(fleet):
    fleet.scenario(rules({"prompt": "^two", "text": "THE-ANSWER"}))
    job = finished_job(fleet, "one")
    follow_up(fleet, job, "two")
    fleet.run("offload", job)
    lose_records_from("THE-ANSWER", fleet, job)
    follow_up(fleet, job, "three")
    assert fleet.api.requests[-1].prompt.endswith("\nUser: two\n\nYou: THE-ANSWER\n</earlier-conversation>\n\nthree")
    fleet.run("offload", job)
    follow_up(fleet, job, "four")
    assert (fleet.api.requests[-1].history[0], fleet.api.requests[-1].prompt) == ("one", "four")


def test_an_unsaved_answer_is_retold_with_the_turn_that_was_cut_off_after_it(fleet):
    fleet.scenario(rules({"prompt": "^two", "text": "THE-ANSWER"}, HELD))
    job = finished_job(fleet, "one")
    follow_up(fleet, job, "two")
    fleet.run("followup", job, "hold")
    fleet.wait_until(lambda: fleet.api.requests[-1].prompt == "hold")
    fleet.run("stop", job)
    fleet.run("offload", job)
    lose_records_from("THE-ANSWER", fleet, job)
    fleet.scenario({})
    follow_up(fleet, job, "three")
    assert "<earlier-conversation>\nUser: two\n\nYou: THE-ANSWER\n\nUser: hold\n" in fleet.api.requests[-1].prompt


def test_several_unsaved_answers_are_retold_and_again_if_the_retelling_is_lost_too(fleet):
    fleet.scenario(rules({"text": "OK"}))
    job = finished_job(fleet, "one")
    follow_up(fleet, job, "SECOND")
    follow_up(fleet, job, "three")
    told = "User: SECOND\n\nYou: OK\n\nUser: three\n\nYou: OK"
    for prompt in ("four", "five"):
        fleet.run("offload", job)
        lose_records_from("SECOND", fleet, job)
        follow_up(fleet, job, prompt)
        last = fleet.api.requests[-1]
        assert last.history == ["one"]
        assert last.prompt.endswith(f"<earlier-conversation>\n{told}\n</earlier-conversation>\n\n{prompt}")
        told += f"\n\nUser: {prompt}\n\nYou: OK"


@pytest.mark.parametrize("first_lost", ["FIRST", "SECOND"])
def test_a_command_does_not_take_the_place_of_a_retelling(fleet, first_lost):
    job = finished_job(fleet, "FIRST")
    follow_up(fleet, job, "SECOND")
    fleet.run("offload", job)
    lose_records_from(first_lost, fleet, job)
    follow_up(fleet, job, "/context", "--slash")
    follow_up(fleet, job, "three")
    assert f"<earlier-conversation>\nUser: {first_lost}\n" in fleet.api.requests[-1].prompt


@pytest.mark.parametrize("first_lost", ["FIRST", "SECOND"])
def test_a_retelling_that_is_stopped_before_any_reply_is_told_again(fleet, first_lost):
    fleet.scenario(rules({"prompt": "hold$", "gate": "never"}))
    job = finished_job(fleet, "FIRST")
    follow_up(fleet, job, "SECOND")
    fleet.run("offload", job)
    lose_records_from(first_lost, fleet, job)
    fleet.run("followup", job, "hold")
    fleet.api.wait_for(lambda request: request.prompt.endswith("hold"), timeout=45)
    fleet.run("stop", job)
    follow_up(fleet, job, "three")
    assert f"<earlier-conversation>\nUser: {first_lost}\n" in fleet.api.requests[-1].prompt
    assert follow_up(fleet, job, "four") == "You said: four"


@pytest.mark.parametrize("lost", ["two", "three"], ids=["a gap", "the end"])
def test_a_turn_that_a_full_disk_kept_out_of_a_closed_transcript_is_retold_once(fleet, lost):
    fleet.scenario(rules({"prompt": f"^{lost}", "text": "THE-ANSWER"}))
    job = finished_job(fleet, "one")
    follow_up(fleet, job, "two")
    follow_up(fleet, job, "three")
    fleet.run("offload", job)
    lines = (path := transcript_of(fleet, job)).read_text().splitlines(keepends=True)
    first = next(at for at, line in enumerate(lines) if "THE-ANSWER" in line)
    last = next(at for at, line in enumerate(lines) if at > first and "turn_duration" in line)
    path.write_text("".join(lines[:first] + lines[last + 1 :]))
    follow_up(fleet, job, "four")
    told = fleet.api.requests[-1].prompt
    assert ("You: THE-ANSWER" in told, "User: one" in told) == (True, lost == "two")
    fleet.run("offload", job)
    assert follow_up(fleet, job, "five") == "You said: five"


@pytest.mark.real_only
def test_half_an_emoji_in_a_transcript_is_no_gap(fleet):
    job = finished_job(fleet, "one HALF")
    fleet.run("offload", job)
    (path := transcript_of(fleet, job)).write_text(path.read_text().replace("HALF", r"\ud83d"))
    assert follow_up(fleet, job, "two") == "You said: two"
