"""The routes that answer from the history, in pages."""

import time
from collections.abc import Callable, Collection
from functools import partial
from http import HTTPStatus

from agent.daemon.http.replies import Fields, RefusalError
from agent.daemon.http.requests import Query
from agent.errors import SourceError
from agent.formats.times import parse_time
from agent.formats.units import parse_count
from agent.history.keeper import Keeper
from agent.history.store import Search, Steps, Store
from agent.jobs.view import Workload
from agent.monitor import queries
from agent.records import JobRecord, JobSample, Run, StepRecord
from agent.runs.ids import as_written
from agent.runs.run import run_of
from agent.runs.timeline import points_around

JOBS_A_PAGE = 500
RUNS_A_PAGE = 100
STEPS_A_PAGE = 2000  # a page of runs ends with the run that reaches this
MAX_JOB_IDS = 500
MOST_READ_AGAIN = 16  # jobs; the answer about more of them is as of the last tick

ReadAgain = Callable[[Collection[str]], Workload]


async def ended_jobs(keeper: Keeper, query: Query) -> Fields:
    """With `edges`, also what a sum needs to cut the jobs there, those that are running too."""
    search, edges = _search(query), query.given("edges", _edges) or ()
    try:
        page = await keeper.read(lambda s: (*s.ended_jobs(search, JOBS_A_PAGE), s.gaps(search)))
        (entries, after, gaps), error = page
    except SourceError as failure:
        entries, after, gaps, error = [], None, [], str(failure)
    jobs = queries.select((entry.record for entry in entries), query.viewer)
    timelines = {entry.record.job_key: entry.timeline for entry in entries}
    if edges and after is None:
        running = queries.select(query.snapshot.workload.job_samples, query.viewer)
        timelines = {job.job_key: keeper.timeline_of(job.job_key) for job in running} | timelines
    points = {key: near for key in timelines if (near := points_around(timelines[key], edges))}
    return {"jobs": jobs, "next": after, "problem": error, "gaps": gaps, "points": points}


async def runs(keeper: Keeper | None, read_again: ReadAgain | None, query: Query) -> Fields:
    """The runs that have ended, and on the last page those that are running."""
    search, host, workload = _search(query), query.snapshot.host, query.snapshot.workload
    if not search.jobs:
        raise RefusalError(HTTPStatus.BAD_REQUEST, "job: give the id of a job")
    keys = {job.job_key for job in _running(workload, query)}
    if read_again and 0 < len(keys) <= MOST_READ_AGAIN:
        workload = read_again(keys)
    running = _running(workload, query)
    timelines = {job.job_key: keeper.timeline_of(job.job_key) for job in running if keeper}

    ended: list[Run] = []
    ended_steps: dict[str, Steps] = {}
    after: int | None = None
    error: str | None = None
    try:
        if keeper:
            page, error = await keeper.read(partial(_stored_runs, host, search, keys))
            ended, ended_steps, after = page
    except SourceError as failure:
        error = str(failure)

    def so_far(job: JobSample) -> Run:
        stored = ended_steps.get(job.job_key, Steps([], 0))
        known = (*workload.samples, *workload.ended, *stored.ended)
        steps: dict[str, StepRecord] = {s.step_key: s for s in known if s.job_key == job.job_key}
        return run_of(host, job, steps.values(), timelines.get(job.job_key, ()), stored.left_out)

    have_ended = {run.job.job_key for run in ended}  # which one may have, during the read
    live = [so_far(job) for job in running if after is None and job.job_key not in have_ended]
    return {
        "runs": ended + live,
        "next": after,
        "problem": error,
        "ending": any(run.job.job_key in workload.ending for run in live),
        "advice": query.snapshot.config.advice,
    }


def _stored_runs(
    host: str | None, search: Search, running: Collection[str], store: Store
) -> tuple[list[Run], dict[str, Steps], int | None]:
    """A page of ended runs, the ended steps of the `running` jobs, and the next page's `after`."""
    found: list[Run] = []
    while len(found) < RUNS_A_PAGE and sum(len(run.steps) for run in found) < STEPS_A_PAGE:
        entries, after = store.ended_jobs(search, 1)
        for job, timeline in entries:
            steps = store.steps_of(job.job_key)
            if isinstance(job, JobRecord):
                found.append(run_of(host, job, steps.ended, timeline, steps.left_out))
        if after is None:
            return found, {key: store.steps_of(key) for key in running}, None
        search = search._replace(after=after)
    return found, {}, search.after


def _running(workload: Workload, query: Query) -> list[JobSample]:
    return queries.select(workload.job_samples, query.viewer, query.parameters["job"])


def _search(query: Query) -> Search:
    return Search(
        jobs=query.given("job", _job_ids),
        user=query.parameters.get("user"),
        owner=None if query.viewer.sees_all else query.viewer.who,
        since=query.given("since", lambda text: parse_time(text, time.time())),
        after=query.given("after", parse_count) or 0,
    )


def _edges(text: str) -> list[float]:
    if len(times := text.split(",")) > 2:
        raise ValueError("expected one or two times")
    return [parse_time(each, time.time()) for each in times]


def _job_ids(text: str) -> set[str]:
    if len(ids := set(map(as_written, text.split(",")))) > MAX_JOB_IDS:
        raise ValueError(f"the list is over the limit of {MAX_JOB_IDS} ids")
    return ids
