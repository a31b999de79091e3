"""What the config dirs that we make take over from the user's own. All files here are synthetic."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sub_claude.claude.accounts import credential_variables
from sub_claude.claude.settings import Settings
from sub_claude.core.config import Config, Profile
from sub_claude.errors import SubClaudeError
from sub_claude.fleet import config_dirs

TRUSTED = {"hasTrustDialogAccepted": True}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True, env=env)


class User:
    def __init__(self, home):
        self.home = home
        self.env = {"HOME": str(home)}
        self.profile_dir = home / ".sub-claude/profiles/work"
        self.profile_state = self.profile_dir / ".claude.json"

    def prepare(self, cwd=None):
        profile = Profile(config_dir=str(self.profile_dir))
        config_dirs.prepare(profile, str(self.home / ".sub-claude"), self.env, str(cwd or self.home))
        return json.loads(self.profile_state.read_text())


@pytest.fixture
def user(tmp_path):
    return User(tmp_path.resolve())


@pytest.fixture
def repository(user):
    root = user.home / "code/repo"
    (root / "src").mkdir(parents=True)
    git(root, "init")
    git(root, "commit", "--allow-empty", "-m", "first")
    git(root, "worktree", "add", str(user.home / "worktree"))
    return root


def test_only_the_allow_list_is_shared(user):
    for name in ("CLAUDE.md", "skills/a", ".credentials.json", "projects/a", "added-in-a-later-version"):
        write(user.home / ".claude" / name, "primary")
    write(user.home / ".claude.json", {"oauthAccount": {}, "primaryApiKey": "k", "mcpServers": {"docs": {}}})
    state = user.prepare()
    present = {entry.name for entry in user.profile_dir.iterdir() if entry.exists()}
    assert present == {"CLAUDE.md", "skills", ".claude.json", ".sub-claude.json"}
    assert state["mcpServers"] == {"docs": {}}
    assert not {"oauthAccount", "primaryApiKey"} & set(state)

    config_dirs.remove(str(user.profile_dir), str(user.home / ".sub-claude"))
    assert not user.profile_dir.exists()
    assert (user.home / ".claude/skills/a").exists()


def test_mcp_servers_follow_the_primary_and_the_profile_keeps_its_own(user):
    write(user.home / ".claude.json", {"mcpServers": {"gone": {}, "changed": {"command": "old"}}})
    state = user.prepare()
    write(user.profile_state, state | {"mcpServers": state["mcpServers"] | {"own": {}}})
    write(user.home / ".claude.json", {"mcpServers": {"changed": {"command": "new"}}})
    assert user.prepare()["mcpServers"] == {"changed": {"command": "new"}, "own": {}}


def test_a_directory_that_we_did_not_make_is_never_written_or_deleted(user):
    write(user.profile_state, {"theirs": True})
    assert user.prepare() == {"theirs": True}
    config_dirs.remove(str(user.profile_dir), str(user.home / ".sub-claude"))
    assert os.listdir(user.profile_dir) == [".claude.json"]


@pytest.mark.parametrize(
    ("trusted", "cwd", "expected"),
    [
        ("code", "code/plain", True),
        ("code", "code/repo/src", False),
        ("code/repo", "code/repo/src", True),
        ("code/repo", "worktree", True),
        ("code/repo", "copied-worktree", False),
        ("code/repo/src", "code/repo", False),
        ("code/repo/src", "code/repo/src", True),
    ],
)
def test_trust_reaches_as_far_as_in_claude_code(user, repository, trusted, cwd, expected):
    (user.home / "code/plain").mkdir()
    (user.home / "copied-worktree").mkdir()
    (user.home / "copied-worktree/.git").write_text((user.home / "worktree/.git").read_text())
    choice = {str(user.home / trusted): TRUSTED}
    write(user.home / ".claude.json", {"projects": choice})
    assert config_dirs.is_trusted(Config(), user.env, str(user.home / cwd)) is expected
    assert user.prepare(user.home / cwd)["projects"] == (choice if expected else {})


def test_choices_made_in_another_profile_carry_over(user, repository):
    choices = TRUSTED | {
        "hasClaudeMdExternalIncludesApproved": False,
        "hasClaudeMdExternalIncludesWarningShown": True,
        "enabledMcpjsonServers": ["docs"],
    }
    write(user.home / "other/.claude.json", {"projects": {str(repository): choices | {"lastSessionId": "theirs"}}})
    user.prepare()
    (user.home / ".sub-claude/config.toml").write_text(f'[profiles.other]\nconfig-dir = "{user.home}/other"')
    assert user.prepare(user.home / "worktree")["projects"] == {str(repository): choices}
    config = Config(profiles={"other": Profile(config_dir=str(user.home / "other"))})
    assert config_dirs.mcp_choices(config, user.env, str(repository)) == {"enabledMcpjsonServers": ["docs"]}


def test_launches_at_the_same_time_lose_no_choice(user):
    folders = [user.home / f"folder-{number}" for number in range(16)]
    write(user.home / ".claude.json", {"projects": {str(folder): TRUSTED for folder in folders}})
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(user.prepare, folders))
    assert set(user.prepare()["projects"]) == set(map(str, folders))


def test_claude_codes_lock_is_respected_until_it_is_abandoned(user):
    state = user.prepare()
    write(user.home / ".claude.json", {"projects": {str(user.home): TRUSTED}})
    lock = user.profile_dir / ".claude.json.lock"
    lock.mkdir()
    launch = threading.Thread(target=user.prepare)
    launch.start()
    launch.join(0.2)
    assert launch.is_alive()
    write(user.profile_state, state | {"writtenUnderTheLock": True})
    os.utime(lock, (0, 0))
    launch.join()
    assert user.prepare() == state | {"writtenUnderTheLock": True, "projects": {str(user.home): TRUSTED}}


def test_a_damaged_state_file_is_reported_and_kept(user):
    user.prepare()
    user.profile_state.write_text('{"oauthAccount": ')
    with pytest.raises(SubClaudeError, match=r"\.claude\.json is damaged"):
        user.prepare()
    assert user.profile_state.read_text() == '{"oauthAccount": '


def test_settings_merge_but_a_repository_does_not_choose_the_mode(user, repository):
    own = {"model": "a", "env": {"A": "1"}, "permissions": {"defaultMode": "plan", "deny": ["Read"]}}
    (user.home / ".claude").mkdir()
    (user.home / ".claude/settings.json").write_text("\ufeff" + json.dumps(own, indent=2), newline="\r\n")
    write(repository / "src/.claude/settings.json", {"env": {"B": "2"}, "permissions": {"deny": ["Edit"]}})
    (repository / "src/.claude/settings.local.json").write_text("{broken")
    write(repository / ".claude/settings.local.json", {"model": "b", "permissions": {"defaultMode": "dontAsk"}})
    settings = Settings(user.env, str(repository / "src"))
    assert settings.unmanaged() == {
        "model": "b",
        "env": {"A": "1", "B": "2"},
        "permissions": {"defaultMode": "dontAsk", "deny": ["Read", "Edit"]},
    }
    assert settings.user_default_mode() == "plan"


def test_a_model_or_a_blank_does_not_change_who_pays():
    env = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_AUTH_TOKEN": "", "ANTHROPIC_MODEL": "opus", "AWS_PROFILE": "unused"}
    assert credential_variables(env) == {"ANTHROPIC_API_KEY": "k"}
