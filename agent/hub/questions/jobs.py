"""Finds runs: those of a job, those of a period, and those that are running."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import ColumnElement, true, tuple_, union

from agent.hub.questions.view import View, unindexed
from agent.hub.store.accounting import entries_of
from agent.hub.store.database import AnyRow, AnySelect
from agent.hub.store.tables import documents, runs
from agent.records import JobRecord, Run
from agent.runs.accounted import with_accounting
from agent.runs.counting import SHARED_FACTS
from agent.runs.document import Document, unpack

RUNS_A_PAGE = 100
JOBS_A_PAGE = 500
STEPS_A_PAGE = 2000  # a page ends with the run that reaches this


class Place(NamedTuple):
    """Where a page ended."""

    time: float
    run: int

    def __str__(self) -> str:
        return f"{self.time!r}_{self.run}"

    @classmethod
    def parse(cls, text: str) -> "Place":
        time, _, run = text.partition("_")
        if not (run.isdecimal() and len(run) < 18 and 0 <= float(time) < 1e12):
            raise ValueError("expected the `next` of an earlier page")
        return cls(float(time), int(run))


class Found(NamedTuple):
    host: str
    document: Document
    is_running: bool


def is_named(view: View, ids: Collection[str] | None) -> ColumnElement[bool]:
    """Whether a run is of one of these jobs. Only one node of a task may know its array's id."""
    if ids is None:
        return true()
    other = runs.alias()
    names = (other.c.job, other.c.short_job, other.c.alias, other.c.array_job)
    own = view.select(other, other.c.job)
    return runs.c.job.in_(union(*(own.where(name.in_(sorted(ids))) for name in names)))


def with_documents(view: View, *conditions: ColumnElement[bool]) -> AnySelect:
    rows = view.select(runs, runs, documents.c.packed).where(*conditions)
    return rows.join(documents, documents.c.run == runs.c.id)


def page(
    view: View,
    conditions: Sequence[ColumnElement[bool]],
    after: Place | None,
    size: int,
    *,
    by_end: bool,
) -> tuple[list[Found], str | None]:
    """A page of runs, and the `after` of the next. A running one keeps its place only by its id."""
    order = (runs.c.ended, runs.c.id) if by_end else (runs.c.id,)
    ids = view.select(runs, runs.c.id).where(*conditions).order_by(*order).limit(size + 1)
    if after:
        ids = ids.where(tuple_(*order) > tuple_(*after[-len(order) :]))
    ids = ids.where(documents.select().where(documents.c.run == runs.c.id).exists())
    found, steps = list[Found](), 0
    rows = with_documents(view, runs.c.id.in_(view.db.scalars(ids).all())).order_by(*order)
    with view.db.execute(rows) as result:
        for count, (row, following) in enumerate(pairwise(chain(result, [None])), 1):
            for each in _opened(view, row):
                found.append(each)
                steps += len(each.document.steps)
            if row and following and (count == size or steps >= STEPS_A_PAGE):
                return found, str(Place(row.ended, row.id))
    return found, None


def opened(view: View, rows: AnySelect) -> list[Found]:
    return [each for row in view.db.execute(rows) for each in _opened(view, row)]


def _opened(view: View, row: Any) -> Iterator[Found]:
    """With what the job's other nodes, and sacct, have told of whose it is."""
    try:
        document = unpack(row.packed)
    except ValueError as error:
        whose = f"job {row.job} on {row.host}"
        view.unreadable = f"the stored record of {whose} is unreadable: {error}"
        return
    job: JobRecord = replace(document.job, **{fact: getattr(row, fact) for fact in SHARED_FACTS})
    yield Found(row.host, replace(document, job=job), row.running_at is not None)


def as_runs(view: View, found: Iterable[Found]) -> list[Run]:
    """Each with what sacct adds to it."""
    own = list(_runs(found))
    entries = entries_of(view.db, {run.job.job for run in own if run.job.scheduler == "slurm"})
    return with_accounting(own, [entry for job in entries.values() for entry in job])[0]


def _runs(found: Iterable[Found]) -> Iterator[Run]:
    for host, document, is_running in found:
        run = document.run(host)
        yield run if is_running else replace(run, running=False, running_steps=())


def latest(view: View) -> AnyRow | None:
    """The caller's job that has started or ended last."""
    own = view.select(runs, runs.c.job, runs.c.cluster, runs.c.began, runs.c.ended)
    over = own.where(runs.c.uid == view.rights.uid, runs.c.running_at.is_(None))
    running = own.where(unindexed(runs.c.uid) == view.rights.uid, runs.c.running_at.is_not(None))
    ended = view.db.execute(over.order_by(runs.c.ended.desc()).limit(1)).first()
    started = view.db.execute(running.order_by(runs.c.began.desc()).limit(1)).first()
    return started if started and not (ended and ended.ended >= started.began) else ended
