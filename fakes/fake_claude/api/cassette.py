"""Cassette files, in vcrpy's format. The only module that uses vcrpy, which is slow to import."""

import os
import zlib
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import msgspec
lazy from vcr.filters import decode_response
lazy from vcr.request import Request
lazy from vcr.serialize import deserialize, serialize
lazy from vcr.serializers import yamlserializer
lazy from yaml import YAMLError  # type: ignore[import-untyped, unused-ignore]

from fake_claude.api.recorded import parse_response
from fake_claude.bundled import cassette_path
from fake_claude.conversation import Conversation, read_conversation
from fake_claude.reply import Json, Reply, stream_events
from fake_claude.scenario import DEFAULT_PROFILE

PROFILE_HEADER = "x-fake-api-profile"
"""Stands in for the key in a recorded request."""


class CassetteError(ValueError):
    """A cassette cannot be read or written. The message names the file."""


@dataclass
class Exchange:
    conversation: Conversation
    profile: str
    reply: Reply
    recorded_at: float | None


def read_cassette(source: str | os.PathLike[str]) -> list[Exchange]:
    """The Messages API exchanges in a file, or in the bundled cassette of that name."""
    path = Path(source)
    try:
        if path.stem == source and not path.is_file():
            path = cassette_path(path.stem)
        requests, responses, *_ = deserialize(path.read_text(encoding="utf-8-sig"), yamlserializer)
        exchanges = [
            _exchange(request, response)
            for request, response in zip(requests, responses, strict=True)
            if request.method == "POST" and urlsplit(request.uri).path.endswith("/v1/messages")
        ]
    except OSError as error:
        raise CassetteError(f"{path}: {error.strerror or error}") from None
    except (YAMLError, ValueError, LookupError, TypeError, AttributeError, zlib.error) as error:
        raise CassetteError(f"{path}: not a vcrpy cassette of the Messages API: {error}") from None
    if not exchanges:
        raise CassetteError(f"{path}: holds no request to /v1/messages")
    return exchanges


def _exchange(request: Any, response: Json) -> Exchange:
    response["headers"] = {name.lower(): values for name, values in response["headers"].items()}
    response = decode_response(response)
    headers = {name: str(values[0]) for name, values in response["headers"].items()}
    content = response["body"]["string"]
    reply = parse_response(
        response["status"]["code"], headers, content.encode() if isinstance(content, str) else content
    )
    if reply.status == 200 and not reply.events and not reply.cut:
        reply.events = stream_events(reply.body)
    date = reply.headers.pop("date", None)
    return Exchange(
        read_conversation(msgspec.json.decode(request.body)),
        request.headers.get(PROFILE_HEADER, DEFAULT_PROFILE),
        reply,
        parsedate_to_datetime(date).timestamp() if date else None,
    )


class CassetteWriter:
    """Appends to a new cassette, which is complete after every exchange: a recorder that is killed loses none."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)

    def __enter__(self) -> Self:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("x", encoding="utf-8")
        except OSError as error:
            advice = " Remove it to record again." if self._path.is_file() else ""
            raise CassetteError(f"{self._path}: {error.strerror}.{advice}") from None
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._file.tell():
            self._path.unlink(missing_ok=True)
        self._file.close()

    def append(self, url: str, profile: str, body: Json, reply: Reply) -> None:
        request = Request("POST", url, msgspec.json.encode(body), {PROFILE_HEADER: profile})
        response = {
            "status": {"code": reply.status, "message": ""},
            "headers": {
                name: [value] for name, value in (reply.headers | {"content-type": reply.content_type}).items()
            },
            "body": {"string": reply.content},
        }
        document = serialize({"requests": [request], "responses": [response]}, yamlserializer)
        # With the version moved to the top, the list of interactions can grow at the end of the file.
        opening, *interaction, version = document.splitlines(keepends=True)
        self._file.writelines(interaction if self._file.tell() else [version, opening, *interaction])
        self._file.flush()
