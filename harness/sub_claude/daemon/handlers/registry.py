"""Maps a request's name on the wire to its type and its handler."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from sub_claude.daemon.call import Call
from sub_claude.protocol import Message

type Handler[M: Message, R] = Callable[[Call, M], Awaitable[R]]

HANDLERS: dict[str, tuple[type[Message], Handler[Any, object]]] = {}


def handles[M: Message, R](shape: type[M]) -> Callable[[Handler[M, R]], Handler[M, R]]:
    def register(handler: Handler[M, R]) -> Handler[M, R]:
        HANDLERS[re.sub(r"\B([A-Z])", r"_\1", shape.__name__).lower()] = shape, handler
        return handler

    return register
