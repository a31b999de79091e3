"""Only a process that knows its own secret URL can post a hook."""

import httpx
import pytest

from sub_claude.claude.hook_server import HookServer


@pytest.fixture
async def server(nursery):
    made = HookServer()
    await nursery.start(made.serve)
    return made


async def test_a_hook_reaches_its_own_receiver_and_only_while_that_is_there(server):
    received = []

    async def receive(hook):
        received.append(hook.delta)
        return {"seen": len(received)}

    async with httpx.AsyncClient(trust_env=False) as http:
        with server.url_for(receive) as url:
            assert (await http.post(url, json={"delta": "one", "new_field": 1})).json() == {"seen": 1}
            assert (await http.post(url, content=rb'{"delta": "half an emoji: \ud83d"}')).json() == {"seen": 2}
            assert (await http.post(url, content=b"not json")).json() == {}
            with pytest.raises(httpx.TransportError):
                await http.post(url[:-1] + "x", json={"delta": "forged"})
        with pytest.raises(httpx.TransportError):
            await http.post(url, json={"delta": "late"})
    assert received == ["one", "half an emoji: ?"]
