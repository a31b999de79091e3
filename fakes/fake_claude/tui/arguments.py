"""Claude Code's command line. argparse cannot express its greedy lists, or give its error messages."""

import re

from fake_claude.tui import Refusal

_PLAIN = """allow-account-switch allow-dangerously-skip-permissions ax-screen-reader background bare brief chrome
    continue dangerously-skip-permissions desktop disable-slash-commands exclude-dynamic-system-prompt-sections
    fork-session forward-subagent-text help ide include-hook-events include-partial-messages no-chrome
    no-session-persistence print replay-user-messages restricted safe-mode strict-mcp-config tmux verbose version"""
_ONE_VALUE = """agent agents append-system-prompt append-system-prompt-file autocompact debug-file effort environment
    fallback-model input-format json-schema max-budget-usd max-turns model name output-format permission-mode
    permission-prompt-tool permission-prompts plugin-dir plugin-url remote-control-session-name-prefix session-id
    setting-sources settings system-prompt system-prompt-file system-prompt-snapshot"""
_OPTIONAL_VALUE = "cloud debug from-pr prompt-suggestions remote-control resume teleport worktree"
_MANY_VALUES = "add-dir allowed-tools betas disallowed-tools file mcp-config tools"
_KIND_OF = {name: kind for kind in (_PLAIN, _ONE_VALUE, _OPTIONAL_VALUE, _MANY_VALUES) for name in kind.split()}
_ALIASES = {
    "-c": "continue",
    "-d": "debug",
    "-h": "help",
    "-n": "name",
    "-p": "print",
    "-r": "resume",
    "-v": "version",
    "-w": "worktree",
    "--bg": "background",
    "--allowedTools": "allowed-tools",
    "--disallowedTools": "disallowed-tools",
}
_CHOICES = {
    "permission-mode": ("mode", ["acceptEdits", "auto", "bypassPermissions", "manual", "dontAsk", "plan"]),
    "output-format": ("format", ["text", "json", "stream-json"]),
}
UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"


class Arguments:
    def __init__(self) -> None:
        self.options: dict[str, list[str]] = {}
        self.words: list[str] = []

    def has(self, name: str) -> bool:
        return name in self.options

    def value(self, name: str) -> str:
        return (self.options.get(name) or [""])[-1]

    def tool_rules(self, name: str) -> list[str]:
        """Split "Bash(git *) Edit,Read" into its three rules."""
        return [rule for value in self.options.get(name, []) for rule in re.findall(r"[^\s,(]+(?:\([^)]*\))?", value)]

    @property
    def prompt(self) -> str:
        return self.words[0] if self.words else ""


def parse(argv: list[str]) -> Arguments:
    arguments, rest = Arguments(), argv[::-1]
    while rest:
        word = rest.pop()
        if word == "--":
            arguments.words += reversed(rest)
            break
        if not word.startswith("-") or word == "-":
            arguments.words.append(word)
            continue
        flag, equals, attached = word.partition("=")
        name = _ALIASES.get(flag, flag.removeprefix("--"))
        kind = _KIND_OF.get(name)
        if kind is None:
            raise Refusal(f"error: unknown option '{word}'")
        values = arguments.options.setdefault(name, [])
        if equals:
            values.append(attached)
            continue
        if kind in (_ONE_VALUE, _MANY_VALUES):
            if not rest:
                raise Refusal(f"error: option '--{name} <{name}>' argument missing")
            values.append(rest.pop())
        while (
            rest and not rest[-1].startswith("-") and (kind == _MANY_VALUES or (kind == _OPTIONAL_VALUE and not values))
        ):
            values.append(rest.pop())
    _check(arguments)
    return arguments


def _check(arguments: Arguments) -> None:
    for name, (noun, choices) in _CHOICES.items():
        value = arguments.value(name)
        if arguments.has(name) and value not in choices and (name, value) != ("permission-mode", "default"):
            raise Refusal(
                f"error: option '--{name} <{noun}>' argument '{value}' is invalid. "
                f"Allowed choices are {', '.join(choices)}."
            )
    if arguments.has("session-id"):
        if (arguments.has("resume") or arguments.has("continue")) and not arguments.has("fork-session"):
            raise Refusal("Error: --session-id with --continue or --resume also needs --fork-session.")
        if not re.fullmatch(UUID, arguments.value("session-id")):
            raise Refusal("Error: Invalid session ID. Must be a valid UUID.")
    if arguments.value("output-format") == "stream-json" and not arguments.has("verbose"):
        raise Refusal("Error: When using --print, --output-format=stream-json requires --verbose")
    if arguments.value("input-format") == "stream-json":
        raise Refusal("Error: fake-claude does not model --input-format stream-json")
