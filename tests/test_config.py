"""config.toml, as people write and save it."""

import os
import stat

import pytest

from sub_claude.core.config import Config, Profile, Rule
from sub_claude.errors import SubClaudeError
from sub_claude.fleet.config_file import ConfigFile

SAMPLE = """\
# Who works
[fleet]
workers = ["work", "glm"]  # in this order
max-usage = 80

[[fleet.rules]]
directory = "~/clients"
profiles = ["work"]

[profiles.work]
config-dir = "~/.claude-work"

[profiles.glm]
base-url = "https://llm.example.com/anthropic"
key-env = "GLM_KEY"
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return ConfigFile(str(tmp_path))


def test_no_file_is_the_default(file):
    assert file.read() == Config()


@pytest.mark.parametrize(
    "saved",
    [SAMPLE, "\ufeff" + SAMPLE, SAMPLE.replace("\n", "\r\n"), "\n\n" + SAMPLE.replace("\n", " \n\n"), SAMPLE.rstrip()],
    ids=["clean", "bom", "crlf", "blank-lines", "no-final-newline"],
)
def test_a_file_reads_and_edits_however_it_was_saved(file, tmp_path, saved):
    (tmp_path / "config.toml").write_bytes(saved.encode())
    config = file.read()
    assert config.fleet.workers == ["work", "glm"]
    assert config.fleet.rules == [Rule(directory=f"{tmp_path}/clients", profiles=["work"])]
    assert config.profiles == {
        "work": Profile(config_dir=f"{tmp_path}/.claude-work"),
        "glm": Profile(base_url="https://llm.example.com/anthropic", key_env="GLM_KEY"),
    }

    file.edit(lambda document: document["fleet"].update({"max-usage": 70}))
    text = (tmp_path / "config.toml").read_text()
    assert file.read().fleet.max_usage == 70
    assert "# Who works" in text and "# in this order" in text and '"~/clients"' in text
    assert stat.S_IMODE(os.stat(file.path).st_mode) == 0o600


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[fleet\n", "line 1"),
        ("[fleat]\n", "unknown key `fleat`"),
        ("profiles = 3", "profiles: needs a table, not a whole number"),
        ("[fleet]\nmax-usage = 101", "fleet.max-usage"),
        ("[fleet]\nmax-usage = nan", "fleet.max-usage"),
        ("[fleet]\nworkers = ['ghost']", "fleet.workers: there is no profile 'ghost'"),
        ("[fleet]\nmain = 'ghost'", "fleet.main"),
        ("[profiles.a]\nmax_jobs = 1", "profiles.a: unknown key `max_jobs`"),
        ("[profiles.a]\nmax-jobs = 0", "profiles.a.max-jobs"),
        ("[profiles.a]\nconfig-dir = 'here'", "profiles.a.config-dir"),
        ("[profiles.a]\nconfig-dir = ''", "profiles.a.config-dir"),
        ("[profiles.a]\nbase-url = 'llm.example.com'", "profiles.a.base-url"),
        ("[profiles.a]\nbase-url = 'http://llm.example.com:port'", "profiles.a.base-url"),
        ("[profiles.a]\nbase-url = 'https://me:secret@llm.example.com'", "profiles.a.base-url"),
        ("[profiles.a]\nkey-env = 'K'", "needs a base-url"),
        ("[profiles.a]\nbase-url = 'https://example.com'\nkey-env = 'sk-secret'", "profiles.a.key-env"),
        ("[profiles.a.env]\nCLAUDE_CONFIG_DIR = '/x'", "use config-dir"),
        ("[profiles.'../a']", "'../a' is no profile name"),
        ("[profiles.a]\n[profiles.A]", "only in case"),
        ("[profiles.a]\n[[fleet.rules]]\nprofiles = ['a']", "fleet.rules[0]: needs a tag or a directory"),
        ("[profiles.a]\n[[fleet.rules]]\nprofiles = ['a']\ndirectory = 'src'", "fleet.rules[0].directory"),
        ("[[fleet.rules]]\nprofiles = ['ghost']\ntag = 't'", "fleet.rules[0].profiles"),
    ],
)
def test_an_error_names_the_file_and_the_key(file, tmp_path, text, named):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(SubClaudeError) as raised:
        file.read()
    assert raised.value.code == "config"
    assert file.path in raised.value.message and named in raised.value.message
    assert "secret" not in raised.value.message


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE,
        "# Who works\n[profiles.work]\n[fleet]\nworkers = ['work']\n[profiles.glm]\n[profiles.work.env]\nA = '1'\n",
        "# Who works\nprofiles = {work = {}, glm = {}}\nfleet = {rules = [{tag = 'a', profiles = ['work']}]}\n",
        "# Who works\nfleet.workers = ['work']\nprofiles.work.model = 'opus'\nprofiles.glm.model = 'glm'\n",
        "# Who works\n[profiles]\nwork.model = 'opus'\nglm = {}\n[[fleet.rules]]\ntag = 'a'\nprofiles = ['work']\n",
    ],
    ids=["tables", "split", "inline", "dotted", "mixed"],
)
def test_any_layout_can_be_edited(file, tmp_path, text):
    def change(document):
        document["profiles"]["new.one"] = {"model": "haiku", "env": {"B": "2"}}
        document["profiles"]["work"].setdefault("env", {})["C"] = "3"
        del document["profiles"]["glm"]
        document["fleet"]["workers"] = ["new.one", "work"]
        document["fleet"].setdefault("rules", []).append({"tag": "b", "profiles": ["new.one"]})

    (tmp_path / "config.toml").write_text(text)
    file.edit(change)
    config = file.read()
    assert config.profiles.keys() == {"work", "new.one"}
    assert config.profiles["new.one"] == Profile(model="haiku", env={"B": "2"})
    assert config.profiles["work"].env["C"] == "3"
    assert config.fleet.workers == ["new.one", "work"]
    assert config.fleet.rules[-1] == Rule(tag="b", profiles=["new.one"])
    assert "# Who works" in (tmp_path / "config.toml").read_text()


def test_an_invalid_edit_changes_nothing(file, tmp_path):
    (tmp_path / "config.toml").write_text(SAMPLE)
    with pytest.raises(SubClaudeError, match=r"fleet\.workers"):
        file.edit(lambda document: document["profiles"].pop("glm"))
    assert (tmp_path / "config.toml").read_text() == SAMPLE


def test_a_file_linked_from_dotfiles_stays_linked(file, tmp_path):
    (tmp_path / "dotfile").write_text(SAMPLE)
    (tmp_path / "config.toml").symlink_to("dotfile")
    file.edit(lambda document: document["fleet"].update(retire="auto"))
    assert 'retire = "auto"' in (tmp_path / "dotfile").read_text()


def test_the_default_config_dir_is_left_unnamed(file, tmp_path):
    (tmp_path / "config.toml").write_text('[profiles.me]\nconfig-dir = "~/.claude/"')
    assert file.read().profiles["me"].config_dir is None
