"""An MCP server that asks the user something blocks the job, and gets the user's answer."""

import json
import sys

import pytest

from helpers import answer, claude, rules

SERVER = """
import json, sys
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "deploy", "version": "1"}},
    "tools/list": {"tools": [{"name": "ask", "inputSchema": {"type": "object"}}]},
}
for message in map(json.loads, sys.stdin):
    if "method" not in message:
        send(id=call, result={"content": [{"type": "text", "text": json.dumps(message["result"])}]})
    elif message["method"] == "tools/call":
        call, form = message["id"], message["params"]["arguments"]["form"]
        send(id=f"ask {call}", method="elicitation/create", params={"message": "Deploy?", "requestedSchema": form})
    elif "id" in message:
        send(id=message["id"], result=RESULTS.get(message["method"], {}))
"""
FIELDS = {"where": {"type": "string", "enum": ["staging", "live"]}, "copies": {"type": "integer"}}


def asking(prompt, **form):
    call = {"tool": "mcp__deploy__ask", "input": {"form": {"type": "object", **form}}}
    return {"prompt": prompt, "steps": [call, {"text": "{tool_result}"}]}


@pytest.mark.real_only
def test_a_confirmation_or_a_form_is_accepted_declined_or_filled_in(fleet):
    claude(fleet, "mcp", "add", "deploy", "--", sys.executable, "-c", SERVER)
    fleet.scenario(rules(asking("^confirm", properties={}), asking("^form", properties=FIELDS, required=["where"])))
    fleet.run("pool", "init", "--size", "1", "--allowed-tools", "mcp__deploy")
    fleet.wait_until(lambda: fleet.ask("ready?") and "mcp__deploy__ask" in json.dumps(fleet.api.requests[-1].body))

    def blocked(prompt):
        done = fleet.cli("start", prompt, "--block")
        assert (done.returncode, "MCP server deploy asks: Deploy?" in done.stderr) == (3, True), done.stderr
        return done.stderr[:8]

    for reply, action in (("approve", "accept"), ("deny", "decline")):
        fleet.run(reply, job := blocked("confirm"))
        assert json.loads(answer(fleet, job))["action"] == action
    job = blocked("form")
    assert "needs where" in fleet.cli("approve", job).stderr
    assert [fleet.cli("answer", job, *bad).returncode for bad in (["live"], ["moon", "1"], ["live", "x"])] == [2, 2, 2]
    fleet.run("answer", job, "staging", "2")
    assert json.loads(answer(fleet, job)) == {"action": "accept", "content": {"where": "staging", "copies": 2}}
    fleet.run("stop", job := blocked("confirm"))
    assert (fleet.job(job)["error"]["code"], fleet.ask("next")) == ("stopped", "You said: next")
