"""What the pages of a period share: its words, its gaps, and the filters that narrow it."""

import math
from collections.abc import Iterable
from datetime import datetime, time

from agent.formats.words import UNKNOWN, zoned_time
from agent.hub.questions import coverage
from agent.hub.web.page import Visit, sentence
from agent.pages.links import address
from agent.runs.gaps import describe_gaps
from agent.runs.periods import Period

Link = tuple[str, str, bool]  # its text, its address, and whether it leads to this page


def in_words(period: Period) -> str:
    since, until = (zoned_time(edge) if math.isfinite(edge) else None for edge in period)
    if since and until:
        return f"from {since} to {until}"
    return f"since {since}" if since else f"before {until}" if until else ""


def notices(visit: Visit, period: Period) -> tuple[list[str], list[str]]:
    """When the records began, and why jobs may be missing."""
    gaps = coverage.of_period(visit.view, period, needs_details=False)
    beginnings, missing = describe_gaps(gaps, period)
    return list(map(sentence, beginnings)), list(filter(None, (visit.view.problem, *missing)))


def narrowing(page: str, asked: dict[str, str], filters: Iterable[str]) -> list[Link]:
    """For each filter in force, a link that takes it away."""
    return [
        (
            f"{_label(name, asked[name])} ✕",
            address(page, **{**asked, name: None, "skip": None}),
            False,
        )
        for name in filters
        if name in asked
    ]


def _label(name: str, value: str) -> str:
    if name == "user" and value.isdecimal():
        return f"uid {value}"
    return f"{name} {'unknown' if value == UNKNOWN else value}"


def edges_of(period: Period) -> dict[str, str]:
    """`since` and `until` as dates, which name the same period to a colleague tomorrow."""
    edges = {name: edge for name, edge in period._asdict().items() if math.isfinite(edge)}
    return {name: _written(edge) for name, edge in edges.items()}


def _written(edge: float) -> str:
    local = datetime.fromtimestamp(round(edge)).astimezone()
    return local.isoformat() if local.time() != time.min else local.date().isoformat()
