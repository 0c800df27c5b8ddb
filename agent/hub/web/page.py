"""A page as it is sent, and what a request for one brings."""

from http import HTTPStatus
from typing import Any, NamedTuple

from agent.errors import quoted
from agent.formats.units import parse_count
from agent.formats.words import whose_jobs
from agent.hub.questions.view import View
from agent.pages.html import POLICY, Visitor, render
from agent.serving.parameters import Parameters

MAX_SKIPPED = 100_000

_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Page(NamedTuple):
    body: str
    status: int = HTTPStatus.OK
    headers: dict[str, str] = _HEADERS


class Visit(NamedTuple):
    view: View
    asked: Parameters
    visitor: Visitor

    @property
    def skip(self) -> int:
        """How many rows come before this page's."""
        return self.asked.given("skip", _rows) or 0

    @property
    def scope(self) -> list[str]:
        """A sentence on whose jobs are shown, unless they all are."""
        rights = self.view.rights
        return [] if rights.sees_all else [sentence(whose_jobs({"accounts": rights.accounts}))]


def redirect(location: str) -> Page:
    return Page("", HTTPStatus.SEE_OTHER, _HEADERS | {"Location": location})


def download(name: str, text: str) -> Page:
    own = {"Content-Type": "text/csv; charset=utf-8"}
    own["Content-Disposition"] = f"attachment; filename={name}"
    return Page(text, headers=_HEADERS | own)


def message(
    status: int, title: str, *sentences: str, visitor: Visitor | None = None, **more: Any
) -> Page:
    return Page(render("message", visitor, title=title, sentences=sentences, **more), status)


def sentence(clause: str) -> str:
    """Of a message that was made for a terminal."""
    return f"{clause[:1].upper()}{clause[1:]}."


def _rows(text: str) -> int:
    if (rows := parse_count(text)) > MAX_SKIPPED:
        raise ValueError(f"{quoted(text)} is over the limit of {MAX_SKIPPED:,}; narrow the search")
    return rows
