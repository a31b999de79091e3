"""fake-api as the official SDK and a shell script see it."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import anthropic
import httpx
import pytest
import yaml

from fake_claude import FakeApi

FAKE_API = Path(sys.executable).with_name("fake-api")


@pytest.fixture(autouse=True)
def no_account_or_proxy(monkeypatch):
    for name in list(os.environ):
        if name.startswith("ANTHROPIC_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@contextmanager
def serving(*rules, cassette=None, **scenario):
    with (
        FakeApi({"rule": list(rules), **scenario}, cassette) as api,
        anthropic.Anthropic(base_url=api.url, api_key="fake-key-a", max_retries=0, timeout=20) as client,
    ):
        yield api, client


def request(prompt="go"):
    return {"model": "claude-test", "max_tokens": 100, "messages": [{"role": "user", "content": prompt}]}


def streamed(client, **arguments):
    with client.messages.stream(**arguments or request()) as stream:
        return stream.get_final_message()


@pytest.mark.parametrize("call", [streamed, lambda client: client.messages.create(**request())])
def test_the_sdk_reads_every_kind_of_block(call):
    rule = {
        "thinking": "hm",
        "text": ["one 🦅", "two"],
        "tool": "Look",
        "input": {"at": ["{prompt}"]},
        "input_tokens": 7,
    }
    with serving(rule) as (api, client):
        message = call(client)
    thinking, one, two, tool = message.content
    assert (thinking.thinking, one.text, two.text, tool.input) == ("hm", "one 🦅", "two", {"at": ["go"]})
    assert thinking.signature
    assert (message.stop_reason, message.usage.input_tokens) == ("tool_use", 7)
    [logged] = api.requests
    assert (logged.prompt, logged.profile, logged.credential, logged.status) == ("go", "a", "fake-key-a", 200)
    assert logged.body["max_tokens"] == 100


def test_a_slow_stream_comes_word_by_word():
    with serving({"text": "a b  c", "chunk_delay": 0.001, "delay": 0.001}) as (_, client):
        for _ in range(2):
            with client.messages.stream(**request()) as stream:
                assert list(stream.text_stream) == ["a ", "b  ", "c"]


@pytest.mark.parametrize(
    ("failure", "status", "kind"),
    [
        ("usage_limit", 429, "rate_limit_error"),
        ("throttle", 429, "rate_limit_error"),
        ("overloaded", 529, "overloaded_error"),
        ("auth", 401, "authentication_error"),
        ("billing", 400, "invalid_request_error"),
        ("bad_request", 400, "invalid_request_error"),
        ("server_error", 500, "api_error"),
        ("crash", 500, "api_error"),
    ],
)
def test_failures_reach_the_sdk(failure, status, kind):
    with serving({"fail": failure, "message": "why"}) as (_, client), pytest.raises(anthropic.APIStatusError) as error:
        streamed(client)
    assert (error.value.status_code, error.value.body["error"]) == (status, {"type": kind, "message": "why"})
    assert ("retry-after" in error.value.response.headers) == (failure == "usage_limit")
    assert ("x-fake-claude-crash" in error.value.response.headers) == (failure == "crash")


def test_a_cut_stream_breaks_inside_its_last_block():
    lines = []
    with (
        serving({"text": ["one", "two"], "fail": "cut"}) as (api, _),
        httpx.stream("POST", f"{api.url}/v1/messages", json=request() | {"stream": True}) as response,
        pytest.raises(httpx.RemoteProtocolError),
    ):
        lines.extend(line for line in response.iter_lines() if line.startswith("event:"))
    assert lines.count("event: content_block_stop") == 1
    assert lines[-1] == "event: content_block_delta"


def test_a_hang_holds_only_its_own_request_and_ends_with_the_server():
    with ThreadPoolExecutor() as pool:
        with FakeApi({"rule": [{"prompt": "hang", "fail": "hang"}]}) as api:
            hung = pool.submit(httpx.post, f"{api.url}/v1/messages", json=request("hang"), timeout=20)
            api.wait_for(lambda entry: entry.prompt == "hang")
            assert httpx.post(f"{api.url}/v1/messages", json=request()).status_code == 200
            assert not hung.done()
        assert isinstance(hung.exception(), httpx.RemoteProtocolError)


def test_gates_release_replies_in_the_order_that_the_test_chooses():
    with ThreadPoolExecutor() as pool, serving({"gate": "{prompt}"}) as (api, client):
        first, second = (pool.submit(streamed, client, **request(prompt)) for prompt in ("first", "second"))
        api.wait_for(lambda entry: entry.prompt == "first")
        api.wait_for(lambda entry: entry.prompt == "second")
        api.open_gate("second")
        assert second.result().content[0].text == "You said: second"
        assert not first.done()
        api.open_gate("first")
        assert first.result().content[0].text == "You said: first"


def test_the_scenario_can_be_swapped_and_waiting_can_time_out():
    with serving({"text": "old"}) as (api, client):
        api.load({"rule": [{"text": "new"}]})
        assert streamed(client).content[0].text == "new"
        with pytest.raises(TimeoutError, match="'go'"):
            api.wait_for(lambda entry: entry.prompt == "other", timeout=0)


def test_side_requests_pass_in_strict_mode_and_are_logged_apart():
    with serving(strict=True) as (api, client):
        assert httpx.head(api.url).status_code == 200
        assert client.messages.count_tokens(model="m", messages=request("word " * 400)["messages"]).input_tokens > 400
        title = client.messages.create(**request(), system="You are naming a coding session so the user can")
        assert json.loads(title.content[0].text)["title"]
        client.messages.create(**request("quota") | {"max_tokens": 1})
    assert api.requests == []
    assert [entry.kind for entry in api.side_requests] == ["other", "count_tokens", "title", "probe"]


def test_bad_requests_leave_the_server_running():
    with serving() as (api, client):
        for content in (b"", b"{", b"[]", b"\xff", b"[" * 100_000):
            assert httpx.post(f"{api.url}/v1/messages", content=content).status_code == 400
        assert httpx.get(f"{api.url}/v1/nothing").status_code == 404
        for sent, status in [
            (b"nonsense\r\n\r\n", b"400"),
            (b"POST /v1/messages HTTP/1.1\r\nhost: x\r\ncontent-length: 99999999999\r\n\r\n", b"413"),
        ]:
            with socket.create_connection(("127.0.0.1", api.port), timeout=20) as raw:
                raw.sendall(sent)
                assert raw.recv(100).split()[1] == status
        assert streamed(client).content[0].text == "You said: go"


def test_the_command_serves_and_is_steered_over_http(tmp_path):
    scenario, log = tmp_path / "s.toml", tmp_path / "log.jsonl"
    scenario.write_text('[[rule]]\ngate = "g"\ntext = "through"')
    with subprocess.Popen(
        [FAKE_API, "--scenario", scenario, "--log", log], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            with httpx.Client(base_url=server.stdout.readline().strip(), headers={"x-api-key": "fake-key-a"}) as http:
                http.post("/_fake/gates/g").raise_for_status()
                http.post("/_fake/quota/a", json={"requests": 1}).raise_for_status()
                assert "through" in http.post("/v1/messages", json=request()).text
                http.post("/v1/messages", json=request())
                http.post("/_fake/quota/a/reset").raise_for_status()
                http.post("/v1/messages", json=request())
                assert "quota.requests" in http.post("/_fake/quota/a", json={"requests": -1}).text
                assert http.get("/_fake/nothing").status_code == 404
                entries = http.get("/_fake/requests").json()
        finally:
            server.terminate()
    assert server.returncode == 0
    assert [entry["status"] for entry in entries] == [200, 429, 200]
    assert [json.loads(line) for line in log.read_text().splitlines()] == entries
    assert "fake-key" not in log.read_text()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--scenario", "absent.toml"], "absent.toml"),
        (["--cassette", "absent"], "failover"),
        (["--record", "http://127.0.0.1:1"], "cassette"),
        (["--record", "nowhere", "--cassette", "new.yaml"], "nowhere"),
        (["--log", "absent/log"], "absent/log"),
        (["--port", "70000"], "70000"),
    ],
)
def test_the_command_names_what_is_wrong(tmp_path, arguments, named):
    done = subprocess.run([FAKE_API, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode in (1, 2)
    assert named in done.stderr
    assert "Traceback" not in done.stderr


def test_outside_recordings_replay_to_the_sdk_event_for_event():
    if not (folder := os.environ.get("OUTSIDE_CASSETTES")):
        pytest.skip("OUTSIDE_CASSETTES does not name a folder of vcrpy cassettes")
    from vcr.filters import decode_response
    from vcr.serializers.compat import convert_to_bytes

    paths = sorted(Path(folder).glob("*.yaml"))
    assert paths
    for path in paths:
        with serving(cassette=path) as (_, client):
            for interaction in reversed(yaml.safe_load(path.read_text())["interactions"]):
                body = json.loads(interaction["request"]["body"])
                arguments = {key: body[key] for key in ("model", "max_tokens", "messages")}
                lines = convert_to_bytes(decode_response(interaction["response"]))["body"]["string"].splitlines()
                recorded = [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
                events = [event.to_dict() for event in client.messages.create(**arguments, stream=True)]
                assert events == [event for event in recorded if event["type"] != "ping"]
                # The SDK's own assembly of the stream checks ours.
                whole = client.messages.create(**arguments)
                assert [block.to_dict() for block in whole.content] == [
                    block.to_dict(exclude_none=True) for block in streamed(client, **arguments).content
                ]
