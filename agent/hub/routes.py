"""What the hub answers, on its socket and to login nodes, in the form of an agent's answers."""

import math
import socket
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import NamedTuple, cast, get_args

import msgspec
from sqlalchemy import func

from agent import __version__
from agent.errors import SourceError, quoted
from agent.formats.units import parse_switch
from agent.hub.questions import coverage, jobs, nodes, recent, sums
from agent.hub.questions.view import View
from agent.hub.rights import rights_of
from agent.hub.settings import Settings
from agent.hub.state import State
from agent.hub.store import accounting
from agent.hub.store.database import Database, format_version
from agent.hub.store.tables import runs
from agent.hub.store.upkeep import catch_up
from agent.records import JobRecord, JobSample, Viewer
from agent.runs.periods import Period
from agent.runs.timeline import points_around
from agent.runs.usage import Grouping, Selection
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool
from agent.serving.parameters import Parameters
from agent.serving.rate import REQUESTS_PER_SECOND, RateLimit, Turns
from agent.serving.replies import Fields, RefusalError, Reply

TIMEOUT_SECONDS = 8.0  # within a login node's, which is within a command's
CATCH_UP_SECONDS = 2.0

_BEHIND = "the hub is still adding up jobs that have just come"


class Route(NamedTuple):
    answer: Callable[[View, Parameters], Fields]
    parameters: tuple[str, ...] = ()
    needs_sums: bool = False  # or what comes with them: the facts that a job's nodes share


class Routes:
    def __init__(
        self, database: Database, settings: Settings, sources: Sources, state: State
    ) -> None:
        self._database, self._settings, self._sources = database, settings, sources
        self._state, self._host = state, socket.gethostname()
        self._pool, self._turns = ThreadPool(threads=4), Turns()
        self._rates = {False: RateLimit(), True: RateLimit(10 * REQUESTS_PER_SECOND)}
        period = ("since", "until", *Selection._fields)
        self._table = {
            "/v1/runs": Route(_runs, ("job", "after", "cluster")),
            "/v1/latest": Route(_latest),
            "/v1/recent": Route(_recent, ("uid", "name", "cluster"), needs_sums=True),
            "/v1/jobs": Route(_running, ("job", "user", "after")),
            "/v1/history": Route(_history, ("job", *period, "after", "edges"), needs_sums=True),
            "/v1/usage": Route(_usage, ("by", *period, "ended"), needs_sums=True),
            "/v1/hub": Route(self._status),
            "/v1/status": Route(self._status),
        }

    async def answer(self, target: str, viewer: Viewer) -> Reply:
        path, _, query = target.partition("?")
        try:
            self._rates[viewer.sees_all].count(viewer.who)
            if (route := self._table.get(path)) is None:
                reason = f"the hub has no route {quoted(path)}; there are {', '.join(self._table)}"
                raise RefusalError(HTTPStatus.NOT_FOUND, reason)
            parameters = Parameters(query, (*route.parameters, "local"))
            if parameters.pop("local", None):
                raise RefusalError(HTTPStatus.NOT_FOUND, "this is the hub, and no node")
            ask = partial(self._ask, route, parameters, viewer)
            async with self._turns.of(viewer.who):
                body = await self._pool.within(TIMEOUT_SECONDS, self._database.name, ask)
        except RefusalError as refusal:
            return refusal.reply
        except Exception as error:
            return failure(self._sources, "questions", error)
        self._sources.report("questions", None)
        return Reply(HTTPStatus.OK, body)

    def _ask(self, route: Route, parameters: Parameters, viewer: Viewer) -> Fields:
        rights, is_behind = rights_of(viewer, self._settings), False
        if route.needs_sums:
            try:
                is_behind = not catch_up(self._database, CATCH_UP_SECONDS)
            except SourceError:  # with a full disk, it can still be read
                is_behind = True
        with self._database.reading() as db:
            body = route.answer(view := View(db, rights, time.time()), parameters)
        problem = _BEHIND if is_behind else view.problem
        common = {"host": self._host, "hub": True, "filtered": not rights.sees_all}
        return {**common, "problem": problem, **body}

    def _status(self, view: View, _: Parameters) -> Fields:
        is_trusted, failures = view.rights.sees_all, dict(self._sources.failures)
        return {
            "version": __version__,
            "database": self._database.name if is_trusted else None,
            "format": format_version(view.db),
            "failed_sources": failures if is_trusted else dict.fromkeys(failures, "it is failing"),
            "accounted_time": accounting.read_until(view.db),
            "nodes": nodes.all_nodes(view, self._state.digests_in_force()),
            "gaps": coverage.stored_gaps(view, Period()),
        }


