"""Recording keeps secrets out, and replay finds the right reply in a changed world."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
import vcr

from fake_claude import CassetteError, FakeApi, ScenarioError, cassette_path

KEY = "canary-key-0123456789"
ACCOUNT = "0a1b2c3d-1111-2222-3333-444455556666"
ORGANIZATION = "9f8e7d6c-1111-2222-3333-444455556666"


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "tape.yaml"


@pytest.fixture(scope="module")
def ask():
    with httpx.Client(trust_env=False, timeout=20) as http:

        def ask(api, *contents, key="fake-key-default", headers=None, **body):
            messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(contents)]
            body = {"model": "m", "messages": messages, **body}
            return http.post(f"{api.url}/v1/messages", json=body, headers={"x-api-key": key, **(headers or {})})

        yield ask


@contextmanager
def recording(tape, *rules):
    with FakeApi({"rule": list(rules)}) as upstream, FakeApi(cassette=tape, record=upstream.url) as api:
        yield api


def said(response):
    return response.raise_for_status().json()["content"][0]["text"]


@contextmanager
def gateway(status, headers, content):
    """An upstream that says what no scenario would."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.timeout = 20
        thread = threading.Thread(target=server.handle_request)
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}"
        thread.join()


def test_keys_cookies_and_account_ids_stay_out(tape, ask):
    headers = {"set-cookie": "id=cookie-from-server", "anthropic-organization-id": ORGANIZATION, "retry-after": "9"}
    error = json.dumps({"error": {"message": f"Limit for {ORGANIZATION} with {KEY}"}})
    with gateway(429, headers, error) as url, FakeApi(cassette=tape, record=url) as api:
        live = ask(
            api,
            f"<system-reminder>user@example.com</system-reminder>env: {KEY} sk-ant-api03-another_key {ACCOUNT}",
            key=KEY,
            headers={"cookie": "id=cookie-from-client", "x-gateway": "custom-secret"},
            metadata={"user_id": json.dumps({"account_uuid": ACCOUNT})},
            system="private instructions",
        )
    assert ORGANIZATION in live.text
    secrets = [KEY, ACCOUNT, ORGANIZATION, "cookie-from", "custom-secret", "another_key", "example.com", "private"]
    assert [secret for secret in secrets if secret in tape.read_text()] == []
    with FakeApi(cassette=tape) as api:
        replayed = ask(api, "env: REMOVED REMOVED REMOVED")
    assert (replayed.status_code, replayed.headers["retry-after"]) == (429, "9")


def test_a_key_that_is_split_over_events_is_removed_too(tape, ask):
    deltas = [{"type": "text_delta", "text": piece} for piece in (f"It is {KEY[:9]}", KEY[9:])]
    events = [
        {"type": "message_start", "message": {"stop_reason": None, "usage": {}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "message_stop"},
    ]
    stream = "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events)
    with gateway(200, {"content-type": "text/event-stream"}, stream) as url, FakeApi(cassette=tape, record=url) as api:
        ask(api, "go", key=KEY, stream=True)
    assert KEY[9:] not in tape.read_text()
    with FakeApi(cassette=tape) as api:
        assert said(ask(api, "go")) == "It is REMOVED"


@pytest.mark.parametrize(
    "headers", [{"authorization": "Bearer sk-ant-oat01-fake-a"}, {"anthropic-beta": "other,oauth-2025-04-20"}]
)
def test_a_subscription_token_is_neither_forwarded_nor_recorded(tape, ask, headers):
    with FakeApi() as upstream, FakeApi(cassette=tape, record=upstream.url) as api:
        assert "subscription" in ask(api, "go", headers=headers).json()["error"]["message"]
    assert upstream.requests == []
    assert not tape.exists()


def test_recording_overwrites_nothing_and_shows_its_log_to_nobody(tape, ask):
    with recording(tape) as api:
        ask(api, "go")
        assert httpx.get(f"{api.url}/_fake/requests", trust_env=False).status_code == 404
    recorded = tape.read_text()
    with pytest.raises(CassetteError, match=r"tape\.yaml: File exists"), recording(tape):
        pass
    assert tape.read_text() == recorded


def test_an_unreachable_upstream_is_a_502(tape, ask):
    with FakeApi() as gone:
        pass
    with FakeApi(cassette=tape, record=gone.url) as api:
        assert ask(api, "go").status_code == 502


def test_vcrpy_reads_the_cassette_while_it_is_still_being_written(tape, ask):
    with recording(tape) as api:
        ask(api, "one", stream=True)
        ask(api, "two")
        assert len(vcr.cassette.Cassette.load(path=tape)) == 2


def test_concurrent_conversations_replay_in_any_order(tape, ask):
    def converse(api, name):
        first = said(ask(api, f"I am {name}"))
        return said(ask(api, f"I am {name}", first, "Who am I?"))

    names = [f"job {number}" for number in range(12)]
    with recording(tape, {"turn": 2, "text": "{history}"}) as api, ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda name: converse(api, name), names))) == 12
    names = names[::-1] * 2
    with FakeApi(cassette=tape) as api, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: converse(api, name), names)) == [f"I am {name}" for name in names]


