"""Where the keys of API profiles come from."""

import contextlib
import os
import shutil
import stat
import subprocess
import sys
import time

import psutil
import pytest
import trio

from helpers import bash, hook, rules, user_settings
from sub_claude.core.config import Profile
from sub_claude.errors import SubClaudeError
from sub_claude.fleet import keys

CANARY = "fake-key-canary-7f3a"
STORED = Profile(base_url="https://llm.example.com")
# The daemon ends with the session when stdin closes. The wait keeps D-Bus from starting a second, locked one.
SESSION = """
printf password | gnome-keyring-daemon --foreground --unlock --components=secrets >/dev/null &
until dbus-send --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.NameHasOwner \
    string:org.freedesktop.secrets | grep -q true; do kill -0 $! || exit; sleep 0.02; done
echo "$DBUS_SESSION_BUS_ADDRESS"
read -r _
kill $!
wait
"""


@pytest.fixture
def bare_env(tmp_path):
    """No D-Bus session, so no keyring. On macOS the user's own Keychain has to be ruled out by name."""
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    return env if sys.platform == "linux" else env | {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}


@pytest.fixture
def secret_service(bare_env, tmp_path):
    """The variables that lead to a gnome-keyring of this test's own."""
    if sys.platform != "linux":
        pytest.skip("the Secret Service is Linux's keyring")
    missing = [name for name in ("dbus-run-session", "dbus-send", "gnome-keyring-daemon") if not shutil.which(name)]
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"not installed: {', '.join(missing)}")
    command = ["dbus-run-session", "--", "sh", "-c", SESSION]
    with subprocess.Popen(command, env=bare_env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:
        address = session.stdout.readline().strip()
        assert address, "gnome-keyring did not start"
        yield {"DBUS_SESSION_BUS_ADDRESS": address}


def files_with(text, folder):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


async def test_a_secret_service_keeps_the_key_out_of_files_and_apart_per_home(tmp_path, bare_env, secret_service):
    env, home = bare_env | secret_service, str(tmp_path / "home")
    await keys.store_key("a", "fake-key-from-before-the-keyring", home, bare_env)
    assert await keys.store_key("a", CANARY + "\r\n", home, env) == []
    assert files_with("fake-key", tmp_path) == []
    with pytest.raises(SubClaudeError, match="no keyring can be reached"):
        await keys.resolve_key("a", STORED, home, bare_env)
    assert await keys.resolve_key("a", STORED, home, env) == CANARY
    assert await keys.resolve_key("a", STORED, home, bare_env) == CANARY, "it is remembered"
    with pytest.raises(SubClaudeError, match="none is stored"):
        await keys.resolve_key("a", STORED, str(tmp_path / "other-home"), env)

    await keys.store_key("a", "fake-key-new", home, env)
    assert await keys.resolve_key("a", STORED, home, env) == "fake-key-new"
    assert await keys.delete_key("a", home, env) == []
    with pytest.raises(SubClaudeError, match="sub-claude profile set a --key-stdin"):
        await keys.resolve_key("a", STORED, home, env)


@pytest.mark.parametrize("chosen", [{}, {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring"}])
async def test_without_a_keyring_the_key_is_in_a_private_file_and_the_user_is_told(tmp_path, bare_env, chosen):
    env = bare_env | chosen
    [note] = await keys.store_key("a", CANARY, str(tmp_path), env)
    [file] = files_with(CANARY, tmp_path)
    assert str(file) in note
    assert (stat.S_IMODE(file.stat().st_mode), stat.S_IMODE(file.parent.stat().st_mode)) == (0o600, 0o700)
    assert await keys.resolve_key("a", STORED, str(tmp_path), env) == CANARY
    await keys.delete_key("a", str(tmp_path), env)
    assert files_with(CANARY, tmp_path) == []


async def test_a_failing_keyring_is_no_reason_to_write_a_file(tmp_path, bare_env):
    env = bare_env | {"PYTHON_KEYRING_BACKEND": "no_such_module.Keyring"}
    with pytest.raises(SubClaudeError, match=r"the keyring failed .*no_such_module"):
        await keys.store_key("a", CANARY, str(tmp_path), env)
    assert files_with(CANARY, tmp_path) == []


async def test_a_key_from_the_callers_variable(tmp_path, bare_env):
    profile = Profile(key_env="MY_KEY")
    assert await keys.resolve_key("a", profile, str(tmp_path), bare_env | {"MY_KEY": CANARY}) == CANARY
    with pytest.raises(SubClaudeError, match=r"\$MY_KEY, which is not set"):
        await keys.resolve_key("a", profile, str(tmp_path), bare_env)


@pytest.mark.parametrize(
    "command",
    ['printf %s "$K"', r'printf "\357\273\277%s\r\nlogin: me\r\n" "$K"', 'echo "$K"; seq 100000'],
    ids=["no-newline", "bom-crlf", "much-more"],
)
async def test_a_command_gives_its_first_line(tmp_path, bare_env, command):
    assert await keys.resolve_key("a", Profile(key_command=command), str(tmp_path), bare_env | {"K": CANARY}) == CANARY


@pytest.mark.parametrize(
    ("command", "cause"),
    [(f"echo {CANARY}; echo {CANARY} >&2; exit 3", "status 3"), ("true", "no key"), (f"echo {CANARY} x", "not an API")],
)
async def test_a_failing_command_is_reported_without_its_words(tmp_path, bare_env, command, cause):
    with pytest.raises(SubClaudeError, match=cause) as raised:
        await keys.resolve_key("a", Profile(key_command=command), str(tmp_path), bare_env)
    assert CANARY not in raised.value.message


async def test_a_command_that_hangs_is_ended_with_its_children(tmp_path, bare_env, mock_clock):
    pid_file = tmp_path / "pid"

    def wait_until(condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def has_ended():
        try:
            return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    async def resolve():
        profile = Profile(key_command="sleep 600 & echo $! > new; mv new pid; wait")
        with pytest.raises(SubClaudeError, match="did not end in 30 s"):
            await keys.resolve_key("a", profile, str(tmp_path), bare_env)

    mock_clock.rate = 1
    async with trio.open_nursery() as nursery:
        nursery.start_soon(resolve)
        await trio.to_thread.run_sync(wait_until, pid_file.exists)
        mock_clock.jump(keys.TIME_LIMIT)  # A faster rate would also cut short the wait for the killed process.
    await trio.to_thread.run_sync(wait_until, has_ended)


@pytest.mark.parametrize("source", ["keyring", "file", "env", "command"])
def test_a_key_reaches_the_api_and_nothing_else(fleet, request, source):
    if source == "keyring":
        fleet.env |= request.getfixturevalue("secret_service")
        del fleet.env["PYTHON_KEYRING_BACKEND"]
    (fleet.root / "vault").write_text(CANARY)
    options = {"env": ["--key-env", "MY_KEY"], "command": ["--key-command", f"cat {fleet.root}/vault"]}
    fleet.env |= {"MY_KEY": CANARY} if source == "env" else {}
    add = ["profile", "add", "a", "--api", "--base-url", fleet.api.url, *options.get(source, ["--key-stdin"])]
    added = fleet.cli(*add, stdin=f"\ufeff{CANARY}\r\n")
    assert (added.returncode, "no keyring" in added.stderr) == (0, source == "file"), added.stderr
    fleet.add_profiles("b")
    fleet.run("daemon", "stop")  # The next one has to find the key again.

    fleet.scenario(rules(bash("env", "env")))
    user_settings(fleet, hooks=hook("UserPromptSubmit", f"env > {fleet.root}/hook-env"))
    shown = [fleet.ask("env", "--profile", name, "--allowed-tools", "Bash") for name in ("b", "a")]
    assert all("SUB_CLAUDE_SLOT=" in text for text in shown)
    headers = fleet.api.requests[-1].headers
    assert (headers["x-api-key"], headers["authorization"]) == (CANARY, f"Bearer {CANARY}")

    daemon = psutil.Process(fleet.json("daemon", "status")[0]["pid"])
    for process in (daemon, *daemon.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            shown.append(f"{process.cmdline()} {process.environ()}")
    shown += [added.stderr, fleet.run("--json", "profile", "list"), fleet.run("events"), fleet.run("logs")]
    assert CANARY not in "".join(shown)
    fleet.run("daemon", "stop")
    kept = [fleet.home / ".sub-claude/keys/a"] if source == "file" else []
    assert set(files_with(CANARY, fleet.root)) == {fleet.root / "vault", *kept}

    fleet.run("profile", "remove", "a", "--yes")
    assert files_with(CANARY, fleet.home) == []
