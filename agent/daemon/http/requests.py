"""What a route is asked, and how its parameters are read."""

from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl

from agent.daemon.http.replies import RefusalError
from agent.errors import quoted
from agent.monitor.snapshot import Snapshot
from agent.records import Viewer

T = TypeVar("T")


class Query(NamedTuple):
    snapshot: Snapshot
    viewer: Viewer
    parameters: dict[str, str]

    def given(self, name: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(self.parameters[name]) if name in self.parameters else None
        except ValueError as error:
            raise RefusalError(HTTPStatus.BAD_REQUEST, f"{name}: {error}") from None


def parse_parameters(query: str, names: tuple[str, ...]) -> dict[str, str]:
    """A parameter left empty is one not given."""
    parameters: dict[str, str] = {}
    for name, value in parse_qsl(query):
        if name not in names:
            takes = ", ".join(names) or "none"
            reason = f"unknown parameter {quoted(name)}; this route takes {takes}"
            raise RefusalError(HTTPStatus.BAD_REQUEST, reason)
        if name in parameters:
            raise RefusalError(HTTPStatus.BAD_REQUEST, f"{name} is given twice")
        parameters[name] = value
    return parameters
