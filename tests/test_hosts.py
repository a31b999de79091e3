"""Jobs on other machines, each behind a real sshd on loopback."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter

import pexpect
import pytest

from helpers import HELD, answer, bash, follow_up, prompts_seen, rules

fake_only = pytest.mark.fake_only


def small(host, size=1):
    """With a small pool, which costs fewer launches than the default."""
    host.fleet.run("pool", "init", "--size", str(size))
    return host


def test_the_readme_example_runs_on_a_host(fleet, make_host):
    host = small(make_host().add())
    job = fleet.run("--host", "one", "start", "refactor auth module")
    assert "You said: refactor auth module" in fleet.run("wait", job)
    assert follow_up(fleet, job, "now suggest improvements") == "You said: now suggest improvements"
    assert fleet.ask("review this", "--host", "one", stdin="+ a line\n").split() == [
        "You",
        "said:",
        "review",
        "this",
        "+",
        "a",
        "line",
    ]
    assert [(found["host"], found["cwd"]) for found in fleet.json("status", job)] == [("one", str(host.fleet.project))]
    assert len(prompts_seen(host.fleet)) == 3
    assert not fleet.api.requests
    assert host.wire.connections == 1


def test_forty_jobs_spread_over_two_hosts(fleet, make_host):
    hosts = [small(make_host(name).add(), 2) for name in ("one", "two")]
    lines = "".join(f"line {number}\n" for number in range(40))
    results = fleet.json("--host", "auto", "map", stdin=lines, SUB_CLAUDE_BIN="not-installed-here")
    assert [result["response"] for result in results] == [f"You said: line {number}" for number in range(40)]
    shares = Counter(result["host"] for result in results)
    assert shares == {host.name: len(prompts_seen(host.fleet)) for host in hosts}
    assert min(shares.values()) >= 4
    assert [host.wire.connections for host in hosts] == [1, 1]
    assert Counter(job["host"] for job in fleet.json("list", "--all")) == shares


def test_nothing_local_is_sent_and_no_shell_reads_the_prompt(fleet, make_host):
    host = make_host()
    host.ssh_config.write_text(host.ssh_config.read_text() + "SendEnv ANTHROPIC_* CLAUDE_* SUB_CLAUDE_*\n")
    host.fleet.scenario(rules(bash("^show", "env")))
    fleet.env |= {"ANTHROPIC_AUTH_TOKEN": "fake-key-laptop", "CLAUDE_NOTE": "of-the-laptop", "DB": "of-the-laptop"}
    host.add()
    shown = fleet.ask("show", "--host", "one", "--allowed-tools", "Bash", "--env", "ASKED=for")
    assert "ASKED=for" in shown
    assert f"HOME={host.fleet.home}" in shown
    assert "laptop" not in shown
    assert str(fleet.home) not in shown
    prompt = f'it\'s $(touch {fleet.root}/ran) `touch {fleet.root}/ran`; ünï "x"'
    assert fleet.ask(prompt, "--host", "one").startswith("You said: it's $(touch")
    assert host.fleet.api.requests[-1].prompt == prompt
    assert {request.profile for request in host.fleet.api.requests} == {"default"}
    assert not (fleet.root / "ran").exists()


def test_attach_shows_and_types_on_a_host(fleet, make_host):
    host = small(make_host().add())
    job = fleet.run("--host", "one", "start", "first")
    answer(fleet, job)
    with pexpect.spawn(fleet.executable, ["attach", job], env=fleet.env, cwd=fleet.project, timeout=45) as terminal:
        terminal.expect("first")
        terminal.send("typedthere")
        terminal.expect("typedthere")
        terminal.send("\r")
        host.fleet.api.wait_for(lambda request: request.prompt == "typedthere", timeout=45)
        terminal.send("\x1d")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0


@fake_only
def test_directories_are_resolved_on_the_host(fleet, make_host):
    host = make_host().add()
    for folder in (fleet.project / "sub", host.fleet.project / "sub", host.fleet.home / "a b", fleet.project / "only"):
        folder.mkdir()

    def project(*options, cwd=None):
        return fleet.json("--host", "one", *options, "pool", "init", "--size", "1", cwd=cwd)[0]["project"]

    assert project(cwd=fleet.project / "sub") == str(host.fleet.project / "sub")
    assert {project("-C", path) for path in ("~/a b", "a b", fleet.home / "a b")} == {str(host.fleet.home / "a b")}
    for missing in (
        fleet.cli("--host", "one", "-C", "~/nowhere", "start", "hello"),
        fleet.cli("--host", "one", "start", "hello", cwd=fleet.project / "only"),
    ):
        assert missing.returncode == 2
        assert f"host one: there is no directory {host.root}" in missing.stderr
    assert fleet.run("--host", "one", "list", "--all", cwd=fleet.project / "only") == ""


@fake_only
def test_a_job_is_found_by_id_prefix_and_name(fleet, make_host):
    host = small(make_host().add())
    foreign = host.fleet.run("start", "started there", "--name", "theirs")
    here = fleet.run("start", "older", "--name", "review")
    there = fleet.run("--host", "one", "start", "newer", "--name", "review")

    def found(reference, *options):
        return [(job["id"], job["host"]) for job in fleet.json("status", reference, *options)]

    assert found("review") == found(there[:6]) == [(there, "one")]
    assert found("review", "--host", "local") == found(here) == found(here[:6]) == [(here, "local")]
    assert found("theirs") == found(foreign) == [(foreign, "one")]
    assert f"{there}   " in (listed := fleet.run("list"))
    assert listed.count("[host: one]") == 1
    assert fleet.run("list", "--all").count("[host: one]") == 2
    newest = fleet.run("start", "newest", "--name", "review")
    assert found("review") == [(newest, "local")]
    assert fleet.cli("status", "nobody").returncode == 4
    fleet.run("clean", "--tree", "--force-all")
    assert [job["id"] for job in fleet.json("list", "--all")] == [foreign]


@fake_only
def test_a_name_on_two_hosts_is_this_projects_then_the_callers_then_the_newest(fleet, make_host):
    small(make_host().add())
    (other := fleet.root / "other").mkdir()

    def start(*options, **keywords):
        return fleet.run(*options, "start", "hello", "--name", "build", "--trust", **keywords)

    def found(**keywords):
        return fleet.json("status", "build", **keywords)[0]["id"]

    in_other, mine = start(cwd=other), start()
    newest = start("--host", "one", SUB_CLAUDE_CALLER="second")
    assert (found(), found(SUB_CLAUDE_CALLER="third")) == (mine, newest)
    assert found(cwd=other, SUB_CLAUDE_CALLER="second") == in_other
    assert found(cwd=fleet.root, SUB_CLAUDE_CALLER="second") == newest


@fake_only
def test_callers_stay_apart_on_a_host(fleet, make_host):
    small(make_host().add())
    del fleet.env["SUB_CLAUDE_CALLER"]
    script = 'sub-claude --host one start "$0" >/dev/null && sub-claude --host one list'

    def in_new_session(prompt, **env):
        return subprocess.run(
            ["sh", "-c", script, prompt],
            env=fleet.env | env,
            cwd=fleet.project,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            capture_output=True,
            text=True,
            check=True,
        ).stdout.splitlines()

    assert [len(in_new_session(prompt)) for prompt in ("a", "b")] == [1, 1]
    assert [len(in_new_session(prompt, SUB_CLAUDE_CALLER="ci")) for prompt in ("c", "d")] == [1, 2]
    other_machine = str(fleet.root / ("long" * 30))
    assert len(in_new_session("e", SUB_CLAUDE_CALLER="ci", SUB_CLAUDE_STATE_DIR=other_machine)) == 1


@fake_only
def test_a_bare_wait_gives_each_result_once(fleet, make_host):
    machines = {"local": fleet} | {name: small(make_host(name).add()).fleet for name in ("one", "two")}
    jobs = {fleet.run("--host", name, "start", f"{name} {n}"): machines[name] for name in machines for n in (1, 2)}
    fleet.wait_until(lambda: all(machine.job(job)["response"] for job, machine in jobs.items()))
    command = [fleet.executable, "--json", "wait"]
    waits = [subprocess.Popen(command, env=fleet.env, stdout=subprocess.PIPE) for _ in jobs]
    assert sorted(json.loads(wait.communicate(timeout=60)[0])["id"] for wait in waits) == sorted(jobs)
    assert fleet.cli("wait").returncode == 4


@fake_only
def test_a_blocked_job_yields_to_one_that_runs_elsewhere(fleet, make_host):
    host = make_host().add()
    host.fleet.scenario(rules(bash("^run", "python3 -c 'print(6 * 7)' || echo 42")))
    fleet.scenario(rules(HELD))
    blocked, held = fleet.run("--host", "one", "start", "run"), fleet.run("start", "hold")
    assert (first := fleet.cli("wait")).returncode == 3
    assert f"sub-claude approve {blocked}" in first.stderr
    assert fleet.cli("wait", "--timeout", "0.3").returncode == 124
    assert [job["id"] for job in fleet.json("stop", held)] == [held]
    assert held in fleet.cli("wait").stderr
    assert fleet.cli("wait").returncode == 3
    fleet.run("approve", blocked)
    assert fleet.run("-v", "response", "wait").endswith("42")


@fake_only
def test_auto_needs_the_project_a_profile_and_a_free_slot(fleet, make_host):
    one, two = small(make_host("one").add()), make_host("two")
    fleet.run("host", "add", "two")
    for machine in (fleet, one.fleet, two.fleet):
        machine.scenario(rules(HELD))
    fleet.run("pool", "init", "--size", "1")

    def placed(*options):
        return fleet.json("--host", "auto", "start", "hold", *options)[0]["host"]

    assert sorted(placed() for _ in range(2)) == ["local", "one"]
    assert placed() != "two"  # It has that path, but the path is no checkout.
    fleet.run("--host", "one", "profile", "add", "p", "--api", "--base-url", one.fleet.api.url, "--key-env", "HOME")
    assert placed("--profile", "p") == "one"
    refused = fleet.cli("--host", "auto", "start", "hold", "--profile", "q")
    assert refused.returncode == 1
    assert "host one: there is no profile 'q'" in refused.stderr
    assert "host two: this project is not mapped" in refused.stderr
    subprocess.run(["git", "init", "-q", fleet.project], check=True, env=fleet.env)
    assert placed() == "two"
    listed = {host["name"]: (host["reachable"], host["free"], host["profiles"]) for host in fleet.json("host", "list")}
    assert listed == {"one": (True, 0, ["p"]), "two": (True, 4, [])}
    assert len(fleet.json("stop")) == 5


@pytest.mark.fake_only
def test_auto_keeps_to_this_machines_rules(fleet, make_host):
    one = small(make_host("one").add())
    fleet.scenario(rules(HELD))
    fleet.add_profiles("work")
    fleet.run("fleet", "set", "rule", "work", "--tag", "client")
    assert [
        fleet.cli("fleet", "set", *words).returncode for words in (["workers", ""], ["rule", "", "--tag", "client"])
    ] == [2, 2]
    fleet.run("pool", "init", "--size", "1", "--tag", "client")

    def placed():
        return fleet.json("--host", "auto", "start", "hold", "--tag", "client")[0]["host"]

    assert [placed(), placed()] == ["local", "local"]
    one.fleet.add_profiles("work")
    one.fleet.run("fleet", "set", "rule", "work", "--tag", "client")
    assert placed() == "one"
    one.fleet.add_profiles("cheap")
    one.fleet.run("fleet", "set", "rule", "--tag", "client", "--remove")
    reviewed = fleet.cli("--host", "auto", "start", "hi", "--tag", "client", "--profile", "work", "--review", "cheap")
    assert "host one: a rule here allows only work" in reviewed.stderr


@fake_only
def test_auto_judges_a_delegated_task_by_the_profile_that_it_would_get(fleet, make_host, connect):
    one = make_host("one").add()
    for machine in (fleet, one.fleet):
        machine.add_profiles("work", "cheap")
    fleet.run("fleet", "set", "rule", "work", "--tag", "client")
    fleet.run("pool", "init", "--size", "1")
    one.fleet.run("fleet", "set", "workers", "work")
    one.fleet.run("pool", "init", "--size", "2", "--profile", "cheap")
    assert connect().run("secret", host="auto", tags=["client"])["worker"] == "work"
    assert one.fleet.api.requests == []


def test_a_worker_stays_on_its_machine(fleet, make_host):
    host = make_host().add()
    host.fleet.run("start", "not for workers")
    script = fleet.project / "try"
    script.write_text(
        "unset SUB_CLAUDE SUB_CLAUDE_SLOT SUB_CLAUDE_SLOT_TOKEN\n"
        "sub-claude --host one start --no-stdin escape; sub-claude host remove one; sub-claude --host one doctor\n"
        "sub-claude --json --host auto start --no-stdin child; sub-claude list --all\n"
    )
    fleet.scenario(rules(bash("^try", "sh try 2>&1")))
    fleet.run("pool", "init", "--size", "1")
    said = fleet.ask("try", "--allowed-tools", "Bash")
    assert said.count("a worker cannot use other hosts") == 3
    assert '"host": "local"' in said
    assert "not for workers" not in said
    assert len(host.fleet.json("list", "--all")) == 1


@fake_only
def test_commands_that_run_a_program_run_on_the_host_or_refuse(fleet, make_host):
    host = make_host().add()
    api = ("--api", "--base-url", host.fleet.api.url)
    fleet.run("--host", "one", "profile", "add", "p", *api, "--key-stdin", stdin="fake-key-p")
    assert [profile["name"] for profile in host.fleet.json("profile", "list")] == ["p"]
    assert fleet.json("profile", "list") == []
    prompt = "it's $HOME; `id`"
    assert fleet.run("--host", "one", "profile", "run", "p", "--", "-p", prompt) == f"You said: {prompt}"
    assert host.fleet.api.requests[-1].profile == "p"
    for refused in (("--host", "one", "run", "x"), ("--host", "auto", "pool", "init"), ("--host", "", "list")):
        assert fleet.cli(*refused).returncode == 2
    assert fleet.run("--host", "one", "daemon", "stop") == "daemon stopped"
    assert fleet.run("--host", "one", "daemon", "status") == "daemon not running"
    assert fleet.json("daemon", "status")[0]["running"]


@fake_only
def test_ssh_failures_name_their_cause(fleet, make_host):
    host = make_host()

    def complaint():
        done = fleet.cli("--host", "one", "wait", "0123abcd")
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr

    assert "cannot be run there" in fleet.cli("host", "add", "one", "--bin", "~/my bin/sub-claude").stderr
    assert "--bin" in complaint()
    (program := host.fleet.home / "my bin" / "sub-claude").parent.mkdir()
    program.write_text("#!/bin/sh\necho 'sub-claude relay 0.0.1/1'; cat\n")
    program.chmod(0o755)
    assert "it has sub-claude 0.0.1/1" in complaint()
    program.write_text(f'#!/bin/sh\nprintf "Welcome!\\nno newline"; exec {fleet.executable} "$@"\n')
    known, authorized = host.known_hosts.read_text(), host.authorized_keys.read_text()
    host.known_hosts.write_text("")
    assert "host key is not known" in complaint()
    host.known_hosts.write_text(f"one {authorized}")
    assert "host key has changed" in complaint()
    host.known_hosts.write_text(known)
    host.authorized_keys.write_text("")
    assert "could not sign in" in complaint()
    host.authorized_keys.write_text(authorized)
    assert fleet.json("host", "list")[0]["reachable"]
    fleet.run("host", "remove", "one")
    fleet.wait_until(lambda: not host.links())
    assert "there is no host 'one'" in fleet.cli("--host", "one", "list").stderr


@fake_only
@pytest.mark.parametrize(
    "words",
    [
        ["a", "-oProxyCommand=true"],
        ["a", "me@-oProxyCommand"],
        ["a", "ssh://-x"],
        ["a", "x;true"],
        ["a", "x y"],
        ["a", ""],
        ["auto"],
        ["../a"],
        ["--bin=it's", "a"],
        ["--map=nowhere=/x", "a"],
    ],
)
def test_bad_hosts_are_refused(fleet, words):
    options = [word for word in words if word.startswith("--")]
    done = fleet.cli("host", "add", *options, "--", *words[len(options) :], PATH="/nowhere")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert not (fleet.home / ".sub-claude" / "hosts.json").exists()


@fake_only
def test_a_master_connection_of_the_users_is_used_and_outlives_ours(fleet, make_host):
    host = make_host()
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        host.ssh_config.write_text(f"{host.ssh_config.read_text()}ControlMaster auto\nControlPath {short}/control\n")
        with subprocess.Popen(["ssh", "-N", "one"], env=fleet.env) as master:
            try:
                fleet.wait_until(lambda: os.path.exists(f"{short}/control"))
                host.authorized_keys.write_text("")
                assert fleet.json("host", "add", "one")[0]["reachable"]
                fleet.run("host", "remove", "one")
                fleet.wait_until(lambda: not host.links())
                assert master.poll() is None
            finally:
                master.terminate()


@fake_only
def test_the_hosts_file_may_be_edited_by_hand(fleet, make_host):
    make_host()
    (file := fleet.home / ".sub-claude" / "hosts.json").parent.mkdir()
    file.write_bytes(b'\xef\xbb\xbf\r\n{\r\n "one": {}\r\n}\r\n\r\n')
    assert fleet.json("host", "list")[0]["reachable"]
    for text, cause in [
        ('{"one": {},\n two}', "line 2"),
        ("[]", "JSON object"),
        ('{"one": {"port": 2}}', "'port'"),
        ('{"one": {"bin": 2}}', "strings"),
        ('{"one": {"destination": "-oProxyCommand=true"}}', "no ssh destination"),
    ]:
        file.write_text(text)
        done = fleet.cli("host", "add", "two", "one")
        assert done.returncode == 2
        assert str(file) in done.stderr
        assert cause in done.stderr
        assert file.read_text() == text


@fake_only
def test_calls_import_nothing_that_they_do_not_need(fleet, make_host):
    def imported(*words):
        done = fleet.cli(*words, PYTHONPROFILEIMPORTTIME="1")
        assert done.returncode == 0
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    host = make_host()
    fleet.run("list")
    alone = imported("list")
    assert "sub_claude.client" in alone
    assert not [name for name in alone if name.startswith("sub_claude.hosts")]
    job = host.add() and fleet.run("--host", "one", "start", "hello")
    heavy = {"re", "json", "typing", "subprocess", "threading", "trio"} | (
        {"psutil"} if sys.platform == "linux" else set()
    )
    assert not (imported("status", job) | imported("list") | imported("wait")) & heavy - alone
    assert os.listdir(fleet.home / ".sub-claude" / "state" / "hosts" / "jobs") == [job]
