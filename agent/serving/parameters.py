"""Reads the parameters of a request."""

import math
import time
from collections.abc import Callable, Collection
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import parse_qsl

from agent.errors import quoted
from agent.formats.times import parse_month, parse_time
from agent.runs.ids import as_written
from agent.runs.periods import Period
from agent.runs.usage import Selection
from agent.serving.replies import RefusalError

MAX_JOB_IDS = 500

T = TypeVar("T")


class Parameters(dict[str, str]):
    """One that is left empty is not given. A wrong one raises `RefusalError`."""

    def __init__(self, query: str, names: tuple[str, ...]) -> None:
        for name, value in parse_qsl(query):
            if name not in names:
                takes = ", ".join(names) or "none"
                reason = f"unknown parameter {quoted(name)}; this route takes {takes}"
                raise RefusalError(HTTPStatus.BAD_REQUEST, reason)
            if name in self:
                raise RefusalError(HTTPStatus.BAD_REQUEST, f"{name} is given twice")
            if "\0" in value:
                raise RefusalError(HTTPStatus.BAD_REQUEST, f"{name}: it has a null character")
            self[name] = value

    def given(self, name: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(self[name]) if name in self else None
        except ValueError as error:
            raise RefusalError(HTTPStatus.BAD_REQUEST, f"{name}: {error}") from None

    def time(self, name: str) -> float | None:
        return self.given(name, lambda text: parse_time(text, time.time()))

    def period(self) -> Period:
        period = Period(self.time("since") or -math.inf, self.time("until") or math.inf)
        if month := self.given("month", parse_month):
            if period.edges:
                raise RefusalError(HTTPStatus.BAD_REQUEST, "month cannot go with since or until")
            return Period(*month)
        if period.since >= period.until:
            raise RefusalError(HTTPStatus.BAD_REQUEST, "until must be later than since")
        return period

    def choice(self, name: str, choices: Collection[str]) -> str:
        """The first is the default."""
        if (chosen := self.get(name, next(iter(choices)))) not in choices:
            reason = f"{name}: expected one of {', '.join(choices)}, found {quoted(chosen)}"
            raise RefusalError(HTTPStatus.BAD_REQUEST, reason)
        return chosen

    def edges(self) -> list[float]:
        return self.given("edges", _edges) or []

    def jobs(self) -> set[str] | None:
        return self.given("job", _job_ids)

    def required_jobs(self) -> set[str]:
        if not (jobs := self.jobs()):
            raise RefusalError(HTTPStatus.BAD_REQUEST, "job: give the id of a job")
        return jobs

    def selection(self) -> Selection:
        return Selection(*map(self.get, Selection._fields))


def _edges(text: str) -> list[float]:
    if len(times := text.split(",")) > 2:
        raise ValueError("expected one or two times")
    return [parse_time(each, time.time()) for each in times]


def _job_ids(text: str) -> set[str]:
    if len(ids := set(map(as_written, text.split(",")))) > MAX_JOB_IDS:
        raise ValueError(f"the list is over the limit of {MAX_JOB_IDS} ids")
    return ids
