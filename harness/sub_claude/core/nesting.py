"""What a job started by a worker may have: its parent's rights or fewer."""

import re

import msgspec

from sub_claude.core.job import Options, PermissionMode
from sub_claude.errors import SubClaudeError

_REACH = {"plan": 0, "dontAsk": 1, "manual": 2, "default": 2, "acceptEdits": 3, "auto": 4, "bypassPermissions": 5}
_USER_ONLY = {"trust": "--trust", "env": "--env", "claude_args": "--claude-arg"}
_USER_ONLY |= {name: f"--{name.replace('_', '-')}" for name in ("check", "check_timeout", "check_retries", "review")}


def narrowest(first: PermissionMode, *others: object) -> PermissionMode:
    """Words that are no mode are passed over: they come from settings files."""
    known = [msgspec.convert(mode, PermissionMode) for mode in others if isinstance(mode, str) and mode in _REACH]
    return min([first, *known], key=_REACH.__getitem__)


def refuse_worker(action: str) -> SubClaudeError:
    return SubClaudeError("refused", f"a worker cannot {action}; ask the user or the session that started you")


def child_options(parent: Options, asked: Options) -> Options:
    """`parent` is what the parent's process really runs with."""
    for field, flag in _USER_ONLY.items():
        if getattr(asked, field) != getattr(Options(), field):
            raise refuse_worker(f"pass {flag}")
    mode, ceiling = asked.permission_mode, parent.permission_mode or "acceptEdits"
    if mode and _REACH[mode] > _REACH[ceiling]:
        raise refuse_worker(f"widen its permission mode from {ceiling} to {mode}")
    if extra := _tool_names(asked.allowed_tools) - _tool_names(parent.allowed_tools):
        raise refuse_worker(f"allow tools that it is not allowed itself ({', '.join(sorted(extra))})")
    if parent.tools not in (None, "default") and (extra := _tool_names(asked.tools) - _tool_names(parent.tools)):
        raise refuse_worker(f"give tools that it does not have ({', '.join(sorted(extra))})")
    inherited = Options(
        permission_mode=ceiling,
        allowed_tools=parent.allowed_tools,
        tools=parent.tools,
        claude_args=parent.claude_args,
        profiles=parent.profiles,
        tags=parent.tags,
        env=parent.env,
    )
    return asked.over(inherited)


def _tool_names(tools: str | None) -> set[str]:
    """Splits as `--allowed-tools` does: at commas and spaces outside parentheses."""
    return set(re.findall(r"(?:[^\s,(]|\([^)]*\)?)+", tools or ""))
