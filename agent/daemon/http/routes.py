"""The routes: from a path and its parameters to a query of the snapshot."""

from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec

from agent.config.settings import Expectations
from agent.daemon.http import history
from agent.daemon.http.relay import ROUTES_OF_BOTH, ROUTES_OF_HUB, Relay
from agent.daemon.http.requests import Query
from agent.daemon.output.feed import Feed
from agent.errors import quoted
from agent.formats.units import MIB, parse_count, parse_size
from agent.formats.words import NO_HUB
from agent.history.writer import HistoryWriter
from agent.monitor import queries
from agent.monitor.metrics import Exposition
from agent.monitor.snapshot import Snapshot
from agent.records import Share, Viewer
from agent.runs.usage import Selection
from agent.scaling import step_cpus
from agent.serving.parameters import Parameters
from agent.serving.replies import Fields, RefusalError, Reply, Stream


class Route(NamedTuple):
    answer: Callable[[Query], Any]
    parameters: tuple[str, ...] = ()


class Routes:
    """With only a `snapshot`, they answer for a root that a command has just read."""

    def __init__(
        self,
        snapshot: Callable[[], Snapshot],
        feed: Feed | None = None,
        writer: HistoryWriter | None = None,
        read_afresh: history.ReadAfresh | None = None,
        relay: Relay | None = None,
    ) -> None:
        self._snapshot, self._relay = snapshot, relay
        metrics = Exposition()
        self._table = {
            "/v1/status": Route(lambda asked: queries.status(asked.snapshot, asked.viewer)),
            "/v1/node": Route(lambda asked: asked.snapshot.node),
            "/v1/jobs": Route(_jobs, ("job", "user")),
            "/v1/steps": Route(_steps, ("job", "user")),
            "/v1/runs": Route(
                partial(history.runs, writer, read_afresh), ("job", "after", "cluster")
            ),
            "/v1/latest": Route(partial(history.latest, writer)),
            "/v1/gpus": Route(_gpus),
            "/v1/topology": Route(_topology),
            "/v1/health": Route(_health),
            "/v1/scale": Route(_scale, ("cpus", "tasks", "cpus_per_task", "mem")),
            "/metrics": Route(lambda asked: metrics.text(asked.snapshot, asked.viewer)),
        }
        if writer:
            filters = ("job", *Selection._fields, "since", "until", "after", "edges")
            self._table["/v1/history"] = Route(partial(history.ended_jobs, writer), filters)
            self._table["/v1/ended"] = Route(partial(history.ended_steps, writer), ("job", "user"))
        if feed:
            self._table["/v1/events"] = Route(partial(_events, feed), ("samples",))

    async def answer(self, target: str, viewer: Viewer) -> Reply:
        """The reply to a path and query, such as ``/v1/steps?job=12``."""
        path, _, query = target.partition("?")
        snapshot = self._snapshot()
        try:
            if self._relay and snapshot.config.hub.login and _is_for_hub(path, query):
                fields = await self._relay.answer(snapshot.config, target, viewer)
                return Reply(HTTPStatus.OK, fields)
            if path in ROUTES_OF_HUB:
                raise RefusalError(HTTPStatus.NOT_FOUND, NO_HUB)
            if (route := self._table.get(path)) is None:
                reason = f"no route {quoted(path)}; there are {', '.join(self._table)}"
                raise RefusalError(HTTPStatus.NOT_FOUND, reason)
            parameters = Parameters(query, route.parameters + ("local",) * (path in ROUTES_OF_BOTH))
            parameters.pop("local", None)
            body = route.answer(Query(snapshot, viewer, parameters))
            if isinstance(body, Awaitable):
                body = await body
        except RefusalError as refusal:
            return refusal.reply
        if isinstance(body, msgspec.Struct):
            body = msgspec.to_builtins(body)
        if isinstance(body, dict):
            body = {"host": snapshot.host, **body, "filtered": not viewer.sees_all}
        return Reply(HTTPStatus.OK, body)


def _is_for_hub(path: str, query: str) -> bool:
    return path in ROUTES_OF_HUB or (path in ROUTES_OF_BOTH and "local=yes" not in query.split("&"))


def _jobs(query: Query) -> Fields:
    snapshot, viewer, parameters = query
    jobs = queries.select(snapshot.workload.job_samples, viewer, **parameters)
    return {"jobs": jobs, "running": len(snapshot.workload.jobs), **_coverage(query)}


def _steps(query: Query) -> Fields:
    snapshot, viewer, parameters = query
    steps = queries.select(snapshot.workload.step_samples, viewer, **parameters)
    return {"steps": steps, "running": len(snapshot.workload.steps), **_coverage(query)}


def _coverage(query: Query) -> Fields:
    coverage = query.snapshot.coverage
    return {
        "schedulers": list(coverage.homes),
        "looked_for": coverage.looked_for,
        "cpus_outside_jobs": query.snapshot.cpus_outside_jobs,
        "problem": queries.coverage_error(query.snapshot, query.viewer),
    }


def _gpus(query: Query) -> Fields:
    snapshot, viewer, _ = query
    gpus = snapshot.gpus
    return {
        "gpus": [
            {**msgspec.to_builtins(gpu), "jobs": [job.job for job in jobs]}
            for gpu, jobs in queries.jobs_on_gpus(snapshot, viewer)
        ],
        "mode": gpus.mode,
        "reader_pid": gpus.reader_pid,
        "health_problems": gpus.problems,
        "problem": snapshot.failures.get("gpus"),
    }


def _topology(query: Query) -> Fields:
    topology = query.snapshot.topology
    error = query.snapshot.failures.get("topology")
    if topology is None:
        reason = f"no topology: {error or 'the first probe is under way'}"
        raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, reason)
    return {**msgspec.to_builtins(topology), "problem": error}


def _health(query: Query) -> Fields:
    if (health := query.snapshot.health) is None:
        raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "the first probe is under way")
    has_expectations = query.snapshot.config.expect != Expectations()
    return {**msgspec.to_builtins(health), "has_expectations": has_expectations}


def _scale(query: Query) -> Share:
    given = query.parameters.given
    counts = (given(name, parse_count) or 0 for name in ("cpus", "tasks", "cpus_per_task"))
    cpus, mem_bytes = step_cpus(*counts), (given("mem", parse_size) or 0) * MIB
    asked = query.parameters.keys()
    if not cpus and (asked & {"cpus", "tasks", "cpus_per_task"} or "mem" not in asked):
        reason = "a step has at least one CPU or task: give cpus or tasks, or mem alone"
        raise RefusalError(HTTPStatus.BAD_REQUEST, reason)
    return queries.share(query.snapshot, cpus or None, mem_bytes or None)


def _events(feed: Feed, query: Query) -> Stream:
    return partial(feed.follow, query.parameters.choice("samples", ("yes", "no")) == "yes")
