"""The command line itself: help, start-up cost and the reference in the docs."""

import subprocess
import sys
from pathlib import Path

import pytest

from helpers import finished_job
from sub_claude import __version__
from sub_claude.cli.commands import COMMANDS
from sub_claude.cli.main import run

pytestmark = pytest.mark.fake_only
DOCS = Path(__file__).parents[1] / "docs"


def test_help_and_version_need_no_daemon(fleet):
    assert fleet.run("--version") == f"sub-claude {__version__}"
    assert fleet.run() == fleet.run("help") == fleet.run("-h")
    assert "pool resize SIZE" in fleet.run("pool", "--help")
    assert [
        fleet.cli(*words).returncode for words in (["pool"], ["pool", "migrate"], ["status"], ["status", "a", "b"])
    ] == [2] * 4
    assert not (fleet.home / ".sub-claude").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_and_is_in_the_manual(name, capfd):
    assert run([*name.split(), "--help"]) == 0
    assert capfd.readouterr().out.startswith(f"usage: sub-claude {name}")
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    assert name in manual
    assert [option.usage for option in COMMANDS[name].options if option.flags[-1] not in manual] == []


def test_the_common_commands_import_nothing_heavy(fleet):
    job = finished_job(fleet, "hello")

    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", *arguments]
        done = subprocess.run(command, env=fleet.env, cwd=fleet.project, input=b"", capture_output=True, check=True)
        return {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines() if "|" in line}

    heavy = {"trio", "msgspec", "re", "json", "typing", "argparse", "socket", "enum", "rich"} - imported("-c", "pass")
    for command in (["start", "x", "--block"], ["followup", job, "x"], ["wait", job], ["status", job], ["result", job]):
        assert not heavy & imported(fleet.executable, *command)


def test_the_default_caller_is_the_claude_session_or_else_the_posix_session(fleet):
    del fleet.env["SUB_CLAUDE_CALLER"]
    mine, claudes = fleet.run("start", "mine"), fleet.run("start", "claude's", CLAUDE_CODE_SESSION_ID="s1")
    assert [job["id"] for job in fleet.json("list")] == [mine]
    assert [job["id"] for job in fleet.json("list", CLAUDE_CODE_SESSION_ID="s1")] == [claudes]
    elsewhere = subprocess.run([fleet.executable, "list"], env=fleet.env, start_new_session=True, capture_output=True)
    assert (elsewhere.returncode, elsewhere.stdout) == (0, b"")
