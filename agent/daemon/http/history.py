"""The routes that answer from the history, in pages."""

from collections.abc import Callable, Collection
from functools import partial

from agent.daemon.http.requests import Query
from agent.errors import SourceError
from agent.formats.units import parse_count
from agent.formats.words import UNKNOWN
from agent.history.store import Search, Steps, Store
from agent.history.writer import HistoryWriter
from agent.monitor import queries
from agent.records import JobEnded, JobRecord, JobSample, Run, StepRecord, StepSample
from agent.runs.job_line import line_of
from agent.runs.run import key_of, run_of
from agent.runs.timeline import Timeline, points_around
from agent.serving.replies import Fields

JOBS_A_PAGE = 500
RUNS_A_PAGE = 100
STEPS_A_PAGE = 2000  # a page of runs ends with the run that reaches this
MAX_READ_AFRESH = 16  # jobs; the answer about more of them is as of the last tick

ReadAfresh = Callable[[Collection[str]], list[JobSample | StepSample]]


async def ended_jobs(history: HistoryWriter, query: Query) -> Fields:
    """With `edges`, also what a sum needs to cut the jobs there, those that are running too."""
    search, edges = _search(query), query.parameters.edges()
    try:
        page = await history.read(lambda s: (*s.ended_jobs(search, JOBS_A_PAGE), s.gaps(search)))
        (entries, after, gaps), error = page
    except SourceError as failure:
        entries, after, gaps, error = [], None, [], str(failure)
    # The store has chosen by a user's name, which it knows even for the records that lack it.
    selection, until = query.parameters.selection(), query.parameters.time("until")
    groups = selection._replace(user=None) if search.user else selection
    jobs = [
        job
        for job in queries.select((entry.record for entry in entries), query.viewer)
        if groups.has(line := line_of(job)) and (until is None or line.span[0] < until)
    ]
    timelines = {entry.record.job_key: entry.timeline for entry in entries}
    if edges and after is None:
        running = queries.select(query.snapshot.workload.job_samples, query.viewer)
        timelines = {job.job_key: history.timeline_of(job.job_key) for job in running} | timelines
    points = {key: near for key in timelines if (near := points_around(timelines[key], edges))}
    return {"jobs": jobs, "next": after, "problem": error, "gaps": gaps, "points": points}


async def ended_steps(history: HistoryWriter, query: Query) -> Fields:
    """The last steps to have ended, also those that a failing history has yet to store."""
    count, unstored = query.snapshot.config.steps.keep_ended, history.unstored_steps()
    try:
        stored, error = await history.read(lambda store: store.latest_steps(count))
    except SourceError as failure:
        stored, error = [], str(failure)
    steps = list({step.step_key: step for step in (*stored, *unstored)}.values())
    latest = steps[max(0, len(steps) - count) :]
    return {"steps": queries.select(latest, query.viewer, **query.parameters), "problem": error}


async def runs(
    history: HistoryWriter | None, read_afresh: ReadAfresh | None, query: Query
) -> Fields:
    """The runs that have ended, and on the last page those that are running."""
    query.parameters.pop("cluster", None)  # only a hub has several
    search, host, workload = _search(query), query.snapshot.host, query.snapshot.workload
    query.parameters.required_jobs()
    asked_for = queries.select(workload.job_samples, query.viewer, query.parameters["job"])
    keys = {job.job_key for job in asked_for}
    fresh = read_afresh(keys) if read_afresh and len(keys) <= MAX_READ_AFRESH else []
    samples = {key_of(each): each for each in (*asked_for, *workload.step_samples, *fresh)}
    running = queries.select((s for s in samples.values() if type(s) is JobSample), query.viewer)
    timelines = {key: history.timeline_of(key) if history else () for key in keys}
    unstored = history.unstored_steps() if history else []

    ended: list[Run] = []
    steps_of: dict[str, Steps] = {}
    after: int | None = None
    error: str | None = None
    try:
        if history:
            page, error = await history.read(partial(_stored_runs, host, search, keys))
            ended, steps_of, after = page
    except SourceError as failure:
        error = str(failure)

    def so_far(job: JobSample) -> Run:
        stored = steps_of.get(job.job_key, Steps([], 0))
        known = (*samples.values(), *unstored, *stored.ended)
        steps = {
            s.step_key: s for s in known if isinstance(s, StepRecord) and s.job_key == job.job_key
        }
        timeline = Timeline()
        timeline.add(timelines[job.job_key])
        timeline.add_reading(job)
        return run_of(host, job, steps.values(), timeline.points, stored.left_out)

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


async def latest(history: HistoryWriter | None, query: Query) -> Fields:
    """The caller's job that has started or ended last."""
    who, error = query.viewer.who, None
    jobs: list[JobRecord] = [job for job in query.snapshot.workload.job_samples if job.uid == who]
    try:
        if history:
            ended, error = await history.read(lambda store: store.last_ended_job(who))
            jobs += ended
    except SourceError as failure:
        error = str(failure)
    job = max(jobs, key=_last_event, default=None)
    return {"job": job and job.job, "cluster": job and job.cluster, "problem": error}


def _last_event(job: JobRecord) -> float:
    return (job.end_time or job.read_time if isinstance(job, JobEnded) else job.start_time) or 0


def _search(query: Query) -> Search:
    parameters = query.parameters
    return Search(
        jobs=parameters.jobs(),
        user=None if parameters.get("user") == UNKNOWN else parameters.get("user"),
        owner=None if query.viewer.sees_all else query.viewer.who,
        since=parameters.time("since"),
        after=parameters.given("after", parse_count) or 0,
    )
