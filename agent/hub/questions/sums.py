"""A period's sums. Jobs that lie wholly in it come from the stored sums, the coarsest that fit.

The rest are cut at the edges by the code that a node uses, and so the figures are the same.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import msgspec
from sqlalchemy import ColumnElement, and_, case, false, func, or_, select, union_all

from agent.hub.questions.view import View
from agent.hub.store.database import AnyRow, AnySelect, in_lists
from agent.hub.store.rollups import FIGURES, LEVELS, first_stale
from agent.hub.store.settling import line_in
from agent.hub.store.tables import IS_APART, documents, job_sums, runs, store, users
from agent.records import Point
from agent.runs.counting import Counted
from agent.runs.document import timeline_in
from agent.runs.job_line import JobLine, sample_at
from agent.runs.periods import Period, hours_in
from agent.runs.timeline import points_around
from agent.runs.usage import Group, Grouping, Selection, Sums, groups_of, sums_of

JOB_KEY = tuple(job_sums.c[name] for name in ("job", "cluster", "began", "ended", "uid"))

_LAST_SECOND = 2**40

_Names = dict[tuple[str, str | None], str]  # by cluster and uid


def usage(
    view: View, by: Grouping, period: Period, selection: Selection, *, only_ended: bool
) -> list[Group]:
    (since, until), names = whole_seconds(period), user_names(view)
    of_job: dict[str, set[int]] = defaultdict(set)
    for part in rows_to_cut(view, period, view.is_selected(job_sums, selection)):
        of_job[part.job].update(msgspec.msgpack.decode(part.run_ids))
    cut = ([run for _, run in job] for job in runs_in_period(view, of_job.values(), period, names))
    sums = sums_of(([r for r in job if r.is_over or not only_ended] for job in cut), by)
    for row in view.db.execute(_stored_sums(view, by, since, until, selection)).mappings():
        name = row[by] or (
            names.get((row["cluster"] or "", row["uid"]), row["uid"]) if by == "user" else None
        )
        for count in Sums.COUNTS:
            column = "program_jobs" if (count, by) == ("jobs", "program") else count
            sums[name].counts[count] += int(row[column])
        for hours in Sums.HOURS:
            if row[hours] is not None:
                sums[name].hours[hours] += row[hours]
    return groups_of(sums)


def whole_seconds(period: Period) -> tuple[int, int]:
    """Those that lie within it."""
    return math.ceil(max(period.since, 0)), math.floor(min(period.until, _LAST_SECOND))


def user_names(view: View) -> _Names:
    return {(user.cluster, user.uid): user.name for user in view.db.execute(select(users))}


def _stored_sums(
    view: View, by: Grouping, since: int, until: int, selection: Selection
) -> AnySelect:
    keys, stale = ("user", "cluster", "uid") if by == "user" else (by,), first_stale(view.db)
    spans = [(since, until)]
    for _, step, _ in LEVELS[1:]:
        start, end = spans[-1]
        start, end = -(-start // step) * step, min(end - end % step, stale.get(step, end))
        if start >= end:
            break
        spans.append((start, end))
    pieces = [
        view.select(table, *(table.c[name] for name in (*keys, *FIGURES))).where(
            is_summed, is_within, view.is_selected(table, selection)
        )
        for place, (table, _, is_summed) in enumerate(LEVELS[: len(spans)])
        for is_within in _between(table.c.began, table.c.ended, *spans[place : place + 2])
    ]
    rows = union_all(*pieces).subquery()
    groups = [rows.c[key] for key in keys]
    totals = (func.sum(rows.c[figure]).label(figure) for figure in FIGURES)
    return select(*groups, *totals).group_by(*groups)


def _between(
    began: ColumnElement[int],
    ended: ColumnElement[int],
    outer: tuple[int, int],
    inner: tuple[int, int] | None = None,
) -> Iterator[ColumnElement[bool]]:
    """What lies in the outer span and not in the inner, as ranges of the two indexes."""
    if inner is None:
        yield and_(ended >= outer[0], ended < outer[1], began >= outer[0])
    else:
        yield and_(began >= outer[0], began < inner[0], ended < outer[1])
        yield and_(ended >= inner[1], ended < outer[1], began >= inner[0])


def rows_to_cut(view: View, period: Period, is_wanted: ColumnElement[bool]) -> set[AnyRow]:
    """The rows of `job_sums` whose runs are in no stored sum of the period."""
    since, until = whole_seconds(period)
    longest = view.db.scalar(select(store.c.longest_seconds)) or 0
    began, ended = job_sums.c.began, job_sums.c.ended
    conditions = (
        and_(IS_APART, began <= until, ended >= since - 1),
        and_(began >= since - 1 - longest, began < since, ended >= since - 1),
        and_(began >= until - longest, began <= until, ended >= until),
    )
    rows = view.select(job_sums, *JOB_KEY, job_sums.c.run_ids).where(is_wanted)
    return {row for condition in conditions for row in view.db.execute(rows.where(condition))}


def runs_in_period(
    view: View, jobs: Iterable[Collection[int]], period: Period, names: _Names
) -> Iterator[list[tuple[AnyRow, Counted]]]:
    """For each of the `jobs`, which are the ids of their runs, those that reach into the period."""
    is_cut = or_(false(), *((runs.c.began < at) & (runs.c.ended > at) for at in period.edges))
    packed = select(documents.c.packed).where(documents.c.run == runs.c.id).scalar_subquery()
    rows = view.select(runs, runs, case((is_cut, packed)).label("packed"))
    for some in in_lists(jobs):
        found = {}
        for ids in in_lists(run for job in some for run in job):
            for run in view.db.execute(rows.where(runs.c.id.in_(ids))):
                line = line_in(run)
                line.user = line.user or names.get((line.cluster or "", line.uid))
                if hours := hours_in(period, line, _samples(run, line, period)):
                    found[run.id] = run, Counted(line, line.is_end, hours, not run.running_at)
        yield from ([found[run] for run in sorted(job) if run in found] for job in some)


def _samples(run: AnyRow, line: JobLine, period: Period) -> list[JobLine]:
    if not (edges := [edge for edge in period.edges if run.began < edge < run.ended]):
        return []
    kept = msgspec.json.decode(run.points, type=list[Point]) if run.points else []
    timeline = timeline_in(run.packed) if run.packed else kept
    return [sample_at(point, line) for point in points_around(timeline, edges)]
