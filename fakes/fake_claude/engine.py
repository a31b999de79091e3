"""Answers Messages API requests from a scenario. Both fake-api and fake-claude run on it."""

import fcntl
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from fake_claude.conversation import Conversation, read_conversation, shorten
from fake_claude.quota import Meter, limit_reply, usage_headers
from fake_claude.reply import (
    CRASH_HEADER,
    Json,
    build_message,
    count_tokens,
    error_reply,
    map_strings,
    new_id,
    stream_events,
)
from fake_claude.reply import Reply as Reply
from fake_claude.scenario import DEFAULT_RESETS_IN, Quota, Scenario, Step, load_quota

_ERRORS = {
    "throttle": (429, "Too many requests. Please try again shortly."),
    "overloaded": (529, "Overloaded"),
    "auth": (401, "Invalid authentication credentials"),
    "billing": (400, "Your credit balance is too low to access the Anthropic API."),
    "bad_request": (400, "The scenario rejects this request."),
    "server_error": (500, "Internal server error"),
    "crash": (500, "The scenario asks for a crash."),
}


class _State(msgspec.Struct):
    meters: dict[str, list[Meter]] = {}
    rule_uses: dict[int, int] = {}
    open_gates: set[str] = set()


class Engine:
    """Engines with the same `state_path` share quotas, `times` and gates, across processes too."""

    def __init__(
        self,
        scenario: Scenario,
        state_path: str | os.PathLike[str] | None = None,
        *,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.scenario = scenario
        self._state_path = state_path
        self._own_state = _State()
        self._clock = clock

    def respond(self, body: Json, credential: str) -> Reply:
        """Answer one request. `credential` is the API key or bearer token."""
        try:
            conversation = read_conversation(body)
        except msgspec.DecodeError as error:
            return error_reply(400, f"Not a Messages API request: {error}")
        return self.answer(conversation, self.scenario.profile_of(credential), count_tokens(body))

    def answer(self, conversation: Conversation, profile: str, input_tokens: int) -> Reply:
        now = self._clock()
        with self._state() as state:
            meters = [meter for meter in self._meters(state, profile, now) if meter.covers(conversation.model)]
            if any(meter.utilization == 1 for meter in meters):
                return limit_reply(meters, now)
            if conversation.kind == "turn":
                reply = self._answer_turn(state, conversation, profile, input_tokens, now)
                for meter in meters:
                    meter.used += reply.status == 200
            else:
                reply = side_reply(conversation)
            if reply.status == 200:
                reply.headers |= usage_headers(meters)
            return reply

    def open_gate(self, name: str) -> None:
        with self._state() as state:
            state.open_gates.add(name)

    def close_gate(self, name: str) -> None:
        with self._state() as state:
            state.open_gates.discard(name)

    def gate_is_open(self, name: str) -> bool:
        with self._state() as state:
            return name in state.open_gates

    def set_quota(self, name: str, **fields: Any) -> None:
        """Start a new window for a credential. Takes the keys of a `[quota.NAME]` table; other windows stay."""
        quota, now = load_quota(fields), self._clock()
        with self._state() as state:
            others = [meter for meter in self._meters(state, name, now) if meter.quota.window != quota.window]
            state.meters[name] = [*others, Meter.start(quota, now)]

    def reset_quota(self, name: str) -> None:
        """Act as if the reset time of each of a credential's windows had come."""
        now = self._clock()
        with self._state() as state:
            for meter in self._meters(state, name, now):
                meter.resets_at = int(now)

    @contextmanager
    def _state(self) -> Iterator[_State]:
        if self._state_path is None:
            yield self._own_state
            return
        with open(os.open(self._state_path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            before = file.read()
            state = msgspec.json.decode(before or b"{}", type=_State)
            yield state
            if (after := msgspec.json.encode(state)) != before:
                # One padded write and no truncation, so that a process killed here leaves valid JSON.
                os.pwrite(file.fileno(), after.ljust(len(before)), 0)

    def _meters(self, state: _State, profile: str, now: float) -> list[Meter]:
        if profile not in state.meters:
            state.meters[profile] = [Meter.start(quota, now) for quota in self.scenario.quotas_of(profile)]
        renewed = (meter.at(now) for meter in state.meters[profile])
        state.meters[profile] = [meter for meter in renewed if meter]
        return state.meters[profile]

    def _answer_turn(
        self, state: _State, conversation: Conversation, profile: str, input_tokens: int, now: float
    ) -> Reply:
        history = "\n".join(conversation.history)
        values = {
            "prompt": conversation.prompt,
            "history": history,
            "tool_result": conversation.tool_results[-1] if conversation.tool_results else "",
            "turn": str(len(conversation.prompts)),
            "profile": profile,
            "model": conversation.model,
        }
        for index, rule in enumerate(self.scenario.rules):
            match = (
                rule.turn in (None, len(conversation.prompts))
                and rule.profile in (None, profile)
                and re.search(rule.model, conversation.model)
                and re.search(rule.history, history)
                and re.search(rule.prompt, conversation.prompt)
            )
            if not match:
                continue
            # Tool ids name their rule, so that a turn stays with a rule whose `times` it used up.
            tool_prefix = f"toolu_rule{index}"
            if rule.times and not any(id.startswith(f"{tool_prefix}_") for id in conversation.tool_ids):
                if state.rule_uses.get(index, 0) >= rule.times:
                    continue
                state.rule_uses[index] = state.rule_uses.get(index, 0) + 1
            values |= {str(number): group for number, group in enumerate(match.groups(""), 1)}
            step = rule.step(conversation.step)
            reply = _failure(step, now) or _success(
                step, conversation, _content(step, values, tool_prefix), input_tokens
            )
            reply.gate, reply.delay = step.gate and _fill(step.gate, values), step.delay
            return reply
        if self.scenario.strict:
            return error_reply(
                400,
                f"No rule of the strict scenario matches the prompt {shorten(conversation.prompt)!r} "
                f"(turn {values['turn']}, profile {profile}, model {conversation.model}).",
            )
        return _success(Step(), conversation, _content(Step(), values, ""), input_tokens)


def side_reply(conversation: Conversation) -> Reply:
    """The answer to a request that Claude Code makes for itself."""
    texts = {"title": '{"title": "Test session"}', "compaction": conversation.summary(), "probe": "ok"}
    return _success(Step(), conversation, [{"type": "text", "text": texts[conversation.kind]}], 1)


def _failure(step: Step, now: float) -> Reply | None:
    if step.fail in (None, "cut"):
        return None
    if step.fail == "hang":
        return Reply(504, hang=True)
    if step.fail == "usage_limit":
        resets_in = DEFAULT_RESETS_IN if step.resets_in is None else step.resets_in
        quota = Quota(requests=0, resets_in=resets_in, window=step.window or "five_hour")
        return limit_reply([Meter.start(quota, now)], now, step.message)
    status, message = _ERRORS[str(step.fail)]
    reply = error_reply(status, step.message or message)
    if step.fail == "crash":
        reply.crash, reply.headers[CRASH_HEADER] = True, "1"
    return reply


def _success(step: Step, conversation: Conversation, content: list[Json], input_tokens: int) -> Reply:
    input_tokens = input_tokens if step.input_tokens is None else step.input_tokens
    message = build_message(conversation.model, content, input_tokens)
    events = stream_events(message, by_word=step.chunk_delay > 0) if conversation.stream else []
    cut = step.fail == "cut"
    # The last three events end the block and the message.
    return Reply(body=message, events=events[:-3] if cut else events, chunk_delay=step.chunk_delay, cut=cut)


def _content(step: Step, values: dict[str, str], tool_prefix: str) -> list[Json]:
    if not step.has_content:
        return [{"type": "text", "text": f"You said: {shorten(values['prompt'])}"}]
    content: list[Json] = []
    if step.thinking is not None:
        content.append({"type": "thinking", "thinking": _fill(step.thinking, values), "signature": new_id("sig")})
    texts = _fill([step.text] if isinstance(step.text, str) else step.text or [], values)
    content += [{"type": "text", "text": text} for text in texts if text]
    tool, arguments = step.tool, step.input
    if step.question:
        options = [{"label": option, "description": option} for option in step.question.options]
        question = {"question": step.question.text, "header": "Question", "options": options, "multiSelect": False}
        tool, arguments = "AskUserQuestion", {"questions": [question]}
    if tool:
        content.append({"type": "tool_use", "id": new_id(tool_prefix), "name": tool, "input": _fill(arguments, values)})
    return content


def _fill(template: Any, values: dict[str, str]) -> Any:
    """Replace placeholders in every string of `template`. What they are replaced with is not scanned again."""
    return map_strings(template, lambda text: re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), text))
