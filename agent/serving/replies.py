"""What passes between the HTTP server and the routes."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, NamedTuple

from agent.errors import printable
from agent.records import Viewer

Fields = dict[str, Any]


class Peer(NamedTuple):
    """The client of a stream. A reload can change what it may see, so ask `viewer` each time."""

    viewer: Callable[[], Viewer]
    send: Callable[[bytes], Awaitable[None]]


Stream = Callable[[Peer], Awaitable[None]]


class Reply(NamedTuple):
    """The body is a JSON object, Prometheus's text, or a stream of JSON lines."""

    status: HTTPStatus
    body: Fields | str | Stream


Answerer = Callable[[str, Viewer], Awaitable[Reply]]  # given a path and its query


class RefusalError(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.reply = Reply(status, {"error": printable(reason)})
