"""The parsers that we wrote take any input. FUZZ_EXAMPLES makes a long, unseeded run of it."""

import base64
import json
import os
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sub_claude import wire
from sub_claude.claude import chrome, delivery, transcript
from sub_claude.claude.status import Status, parse_status
from sub_claude.cli.commands import ALIASES, COMMANDS, EVERYWHERE
from sub_claude.cli.parser import parse
from sub_claude.core.job import Prompt
from sub_claude.errors import SubClaudeError
from sub_claude.terminal.screen import Screen

LONG_RUN = int(os.environ.get("FUZZ_EXAMPLES", "0"))
fuzz = settings(
    max_examples=LONG_RUN or 200,
    derandomize=not LONG_RUN,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=30).map("".join)


def json_with(*words):
    word = st.sampled_from(words) | st.text(max_size=5)
    leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | word
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(word, inner, max_size=4), max_leaves=12
    )


@fuzz
@given(
    noise=made_of("\x1b]", "7501;", "state=", "msg=", ":", "=", "\x07", "\x1b\\", "QQ"),
    message=st.text(max_size=50),
    cut=st.integers(0, 300),
)
def test_a_status_report_is_found_after_any_noise_and_across_any_split(noise, message, cut):
    seen = []
    screen = Screen(80, 24, lambda body: seen.append(parse_status(body)))
    output = (
        f"{noise}\x18\x1b]7501;state=blocked:kind=auth:msg={base64.b64encode(message.encode()).decode()}\x07".encode()
    )
    screen.feed(output[:cut])
    screen.feed(output[cut:])
    screen.close()
    assert seen[-1] == Status("blocked", "auth", message)


RECORD = json_with(
    "type", "assistant", "cost-state", "message", "usage", "id", "content", "input_tokens", "totalCostUSD"
)


@fuzz
@given(
    junk=st.lists(st.binary(max_size=20) | RECORD.map(lambda value: json.dumps([value]).encode()[1:-1]), max_size=8),
    cut=st.integers(0, 600),
)
def test_tokens_are_counted_once_whatever_surrounds_them_and_wherever_a_write_stops(tmp_path, junk, cut):
    record = json.dumps({"type": "assistant", "message": {"id": "real", "usage": {"output_tokens": 7}}}).encode()
    content, path = b"\n".join([*junk, record, record, b""]), tmp_path / "session.jsonl"
    path.write_bytes(content[:cut])
    first = transcript.read_usage(str(path), {})
    path.write_bytes(content)
    second = transcript.read_usage(str(path), first.counted)
    assert first.added.output_tokens + second.added.output_tokens == 7
    assert transcript.find_error(str(path), 0) is None


@pytest.mark.fake_only
def test_the_daemon_answers_any_frame_without_meeting_a_bug(fleet):
    reads = [
        "status",
        "result",
        "capture",
        "wait",
        "list",
        "events",
        "stop",
        "cancel",
        "clean",
        "respond",
        "key",
        "pin",
    ]
    fields = st.dictionaries(
        st.sampled_from(["job", "turn", "scope", "verbosity", "after", "verdict", "keys", "seconds", "prompt"]),
        json_with("known", "all", "raw", "approve", "\ud800", "\0", "text"),
        max_size=3,
    )
    fleet.ask("hello", "--name", "known")
    with fleet.client() as client:
        connection = client.connect()

        @fuzz
        @given(
            op=st.sampled_from([*reads, "nonsense"]),
            fields=fields,
            damage=st.none() | st.tuples(st.sampled_from(["version", "op", "from", "fields"]), json_with("cwd", "env")),
        )
        def send(op, fields, damage):
            frame = {"version": wire.VERSION, "op": op, "from": client.origin(), "fields": fields}
            if damage and damage[0] != "version":
                frame[damage[0]] = damage[1]
            connection.send(frame)
            while not {"result", "error"} & (reply := connection.receive()).keys():
                pass
            assert reply.get("error", {}).get("code") != "internal", reply

        try:
            send()
        finally:
            connection.close()


@fuzz
@given(
    st.lists(
        st.sampled_from([*" ".join(COMMANDS).split(), "-v", "--json", "--", "-", "--size=", "--env", "-C"])
        | st.text(max_size=4),
        max_size=6,
    )
)
def test_a_command_line_is_understood_or_refused(argv):
    try:
        name, _ = parse(argv, COMMANDS, ALIASES, EVERYWHERE)
    except SubClaudeError as error:
        assert error.code == "usage"
    else:
        assert any(command.startswith(name) for command in COMMANDS)


@fuzz
@given(made_of("─" * 20, "\n", "❯ ", "  ", "1. ", "Yes", "esc to cancel", "!"))
def test_a_screen_is_never_both_an_input_box_and_a_dialog(screen):
    dialog = chrome.read_dialog(screen)
    assert dialog is None or chrome.input_box(screen) is None
    assert dialog is None or not dialog.options or 0 <= dialog.selected < len(dialog.options)
    assert chrome.last_lines(screen).count("\n") < 8


@fuzz
@given(made_of("/clear", "exit", "@secret", "@", '"', " ", "\n", "\u200b", "\ufeff", "\x1b", "。", "\\"))
def test_prepared_text_is_no_command_and_attaches_nothing(tmp_path, text):
    (tmp_path / "secret").touch()
    prepared = delivery.prepare(Prompt(text), {str(tmp_path)}, "/nowhere")
    assert delivery.is_receipt_for(text, prepared)
    as_claude_reads_it = re.sub("[\u200b\ufeff\x1b]", "", prepared).strip()
    assert not re.match(r"/clear(\s|$)|exit$", as_claude_reads_it)
    assert not re.search(r'(^|[\s。])@(secret(\s|$)|"secret")', as_claude_reads_it)
