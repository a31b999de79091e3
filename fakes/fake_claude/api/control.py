"""The HTTP face of FakeApi's controls, for shell scripts."""

from typing import Any
from urllib.parse import unquote

import msgspec

from fake_claude.api.request import Request
from fake_claude.reply import Reply, error_reply
from fake_claude.scenario import load_quota
lazy from fake_claude.api.fake_api import FakeApi

CONTROL_PREFIX = "/_fake/"
_ROUTES = "GET requests, GET side-requests, POST or DELETE gates/NAME, POST quota/NAME, POST quota/NAME/reset"


def control(api: FakeApi, request: Request) -> Reply:
    try:
        match request.method, *map(unquote, request.path.removeprefix(CONTROL_PREFIX).split("/")):
            case "GET", "requests":
                return Reply(body=[entry.summary() for entry in api.requests])
            case "GET", "side-requests":
                return Reply(body=[entry.summary() for entry in api.side_requests])
            case "POST", "gates", name:
                api.open_gate(name)
            case "DELETE", "gates", name:
                api.close_gate(name)
            case "POST", "quota", name:
                quota = load_quota(msgspec.json.decode(request.content, type=dict[str, Any]))
                api.set_quota(name, **msgspec.structs.asdict(quota))
            case "POST", "quota", name, "reset":
                api.reset_quota(name)
            case _:
                return error_reply(404, f"The controls under {CONTROL_PREFIX} are: {_ROUTES}")
    except ValueError as error:
        return error_reply(400, str(error))
    return Reply(body={"ok": True})
