"""A period's jobs, each on one row, with the hours that `usage` counts for it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, and_, func, or_

from agent.advice.evidence import has_failed
from agent.advice.submission import told
from agent.formats.words import UNKNOWN
from agent.hub.questions import jobs, sums
from agent.hub.questions.sums import JOB_KEY
from agent.hub.questions.view import View
from agent.hub.store.database import AnyRow
from agent.hub.store.tables import IS_APART, job_sums, runs
from agent.records import Run
from agent.runs import efficiency
from agent.runs.counting import MAX_CLOCK_SKEW_SECONDS, Counted
from agent.runs.figures import total
from agent.runs.ids import as_written
from agent.runs.periods import Period
from agent.runs.usage import Group, Selection, Sums, name_of
from agent.summaries.figures import state_of

MAX_RUNS = 10_000  # a list ends with the job that reaches this

Order = Literal["end", "unused", "unused-memory", "unused-gpu"]

# Each is one amount of hours, or the first less the second.
_WASTE = {
    "unused": ("cpu_unused",),
    "unused-memory": ("mem_whole", "mem_part"),
    "unused-gpu": ("gpu_unused",),
}
_IS_RUNNING = runs.c.running_at.is_not(None)

_Key = tuple[str, str | None, int, int]  # as `JOB_KEY`
_Runs = Sequence[tuple[AnyRow, Counted]]


class Search(NamedTuple):
    period: Period
    selection: Selection
    order: Order = "end"
    program: str | None = None
    text: str | None = None  # an id, a user or an account, or a part of a name or a program
    node: str | None = None  # only the jobs that run there now


class Listed(NamedTuple):
    """The amounts are those of its last attempt, and the memory that of its neediest node."""

    id: str
    cluster: str | None
    name: str | None
    user: str | None
    account: str | None
    state: str | None
    has_failed: bool
    start_time: float | None
    seconds: float | None
    limit_seconds: int | None
    nodes: int
    cpus: float | None
    cpus_busy: float | None
    mem_bytes: float | None
    mem_needed_bytes: float | None
    gpus: float | None
    sums: Group  # of the period

    @property
    def cpu_percent(self) -> float | None:
        return efficiency.percent(self.cpus_busy, self.cpus)

    @property
    def mem_percent(self) -> float | None:
        return efficiency.percent(self.mem_needed_bytes, self.mem_bytes)


def listed(view: View, search: Search, skip: int, count: int) -> tuple[list[Listed], bool]:
    """Up to `count` jobs, and whether more follow."""
    is_wanted, wanted = _is_wanted(view, search), skip + count + 1
    ranked = _latest if search.order == "end" else _most_wasteful
    keys = ranked(view, search, is_wanted, wanted)[skip:]
    ids = _run_ids(view, keys[:count], is_wanted)
    fitting = ids[: 1 + sum(so_far < MAX_RUNS for so_far in accumulate(map(len, ids)))]
    found = [*filter(None, sums.counted(view, fitting, search.period, sums.user_names(view)))]
    # One node was told the name and the state, or else sacct tells them of every node.
    chosen = [max(own, key=lambda run: (bool(run[0].name), run[0].began))[0].id for own in found]
    opened = jobs.opened(view, jobs.with_documents(view, runs.c.id.in_(chosen)))
    told_runs = {(run.host, run.job.job_key): run for run in jobs.as_runs(view, opened)}
    return [_row(own, told_runs) for own in found], len(keys) > len(fitting)


def _is_wanted(view: View, search: Search) -> ColumnElement[bool]:
    conditions = [view.is_selected(job_sums, search.selection)]
    if search.program:
        program = None if search.program == UNKNOWN else search.program
        conditions.append(job_sums.c.program.is_not_distinct_from(program))
    if search.node:
        there = view.select(runs, runs.c.job).where(runs.c.host == search.node, _IS_RUNNING)
        conditions.append(job_sums.c.job.in_(there))
    if text := search.text:
        has_name = runs.c.name.icontains(text, autoescape=True)
        is_named = has_name | jobs.is_named(view, [as_written(text)])
        conditions.append(
            or_(
                job_sums.c.job.in_(view.select(runs, runs.c.job).where(view.by_owner(), is_named)),
                job_sums.c.program.icontains(text, autoescape=True),
                *(func.lower(job_sums.c[name]) == func.lower(text) for name in ("user", "account")),
            )
        )
    return and_(*conditions)


def _latest(view: View, search: Search, is_wanted: ColumnElement[bool], count: int) -> list[_Key]:
    """Those that run come first, by their starts, and then the rest by their ends."""
    (since, until), job = sums.whole_seconds(search.period), job_sums.c
    keys = view.select(job_sums, *JOB_KEY).distinct().limit(count)
    keys = keys.where(is_wanted, job.ended >= since - 1, job.began <= until)
    is_running = and_(IS_APART, job.job.in_(view.select(runs, runs.c.job).where(_IS_RUNNING)))
    running = keys.where(is_running).order_by(job.began.desc(), job.job.desc())
    over = keys.where(~is_running, view.by_owner(job_sums))
    over = over.order_by(job.ended.desc(), job.began.desc(), job.job.desc())
    return [tuple(key) for each in (running, over) for key in view.db.execute(each)][:count]


def _most_wasteful(
    view: View, search: Search, is_wanted: ColumnElement[bool], count: int
) -> list[_Key]:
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
    for key, own in zip(cut, sums.counted(view, cut.values(), search.period, {}), strict=True):
        if own and first in (hours := _sums(own).hours):
            wastes[key] = hours[first] - sum(hours[name] for name in others)
        elif own:
            wastes[key] = None

    def rank(key: _Key) -> tuple[float, int, str]:
        return math.inf if wastes[key] is None else -wastes[key], -key[3], key[0]

    return sorted(wastes, key=rank)[:count]


def _run_ids(view: View, keys: Sequence[_Key], is_wanted: ColumnElement[bool]) -> list[list[int]]:
    rows = view.select(job_sums, *JOB_KEY, job_sums.c.run_ids)
    rows = rows.where(is_wanted, job_sums.c.job.in_({key[0] for key in keys}))
    ids = _grouped(view.db.execute(rows))
    return [ids[key] for key in keys]


def _grouped(rows: Iterable[AnyRow]) -> dict[_Key, list[int]]:
    ids: dict[_Key, list[int]] = defaultdict(list)
    for *key, packed in rows:
        ids[tuple(key)] += msgspec.msgpack.decode(packed)
    return ids


def _sums(own: _Runs) -> Sums:
    found = Sums()
    for _, run in own:
        found.add(run)
    return found


def _row(own: _Runs, told_runs: dict[tuple[str | None, str], Run]) -> Listed:
    """A job whose details are gone has no name and no state."""
    last = _last_attempt(own)
    rows, lines = [row for row, _ in last], [run.line for _, run in last]
    known = [*filter(None, (told_runs.get((row.host, row.job_key)) for row, _ in own))]
    neediest = max(lines, key=lambda line: line.mem_needed_peak_bytes or 0)
    is_running, first = any(row.running_at for row in rows), lines[0]
    return Listed(
        id=next(filter(None, (row.alias for row, _ in own)), first.job),
        cluster=first.cluster,
        name=next(filter(None, (row.name for row, _ in own)), None),
        user=name_of(first, "user"),
        account=first.account,
        state="running" if is_running else next(map(state_of, known), None),
        has_failed=not is_running and any(map(has_failed, known)),
        start_time=min(filter(None, (line.start_time for line in lines)), default=None),
        seconds=max(efficiency.wall_seconds(line) or 0 for line in lines) or None,
        limit_seconds=told(known, "time_limit_seconds"),
        nodes=len({row.host for row in rows}),
        cpus=total(map(efficiency.mean_cpus, lines)),
        cpus_busy=total(map(efficiency.cpus_busy, lines)),
        mem_bytes=neediest.mem_allocated_bytes,
        mem_needed_bytes=neediest.mem_needed_peak_bytes,
        gpus=sum(line.gpus or 0 for line in lines) or None,
        sums=_sums(own).group(None),
    )


def _last_attempt(own: _Runs) -> _Runs:
    """Each node's last run, if that reaches the last start of any."""
    latest = {row.host: (row, run) for row, run in sorted(own, key=lambda each: each[0].began)}
    start = max(row.began for row, _ in own) - MAX_CLOCK_SKEW_SECONDS
    return [(row, run) for row, run in latest.values() if row.running_at or row.ended >= start]
