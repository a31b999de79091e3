"""The scenario format: what loads, and how the rest is refused."""

import subprocess
import sys

import pytest

from fake_claude import ScenarioError, load_scenario, scenario_path

TOML = '[[rule]]\nprompt = "héllo"\n\ntext = """\none\ntwo"""\n[quota.a]\nrequests = 2\n[tui]\nanything = [1]\n'


@pytest.mark.parametrize("saved", [TOML, "\ufeff" + TOML, TOML.replace("\n", "\r\n")])
def test_a_file_means_the_same_as_a_dict(tmp_path, saved):
    path = tmp_path / "s.toml"
    path.write_bytes(saved.encode())
    table = {"rule": [{"prompt": "héllo", "text": "one\ntwo"}], "quota": {"a": {"requests": 2}}}
    assert load_scenario(path) == load_scenario(table | {"tui": {"anything": [1]}})
    assert load_scenario(path).tui == {"anything": [1]}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("stric = true", ["stric"]),
        ("[[rule]]\n[[rule]]\ntxt = 'x'", ["rule[1]", "txt"]),
        ("[[rule]]\nprompt = '('", ["rule[0]", "`prompt`", "regular expression"]),
        ("[[rule]]\nsteps = [{}, {delay = -1}]", ["rule[0].steps[1].delay"]),
        ("[[rule]]\nsteps = []", ["rule[0].steps"]),
        ("[[rule]]\ntext = 'x'\nsteps = [{}]", ["`text`", "steps"]),
        ("[[rule]]\nfail = 'boom'", ["rule[0].fail", "boom"]),
        ("[[rule]]\nfail = 'auth'\ntext = 'x'", ["rule[0]", "`text`"]),
        ("[[rule]]\nresets_in = 5", ["`resets_in`", "usage_limit"]),
        ("[[rule]]\ninput = {a = 1}", ["`input` needs `tool`"]),
        ("[[rule]]\nquestion = {text = 'x', options = ['one']}", ["rule[0].question.options"]),
        ("[quota.work]\nrequests = 'many'", ["quota.work.requests"]),
        ("[quota.work]\nresets_in = 5", ["quota.work", "requests"]),
        ("[[rule]\n", ["not valid TOML", "line 1"]),
    ],
)
def test_a_bad_scenario_names_its_file_and_key(tmp_path, text, named):
    path = tmp_path / "bad.toml"
    path.write_text(text)
    with pytest.raises(ScenarioError) as error:
        load_scenario(path)
    assert [part for part in [str(path), *named] if part not in str(error.value)] == []


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ScenarioError, match=r"absent\.toml: No such file"):
        load_scenario(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    ("credential", "name"),
    [("fake-key-a", "a"), ("sk-ant-oat01-fake-b-2", "b-2"), ("t0ken", "work"), ("other", "default"), ("", "default")],
)
def test_credentials_have_names(credential, name):
    assert load_scenario({"credentials": {"work": "t0ken"}}).profile_of(credential) == name


def test_bundled_scenarios_are_found_by_name():
    assert load_scenario(scenario_path("failover")).quotas_of("a")[0].requests == 1
    with pytest.raises(FileNotFoundError, match="multi-turn"):
        scenario_path("absent")


def test_the_engine_imports_nothing_heavy():
    code = "import sys, fake_claude.engine; print({'trio', 'httpx', 'h11', 'vcr', 'tomllib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
