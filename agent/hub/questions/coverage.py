"""What the hub lacks: of one job, and of a period."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, or_, select

from agent.formats import hostlist
from agent.formats.hostlist import short_name
from agent.formats.words import zoned_time
from agent.hub.questions import jobs
from agent.hub.questions.nodes import present_gaps
from agent.hub.questions.view import View
from agent.hub.store.accounting import decode_entry
from agent.hub.store.database import AnyRow
from agent.hub.store.tables import accounted, gaps, runs, store
from agent.records import Gap
from agent.runs.accounted import Accounted, array_size, entry_of, hosts_of
from agent.runs.ids import array_of
from agent.runs.periods import Period
from agent.runs.usage import Selection

MAX_GAPS = 100
ENDING_SECONDS = 20.0  # within which all of a job's nodes should have sent its end

_UNSETTLED_SECONDS = 90.0  # a run may not yet be known by its array's id


class Coverage(NamedTuple):
    """Of a job's latest attempt."""

    nodes_missing: str | None = None  # a hostlist
    may_lack_nodes: bool = False  # its nodes are not known, and the hub lacks some node's jobs
    ending: bool = False
    array_tasks: int | None = None
    absence: str | None = None  # why there is no run of a job that is known


def of_job(view: View, ids: Collection[str], cluster: str | None = None) -> Coverage:
    is_wanted = jobs.is_named(view, ids) & view.is_selected(runs, Selection(cluster=cluster))
    latest = view.select(runs).where(is_wanted).order_by(runs.c.began.desc()).limit(1)
    last = view.db.execute(latest).first()
    found = jobs.opened(view, jobs.with_documents(view, runs.c.id == last.id)) if last else []
    if not (last and found):
        return Coverage(absence=_absence(view, ids, last))
    job = found[0].document.job
    together = view.select(runs, runs.c.host, runs.c.ended, runs.c.running_at).where(
        runs.c.job == last.job,
        runs.c.cluster.is_not_distinct_from(last.cluster),
        or_(runs.c.ended >= last.began - ENDING_SECONDS, runs.c.running_at.is_not(None)),
    )
    parts = view.db.execute(together).all()
    entry = entry_of(job, (last.began, last.ended), _entries(view, accounted.c.job == last.job))
    seen, nodes = {part.host for part in parts}, (entry and entry.details.nodes) or job.nodes
    is_short = len(seen) < (nodes or 0)
    has_just_ended = any(
        not part.running_at and abs(view.now - part.ended) < ENDING_SECONDS for part in parts
    )
    missing = _missing(entry, seen) if entry and is_short else []
    array = array_of((entry and entry.details.array_id) or "")
    tasks = _entries(view, accounted.c.array_job == array) if array else []
    if entry and array in ids:
        missing += _of_missing_tasks(view, is_wanted, entry, tasks)
    # The tasks that wait, or else the last, have the array's own id.
    has_all_tasks = any(task.job == array for task in tasks)
    return Coverage(
        nodes_missing=hostlist.fold(hostlist.in_order(set(missing))) or None,
        may_lack_nodes=not nodes and bool(of_nodes(view, Period(last.began, last.ended + 1))),
        ending=has_just_ended and (is_short or any(part.running_at for part in parts)),
        array_tasks=array_size(entry, tasks) if entry and has_all_tasks else None,
    )


def _entries(view: View, condition: Any, most: int | None = None) -> list[Accounted]:
    rows = view.select(accounted, accounted.c.entry).where(condition)
    latest_first = rows.order_by(accounted.c.submit_time.desc()).limit(most)
    return list(map(decode_entry, view.db.scalars(latest_first)))


def _missing(entry: Accounted, seen: Collection[str]) -> list[str]:
    """The job's nodes that sent no run; none if the agents' host names are not Slurm's."""
    names, hosts = set(map(short_name, seen)), hosts_of(entry)
    is_known = names <= set(map(short_name, hosts))
    return [host for host in hosts if is_known and short_name(host) not in names]


def _of_missing_tasks(
    view: View, is_wanted: ColumnElement[bool], entry: Accounted, tasks: Sequence[Accounted]
) -> list[str]:
    """The nodes of the array's tasks that have started, and have no run at all."""
    sent = set(view.db.scalars(view.select(runs, runs.c.job).where(is_wanted)))
    return [
        host
        for task in tasks
        if (task.uid, task.submit_time) == (entry.uid, entry.submit_time) and task.job not in sent
        if (task.start_time or view.now) < view.now - _UNSETTLED_SECONDS
        for host in hosts_of(task)
    ]


def _absence(view: View, ids: Collection[str], last: AnyRow | None) -> str | None:
    if last:
        return f"ran until {zoned_time(last.ended)}, and the hub has only its sums"
    names = (accounted.c.job, accounted.c.alias, accounted.c.array_job)
    for entry in _entries(view, or_(*(name.in_(sorted(ids)) for name in names)), most=1):
        if entry.start_time and entry.hosts:
            return f"was given {entry.hosts}, which sent the hub nothing of it"
        return "never started" if entry.end_time else "has not started yet"
    return None


def of_period(view: View, period: Period, *, needs_details: bool) -> list[Gap]:
    """The gaps that reach into it."""
    limits = view.db.execute(select(store)).one()
    found = [
        Gap(cause, None, until)
        for cause, until in (
            ("sums", limits.sums_from),
            ("details", needs_details and limits.details_from),
            ("new_hub", not limits.sums_from and _first_start(view)),
        )
        if until and until >= period.since
    ]
    return found + of_nodes(view, period)


def _first_start(view: View) -> float | None:
    """When the hub's first job ended, to the hour, since it may be anyone's."""
    first: float | None = view.db.scalar(select(func.min(runs.c.ended)))
    return first and first - first % 3600


def of_nodes(view: View, period: Period) -> list[Gap]:
    present = (gap for gap in present_gaps(view) if (gap.since or 0) < period.until)
    return [*stored_gaps(view, period), *present][:MAX_GAPS]


def stored_gaps(view: View, period: Period) -> list[Gap]:
    """The latest first. Only those who see all jobs get the details, which can name one."""
    since, until = max(period.since, 0), min(period.until, 1e12)
    rows = select(gaps).where(gaps.c.until >= since, gaps.c.since < until)
    return [
        Gap(
            row.cause,
            row.since or None,
            row.until,
            row.host,
            row.detail if view.rights.sees_all else None,
        )
        for row in view.db.execute(rows.order_by(gaps.c.until.desc()).limit(MAX_GAPS))
    ]
