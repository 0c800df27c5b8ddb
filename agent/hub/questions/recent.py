"""A user's recent jobs of one name."""

from collections import defaultdict
from collections.abc import Iterator

from sqlalchemy import ColumnElement, and_, func

from agent.advice.recent import MAX_AGE_SECONDS, MAX_JOBS, Similar
from agent.hub.questions import coverage, jobs
from agent.hub.questions.view import View, unindexed
from agent.hub.store.ingest import name_digest
from agent.hub.store.tables import runs
from agent.records import Run
from agent.runs.periods import Period

MAX_RUNS = 500  # in all; the list ends before the job that would pass one of these
MAX_STEPS = 5000


def similar_jobs(view: View, uid: str, name: str, cluster: str | None) -> Iterator[Similar]:
    """Those that have ended, the latest first. An array counts as one."""
    since = view.now - MAX_AGE_SECONDS
    is_recent = and_(runs.c.ended > since, runs.c.cluster.is_not_distinct_from(cluster))
    named = view.select(runs, func.coalesce(runs.c.array_job, runs.c.job))
    named = named.where(is_recent, runs.c.uid == uid, runs.c.name_digest == name_digest(name))
    latest = dict.fromkeys(view.db.scalars(named.order_by(runs.c.ended.desc()).limit(MAX_RUNS)))
    has_gaps = bool(coverage.of_nodes(view, Period(since)))
    for job, own in _runs_of(
        view, list(latest)[:MAX_JOBS], is_recent & (unindexed(runs.c.uid) == uid)
    ):
        if has_gaps or any(run.job.array_id for run in own):
            covered = coverage.of_job(view, [job], cluster)
            yield Similar(own, covered.may_lack_nodes, covered.array_tasks)
        else:
            yield Similar(own)


def _runs_of(
    view: View, latest: list[str], is_wanted: ColumnElement[bool]
) -> Iterator[tuple[str, list[Run]]]:
    chosen = view.select(runs, runs.c.id, runs.c.job, runs.c.array_job, runs.c.running_at)
    rows = (
        view.db.execute(chosen.where(is_wanted, jobs.is_named(view, latest))).all()
        if latest
        else []
    )
    arrays, of_job = {row.job: row.array_job for row in rows if row.array_job}, defaultdict(list)
    for row in rows:
        of_job[arrays.get(row.job, row.job)].append(row)
    ids: list[int] = []
    for job in latest:
        if not any(row.running_at for row in of_job[job]):
            if len(ids) + len(of_job[job]) > MAX_RUNS:
                break
            ids += (row.id for row in of_job[job])
    stored = jobs.opened(view, jobs.with_documents(view, runs.c.id.in_(ids)))
    found, steps = {job: list[jobs.Found]() for job in latest}, 0
    for each in stored:
        found[arrays.get(each.document.job.job, each.document.job.job)].append(each)
    for own in found.values():
        if (steps := steps + sum(len(each.document.steps) for each in own)) > MAX_STEPS:
            own.clear()
    completed = iter(jobs.as_runs(view, (each for own in found.values() for each in own)))
    return ((job, [next(completed) for _ in own]) for job, own in found.items() if own)
