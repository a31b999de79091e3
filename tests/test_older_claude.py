"""Where an older supported Claude Code differs in a way that could change a result."""

import pytest

from helpers import follow_up, rules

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
