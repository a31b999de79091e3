"""The dialogs that can stand between a launch, or a resume, and the input box."""

from pathlib import Path

from fake_claude.tui.account import owner
from fake_claude.tui.config import read_text
from fake_claude.tui.dialogs import Dialog
from fake_claude.tui.session import Session


async def pass_startup_dialogs(session: Session) -> bool:
    """Return False if the user chose to leave."""
    config, ask = session.config, session.front.ask
    dialogs, settings = config.switches.dialogs, config.settings
    choices = config.choices() if dialogs else {}
    for path, problem in config.broken_settings:
        options = ["Fix with Claude", "Exit and fix manually", "Continue without these settings"]
        if await ask(Dialog(f"Settings Error\n\n{path}\n└ {problem}\n", options)) in (1, None):
            return False
    if "onboarding" in dialogs and not choices.get("hasCompletedOnboarding"):
        text = "Let's get started.\n\nChoose the text style that looks best with your terminal\n"
        themes = ["✔ Auto (match terminal)", "  Dark mode", "  Light mode"]
        await ask(Dialog(text, themes, numbered=False, footer="↑/↓ to navigate · enter to continue"))
        await ask(Dialog("Security notes:\n\nClaude can make mistakes.", footer="Press Enter to continue"))
        config.remember("hasCompletedOnboarding", True)
    if "trust" in dialogs and not any(choices.get(f"trusted:{folder}") for folder in _covering(config.cwd)):
        main = _covering(config.cwd)[-1]
        is_worktree = any((folder / ".git").is_file() for folder in _covering(config.cwd)) and (main / ".git").is_dir()
        kind, where = ("repository", f"{main}\nOpened from {config.cwd}") if is_worktree else ("folder", config.cwd)
        options = ["No, exit", f"Yes, I trust this {kind}"][:: -1 if config.switches.trust_yes_first else 1]
        text = f"Trust this {kind}?\n\n{where}\n\nFiles here can run code without asking.\n"
        session.hooks.are_trusted = False
        report: tuple[str, str] | None = ("permission", "trust this folder")
        if config.switches.is_early:
            text = f"Accessing workspace:\n\n{config.cwd}\n\nQuick safety check: Is this a project you trust?\n"
            report = None
        answer = await ask(Dialog(text, options, numbered=False, report=report))
        if answer != options.index(f"Yes, I trust this {kind}"):
            return False
        session.hooks.are_trusted = True
        config.remember(f"trusted:{main if is_worktree else config.cwd}", True)
    if "mcp_server" in dialogs and not (
        settings.get("enableAllProjectMcpServers") or config.arguments.has("strict-mcp-config")
    ):
        options = [
            "Use this MCP server",
            "Use this and all future MCP servers in this project",
            "Continue without using this MCP server",
        ]
        await ask(Dialog("New MCP server found in this project: demo\n", options, default=2, numbered=False))
    if "api_key" in dialogs and (key := config.env.get("ANTHROPIC_API_KEY")):
        text = (
            f"Detected a custom API key in your environment\n\nANTHROPIC_API_KEY: sk-ant-...{key[-20:]}\n\n"
            "Do you want to use this API key?\n"
        )
        if await ask(Dialog(text, ["Yes", "No (recommended)"], default=1, numbered=False)) != 0:
            del config.env["ANTHROPIC_API_KEY"], session.api.credential
    if "bypass" in dialogs and not settings.get("skipDangerousModePermissionPrompt"):
        text = "WARNING: Claude Code running in Bypass Permissions mode\n"
        if await ask(Dialog(text, ["No, exit", "Yes, I accept"], numbered=False)) != 1:
            return False
    if "unknown" in dialogs:
        text = "Something new needs your attention\n\nNo version of Claude Code has this dialog.\n"
        return await ask(Dialog(text, ["Agree to everything", "Exit"])) == 0
    return True


async def pass_resume_dialogs(session: Session) -> bool:
    """Return whether the user wants the conversation compacted."""
    dialogs, ask, report = session.config.switches.dialogs, session.front.ask, ("", "dialog open")
    is_foreign = session.transcript.owner not in (None, owner(session.config.login_name)["accountUuid"])
    if "account_switch" in dialogs and is_foreign:
        text = "This conversation was started with another account. Continue it with this one?\n"
        while await ask(Dialog(text, ["No", "Yes, continue"], report=report)) != 1:
            pass
    if "resume_summary" not in dialogs:
        return False
    text = "This session is old and large. Resuming it in full will use a large part of your usage limits.\n"
    options = ["Resume from summary (recommended)", "Resume full session as-is", "Don't ask me again"]
    return await ask(Dialog(text, options, report=report)) == 0


def _covering(folder: Path) -> list[Path]:
    """The folders whose trust covers `folder`: its parents within one repository, and a worktree's main checkout."""
    folders = []
    for candidate in (folder, *folder.parents):
        folders.append(candidate)
        if (candidate / ".git").exists():
            main, found, _ = (
                (read_text(candidate / ".git") or "").removeprefix("gitdir: ").partition("/.git/worktrees/")
            )
            return [*folders, Path(main)] if found else folders
    return folders