def failure(sources: Sources, source: str, error: Exception) -> Reply:
    """The cause is for the hub's own log."""
    sources.fail(source, error)
    reason = (
        "the hub has failed, or is too busy; `node-agent hub status` tells an administrator why"
    )
    return RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, reason).reply


def _runs(view: View, asked: Parameters) -> Fields:
    ids, after = asked.required_jobs(), asked.given("after", jobs.Place.parse)
    named = [jobs.is_named(view, ids)]
    found, more = jobs.page(view, named, after, jobs.RUNS_A_PAGE, by_end=False)
    covered = coverage.Coverage() if more else coverage.of_job(view, ids, asked.get("cluster"))
    return {"runs": jobs.as_runs(view, found), "next": more, **covered._asdict()}


def _latest(view: View, _: Parameters) -> Fields:
    run = jobs.latest(view)
    return {"job": run and run.job, "cluster": run and run.cluster}


def _recent(view: View, asked: Parameters) -> Fields:
    if "name" not in asked:
        raise RefusalError(HTTPStatus.BAD_REQUEST, "name: give the name of a job")
    uid = asked.get("uid", view.rights.uid)
    return {"jobs": list(recent.similar_jobs(view, uid, asked["name"], asked.get("cluster")))}


def _running(view: View, asked: Parameters) -> Fields:
    is_running = runs.c.running_at.is_not(None)
    chosen = [
        is_running,
        jobs.is_named(view, asked.jobs()),
        view.is_selected(runs, asked.selection()),
    ]
    after = asked.given("after", jobs.Place.parse)
    found, more = jobs.page(view, chosen, after, jobs.JOBS_A_PAGE, by_end=False)
    samples = (
        (
            host,
            JobSample(
                **{name: getattr(document.job, name) for name in JobRecord.__struct_fields__}
            ),
        )
        for host, document, _ in found
    )
    count = view.db.scalar(view.select(runs, func.count()).where(is_running))
    return {"jobs": [_on(*each) for each in samples], "next": more, "running": count}


def _history(view: View, asked: Parameters) -> Fields:
    period, edges = _period(asked), asked.edges()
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


def _usage(view: View, asked: Parameters) -> Fields:
    period, only_ended = _period(asked), bool(asked.given("ended", parse_switch))
    by = asked.given("by", _grouping) or "user"
    return {
        "groups": sums.usage(view, by, period, asked.selection(), only_ended=only_ended),
        "gaps": coverage.of_period(view, period, needs_details=False),
    }


def _on(host: str | None, job: JobRecord) -> Fields:
    return {"host": host, **msgspec.to_builtins(job)}


def _period(asked: Parameters) -> Period:
    period = Period(asked.time("since") or -math.inf, asked.time("until") or math.inf)
    if period.since >= period.until:
        raise RefusalError(HTTPStatus.BAD_REQUEST, "until must be later than since")
    return period


def _grouping(text: str) -> Grouping:
    if text not in get_args(Grouping):
        raise ValueError(f"expected one of {', '.join(get_args(Grouping))}, found {quoted(text)}")
    return cast(Grouping, text)
