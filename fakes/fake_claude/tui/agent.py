"""The loop of request, tool calls and Stop, for the main conversation and for subagents."""

import asyncio
import json
import time
from pathlib import Path
from typing import NamedTuple

from fake_claude.tui import Json, shell, tools
from fake_claude.tui.config import read_text
from fake_claude.tui.failures import ApiFailure
from fake_claude.tui.message_display import MessageDisplay
from fake_claude.tui.model import Draft
from fake_claude.tui.permissions import Denied, Rejected, authorize
from fake_claude.tui.session import CONTEXT_WINDOW, Front, Session
from fake_claude.tui.transcript import Transcript, new_uuid, text_block

_COMPACT_AT = 400_000
_COMPACTION_REQUEST = "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools.\n\nSummarize the conversation so far."
_COMPACTED = "This session is being continued from a previous conversation that ran out of context."
_NUDGE = "[Your previous response had no visible output. Please continue and produce a user-visible response.]"
_REJECTED = "The user doesn't want to proceed with this tool use. The tool use was rejected."
_MOST_STOP_OBJECTIONS = 8


class Ending(NamedTuple):
    state: str
    """`done`, `error`, `idle` if it was cut short, or `unchanged` if the model was never asked."""
    text: str = ""
    failure: ApiFailure | None = None


