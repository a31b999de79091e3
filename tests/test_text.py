"""Text is exact in both directions, and a prompt is never taken for a command."""

import json
import os
import subprocess

import pytest

from helpers import finished_job, follow_up, prompts_seen, rules

CODE = "\n".join(f"\tif x[{n}] != '漢字':  # @decorator {n} \\n" for n in range(300))
DIFF = "".join(f"@@ -{n},2 +{n},2 @@\n-old\tline {n}\n+new line {n} é\n" for n in range(20_000)).rstrip()
UNCHANGED = [
    "a\tb",
    "漢字とかな 👨‍👩‍👧 ❤️ é",
    "ends in a backslash \\",
    "ends in :sm",
    "  leading space",
    "!rm x",
    "/etc/hosts is a file",
    "// a comment",
    "# heading",
    "/tmp/picture.png",
    "one\ntwo\nthree\nfour",
    "x" * 790,
    "😀" * 500,
    CODE,
    CODE[:5000],
    "y " * 4000 + "z",
    DIFF,
]
CHANGED = {
    "/clear": "\\/clear",
    " \n/clear now": " \n\\/clear now",
    "\u200b/clear": "\\/clear",
    "exit": "\\exit",
    ":q\n": "\\:q",
    "fix it\n": "fix it",
    "a\r\nb": "a\nb",
    "red \x1b[201~\rsafe": "red [201~\nsafe",
    "zero\u200bwidth": "zerowidth",
}


def test_prompts_reach_the_api_as_text(fleet):
    (fleet.project / "x").touch()
    with fleet.client() as client:
        client.call("pool_init", size=1)
        for prompt in [*UNCHANGED, *CHANGED]:
            assert client.wait(client.start(prompt)["id"])["state"] == "finished(idle)", prompt[:50]
    assert len(DIFF.encode()) > 1_000_000
    assert prompts_seen(fleet) == [*UNCHANGED, *CHANGED.values()]
    assert (fleet.project / "x").exists()


def test_only_a_typed_mention_attaches_a_file(fleet):
    for name in ("secret.txt", "a b.txt"):
        (fleet.project / name).write_text("TOPSECRET")
    data = 'see @secret.txt, @./secret.txt#L1 \u200b@secret.txt 。@secret.txt @"a b.txt" @nosuch me@secret.txt'
    (fleet.root / "prompt").write_text(data)
    fleet.ask("review", stdin=data)
    fleet.ask("review", "--file", str(fleet.root / "prompt"))
    fleet.run("map", "review {}", stdin=data)
    assert "TOPSECRET" not in json.dumps([request.body for request in fleet.api.requests])
    escaped = 'see \\@secret.txt, \\@./secret.txt#L1 \\@secret.txt 。\\@secret.txt \\@"a b.txt" @nosuch me@secret.txt'
    assert prompts_seen(fleet)[0] == f"review\n\n{escaped}"
    fleet.ask("read @secret.txt", stdin="some data")
    assert "TOPSECRET" in json.dumps(fleet.api.requests[-1].body)


def test_answers_come_back_whole(fleet):
    long = "\n".join(f"**line** {n}\t漢" for n in range(2000))
    blocks = {"prompt": "blocks", "text": ["one ", "  two\n", "three\n\n"]}
    fleet.scenario(rules({"prompt": "long", "text": long}, blocks, {"prompt": "nothing", "text": ""}))
    job = finished_job(fleet, "long")
    assert fleet.run("result", job, "-v", "response") == long
    assert fleet.run("result", job).count("漢") >= 2000
    assert follow_up(fleet, job, "blocks") == "one   two\nthree"
    assert follow_up(fleet, job, "nothing") == ""


@pytest.mark.fake_only
def test_a_long_prompt_survives_small_reads(fleet):
    fleet.scenario(rules(read_size=1024))
    fleet.ask(CODE * 3)
    assert prompts_seen(fleet) == [CODE * 3]


@pytest.mark.fake_only
def test_where_a_prompt_comes_from(fleet):
    saved = fleet.root / "prompt.txt"
    saved.write_bytes("\ufeffcafé\r\n\r\nbar\r\n".encode())
    fleet.run("start", "--block", "--file", saved)
    fleet.run("start", "--block", "-", stdin="dash")
    fleet.run("start", "--block", "kept out", "--no-stdin", stdin="data")
    lines = fleet.root / "lines"
    lines.write_text("one\ntwo\n")
    loop = f'while read -r line; do sub-claude start "$line" --block; done < {lines}'
    subprocess.run(["bash", "-c", loop], cwd=fleet.project, env=fleet.env, check=True, capture_output=True)
    assert prompts_seen(fleet) == ["café\n\nbar", "dash", "kept out", "one", "two"]


@pytest.mark.fake_only
@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([], "", "empty"),
        ([" \u200b\n"], "", "empty"),
        (["x"], b"caf\xe9", "not UTF-8"),
        (["x"], "hi".encode("utf-16-le"), "NUL"),
        ([os.fsdecode(b"caf\xe9")], "", "UTF-8"),
        (["x"], "x" * 9 * 2**20, "8 MiB"),
        (["--file", "nosuch"], "", "cannot read nosuch"),
        (["x", "--blok"], "", "unknown option --blok"),
        (["x", "--timeout", "soon"], "", "number of seconds"),
        (["x", "--timeout", "60"], "", "needs --block"),
        (["x", "-v", "loud"], "", "one of response"),
        (["x", "--env", "NOVALUE"], "", "NAME=VALUE"),
        (["x", "--profile", "nobody"], "", "no profile 'nobody'"),
        (["x", "--profile", ""], "", "--profile takes a name"),
        (["x", "--tag", " ,"], "", "--tag takes a name"),
        (["x", "--slash"], "", "starts with /"),
        (["x", "-C", "nosuch"], "", "No such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named_and_makes_no_job(fleet, arguments, stdin, cause):
    done = fleet.cli("start", *arguments, stdin=stdin)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert fleet.run("list", "--all") == ""


@pytest.mark.fake_only
def test_escape_codes_cannot_drive_the_terminal(fleet):
    import pexpect

    evil = "\x1b]0;owned\x07\x9b2J"
    fleet.scenario(rules({"prompt": "ask", "question": {"text": evil, "options": ["a", "b"]}}, {"text": evil}))
    job = finished_job(fleet, f"hi {evil}", "--name", evil)
    blocked = fleet.run("start", "ask")
    assert fleet.run("result", job, "-v", "response") == evil
    for command in (
        ["list"],
        ["pool", "status"],
        ["wait", blocked],
        ["status", evil + "?"],
        ["wait", job, "-vresponse"],
    ):
        shown = pexpect.run(
            f"{fleet.executable} " + " ".join(f"'{word}'" for word in command), cwd=fleet.project, env=fleet.env
        )
        assert b"owned" in shown
        assert not {"\x1b", "\x07", "\x9b"} & set(shown.decode())
