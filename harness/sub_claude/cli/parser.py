"""Reads a command line against the table in `commands`. Importing argparse would take as long as all the rest."""

lazy from collections.abc import Callable, Sequence
lazy from typing import Any

from sub_claude.errors import SubClaudeError


class Option:
    """`usage` is as the help shows it: "-v --verbosity LEVEL". With no capitalised word it is a switch."""

    def __init__(
        self, usage: str, summary: str, convert: Callable[[str], object] = str, *, many: bool = False, into: str = ""
    ) -> None:
        self.usage, self.summary, self.convert, self.many = usage, summary, convert, many
        words = usage.split()
        self.flags = [word for word in words if word[0] == "-"]
        self.takes_value = len(words) > len(self.flags)
        self.key = into or self.flags[-1].lstrip("-").replace("-", "_")


class Command:
    """`words` names the positional arguments: "JOB [TEXT...]". `run` is "module:function" within `sub_claude.cli`."""

    def __init__(self, name: str, words: str, summary: str, run: str, *options: Option, verbatim: bool = False) -> None:
        self.name, self.words, self.summary, self.run, self.options = name, words, summary, run, options
        self.verbatim = verbatim  # All that follows its first argument belongs to another program.


class Arguments:
    """Each option and positional argument is an attribute; one that was not given is None."""

    def __getattr__(self, name: str) -> Any:
        return None

    def __setattr__(self, name: str, value: object) -> None:
        self.__dict__[name] = value

    def given(self, *keys: str) -> dict[str, Any]:
        return {key: self.__dict__[key] for key in keys if key in self.__dict__}


def one_of(*choices: str) -> Callable[[str], str]:
    def convert(text: str) -> str:
        if text not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return text

    return convert


def seconds(text: str) -> float:
    if not text.isascii() or not text.replace(".", "", 1).isdigit() or len(text) > 15:
        raise ValueError("a number of seconds")
    return float(text)


def count(text: str) -> int:
    if not text.isascii() or not text.isdigit() or len(text) > 15:
        raise ValueError("a whole number")
    return int(text)


def positive(text: str) -> int:
    if count(text) == 0:
        raise ValueError("a whole number above 0")
    return int(text)


def names(text: str) -> list[str]:
    """An unset shell variable must not stand for none, which could change who pays."""
    if listed := list(dict.fromkeys(filter(None, map(str.strip, text.split(","))))):
        return listed
    raise ValueError("a name, or several with commas between")


def path(text: str) -> str:
    if not text:
        raise ValueError("a path")
    return text


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ValueError("NAME=VALUE")
    return name, value


def converted(name: str, convert: Callable[[str], Any], text: str) -> Any:
    try:
        return convert(text)
    except ValueError as error:
        raise SubClaudeError("usage", f"{name} takes {error}, not {text!r}") from None


def parse(
    argv: Sequence[str], commands: dict[str, Command], aliases: dict[str, str], everywhere: Sequence[Option]
) -> tuple[str, Arguments]:
    """The command's name, which for a request for help may be empty or a group such as "pool", and its arguments."""
    arguments, name, command = Arguments(), "", None
    options = {flag: option for option in everywhere for flag in option.flags}
    words: list[str] = []
    rest = iter(argv)
    for word in rest:
        flag, equals, value = word.partition("=")
        if flag not in options and word[:2] in options and word[1] != "-":  # -vraw
            flag, equals, value = word[:2], "=", word[2:]
        if word == "--":
            words += rest
        elif (option := options.get(flag)) and (option.takes_value or not equals):
            _store(arguments, option, flag, value if equals else next(rest, None) if option.takes_value else "")
        elif word.startswith("-") and word != "-" and len(word.split()) == 1:
            hint = f"see `sub-claude {name + ' ' if name else ''}--help`, or put -- before text that starts with -"
            raise SubClaudeError("usage", f"unknown option {flag}; {hint}")
        elif command:
            words.append(word)
            if command.verbatim:
                words += rest
        elif word == "help" and not name:
            arguments.help = True
        else:
            name = f"{name} {word}".lstrip()
            name = aliases.get(name, name)
            if command := commands.get(name):
                options |= {flag: option for option in command.options for flag in option.flags}
            elif not any(other.startswith(f"{name} ") for other in commands):
                raise SubClaudeError("usage", f"unknown command {name!r}; see `sub-claude --help`")
    if command and not arguments.help:
        _assign_words(arguments, command, words)
    return name, arguments


def _store(arguments: Arguments, option: Option, flag: str, text: str | None) -> None:
    if text is None:
        raise SubClaudeError("usage", f"{flag} needs a value: {option.usage}")
    value = converted(flag, option.convert, text) if option.takes_value else True
    setattr(arguments, option.key, [*(getattr(arguments, option.key) or ()), value] if option.many else value)


def _assign_words(arguments: Arguments, command: Command, words: list[str]) -> None:
    usage = f"usage: sub-claude {command.name} {command.words}".rstrip()
    for slot in command.words.split():
        key = slot.strip("[.]").lower()
        if not words and not slot.startswith("["):
            raise SubClaudeError("usage", f"{key.upper()} is missing; {usage}")
        if "..." in slot:
            setattr(arguments, key, words)
            words = []
        elif words:
            setattr(arguments, key, words.pop(0))
    if words:
        raise SubClaudeError("usage", f"unexpected argument {words[0]!r}; {usage}")