class Agent:
    def __init__(self, session: Session, subagent: Json | None = None) -> None:
        """`subagent` holds a subagent's `agent_id` and `agent_type`."""
        self._session, self._subagent = session, subagent or {}
        self._front = Front() if subagent else session.front
        self._turn_id = new_uuid()
        self.requests = 0
        self._last_result: str | list[Json] = ""
        self.transcript: Transcript = session.transcript
        if subagent:
            path = self._subagent_path(subagent["agent_id"])
            self.transcript = session.new_transcript(path, isSidechain=True, agentId=subagent["agent_id"])

    def _subagent_path(self, agent_id: str) -> Path:
        return self._session.transcript.path.with_suffix("") / "subagents" / f"agent-{agent_id}.jsonl"

    def _context(self) -> Json:
        session = self._session
        return self._subagent | {
            "permission_mode": session.mode,
            "effort": {"level": session.effort},
            "model": session.model,
            "context_window": {"context_window_size": CONTEXT_WINDOW},
        }

    def _add_user(self, content: str | list[Json], **fields: object) -> None:
        self.transcript.add_user(content, promptId=self._session.prompt_id, **fields)

    async def run(self) -> Ending:
        try:
            return await self._converse()
        except Rejected:
            self._note_interruption()
            return Ending("idle")
        except asyncio.CancelledError:
            self._note_interruption()
            raise
        except ApiFailure as failure:
            record = self.transcript.add_synthetic(
                failure.text, error=failure.error, isApiErrorMessage=True, **failure.fields
            )
            self._front.recorded(record)
            self._front.show("  ⎿  ", failure.text)
            context = {key: value for key, value in self._context().items() if key != "permission_mode"}
            payload = self._session.payload(
                "StopFailure", **context, error=failure.error, last_assistant_message=failure.text
            )
            hooks = self._session.hooks.start(payload, failure.error)
            # The TUI does not wait for these hooks, so its report of the error can come first.
            if not self._session.front.is_attended:
                await asyncio.gather(*hooks)
            return Ending("error", failure.text, failure)

    async def _converse(self) -> Ending:
        objections, was_nudged = 0, False
        while True:
            draft = await self._request()
            if calls := [block for block in draft.blocks if block["type"] == "tool_use"]:
                await self._use_tools(calls)
                await self._take_in_queued_prompts()
                continue
            texts = [block["text"] for block in draft.blocks if block["type"] == "text"]
            if not draft.text.strip() and not was_nudged:
                was_nudged = True
                self._add_user(_NUDGE, isMeta=True, ownNote=not self._session.config.switches.is_early)
                continue
            reasons = await self._stop(texts[-1].strip() if texts else "", is_repeat=objections > 0)
            objections += 1
            if not reasons or objections > _MOST_STOP_OBJECTIONS:
                return Ending("done", draft.text)
            for reason in reasons:
                self._add_user(f"Stop hook feedback:\n{reason}", isMeta=True)

    async def _stop(self, last_words: str, *, is_repeat: bool, agent: Json | None = None) -> list[str]:
        """Run the Stop or SubagentStop hooks, and return their reasons to go on."""
        session, agent = self._session, agent or self._subagent
        fields = self._context() | agent | {"stop_hook_active": is_repeat}
        fields |= {"last_assistant_message": last_words} if last_words else {}
        fields["background_tasks"] = [task.summary for task in session.tasks.values()]
        fields["session_crons"] = [task.summary for task in session.crons.values()]
        if agent:
            path = str(self._subagent_path(agent["agent_id"]))
            verdict = await session.fire("SubagentStop", agent["agent_type"], **fields, agent_transcript_path=path)
        else:
            verdict = await session.fire("Stop", **fields)
            if verdict.count:
                summary = {"hookCount": verdict.count, "hookErrors": verdict.objections}
                self.transcript.add(
                    "system", subtype="stop_hook_summary", preventedContinuation=verdict.halts, **summary
                )
        return [] if verdict.halts else verdict.objections

    async def _request(self) -> Draft:
        if self.transcript.context_tokens() >= _COMPACT_AT:
            await self._compact_within_turn()
        try:
            return await self._stream()
        except ApiFailure as failure:
            if "`signature`" in failure.text and self._session.sends_thinking:
                self._session.sends_thinking = False
            elif failure.text == "Prompt is too long" and self.transcript.last_response():
                await self._compact_within_turn()
            else:
                raise
        return await self._stream()

    async def _stream(self) -> Draft:
        display = MessageDisplay(self._session, self._turn_id, is_shown=not self._subagent)
        draft, fields = Draft(display.add), {}
        self.requests += 1
        try:
            await self._ask(draft)
        except asyncio.CancelledError:
            if draft.open_block and draft.open_block["type"] == "text":
                draft.close_block()
            fields = {"isAbortedMidStream": True}
            raise
        except ApiFailure:
            draft.message["stop_reason"] = "end_turn"
            raise
        finally:
            self._front.stream(None)
            for index, block in enumerate(draft.blocks):
                if block.get("text") != "":
                    message = draft.message | {"content": [block]}
                    self._front.recorded(
                        self.transcript.add("assistant", message=message, apiBlockIndex=index, **fields)
                    )
            if draft.text:
                self._front.show("● ", draft.text)
            if draft.blocks and not fields:
                await display.finish()
        return draft

    async def _ask(self, draft: Draft, closing: str | None = None) -> None:
        session, arguments = self._session, self._session.config.arguments

        def given(name: str) -> str:
            from_file = read_text(Path(arguments.value(f"{name}-file"))) if arguments.has(f"{name}-file") else None
            return arguments.value(name) or from_file or ""

        system = [
            given("system-prompt") or "You are fake-claude, a stand-in for Claude Code.",
            f"Primary working directory: {session.config.cwd}",
            given("append-system-prompt"),
        ]
        messages = self.transcript.messages(session.opening, with_thinking=session.sends_thinking)
        body = {
            "model": session.model,
            "messages": messages + ([{"role": "user", "content": closing}] if closing else []),
            "system": [text_block(text) for text in system if text],
            "tools": tools.definitions(session),
            "metadata": {"user_id": json.dumps({"session_id": session.id})},
            "max_tokens": 128_000,
            "output_config": {"effort": session.effort},
            "stream": True,
        }
        agent = {"x-claude-code-agent-id": self._subagent["agent_id"]} if self._subagent else {}
        await session.api.ask(body, {"x-claude-code-session-id": session.id} | agent, draft)
        session.count_usage(draft.message)

    async def _use_tools(self, calls: list[Json]) -> None:
        batch = []
        for call in calls:
            await self._use_tool(call["id"], call["name"], call["input"])
            named = {"tool_name": call["name"], "tool_input": call["input"], "tool_use_id": call["id"]}
            batch.append(named | {"tool_response": self._last_result})
        await self._session.fire("PostToolBatch", **self._context(), tool_calls=batch)

    async def _use_tool(self, tool_id: str, name: str, arguments: Json) -> None:
        session = self._session
        subject = arguments.get("command") or arguments.get("file_path") or arguments.get("description") or ""
        self._front.show("● ", f"{name}({str(subject)[:200]})")
        if problem := tools.problem_with(session, name, arguments):
            return self._add_result(tool_id, f"<tool_use_error>{problem}</tool_use_error>", True, problem)
        arguments = {"replace_all": False} | arguments if name == "Edit" else arguments
        call: Json = {"tool_name": name, "tool_input": arguments, "tool_use_id": tool_id}
        verdict = await session.fire("PreToolUse", name, **self._context(), **call)
        try:
            call["tool_input"] = await authorize(session, name, arguments, verdict, self._context())
        except Denied as denial:
            session.denials.append(call)
            return self._add_result(tool_id, str(denial), True, f"Error: {denial}")
        started = time.monotonic()
        try:
            result = await tools.TOOLS[name].run(tools.Call(session, tool_id, call["tool_input"], self._run_subagent))
        except (tools.ToolError, OSError, ValueError, KeyError, TypeError) as error:
            event, outcome = "PostToolUseFailure", {"error": str(error), "is_interrupt": False}
            self._add_result(tool_id, str(error), True, f"Error: {error}")
        else:
            event, outcome = "PostToolUse", {"tool_response": result.details}
            self._add_result(tool_id, result.content, False if name == "Bash" else None, result.details)
        duration = round((time.monotonic() - started) * 1000)
        verdict = await session.fire(event, name, **self._context(), **call, **outcome, duration_ms=duration)
        for text in (*verdict.objections, *(item["additionalContext"] for item in verdict.having("additionalContext"))):
            self.transcript.add_context(text)

    def _add_result(self, tool_id: str, content: str | list[Json], is_error: bool | None, details: object) -> None:
        self._last_result = content
        fields = {"promptId": self._session.prompt_id, "toolUseResult": details}
        self._front.recorded(self.transcript.add_tool_result(tool_id, content, is_error, **fields))
        text = content if isinstance(content, str) else content[0]["text"]
        self._front.show("  ⎿  ", "\n".join(text[:1000].split("\n")[:3]))

    def _note_interruption(self) -> None:
        unanswered = self.transcript.unanswered_tool_ids()
        for tool_id in unanswered:
            self._add_result(tool_id, _REJECTED, True, "User rejected tool use")
        if unanswered or self.requests > 1 or self.transcript.records[-1]["type"] == "assistant":
            self._add_user([text_block(f"[Request interrupted by user{' for tool use' * bool(unanswered)}]")])
            self._front.show("  ⎿  ", "Interrupted · What should Claude do instead?")

    async def _take_in_queued_prompts(self) -> None:
        session = self._session
        while not self._subagent and session.queue:
            prompt = session.queue[0]
            if not (prompt.is_announced or prompt.origin == "task-notification"):
                return
            session.queue.popleft()
            if not prompt.is_announced:
                await session.fire(
                    "UserPromptSubmit", permission_mode=session.mode, prompt=prompt.text, **session.title()
                )
            self.transcript.add_context(f"A message arrived while you were working:\n{prompt.text}")

    async def _run_subagent(self, agent_id: str, agent_type: str, prompt: str) -> tuple[str, str]:
        identity = {"agent_id": agent_id, "agent_type": agent_type}
        subagent = Agent(self._session, identity)
        await self._session.fire("SubagentStart", agent_type, **identity)
        subagent._add_user(prompt)
        try:
            ending = await subagent.run()
        finally:
            subagent.transcript.flush()
        return "completed" if ending.state == "done" else "failed", ending.text

    async def _compact_within_turn(self) -> None:
        # A prompt that has no answer yet stays out of the summary, and follows it.
        records, waiting = self.transcript.records, []
        if records[-1].get("origin"):
            waiting = [records.pop()]
        try:
            await self.compact("auto")
        finally:
            for record in waiting:
                self._add_user(record["message"]["content"])

    async def compact(self, trigger: str, instructions: str | None = None) -> None:
        session, draft, tokens = self._session, Draft(lambda text: None), self.transcript.context_tokens()
        await session.fire("PreCompact", trigger, trigger=trigger, custom_instructions=instructions)
        records, kept = self.transcript.records, self.transcript.latest_exchange()
        try:
            if session.config.switches.is_early:
                self.transcript.records = records[: len(records) - len(kept)]
            await self._ask(draft, _COMPACTION_REQUEST)
        finally:
            self.transcript.records = records
        await self._stop(draft.text, is_repeat=False, agent={"agent_id": shell.new_task_id("a"), "agent_type": ""})
        metadata = {"trigger": trigger, "preTokens": tokens}
        self.transcript.restart(content="Conversation compacted", compactMetadata=metadata)
        self._add_user(f"{_COMPACTED}\n\n{draft.text}", isCompactSummary=True, isVisibleInTranscriptOnly=True)
        self.transcript.add("attachment", attachment={"type": "preserved", "records": kept})
        await session.announce_start("compact")
        await session.fire("PostCompact", trigger, trigger=trigger, compact_summary=draft.text)
