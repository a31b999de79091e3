"""Finds the recorded reply to a request by its place in its conversation, so the order of arrival is free."""

import operator
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from difflib import SequenceMatcher, get_close_matches
from itertools import takewhile

from fake_claude.api.cassette import Exchange, read_cassette
from fake_claude.api.recorded import rewrite
from fake_claude.api.request import Request
from fake_claude.conversation import Conversation, shorten
from fake_claude.engine import side_reply
from fake_claude.reply import Reply, error_reply
from fake_claude.scenario import DEFAULT_PROFILE

# What differs between two runs of the same conversation.
_VARIABLE = re.compile(
    r"""
      (?<![\w/:.~]) (?:/[\w.@+-]*[\w@+-]){2,}                                  # an absolute path
    | \b\d{4}-\d\d-\d\d (?:[T\ ]\d\d:\d\d (?::\d\d(?:\.\d+)?)? (?:Z|[+-]\d\d:?\d\d)?)?  # a date
    | \b[0-9a-f]{8} (?:-[0-9a-f]{4}){3} -[0-9a-f]{12}\b                        # a UUID
    | \b(?=\d*[a-f]) (?=[a-f]*\d) [0-9a-f]{7,}\b                               # a hash
    | (?<=pasted_content\ id=")\w+
    """,
    re.VERBOSE,
)

Place = tuple[str, tuple[str, ...], int]


class Player:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        self._name = os.fspath(source)
        self._exchanges: dict[Place, list[Exchange]] = {}
        for exchange in read_cassette(source):
            self._exchanges.setdefault(_place(exchange.conversation), []).append(exchange)
        self._takes_begun: Counter[int] = Counter()
        self._rest_of_take: dict[tuple[str, int], list[Exchange]] = {}

    def answer(self, request: Request) -> Reply:
        asked = request.conversation
        candidates = self._exchanges.get(_place(asked), [])
        candidates = [exchange for exchange in candidates if exchange.profile in (request.profile, DEFAULT_PROFILE)]
        if not candidates:
            return error_reply(400, self._explain_miss(request)) if asked.kind == "turn" else side_reply(asked)
        candidates = _best(candidates, lambda exchange: exchange.profile == request.profile)
        candidates = _best(candidates, lambda exchange: exchange.conversation.answers == asked.answers)
        candidates = _best(candidates, lambda exchange: _likeness(exchange.conversation, asked))
        return _adapt(self._next(candidates, request.headers.get("x-claude-code-session-id", "")), asked)

    def _next(self, candidates: list[Exchange], session: str) -> Exchange:
        """A take is a run of failures and the success that ended it. Each session goes through a whole one."""
        group = id(candidates[0])
        take = self._rest_of_take.pop((session, group), None)
        if not take:
            takes: list[list[Exchange]] = [[]]
            for exchange in candidates:
                if takes[-1] and takes[-1][-1].reply.status == 200 and not takes[-1][-1].reply.cut:
                    takes.append([])
                takes[-1].append(exchange)
            take = takes[self._takes_begun[group] % len(takes)]
            self._takes_begun[group] += 1
        if take[1:]:
            self._rest_of_take[session, group] = take[1:]
        return take[0]

    def _explain_miss(self, request: Request) -> str:
        place = _, prompts, step = _place(request.conversation)
        turns = [known for known in self._exchanges if known[0] == "turn"]
        if place in self._exchanges:
            profiles = sorted({exchange.profile for exchange in self._exchanges[place]})
            difference = f"it was recorded on the credential {' and '.join(profiles)}, not {request.profile}"
        elif steps := sorted(known[2] + 1 for known in turns if known[1] == prompts):
            difference = f"this is request {step + 1} of the turn, and the recorded ones are {steps}"
        else:
            difference = _prompt_difference(prompts, [known[1] for known in turns])
        return f"The cassette {self._name} has no reply to {shorten(request.prompt)!r}: {difference}."


def _prompt_difference(prompts: tuple[str, ...], recorded: list[tuple[str, ...]]) -> str:
    shared = max((_shared_length(prompts, other) for other in recorded), default=0)
    if shared == len(prompts):
        return "only later turns of this conversation were recorded"
    choices = [other[shared] for other in recorded if other[:shared] == prompts[:shared] and len(other) > shared]
    if not choices:
        return f"the recorded conversation ends after prompt {shared}"
    # Skip a long common opening, which would hide the difference.
    start = max(0, max(_shared_length(prompts[shared], other) for other in choices) - 80)
    sent, *others = (shorten(prompt[start:]) for prompt in [prompts[shared], *choices])
    nearest = get_close_matches(sent, others, n=1, cutoff=0)[0]
    return f"prompt {shared + 1} is {sent!r}, and the nearest recorded one is {nearest!r}"


def _shared_length(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other, strict=False)))


def _split_variable(value: str) -> tuple[str, str]:
    """The part that may change between runs, and the part that may not: the name of a file."""
    folder, _, name = value.rpartition("/")
    return (folder, f"/{name}") if folder and re.search(r".\.\w{1,5}$", name) else (value, "")


def _place(conversation: Conversation) -> Place:
    masked = (_VARIABLE.sub(lambda found: "<*>" + _split_variable(found[0])[1], text) for text in conversation.prompts)
    return conversation.kind, tuple(prompt.strip() for prompt in masked), conversation.step


def _variables(conversation: Conversation) -> list[str]:
    return [_split_variable(value)[0] for prompt in conversation.prompts for value in _VARIABLE.findall(prompt)]


def _likeness(recorded: Conversation, asked: Conversation) -> float:
    pairs = zip(_variables(recorded), _variables(asked), strict=False)
    return sum(1 if old == new else SequenceMatcher(None, old[-200:], new[-200:]).ratio() for old, new in pairs)


def _best(candidates: list[Exchange], score: Callable[[Exchange], float]) -> list[Exchange]:
    scores = [score(candidate) for candidate in candidates]
    top = max(scores)
    return [candidate for candidate, value in zip(candidates, scores, strict=True) if value == top]


def _adapt(exchange: Exchange, asked: Conversation) -> Reply:
    """The recorded reply, moved to this run's paths, ids and time. A tool must not act on the recorded folder."""
    recorded = exchange.conversation
    pairs = [(recorded.directory, asked.directory), *zip(_variables(recorded), _variables(asked), strict=False)]
    # Short values, such as the root folder or the id of a paste, would match in other places too.
    renamed = {old: new for old, new in pairs if new and len(old) > 4}
    old_value = re.compile(
        rf"(?<![\w.-])(?:{'|'.join(map(re.escape, sorted(renamed, key=len, reverse=True)))})(?![\w-])"
    )
    reply = rewrite(exchange.reply, lambda text: old_value.sub(lambda old: renamed[old[0]], text) if renamed else text)
    if exchange.recorded_at is not None:
        age = round(time.time() - exchange.recorded_at)
        reply.headers = {
            name: _later(value, age) if name.endswith("-reset") else value for name, value in reply.headers.items()
        }
    if not asked.stream:
        reply.events = []
    return reply


def _later(moment: str, seconds: int) -> str:
    """Subscriptions give a reset in seconds since the epoch, API keys in RFC 3339."""
    if moment.isdecimal():
        return str(int(moment) + seconds)
    try:
        return f"{datetime.fromisoformat(moment).astimezone(UTC) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"
    except ValueError:
        return moment
