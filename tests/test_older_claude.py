"""Where an older supported Claude Code differs in a way that could change a result."""

import pytest

from helpers import finished_job, follow_up, prompts_seen, rules, user_settings

pytestmark = pytest.mark.real_only


@pytest.fixture
def fleet_claude(install_claude):
    return install_claude("2.1.299")


def test_the_screen_has_each_answer_and_an_empty_reply_is_not_the_last_one_again(fleet):
    fleet.scenario(rules({"prompt": "nothing", "text": ""}))
    fleet.run("pool", "init", "--size", "1")
    for number in range(5):
        assert f"You said: job {number}" in fleet.run("start", f"job {number}", "--block", "--name", "last")
    assert follow_up(fleet, "last", "nothing") == ""


def test_prompts_with_invisible_characters_are_each_sent_once(fleet):
    job = finished_job(fleet, "zero\u200bwidth")
    assert follow_up(fleet, job, "plain") == "You said: plain"
    assert follow_up(fleet, job, "\u200b/clear") == "You said: \\/clear"
    assert prompts_seen(fleet) == ["zerowidth", "plain", "\\/clear"]


@pytest.mark.parametrize("source", ["environment", "settings"])
def test_hooks_stay_away_from_a_proxy(fleet, source):
    api = fleet.api.url.replace("127.0.0.1", "localhost")
    proxy = {"HTTP_PROXY": fleet.api.url, "no_proxy": "example.com localhost"}  # The fake API stands in for it.
    user_settings(fleet, env=proxy if source == "settings" else {})
    assert fleet.ask("hi", ANTHROPIC_BASE_URL=api, **proxy if source == "environment" else {}) == "You said: hi"
    assert [request.target for request in fleet.api.side_requests if "127.0.0.1" in request.target] == []
