"""profile import. The clausona files here are synthetic, written after its formats."""

import json
import sys

import pytest

from fake_claude import real_claude


def save(fleet, name, content):
    """With a byte order mark and CRLF, as an editor on Windows leaves it."""
    (fleet.home / ".clausona").mkdir(exist_ok=True)
    (fleet.home / ".clausona" / name).write_text("\ufeff" + json.dumps(content, indent=2), newline="\r\n")


def entry(fleet, name, **more):
    real_claude.write_login(folder := fleet.home / f".claude-{name}", name)
    return {"tool": "claude", "configDir": str(folder), "email": "", "env": None, "unknownKey": 1} | more


def api_entry(fleet, name, secret, **more):
    return entry(
        fleet, name, kind="api", api={"baseUrl": fleet.api.url, "authScheme": "bearer", "secret": secret}, **more
    )


def their_files(fleet):
    paths = [path for top in fleet.home.glob(".clau*") for path in (top, *top.rglob("*"))]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def test_import_changes_none_of_their_files_and_the_profiles_work(fleet):
    command = f"touch {fleet.root}/ran; echo fake-key-asked"
    profiles = {
        "claude:default": {"tool": "claude", "configDir": str(fleet.home / ".claude"), "isPrimary": True, "env": []},
        "claude:work": entry(fleet, "work", env={"ANTHROPIC_BASE_URL": fleet.api.url}),
        "claude:kept": api_entry(fleet, "kept", {"source": "keychain"}, env={"ANTHROPIC_MODEL": "glm"}),
        "claude:named": api_entry(fleet, "named", {"source": "env", "name": "NAMED_KEY"}),
        "claude:asked": api_entry(fleet, "asked", {"source": "command", "run": command}),
        "claude:broken": entry(fleet, "broken", kind="api"),
        "codex:work": {"tool": "codex", "configDir": str(fleet.home / ".codex-work")},
    }
    save(fleet, "profiles.json", {"version": 2, "profiles": profiles})
    save(fleet, "secrets.json", {"claude:kept": "fake-key-kept"})
    save(
        fleet, "fleet.json", {"workers": ["claude:work", "codex:work"], "maxUsage": 80, "routing": ["Docs go to kept"]}
    )
    entry(fleet, "loose")
    (fleet.home / ".claude-code-router").mkdir()
    before = their_files(fleet)

    done = fleet.cli("profile", "import")
    assert done.returncode == 0
    assert "Codex workers are not supported yet" in done.stderr and "skipped 'claude:broken'" in done.stderr
    assert their_files(fleet) == before and not (fleet.root / "ran").exists()
    found = {profile["name"]: profile for profile in fleet.json("profile", "list")}
    assert list(found) == ["default", "work", "kept", "named", "asked", "loose"]
    assert (found["default"]["config_dir"], found["kept"]["model"]) == (None, "glm")
    [shown] = fleet.json("fleet", "show")
    assert (shown["workers"], shown["max_usage"], shown["guidance"]) == (["work"], 80, ["Docs go to kept"])

    # On macOS the kept key is in the Keychain, which tests leave alone.
    for name in ("work", "named", "asked", *(["kept"] if sys.platform != "darwin" else [])):
        fleet.ask("hello", "--profile", name, NAMED_KEY="fake-key-named")
        assert (
            fleet.api.requests[-1].profile.removeprefix(".claude-") == name
        )  # The fake names a sign-in by its folder.
    fleet.run("fleet", "set", "max-usage", "50")
    assert fleet.json("profile", "import") == []
    assert fleet.json("fleet", "show")[0]["max_usage"] == 50


@pytest.mark.fake_only
def test_version_1_and_a_name_that_is_taken(fleet):
    fleet.add_profiles("work")
    profiles = {name: {"configDir": entry(fleet, name)["configDir"], "email": ""} for name in ("home", "work")}
    save(fleet, "profiles.json", {"activeProfile": "home", "profiles": profiles})
    save(fleet, "superset-fleet.json", {"workers": ["home", "work"]})
    assert "skipped 'work': another profile has that name" in fleet.cli("profile", "import").stderr
    kinds = {profile["name"]: (profile["kind"], profile["worker"]) for profile in fleet.json("profile", "list")}
    assert kinds == {"work": ("api", False), "home": ("subscription", True)}


@pytest.mark.fake_only
def test_a_damaged_file_is_named_and_nothing_is_guessed(fleet):
    entry(fleet, "maybe-an-api")
    save(fleet, "profiles.json", [])
    done = fleet.cli("profile", "import")
    assert done.returncode == 2 and ".clausona/profiles.json" in done.stderr
    assert fleet.json("profile", "list") == []
