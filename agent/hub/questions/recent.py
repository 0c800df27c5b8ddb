"""A user's recent jobs of one name."""

from collections.abc import Iterator

from sqlalchemy import func

from agent.advice.recent import MAX_AGE_SECONDS, MAX_JOBS, Similar
from agent.hub.questions import coverage, jobs
from agent.hub.questions.view import View
from agent.hub.store.ingest import name_digest
from agent.hub.store.tables import runs
from agent.runs.usage import Selection

MAX_RUNS = 500  # in all; the list ends before the job that would pass one of these
MAX_STEPS = 5000


def similar_jobs(view: View, uid: str, name: str, cluster: str | None) -> Iterator[Similar]:
    """Those that have ended, the latest first. An array counts as one."""
    is_own = (runs.c.uid == uid) & view.is_selected(runs, Selection(cluster=cluster))
    submission = func.coalesce(runs.c.array_job, runs.c.job)
    latest = (
        view.select(runs, submission)
        .where(is_own, runs.c.name_digest == name_digest(name))
        .where(runs.c.ended > view.now - MAX_AGE_SECONDS)
        .group_by(submission)
        .having(func.count(runs.c.running_at) == 0)
        .order_by(func.max(runs.c.ended).desc())
        .limit(MAX_JOBS)
    )
    runs_left, steps_left = MAX_RUNS, MAX_STEPS
    for job in view.db.scalars(latest).all():
        found, more = jobs.page(
            view, [is_own, jobs.is_named(view, [job])], None, runs_left, by_end=False
        )
        runs_left -= len(found)
        steps_left -= sum(len(each.document.steps) for each in found)
        if more or steps_left < 0:
            return
        covered = coverage.of_job(view, [job])
        yield Similar(jobs.as_runs(view, found), covered.may_lack_nodes, covered.array_tasks)
