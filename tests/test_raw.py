"""The terminal's text has the turn's answer, once, however Claude Code draws it."""

import pytest

from helpers import hook, rules, user_settings

ENDINGS = [
    "Done.",
    "See [the docs](https://example.com/a/b).",
    "![a chart](https://example.com/chart.png)",
    "[The docs][1] say so.\n\n[1]: https://example.com/a",
    "```python\nx = 1\n```",
    "1. one\n1. two\n   1. three\n   7. four",
    "- [x] built\n- [ ] tested",
    "| Name | Use |\n|---|---|\n| first | " + "a long cell " * 20 + "|",
    "**Fish** &amp; _chips_ with `salt_and_vinegar`",
    "Quiet <b>and</b> loud\n\n<!-- an\naside -->",
    "> quoted\n\n## Heading\n\n---",
    "漢字" * 200,
    "x" * 10_000,
    "\n\n".join(f"line {n}" for n in range(100)),
    "❯ like a prompt\n✻ like a duration",
    "It is \x1b[31mred\x1b[0m",
    "👍",
    "```xml\n" + "<item/>\n" * 60 + "```",
]


def test_an_answer_that_is_drawn_is_not_added_again(fleet):
    fleet.scenario(rules(*({"prompt": f"case {n}!", "text": f"START\n\n{end}"} for n, end in enumerate(ENDINGS))))
    fleet.run("pool", "init", "--size", "1")
    job = fleet.run("start", "first")
    fleet.run("wait", job)
    for number in range(len(ENDINGS)):
        fleet.run("followup", job, f"case {number}!", "--block")
        fleet.wait_until(lambda: fleet.run("capture", job).count("START") == number + 1)  # noqa: B023


@pytest.mark.real_only
def test_an_answer_that_a_hook_keeps_off_the_screen_is_there_all_the_same(fleet):
    user_settings(fleet, hooks=hook("MessageDisplay", "until [ -e drawn ]; do sleep 0.05; done"))
    fleet.scenario(rules({"prompt": "say done", "text": "done"}))
    job = fleet.run("start", "say done")
    assert fleet.run("wait", job).endswith("\n\ndone")
    (fleet.project / "drawn").touch()
    drawn = fleet.wait_until(lambda: "● done" in (raw := fleet.run("capture", job)) and raw)
    assert not drawn.endswith("\n\ndone")
