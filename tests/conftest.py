"""`fleet` runs each test on the fake and on the real Claude Code. Mark one `fake_only` or `real_only` to choose."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from fake_claude import real_claude, ssh_host

pytest_plugins = ["mcp_session", "terminals"]

TOOLS = os.environ.get("FAKE_CLAUDE_TOOLS") or Path(__file__).parents[1] / ".tools"


def pytest_configure():
    # A run that a script starts with & or nohup ignores these, and so would each program that a test interrupts.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, a handler is not inherited.


def pytest_generate_tests(metafunc):
    if "fleet_claude" in metafunc.fixturenames:
        marked = metafunc.definition.get_closest_marker
        fake = [] if marked("real_only") else ["fake"]
        real = [] if marked("fake_only") else [pytest.param("real", marks=pytest.mark.real)]
        metafunc.parametrize("fleet_claude", fake + real, indirect=True)


@pytest.fixture(scope="session")
def install_claude():
    def install(version=real_claude.PINNED):
        try:
            return real_claude.install(version, TOOLS)
        except real_claude.NpmMissing as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(str(error))

    return install


@pytest.fixture
def fleet_claude(request, install_claude):
    return (
        install_claude(os.environ.get("TEST_CLAUDE_VERSION", real_claude.PINNED)) if request.param == "real" else None
    )


@pytest.fixture
def fleet(fleet):
    """A test also fails if the daemon met a bug of ours on the way."""
    yield fleet
    log = fleet.home / ".sub-claude" / "state" / "daemon.log"
    assert "Traceback" not in (text := log.read_text() if log.exists() else ""), text


@pytest.fixture
def make_host(fleet, fleet_claude):
    """Makes another machine, behind a real sshd. Its `add()` tells `fleet` of it."""
    try:
        ssh_host.find_sshd()
    except ssh_host.SshdMissing as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    with contextlib.ExitStack() as stack:
        yield lambda name="one": stack.enter_context(ssh_host.SshHost(fleet, name, fleet_claude))
    for log in fleet.root.glob("*/home/.sub-claude/state/daemon.log"):
        assert "Traceback" not in log.read_text(), log.read_text()
