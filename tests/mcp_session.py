"""The official SDK's client on `sub-claude mcp`, made blocking so that tests read as the others do."""

import contextlib

import psutil
import pytest
from anyio.from_thread import start_blocking_portal


class Session:
    def __init__(self, portal, client, pid):
        self.portal, self.client, self.pid = portal, client, pid

    def begin(self, tool, **arguments):
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments)

    def __call__(self, tool, **arguments):
        result = self.begin(tool, **arguments).result(90)
        assert not result.is_error, result.content
        return result.structured_content

    def refusal(self, tool, **arguments):
        result = self.begin(tool, **arguments).result(90)
        assert result.is_error, result
        return result.content[0].text

    def delegate(self, task, **arguments):
        return self("delegate_task_to_worker", task=task, **arguments)["task_id"]

    def wait(self, task_id, **arguments):
        return self("wait_for_worker_task", task_id=task_id, **arguments)

    def run(self, task, **arguments):
        return self.wait(self.delegate(task, **arguments))


@pytest.fixture
def connect(fleet):
    from mcp import Client, StdioServerParameters  # Slow, and most test runs do not need it.

    with start_blocking_portal("trio") as portal, contextlib.ExitStack() as sessions:

        def open_session(cwd=fleet.project, **env):
            before = set(psutil.Process().children())
            server = StdioServerParameters(command=fleet.executable, args=["mcp"], env=fleet.env | env, cwd=cwd)
            client = sessions.enter_context(portal.wrap_async_context_manager(Client(server)))
            [process] = set(psutil.Process().children()) - before
            return Session(portal, client, process.pid)

        yield open_session
