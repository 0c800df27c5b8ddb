"""A user's recent jobs of one name."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from sqlalchemy import ColumnElement, and_, func

from agent.advice.recent import MAX_AGE_SECONDS, MAX_JOBS, Similar
from agent.hub.questions import coverage, jobs
from agent.hub.questions.view import View, unindexed
from agent.hub.store.database import AnyRow
from agent.hub.store.ingest import stored_name
from agent.hub.store.tables import runs
from agent.records import Run
from agent.runs.periods import Period

MAX_RUNS = 500  # in all; the list ends before the job that would pass one of these
MAX_STEPS = 5000

_Rows = dict[str, list[AnyRow]]


def similar_jobs(view: View, uid: str, name: str, cluster: str | None) -> Iterator[Similar]:
    """Those that have ended, the latest first. An array counts as one."""
    since = view.now - MAX_AGE_SECONDS
    is_recent = and_(runs.c.ended > since, runs.c.cluster.is_not_distinct_from(cluster))
    named = view.select(runs, func.coalesce(runs.c.array_job, runs.c.job))
    named = named.where(is_recent, runs.c.uid == uid, runs.c.name == stored_name(name))
    latest = dict.fromkeys(view.db.scalars(named.order_by(runs.c.ended.desc()).limit(MAX_RUNS)))
    is_wanted = is_recent & (unindexed(runs.c.uid) == uid)
    has_gaps = bool(coverage.of_nodes(view, Period(since)))
    for job, own in _runs_of(view, _rows_of(view, list(latest)[:MAX_JOBS], is_wanted)).items():
        is_plain = not (has_gaps or any(run.job.array_id for run in own))
        covered = coverage.Coverage() if is_plain else coverage.of_job(view, [job], cluster)
        yield Similar(own, covered.may_lack_nodes, covered.array_tasks)


def _rows_of(view: View, latest: list[str], is_wanted: ColumnElement[bool]) -> _Rows:
    """Of each job or array that has ended, as far as they fit."""
    chosen = view.select(runs, runs.c.id, runs.c.job, runs.c.array_job, runs.c.running_at)
    rows = view.db.execute(chosen.where(is_wanted, jobs.is_named(view, latest))).all()
    arrays, of_job = {row.job: row.array_job for row in rows if row.array_job}, defaultdict(list)
    for row in rows:
        of_job[arrays.get(row.job, row.job)].append(row)
    ended = [job for job in latest if not any(row.running_at for row in of_job[job])]
    counts = zip(ended, accumulate(len(of_job[job]) for job in ended), strict=True)
    return {job: of_job[job] for job, count in counts if count <= MAX_RUNS}


def _runs_of(view: View, rows: _Rows) -> dict[str, list[Run]]:
    ids = [row.id for own in rows.values() for row in own]
    found = jobs.as_runs(view, jobs.opened(view, jobs.with_documents(view, runs.c.id.in_(ids))))
    of_job, steps = {}, 0
    for job, own in rows.items():
        tasks = {row.job for row in own}
        its_runs = [run for run in found if run.job.job in tasks]
        if its_runs and (steps := steps + sum(len(run.steps) for run in its_runs)) <= MAX_STEPS:
            of_job[job] = its_runs
    return of_job
