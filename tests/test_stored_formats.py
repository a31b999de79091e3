"""What a release has stored opens whole in every later one."""

import contextlib
import sqlite3
import time
from pathlib import Path

import pytest

from sub_claude.daemon.store import Store

STORES = sorted((Path(__file__).parents[1] / "fixtures" / "stores").glob("*.sql"))
pytestmark = [pytest.mark.fake_only, pytest.mark.parametrize("dump", STORES, ids=lambda path: path.stem)]


def restore(fleet, dump):
    (state := fleet.home / ".sub-claude" / "state").mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(state / "store.sqlite")) as database:
        database.executescript(dump.read_text())
    return str(state / "store.sqlite")


def test_its_jobs_and_pools_can_be_read(fleet, dump):
    restore(fleet, dump)
    kept, failed = fleet.json("list")
    assert (kept["state"], kept["response"], kept["turn"]) == ("finished(offloaded)", "You said: second", 2)
    assert failed["error"]["code"] == "billing_error"
    assert "from-a-tool" in fleet.run("capture", "kept", "-v", "full")
    assert "❯ second" in fleet.run("capture", "kept")
    assert [(pool["size"], pool["defaults"]) for pool in fleet.json("pool", "list")] == [(1, {"allowed_tools": "Bash"})]


def test_an_old_job_loses_its_screen_and_tool_output_and_keeps_its_words(fleet, dump):
    store = Store(restore(fleet, dump))
    while store.trim(before=time.time() + 10**9):
        pass
    store.close()
    for level in ("raw", "full", "conversation"):
        shown = fleet.run("capture", "kept", "-v", level)
        assert shown == "[user]\nfirst\n\n[assistant]\nanswer one\n\n[user]\nsecond\n\n[assistant]\nYou said: second"
