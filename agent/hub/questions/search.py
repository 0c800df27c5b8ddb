"""Finds the jobs of a period, and ranks them by their ends or by their waste."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, and_, func, or_

from agent.formats.words import UNKNOWN
from agent.hub.questions import jobs, sums
from agent.hub.questions.sums import JOB_KEY
from agent.hub.questions.view import View
from agent.hub.store.database import AnyRow
from agent.hub.store.tables import IS_APART, job_sums, runs
from agent.runs.counting import Counted
from agent.runs.ids import as_written
from agent.runs.periods import Period
from agent.runs.usage import Selection, Sums

Order = Literal["end", "unused", "unused-memory", "unused-gpu"]

# Each is one amount of hours, or the first less the second.
_WASTE = {
    "unused": ("cpu_unused",),
    "unused-memory": ("mem_whole", "mem_part"),
    "unused-gpu": ("gpu_unused",),
}
_IS_RUNNING = runs.c.running_at.is_not(None)

Key = tuple[str, str | None, int, int, str | None]  # as `JOB_KEY`
Runs = Sequence[tuple[AnyRow, Counted]]  # of one job


class Search(NamedTuple):
    period: Period
    selection: Selection
    order: Order = "end"
    program: str | None = None
    text: str | None = None  # an id, a user or an account, or a part of a name or a program
    node: str | None = None  # only the jobs that run there now


def _has_run(view: View, *conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Whether a row of `job_sums` has such a run. Its id alone only narrows the search."""
    job, found = job_sums.c, view.select(runs, runs.c.job).where(*conditions)
    is_its_own = and_(
        runs.c.job == job.job,
        runs.c.cluster.is_not_distinct_from(job.cluster),
        runs.c.uid.is_not_distinct_from(job.uid),
        runs.c.began.between(job.began, job.ended + 1),
    )
    return job.job.in_(found) & found.where(is_its_own).exists()


def is_found(view: View, search: Search) -> ColumnElement[bool]:
    conditions = [view.is_selected(job_sums, search.selection)]
    if search.program:
        program = None if search.program == UNKNOWN else search.program
        conditions.append(job_sums.c.program.is_not_distinct_from(program))
    if search.node:
        conditions.append(_has_run(view, runs.c.host == search.node, _IS_RUNNING))
    if text := search.text:
        has_name = runs.c.name.icontains(text, autoescape=True)
        is_named = has_name | jobs.is_named(view, [as_written(text)])
        conditions.append(
            or_(
                _has_run(view, view.by_owner(), is_named),
                job_sums.c.program.icontains(text, autoescape=True),
                *(func.lower(job_sums.c[name]) == func.lower(text) for name in ("user", "account")),
            )
        )
    return and_(*conditions)


def ranked(view: View, search: Search, count: int) -> list[Key]:
    """The first `count` jobs that are found."""
    first = _latest if search.order == "end" else _most_wasteful
    return first(view, search, is_found(view, search), count)


def _latest(view: View, search: Search, is_wanted: ColumnElement[bool], count: int) -> list[Key]:
    """Those that run come first, by their starts, and then the rest by their ends."""
    (since, until), job = sums.whole_seconds(search.period), job_sums.c
    keys = view.select(job_sums, *JOB_KEY).distinct().limit(count)
    keys = keys.where(is_wanted, job.ended >= since - 1, job.began <= until)
    is_running = and_(IS_APART, _has_run(view, _IS_RUNNING))
    running = keys.where(is_running).order_by(job.began.desc(), job.job.desc())
    over = keys.where(~is_running, view.by_owner(job_sums))
    over = over.order_by(job.ended.desc(), job.began.desc(), job.job.desc())
    return [tuple(key) for each in (running, over) for key in view.db.execute(each)][:count]


def _most_wasteful(
    view: View, search: Search, is_wanted: ColumnElement[bool], count: int
) -> list[Key]:
    """Those whose waste is not known come last."""
    (since, until), job = sums.whole_seconds(search.period), job_sums.c
    first, *others = _WASTE[search.order]
    waste = func.sum(job[first] - job[others[0]] if others else job[first])
    whole = view.select(job_sums, *JOB_KEY, waste).group_by(*JOB_KEY)
    whole = whole.where(is_wanted, view.by_owner(job_sums), job.runs > 0)
    whole = whole.where(job.ended >= since, job.ended < until, job.began >= since)
    whole = whole.order_by(waste.desc().nulls_last(), job.ended.desc(), job.job).limit(count)
    wastes = {tuple(row[:-1]): row[-1] for row in view.db.execute(whole)}
    cut = _grouped(sums.rows_to_cut(view, search.period, is_wanted))
    for key, own in zip(
        cut, sums.runs_in_period(view, cut.values(), search.period, {}), strict=True
    ):
        if own:
            wastes[key] = waste_of(job_total(own), search.order)

    def rank(key: Key) -> tuple[float, int, str]:
        return math.inf if wastes[key] is None else -wastes[key], -key[3], key[0]

    return sorted(wastes, key=rank)[:count]


def waste_of(of_job: Sums, order: Order) -> float | None:
    (first, *others), hours = _WASTE[order], of_job.hours
    return hours[first] - sum(hours[name] for name in others) if first in hours else None


def run_ids(view: View, keys: Sequence[Key], is_wanted: ColumnElement[bool]) -> list[list[int]]:
    rows = view.select(job_sums, *JOB_KEY, job_sums.c.run_ids)
    rows = rows.where(is_wanted, job_sums.c.job.in_({key[0] for key in keys}))
    ids = _grouped(view.db.execute(rows))
    return [ids[key] for key in keys]


def _grouped(rows: Iterable[AnyRow]) -> dict[Key, list[int]]:
    ids: dict[Key, list[int]] = defaultdict(list)
    for *key, packed in rows:
        ids[tuple(key)] += msgspec.msgpack.decode(packed)
    return ids


def job_total(own: Runs) -> Sums:
    found = Sums()
    for _, run in own:
        found.add(run)
    return found
