"""The recordings of the real TUI replay, and the fake plays the same scenes with the same status reports."""

import base64
import json
import re
from pathlib import Path

import pyghostty
import pytest

from fake_claude.contract.stage import FAKE
from fake_claude.terminal_recording import SCENES, perform, read_events

FIXTURES = Path(__file__).parents[2] / "fixtures"


def output(events):
    return "".join(text for _, kind, text in events if kind == "o")


def reports(events):
    found = re.findall(r"\x1b\]7501;(state=[^\x07\x1b]*)", output(events))
    decoded = (re.sub(r"(?<=msg=)[^:]*", lambda text: base64.b64decode(text[0]).decode(), report) for report in found)
    return [re.sub(r"resets [^(]*", "", report) for report in decoded if report != "state=clear"]


@pytest.mark.parametrize("name", SCENES)
def test_recording_replays_and_states_its_origin(name):
    path = FIXTURES / "terminal" / f"{name}.cast"
    header, events = json.loads(path.read_bytes().splitlines()[0]), read_events(path)
    assert "synthetic" in header["title"]
    assert "/tmp/" not in output(events)
    terminal, marked = pyghostty.Terminal(header["width"], header["height"]), 0
    for _, kind, text in events:
        if kind == "o":
            terminal.feed(text.encode())
        else:
            assert text in terminal.text().replace("\xa0", " ")
            marked += 1
    assert marked


@pytest.mark.parametrize("name", SCENES)
def test_the_fake_plays_the_scene_alike(name):
    real, fake = read_events(FIXTURES / "terminal" / f"{name}.cast"), perform(name, FAKE, FIXTURES)
    assert reports(fake) == reports(real) != []
    assert [text for _, kind, text in fake if kind == "m"] == [text for _, kind, text in real if kind == "m"]
