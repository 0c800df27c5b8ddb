"""The work that no node waits for: sums, runs that will get no end, and retention."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta
from functools import partial
from typing import Any

import msgspec
from sqlalchemy import Column, Connection, bindparam, func, or_, select

from agent.hub.settings import Settings
from agent.hub.store import nodes, rollups, settling
from agent.hub.store.database import AnyRow, AnySelect, Database
from agent.hub.store.ingest import mark_changed
from agent.hub.store.tables import DAY, accounted, documents, gaps, positions, runs, store
from agent.runs.document import timeline_in
from agent.runs.timeline import points_around

_ROWS_AT_ONCE = 500

_Action = Callable[[Connection, Sequence[AnyRow]], None]


def catch_up(database: Database, seconds: float = math.inf) -> bool:
    """Brings each job's sums up to date. Returns False if that takes longer than `seconds`."""
    deadline = time.monotonic() + seconds
    return _work_off(database, settling.CHANGED, settling.settle, deadline)


def keep_up(database: Database, settings: Settings, now: float, *, closes_runs: bool) -> None:
    """Does all that is due. A hub that has just started has heard no node, and closes no runs."""
    if closes_runs:
        _work_off(database, nodes.silent_runs(now).limit(_ROWS_AT_ONCE), nodes.close)
    catch_up(database)
    _expire(database, settings, now)
    catch_up(database)
    _work_off(database, rollups.next_stale(now), rollups.sum_again)


def _work_off(
    database: Database, due: AnySelect, action: _Action, deadline: float = math.inf
) -> bool:
    """Each piece has a short transaction, and when nothing is due, nothing is written."""
    with database.reading() as db:
        rows: Sequence[AnyRow] = db.execute(due.limit(1)).all()
    while rows and time.monotonic() < deadline:
        with database.writing() as db:
            if rows := db.execute(due).all():
                action(db, rows)
    return not rows


def _expire(database: Database, settings: Settings, now: float) -> None:
    """Drops old data. Age counts from the last run of a day ago, in case the clock has jumped."""
    is_settled = runs.c.ended <= now - min(DAY, settings.keep_details)
    with database.reading() as db:
        now = db.scalar(select(func.max(runs.c.ended)).where(is_settled)) or 0
    before = now - settings.keep_details
    old = select(documents, runs.c.began).join(runs, runs.c.id == documents.c.run)
    old = old.where(documents.c.ended < before).limit(_ROWS_AT_ONCE)
    _work_off(database, old, _drop_details)
    # An entry with no end, so long after its submission, will get none.
    never_ended = accounted.c.ended.is_(None) & (accounted.c.submit_time < before - 366 * DAY)
    _drop_where(database, accounted.c.job, or_(accounted.c.ended < before, never_ended))
    _drop_where(database, positions.c.host, positions.c.moved_at < before)
    if settings.keep_sums:
        before = now - settings.keep_sums
        old = select(runs.c.id, runs.c.job).where(runs.c.ended < before).limit(_ROWS_AT_ONCE)
        _work_off(database, old, partial(_drop_runs, before))
        _drop_where(database, gaps.c.host, gaps.c.until < before)


def _drop_where(database: Database, column: Column[Any], is_old: Any) -> None:
    def drop(db: Connection, _: object) -> None:
        db.execute(column.table.delete().where(is_old))

    _work_off(database, select(column).where(is_old).limit(1), drop)


def _drop_details(db: Connection, old: Sequence[AnyRow]) -> None:
    """The points around each midnight stay, so that the sums of past months do not change."""
    kept = []
    for run in old:
        midnights = list(_midnights(run.began, run.ended))
        points = set(points_around(timeline_in(run.packed), midnights)) if midnights else ()
        packed = msgspec.json.encode(sorted(points, key=lambda point: point.time))
        kept.append({"run": run.run, "points": packed if points else None, "name": None})
    db.execute(runs.update().where(runs.c.id == bindparam("run")), kept)
    db.execute(documents.delete().where(documents.c.run.in_([run.run for run in old])))
    _raise(db, store.c.details_from, max(run.ended for run in old))


def _midnights(began: float, ended: float) -> Iterator[float]:
    day = date.fromtimestamp(began) + timedelta(days=1)
    while (midnight := time.mktime(day.timetuple())) < ended:
        yield midnight
        day += timedelta(days=1)


def _drop_runs(before: float, db: Connection, old: Sequence[AnyRow]) -> None:
    ids = [run.id for run in old]
    db.execute(documents.delete().where(documents.c.run.in_(ids)))
    db.execute(runs.delete().where(runs.c.id.in_(ids)))
    mark_changed(db, {run.job for run in old})
    _raise(db, store.c.sums_from, before)


def _raise(db: Connection, column: Column[Any], value: float) -> None:
    db.execute(store.update().where(func.coalesce(column, 0) < value).values({column: value}))
