"""The answers about jobs, in the form that an agent gives them."""

from http import HTTPStatus
from typing import cast, get_args

import msgspec
from sqlalchemy import func

from agent.formats.units import parse_switch
from agent.hub.questions import coverage, jobs, recent, sums
from agent.hub.questions.view import View
from agent.hub.store.tables import runs
from agent.records import JobRecord, JobSample
from agent.runs.timeline import points_around
from agent.runs.usage import Grouping
from agent.serving.parameters import Parameters
from agent.serving.replies import Fields, RefusalError


def runs_of_job(view: View, asked: Parameters) -> Fields:
    ids, after = asked.required_jobs(), asked.given("after", jobs.Place.parse)
    named = [jobs.is_named(view, ids)]
    found, more = jobs.page(view, named, after, jobs.RUNS_A_PAGE, by_end=False)
    covered = coverage.Coverage() if more else coverage.of_job(view, ids, asked.get("cluster"))
    return {"runs": jobs.as_runs(view, found), "next": more, **covered._asdict()}


def latest_job(view: View, _: Parameters) -> Fields:
    run = jobs.latest(view)
    return {"job": run and run.job, "cluster": run and run.cluster}


def recent_jobs(view: View, asked: Parameters) -> Fields:
    if "name" not in asked:
        raise RefusalError(HTTPStatus.BAD_REQUEST, "name: give the name of a job")
    uid = asked.get("uid", view.rights.uid)
    return {"jobs": list(recent.similar_jobs(view, uid, asked["name"], asked.get("cluster")))}


def running_jobs(view: View, asked: Parameters) -> Fields:
    is_running = runs.c.running_at.is_not(None)
    chosen = [
        is_running,
        jobs.is_named(view, asked.jobs()),
        view.is_selected(runs, asked.selection()),
    ]
    after = asked.given("after", jobs.Place.parse)
    found, more = jobs.page(view, chosen, after, jobs.JOBS_A_PAGE, by_end=False)
    count = view.db.scalar(view.select(runs, func.count()).where(is_running))
    return {
        "jobs": [_on(each.host, _as_sample(each.document.job)) for each in found],
        "next": more,
        "running": count,
    }


def ended_jobs(view: View, asked: Parameters) -> Fields:
    period, edges = asked.period(), asked.edges()
    chosen = [
        runs.c.running_at.is_(None),
        runs.c.ended >= max(period.since, 0),
        runs.c.began < min(period.until, 1e12),
        jobs.is_named(view, asked.jobs()) if "job" in asked else view.by_owner(),
        view.is_selected(runs, asked.selection()),
    ]
    after = asked.given("after", jobs.Place.parse)
    found, more = jobs.page(view, chosen, after, jobs.JOBS_A_PAGE, by_end=True)
    ended = jobs.as_runs(view, found)
    return {
        "jobs": [_on(run.host, run.job) for run in ended],
        "next": more,
        "gaps": [] if more else coverage.of_period(view, period, needs_details=True),
        "points": {
            run.job.job_key: near for run in ended if (near := points_around(run.timeline, edges))
        },
    }


def usage(view: View, asked: Parameters) -> Fields:
    period, only_ended = asked.period(), bool(asked.given("ended", parse_switch))
    by = cast(Grouping, asked.choice("by", get_args(Grouping)))
    return {
        "groups": sums.usage(view, by, period, asked.selection(), only_ended=only_ended),
        "gaps": coverage.of_period(view, period, needs_details=False),
    }


def _as_sample(job: JobRecord) -> JobSample:
    return JobSample(**{name: getattr(job, name) for name in JobRecord.__struct_fields__})


def _on(host: str | None, job: JobRecord) -> Fields:
    return {"host": host, **msgspec.to_builtins(job)}
