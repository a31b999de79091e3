"""Passes API-key traffic to another API, and writes its turns to a cassette without the secrets."""

import os
import re
from email.utils import formatdate

lazy import httpx  # Slow to import, and only recording needs it.

from fake_claude.api.cassette import CassetteError, CassetteWriter
from fake_claude.api.recorded import parse_response, rewrite
from fake_claude.api.request import Request
from fake_claude.conversation import DIRECTORY_LEAD, without_markup
from fake_claude.reply import Json, Reply, error_reply, map_strings

REMOVED = "REMOVED"
_HOP_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding", "expect"}
_SECRET_HEADER = re.compile("key|auth|token$|secret|cookie|organization|account|workspace")
_ANY_KEY = r"sk-ant-[\w-]{8,}"
_SHORTEST_SECRET = 8  # Shorter values would match ordinary words.


class Recorder:
    def __init__(self, upstream: str, path: str | os.PathLike[str]) -> None:
        try:
            url = httpx.URL(upstream)
        except httpx.InvalidURL as error:
            raise CassetteError(f"The API to record is not a URL: {error}") from None
        if url.scheme not in ("http", "https") or not url.host:
            raise CassetteError(f"The API to record must be an http or https URL, not {upstream!r}.")
        self.client = httpx.AsyncClient(base_url=url, timeout=httpx.Timeout(600, connect=30))
        self.writer = CassetteWriter(path)
        # A gateway's user name, password and path can identify an account.
        self._origin = f"{url.scheme}://{url.host}"
        self._secrets: set[str] = set()

    async def forward(self, request: Request) -> Reply:
        if _is_subscription(request):
            return error_reply(400, "fake-api does not record or forward subscription tokens. Use an API key.")
        if not request.target.startswith("/") or request.target.startswith("//"):
            return error_reply(400, "fake-api is not a general proxy.")
        headers = {
            name.encode(): value.encode("latin-1")
            for name, value in request.headers.items()
            if name not in _HOP_HEADERS
        }
        response, content = None, bytearray()
        # The client keeps cookies, and one caller's must not go out with another's key.
        self.client.cookies.clear()
        try:
            async with self.client.stream(
                request.method, request.target, headers=headers, content=request.content
            ) as response:
                async for chunk in response.aiter_bytes():
                    content += chunk
        except httpx.HTTPError as error:
            # A stream that broke off is an answer, and is recorded as far as it came.
            if response is None:
                return error_reply(502, f"fake-api could not reach {self._origin}: {error!r}")
        assert response is not None
        try:
            reply = parse_response(response.status_code, dict(response.headers), bytes(content))
        except ValueError as error:
            return error_reply(502, f"fake-api could not read the reply of {self._origin}: {error}")
        self._learn_secrets(request, dict(response.headers))
        if request.kind in ("turn", "compaction"):
            self._record(request, reply)
        return reply

    def _learn_secrets(self, request: Request, response_headers: dict[str, str]) -> None:
        """Note the values to remove from bodies: a tool can print a key, and an error can name an account."""
        for name, value in [*request.headers.items(), *response_headers.items()]:
            if _SECRET_HEADER.search(name) and not name.startswith("anthropic-ratelimit-"):
                values = re.findall("=([^;]*)", value) if "cookie" in name else [value.removeprefix("Bearer ")]
                self._secrets.update(value for value in values if len(value) >= _SHORTEST_SECRET)
        if request.kind != "other":
            self._secrets.update(re.findall("[0-9a-f][0-9a-f-]{31,}", str(request.body.get("metadata"))))

    def _record(self, request: Request, reply: Reply) -> None:
        secret = re.compile("|".join([_ANY_KEY, *map(re.escape, sorted(self._secrets, key=len, reverse=True))]))

        def scrub(text: str) -> str:
            return secret.sub(REMOVED, text)

        recorded = rewrite(reply, scrub)
        recorded.headers = {"date": formatdate(usegmt=True)} | reply.headers
        body = map_strings(_conversation_only(request), scrub)
        self.writer.append(self._origin + request.path, request.profile, body, recorded)


def _is_subscription(request: Request) -> bool:
    has_token = any("sk-ant-oat" in value for value in request.headers.values())
    return has_token or "oauth-" in request.headers.get("anthropic-beta", "")


def _conversation_only(request: Request) -> Json:
    """The request without metadata, tools and Claude Code's context, which tell of the user and their machine."""
    body = request.body
    kept = {key: body[key] for key in ("model", "max_tokens", "stream") if key in body}
    if request.conversation.directory:
        kept["system"] = DIRECTORY_LEAD + request.conversation.directory
    messages = [message for message in body["messages"] if message["role"] != "system"]
    return kept | {"messages": [_without_context(message) for message in messages]}


def _without_context(message: Json) -> Json:
    content = map_strings(message["content"], without_markup)
    if isinstance(content, list):
        content = [block for block in content if block.get("text") != ""]
    return {"role": message["role"], "content": content}
