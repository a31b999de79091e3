"""Who pays: the credential of a launch, and the `auth` commands. No credentials file is ever read."""

import json
import subprocess
import uuid
from typing import NamedTuple

from fake_claude.tui import Json, Refusal
from fake_claude.tui.config import Config


class Credential(NamedTuple):
    method: str
    """As `auth status` names it."""
    bearer: str = ""
    api_key: str = ""
    is_subscription: bool = False

    @property
    def headers(self) -> dict[str, str]:
        headers = {"authorization": self.bearer and f"Bearer {self.bearer}", "x-api-key": self.api_key}
        return {name: value for name, value in headers.items() if value}


def find_credential(config: Config) -> Credential:
    token, key = config.env.get("ANTHROPIC_AUTH_TOKEN", ""), config.env.get("ANTHROPIC_API_KEY", "")
    if helper := config.settings.get("apiKeyHelper"):
        done = subprocess.run(helper, shell=True, env=config.env, stdin=subprocess.DEVNULL, capture_output=True)
        helped = done.stdout.decode(errors="replace").strip() if done.returncode == 0 else ""
        return Credential("api_key_helper", token or helped, key or helped)
    if token or key:
        return Credential("oauth_token" if token else "api_key", token, key)
    if token := config.env.get("CLAUDE_CODE_OAUTH_TOKEN", ""):
        return Credential("oauth_token", token, is_subscription=True)
    signed_out = config.switches.signed_out
    starts_signed_in = not (signed_out if isinstance(signed_out, bool) else config.login_name in signed_out)
    if config.choices().get("signedIn", starts_signed_in):
        return Credential("claude.ai", f"sk-ant-oat01-fake-{config.login_name}", is_subscription=True)
    return Credential("none")


def owner(name: str) -> dict[str, str]:
    """The made-up ids of the login `name`."""
    return {
        f"{kind}Uuid": str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{name}.{kind}.example.com"))
        for kind in ("account", "organization")
    }


def auth_command(config: Config, argv: list[str]) -> int:
    command = argv[0] if argv else ""
    if command == "status":
        return _print_status(config, as_text="--text" in argv)
    if command not in ("login", "logout"):
        raise Refusal(f"error: unknown command '{command}'\nUsage: fake-claude auth status|login|logout")
    config.remember("signedIn", command == "login")
    print(
        "Opening browser to sign in…\nLogin successful."
        if command == "login"
        else "Successfully logged out from your Anthropic account."
    )
    return 0


def _print_status(config: Config, *, as_text: bool) -> int:
    method, name = find_credential(config).method, config.login_name
    status: Json = {
        "loggedIn": method != "none",
        "authMethod": method,
        "apiProvider": "firstParty",
        "projectsDirectory": str(config.home / "projects"),
        "configDirectory": str(config.home),
    }
    text = "Not logged in. Run claude auth login to authenticate." if method == "none" else f"Auth method: {method}"
    if method == "claude.ai":
        email = f"{name}@example.com"
        status |= {"email": email, "orgId": owner(name)["organizationUuid"], "orgName": name, "subscriptionType": "max"}
        text = f"Login method: Claude Max account\nOrganization: {name}\nEmail: {email}"
    elif method.startswith("api_key"):
        status["apiKeySource"] = "ANTHROPIC_API_KEY" if method == "api_key" else "apiKeyHelper"
    print(text if as_text else json.dumps(status, indent=2))
    return int(method == "none")
