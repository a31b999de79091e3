"""Each case holds on the fake, and the real Claude Code leaves the same trace."""

import functools

import pytest

from fake_claude import real_claude
from fake_claude.contract.cases import CASES
from fake_claude.contract.stage import FAKE, same, turn
from fake_claude.contract.trace import differences, play

VERSIONS = [real_claude.PINNED, "2.1.299"]


@functools.cache
def fake_trace(name, version):
    return play(CASES[name], FAKE, version)


@pytest.mark.parametrize("binary", ["fake", pytest.param("real", marks=pytest.mark.real)])
@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", CASES)
def test_case(name, version, binary, install_claude):
    if binary == "fake":
        assert any(fake_trace(name, version).values())
    else:
        real = play(CASES[name], install_claude(version), version)
        found = differences(fake_trace(name, version), real)
        assert not found, "\n".join(found)


def test_a_drift_is_noticed_in_every_aspect():
    def case(prompt):
        def run(stage):
            tui = stage.launch()
            turn(tui, prompt)
            stage.notes.append(prompt)
            if prompt == "two":
                turn(tui, "more")

        return run

    one = play(case("one"), FAKE, real_claude.PINNED)
    assert differences(one, play(case("one"), FAKE, real_claude.PINNED)) == []
    found = differences(one, play(case("two"), FAKE, real_claude.PINNED))
    assert [line.removeprefix("--- real ") for line in found if line.startswith("--- ")] == list(one)


def test_a_broken_promise_fails_the_case():
    with pytest.raises(AssertionError, match="expected 'other'"):
        play(lambda stage: same(stage.run("-p", "hi").stdout, "other"), FAKE, real_claude.PINNED)
