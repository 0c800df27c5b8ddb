"""What passes between the HTTP server and the routes."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, NamedTuple

from agent.errors import printable

Fields = dict[str, Any]
Send = Callable[[bytes], Awaitable[None]]
Stream = Callable[[Send], Awaitable[None]]


class Reply(NamedTuple):
    """The body is a JSON object, Prometheus's text, or a stream of JSON lines."""

    status: HTTPStatus
    body: Fields | str | Stream


class RefusalError(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.reply = Reply(status, {"error": printable(reason)})
