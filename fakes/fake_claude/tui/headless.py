"""`fake-claude -p`."""

import asyncio
import json
import select
import signal
import sys
import time

from fake_claude.tui import Json, Refusal, tools
from fake_claude.tui.agent import Ending
from fake_claude.tui.commands import finish_resuming, run_prompt
from fake_claude.tui.config import Config
from fake_claude.tui.session import Front, Prompt, Session
from fake_claude.tui.transcript import NO_USAGE, new_uuid

_STDIN_SECONDS = 3


class _Printer(Front):
    def __init__(self, output_format: str) -> None:
        self._streams = output_format == "stream-json"
        self.events: list[Json] = []
        self.turns = 1

    def emit(self, event: Json) -> None:
        self.events.append(event)
        if self._streams:
            _print_json(event)

    def recorded(self, record: Json) -> None:
        self.turns += record["type"] == "user"
        event = {key: record[key] for key in ("type", "message", "uuid", "error") if key in record}
        self.emit(event | {"parent_tool_use_id": None, "session_id": record["sessionId"]})


def _print(text: str) -> None:
    sys.stdout.buffer.write(text.removesuffix("\n").encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()


def _print_json(value: object) -> None:
    _print(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _piped_input() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if not select.select([sys.stdin], [], [], _STDIN_SECONDS)[0]:
        print(f"Warning: no stdin data received in {_STDIN_SECONDS}s, proceeding without it.", file=sys.stderr)
        return ""
    return sys.stdin.buffer.read().decode(errors="replace")


async def run_headless(config: Config) -> int:
    arguments = config.arguments
    text = "\n".join(filter(None, (arguments.prompt, _piped_input())))
    if not text.strip():
        raise Refusal("Error: Input must be provided either through stdin or as a prompt argument when using --print")
    output_format = arguments.value("output-format") or "text"
    printer = _Printer(output_format)
    session = Session(config, printer)
    conversation = asyncio.create_task(_converse(session, printer, text))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, conversation.cancel)
    try:
        ending = await conversation
    except asyncio.CancelledError:
        return 143
    finally:
        await session.stop_background_work()
        await session.announce_end("other")
    result = _result(session, ending, printer.turns)
    printer.emit(result)
    if output_format == "json":
        _print_json(printer.events if arguments.has("verbose") else result)
    elif output_format == "text":
        _print(ending.text)
    return int(ending.state in ("error", "idle"))


async def _converse(session: Session, printer: _Printer, text: str) -> Ending:
    await (finish_resuming(session) if session.is_resumed else session.announce_start("startup"))
    printer.emit(
        {"type": "system", "subtype": "init", "cwd": str(session.config.cwd), "session_id": session.id}
        | {"tools": tools.available(session), "mcp_servers": [], "model": session.model, "uuid": new_uuid()}
        | {"permissionMode": session.mode, "claude_code_version": session.config.switches.version}
    )
    ending = await run_prompt(session, Prompt(text))
    while session.queue or (agents := session.running("subagent")):
        if session.queue:
            ending = await run_prompt(session, session.queue.popleft())
        else:
            await asyncio.wait([agent.work for agent in agents], return_when=asyncio.FIRST_COMPLETED)
    return ending


def _result(session: Session, ending: Ending, turns: int) -> Json:
    failure = ending.failure
    return {
        "type": "result",
        "subtype": "success",
        "is_error": ending.state in ("error", "idle"),
        "api_error_status": failure.status if failure else None,
        "duration_ms": round((time.monotonic() - session.started) * 1000),
        "duration_api_ms": round(session.api.seconds * 1000),
        "num_turns": turns,
        "result": ending.text,
        "stop_reason": "stop_sequence" if failure else "end_turn",
        "session_id": session.id,
        "total_cost_usd": session.cost(),
        "usage": {key: sum(totals[key] for totals in session.usage.values()) for key in NO_USAGE},
        "modelUsage": session.model_usage(),
        "permission_denials": session.denials,
        "terminal_reason": "api_error" if failure else "completed",
        "uuid": new_uuid(),
    }
