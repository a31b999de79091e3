"""Small things that several test files need."""

import json
import os
import signal
import subprocess

import psutil

FIRST_EXAMPLE = """
    id=$(sub-claude start "analyze the codebase")
    sub-claude wait "$id"
    sub-claude followup "$id" "now suggest improvements" --block
    sub-claude capture "$id"
    sub-claude offload "$id"
    echo "+a diff" | sub-claude -v response start "review this" --block
    sub-claude -C ../other pool init --size 3 --trust
"""


def rules(*rule, **tui):
    return {"rule": list(rule), "tui": tui}


def bash(prompt, command, then="ran: {tool_result}", **more):
    """A rule whose turn runs one command and reports its output."""
    return {"prompt": prompt, "steps": [{"tool": "Bash", "input": {"command": command, **more}}, {"text": then}]}


HELD = {"prompt": "^hold", "gate": "{prompt}", "text": "released: {prompt}"}


def start_held(fleet, prompt="hold", *options):
    """The id of a job whose request has reached the API, where it waits for the gate named as its prompt."""
    job = fleet.run("start", prompt, *options)
    fleet.api.wait_for(lambda request: request.prompt == prompt, timeout=45)
    return job


def answer(fleet, job):
    return fleet.run("-v", "response", "wait", job)


def follow_up(fleet, job, prompt, *options, **keywords):
    return fleet.run("-v", "response", "followup", job, "--block", *options, "--", prompt, **keywords)


def finished_job(fleet, prompt, *options, **keywords):
    job = fleet.run("start", prompt, *options, **keywords)
    answer(fleet, job)
    return job


def transcript_of(fleet, job):
    """Not by a search of the whole home, where Claude Code's lock folders come and go."""
    name = f"{fleet.job(job)['session_id']}.jsonl"
    [path] = [*fleet.home.glob(f".claude/projects/*/{name}"), *fleet.home.glob(f".fake-claude/*/projects/*/{name}")]
    return path


def slots(fleet, **keywords):
    with fleet.client(**keywords) as client:
        return client.call("pool_status")["slots"]


def pids(fleet):
    return sorted(slot["pid"] for slot in slots(fleet))


def prompts_seen(fleet):
    return [request.prompt for request in fleet.api.requests if request.step == 0]


def claude(fleet, *arguments, **env):
    done = subprocess.run(
        [fleet.env["SUB_CLAUDE_BIN"], *arguments],
        env=fleet.env | env,
        cwd=fleet.project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def user_settings(fleet, **settings):
    write_json(fleet.home / ".claude" / "settings.json", settings)


def hook(event, command):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_daemon(fleet):
    pid = fleet.json("daemon", "status")[0]["pid"]
    os.kill(pid, signal.SIGKILL)
    fleet.wait_until(lambda: not is_running(pid))


def pid_in(fleet, path):
    return int(fleet.wait_until(lambda: path.exists() and path.read_text().strip()))