def test_conversations_with_the_same_prompts_keep_to_their_own_answers(tape, ask):
    rules = [{"times": 1, "text": text} for text in ("heads", "tails", "it was heads", "it was tails")]
    with recording(tape, *rules) as api:
        for answer in [said(ask(api, "toss")) for _ in range(2)]:
            ask(api, "toss", answer, "well?")
    with FakeApi(cassette=tape) as api:
        assert [said(ask(api, "toss")) for _ in range(2)] == ["heads", "tails"]
        assert said(ask(api, "toss", "tails", "well?")) == "it was tails"


def test_each_session_meets_the_recorded_failures(ask):
    with FakeApi(cassette="overload") as api:
        replies = [ask(api, "Say hello", headers={"x-claude-code-session-id": session}) for session in "abab"]
    assert [reply.status_code for reply in replies] == [529, 529, 200, 200]


def test_changed_paths_dates_and_ids_match_and_carry_into_the_reply(tape, ask):
    rule = {"text": "{prompt}", "tool": "Write", "input": {"file_path": "/old/cwd/out.txt"}, "chunk_delay": 0.001}
    with recording(tape, rule) as api:
        for prompt in ("Fix /tmp/run-1/x.py of 2026-01-02 at 3f2a9c1", "Fix /tmp/run-1/y.py of 2026-01-02 at 3f2a9c1"):
            ask(api, prompt, system="Primary working directory: /old/cwd", stream=True)
    prompt = "Fix /var/other/run/y.py of 2030-11-12 at 99ab77c"
    with FakeApi(cassette=tape) as api:
        text, call = ask(api, prompt, system="Primary working directory: /new/place").json()["content"]
        assert "/old/cwd" not in ask(api, prompt, system="Primary working directory: /new/place", stream=True).text
        assert ask(api, prompt.replace("y.py", "z.py")).status_code == 400
    assert (text["text"], call["input"]) == (prompt, {"file_path": "/new/place/out.txt"})


def test_of_two_folders_the_more_similar_one_answers(tape, ask):
    with recording(tape, {"prompt": "alpha", "text": "first"}, {"text": "second"}) as api:
        ask(api, "Work in /tmp/1/alpha")
        ask(api, "Work in /tmp/1/beta")
    with FakeApi(cassette=tape) as api:
        assert [said(ask(api, f"Work in /tmp/2/{name}")) for name in ("beta", "alpha")] == ["second", "first"]


def test_reset_times_keep_their_distance(tape, ask):
    headers = {
        "date": "Thu, 01 Jan 2026 00:00:00 GMT",
        "anthropic-ratelimit-unified-reset": "1767229200",
        "anthropic-ratelimit-tokens-reset": "2026-01-01T01:00:00Z",
    }
    with gateway(429, headers, "{}") as url, FakeApi(cassette=tape, record=url) as api:
        ask(api, "go")
    with FakeApi(cassette=tape) as api:
        before, replayed, after = time.time(), ask(api, "go").headers, time.time()
    reset = int(replayed["anthropic-ratelimit-unified-reset"])
    assert before + 3599 <= reset <= after + 3601
    assert datetime.fromisoformat(replayed["anthropic-ratelimit-tokens-reset"]).timestamp() == reset


def test_a_cut_stream_is_recorded_and_replayed_as_cut(tape, ask):
    with recording(tape, {"fail": "cut"}) as api, pytest.raises(httpx.RemoteProtocolError):
        ask(api, "go", stream=True)
    with FakeApi(cassette=tape) as api, pytest.raises(httpx.RemoteProtocolError):
        ask(api, "go", stream=True)


@pytest.mark.parametrize(
    ("cassette", "contents", "difference"),
    [
        ("text", ["Say hullo"], "prompt 1 is 'Say hullo', and the nearest recorded one is 'Say hello'"),
        ("multi-turn", ["Remember the number 42", "ok", "Which?"], "prompt 2 is 'Which?'"),
        ("text", ["Say hello", "ok", "more"], "ends after prompt 1"),
        ("text", ["Say hello", "ok", "Stop hook feedback: again"], "request 2 of the turn"),
        ("failover", ["Run the task"], "recorded on the credential a, not b"),
    ],
)
def test_a_miss_says_what_differed(ask, cassette, contents, difference):
    with FakeApi(cassette=cassette) as api:
        assert ask(api, *contents, key="fake-key-b").status_code == 400
    assert difference in api.requests[0].error


@pytest.mark.parametrize("text", ["", "a: [", "- 1", "interactions: []", "interactions: [{request: {}}]", "\0"])
def test_a_bad_cassette_is_named(tape, text):
    tape.write_text(text)
    with pytest.raises(CassetteError, match=r"tape\.yaml"):
        FakeApi(cassette=tape)


def test_a_cassette_survives_a_windows_checkout(tape, ask):
    tape.write_text(cassette_path("text").read_text(), encoding="utf-8-sig", newline="\r\n")
    with FakeApi(cassette=tape) as api:
        assert said(ask(api, "Say hello")) == "Hello from the cassette."


def test_rules_beside_a_cassette_are_refused_and_not_ignored():
    with pytest.raises(ScenarioError, match="cassette"):
        FakeApi({"rule": [{"text": "x"}]}, "text")
