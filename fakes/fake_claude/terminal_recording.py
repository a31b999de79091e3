"""Terminal recordings of the real Claude Code, in asciicast v2 format.

usage: python -m fake_claude.terminal_recording FIXTURES [NAME...]

Reads FIXTURES/scenarios and writes FIXTURES/terminal. Each marker in a recording is a text that was then on screen.
"""

import codecs
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from fake_claude import real_claude
from fake_claude.contract.driver import COLUMNS, DOWN, ENTER, ROWS, Tui
from fake_claude.contract.stage import Stage, leave, open_stage, switch, turn

Event = tuple[float, str, str]
Mark = Callable[[Tui, str], None]

_RESET = "\x1bc"
_STAND_IN_HOME = "/home/example/files"  # As long as a stage's own, so that the layout holds.
_CONTINUE = "Continue the task from where it was interrupted. Do not repeat work that is already complete."


def _text(stage: Stage, mark: Mark) -> None:
    tui = stage.launch()
    turn(tui, "Say hello")
    mark(tui, "Hello from the cassette.")


def _tool_use(stage: Stage, mark: Mark) -> None:
    tui = stage.launch(settings={"permissions": {"defaultMode": "default", "ask": ["Bash"]}})
    tui.submit("Run the greeting")
    mark(tui, "❯ 1. Yes")
    tui.press_until(ENTER, lambda: "❯ 1. Yes" not in tui.screen())
    tui.next_state("done")
    mark(tui, "The command printed: hello")


def _multi_turn(stage: Stage, mark: Mark) -> None:
    tui = stage.launch()
    stop = turn(tui, "Remember the number 42")
    mark(tui, "I will remember 42.")
    leave(tui, stop)
    switch(tui, f"/resume {stop['session_id']}")
    turn(tui, "What was the number?")
    mark(tui, "The number was 42.")


def _failover(stage: Stage, mark: Mark) -> None:
    first = stage.launch("--allowed-tools", "Bash", env=stage.login("a"))
    first.submit("Run the task")
    source = Path(first.next_hook("StopFailure")["transcript_path"])
    first.next_state("blocked")
    mark(first, "Stop and wait for limit to reset")
    first.until("the limit's record", lambda: source.exists() and "quotaLimits" in source.read_text())
    first.close()
    second = stage.launch(env=stage.login("b"))
    folder = Path(second.sink.hooks[0]["transcript_path"]).parent
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, folder)
    switch(second, f"/resume {source.stem}")
    turn(second, _CONTINUE)
    mark(second, "The task is finished: step one done.")


def _overload(stage: Stage, mark: Mark) -> None:
    tui = stage.launch(env={"CLAUDE_CODE_MAX_RETRIES": "1"})
    turn(tui, "Say hello")
    mark(tui, "Hello after the overload.")


def _sign_in_failed(stage: Stage, mark: Mark) -> None:
    tui = stage.launch()
    tui.submit("Say hello")
    tui.next_state("blocked")
    mark(tui, "Please run /login")


def _trust(stage: Stage, mark: Mark) -> None:
    stage.write("../.claude.json", {"hasCompletedOnboarding": True})
    stage.switch_on(dialogs=["trust"])
    tui = stage.launch(ready=False)
    mark(tui, "❯ No, exit")
    tui.press_until(DOWN, lambda: "❯ Yes" in tui.screen())
    mark(tui, "❯ Yes, I trust this folder")
    tui.send(ENTER)
    tui.next_state("idle")
    mark(tui, "manual mode on")


# A recording's name, its scenario, and what is done at the terminal.
SCENES = {
    "text": ("text", _text),
    "tool-use": ("tool-use", _tool_use),
    "multi-turn": ("multi-turn", _multi_turn),
    "failover": ("failover", _failover),
    "overload": ("overload", _overload),
    "sign-in-failed": ("sign-in-failed", _sign_in_failed),
    "trust": ("text", _trust),
}


def perform(name: str, executable: Path, fixtures: Path) -> list[Event]:
    """Play a scene on any `claude`, and return its output and markers."""
    scenario, scene = SCENES[name]
    marks: dict[Tui, list[tuple[int, str]]] = {}

    def mark(tui: Tui, text: str) -> None:
        # Repeated until no output came in between, so that the marker sits where the text was on screen.
        def seen_at() -> int | None:
            count = len(tui.output)
            return count if text in tui.screen() and count == len(tui.output) else None

        marks.setdefault(tui, []).append((tui.until(f"{text!r} on the screen", seen_at), text))

    with open_stage(executable, real_claude.PINNED) as stage:
        stage.api.load(fixtures / "scenarios" / f"{scenario}.toml")
        started = time.monotonic()
        scene(stage, mark)
        events: list[Event] = []
        for tui in stage.launches:
            tui.close()
            decoder = codecs.getincrementaldecoder("utf-8")()
            for count, (when, data) in enumerate(tui.output, 1):
                offset = round(when - started, 3)
                text = (_RESET if count == 1 else "") + decoder.decode(data)
                events.append((offset, "o", text.replace(str(stage.home), _STAND_IN_HOME)))
                events += [(offset, "m", label) for at, label in marks.get(tui, []) if at == count]
        if stage.home.name in "".join(text for _, _, text in events):
            raise RuntimeError(f"{name}: a path of this machine was split across two writes; record it again")
        return events


def record(fixtures: Path, claude: Path, names: Iterable[str] = SCENES) -> list[Path]:
    """Write FIXTURES/terminal/NAME.cast for each name. `claude` is the real binary of the pinned version."""
    (fixtures / "terminal").mkdir(exist_ok=True)
    paths = []
    for name in names:
        origin = (
            f"Claude Code {real_claude.PINNED}, recorded by fake_claude.terminal_recording with a throwaway home and "
            f"dummy keys. The replies are synthetic: fake-api gave them, from scenarios/{SCENES[name][0]}.toml. "
            f"The home's path was replaced with {_STAND_IN_HOME}."
        )
        lines = [{"version": 2, "width": COLUMNS, "height": ROWS, "title": origin}, *perform(name, claude, fixtures)]
        paths.append(fixtures / "terminal" / f"{name}.cast")
        paths[-1].write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines), encoding="utf-8")
    return paths


def read_events(path: Path) -> list[Event]:
    return [tuple(json.loads(line)) for line in path.read_bytes().splitlines()[1:]]


def main(argv: list[str]) -> None:
    if not argv or not Path(argv[0], "scenarios").is_dir() or set(argv[1:]) - set(SCENES):
        sys.exit(f"{__doc__}The names are: {', '.join(SCENES)}")
    try:
        claude = real_claude.install()
    except (real_claude.NpmMissing, real_claude.InstallFailed) as error:
        sys.exit(str(error))
    print(*record(Path(argv[0]), claude, argv[1:] or SCENES), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
