"""The questions that the agent answers, and who may see what."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

import msgspec

from agent import __version__
from agent.config.settings import Expectations
from agent.daemon.http.replies import Fields, RefusalError, Reply, Stream
from agent.daemon.metrics import exposition
from agent.daemon.output.feed import Feed
from agent.daemon.sampler import Sampler, Snapshot
from agent.errors import printable, quoted
from agent.formats.units import KIB, MIB, parse_count, parse_size
from agent.records import DaemonStatus, Share, Status, StepRecord, Viewer
from agent.scaling import step_cpus
from agent.steps.grants import NO_LIMIT
from agent.steps.mounts import version_of

R = TypeVar("R", bound=StepRecord)


class Question(NamedTuple):
    viewer: Viewer
    parameters: dict[str, str]


class Routes:
    """Without a `daemon` and its `feed`, they answer for a root that a command has just read."""

    def __init__(
        self,
        sampler: Sampler,
        daemon: Callable[[], DaemonStatus | None] = lambda: None,
        feed: Feed | None = None,
    ) -> None:
        self._sampler = sampler
        self._daemon = daemon
        self._all_steps: tuple[Snapshot, msgspec.Raw] | None = None
        self._table: dict[str, tuple[Callable[[Question], Any], tuple[str, ...]]] = {
            "/v1/status": (self._status, ()),
            "/v1/node": (lambda question: sampler.snapshot.node, ()),
            "/v1/steps": (self._steps, ("job", "user")),
            "/v1/ended": (self._ended, ("job", "user")),
            "/v1/topology": (self._topology, ()),
            "/v1/health": (self._health, ()),
            "/v1/scale": (self._scale, ("cpus", "tasks", "cpus_per_task", "mem")),
            "/metrics": (self._metrics, ()),
        }
        if feed:
            self._table["/v1/events"] = (partial(_events, feed), ("samples",))

    def answer(self, target: str, viewer: Viewer) -> Reply:
        """The reply to a path and query, such as ``/v1/steps?job=12``."""
        path, _, query = target.partition("?")
        try:
            if path not in self._table:
                reason = f"no route {quoted(path)}; there are {', '.join(self._table)}"
                raise RefusalError(HTTPStatus.NOT_FOUND, reason)
            route, names = self._table[path]
            body = route(Question(viewer, _parameters(query, names)))
        except RefusalError as refusal:
            return refusal.reply
        if isinstance(body, msgspec.Struct):
            body = msgspec.to_builtins(body)
        if isinstance(body, dict):
            body = {"host": self._sampler.host, **body, "filtered": not viewer.sees_all}
        return Reply(HTTPStatus.OK, body)

    def _status(self, question: Question) -> Status:
        sampler = self._sampler
        return Status(
            version=__version__,
            root=printable(sampler.root.path),
            cgroup=version_of(sampler.tracker.finder.mounts),
            schedulers=tuple(sampler.tracker.finder.homes()),
            sample_age_seconds=round(time.monotonic() - sampler.sampled_at, 3),
            failed_sources={
                source: error
                for source, error in sampler.sources.failures.items()
                if question.viewer.sees_all or source not in sampler.sources.private
            },
            daemon=self._daemon(),
            node=sampler.snapshot.node,
            topology=sampler.topology,
        )

    def _steps(self, question: Question) -> Fields:
        snapshot = self._sampler.snapshot
        steps: object
        if question.parameters or not question.viewer.sees_all:
            steps = _chosen(snapshot.steps, question)
        else:  # the usual question, which may come again and again
            if self._all_steps is None or self._all_steps[0] is not snapshot:
                self._all_steps = snapshot, msgspec.Raw(msgspec.json.encode(snapshot.steps))
            steps = self._all_steps[1]
        return {
            "steps": steps,
            "running": len(self._sampler.snapshot.steps),
            "schedulers": list(self._sampler.tracker.finder.homes()),
            "problem": self._sampler.tracker.finder.blind_spot,
        }

    def _ended(self, question: Question) -> Fields:
        return {"steps": _chosen(self._sampler.tracker.ended, question)}

    def _topology(self, question: Question) -> object:
        if self._sampler.topology is None:
            reason = self._sampler.sources.failures.get("topology", "the first probe is under way")
            raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, f"no topology: {reason}")
        problem = self._sampler.sources.failures.get("topology")
        return {**msgspec.to_builtins(self._sampler.topology), "problem": problem}

    def _health(self, question: Question) -> Fields:
        if (health := self._sampler.health()) is None:
            raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "the first probe is under way")
        return {
            **msgspec.to_builtins(health),
            "has_expectations": self._sampler.config.expect != Expectations(),
        }

    def _metrics(self, question: Question) -> str:
        sampler = self._sampler
        steps = _chosen(sampler.snapshot.steps, question)
        filtered = not question.viewer.sees_all
        return exposition(
            self._status(question),
            steps,
            sampler.tracker.tally,
            sampler.health(),
            filtered=filtered,
        )

    def _scale(self, question: Question) -> Share:
        def given(name: str, parse: Callable[[str], int]) -> int:
            try:
                return parse(question.parameters.get(name, "0"))
            except ValueError as error:
                raise RefusalError(HTTPStatus.BAD_REQUEST, f"{name}: {error}") from None

        counts = (given(name, parse_count) for name in ("cpus", "tasks", "cpus_per_task"))
        cpus, mem_bytes = step_cpus(*counts), given("mem", parse_size) * MIB
        asked = question.parameters.keys()
        if not cpus and (asked & {"cpus", "tasks", "cpus_per_task"} or "mem" not in asked):
            reason = "a step has at least one CPU or task: give cpus or tasks, or mem alone"
            raise RefusalError(HTTPStatus.BAD_REQUEST, reason)
        node = self._sampler.tracker.node
        cpu_percent, cpu_clamped = node.cpu_share(cpus)
        mem_percent, mem_clamped = node.mem_share(mem_bytes or NO_LIMIT)
        return Share(
            cpus_online=len(node.online) if node.online else None,
            cpus=cpus or None,
            cpu_scaling=cpu_percent,
            cpu_clamped=cpu_clamped,
            mem_total_bytes=node.mem_total_kb * KIB if node.mem_total_kb else None,
            mem_allocated_bytes=mem_bytes or None,
            mem_scaling=mem_percent,
            mem_clamped=mem_clamped,
        )


def _events(feed: Feed, question: Question) -> Stream:
    samples = question.parameters.get("samples", "yes")
    if samples not in ("yes", "no"):
        raise RefusalError(
            HTTPStatus.BAD_REQUEST, f"samples: expected yes or no, found {quoted(samples)}"
        )
    return partial(feed.follow, question.viewer, samples == "yes")


def _parameters(query: str, names: tuple[str, ...]) -> dict[str, str]:
    """A parameter left empty is one not given."""
    parameters: dict[str, str] = {}
    for name, value in parse_qsl(query):
        if name not in names:
            takes = ", ".join(names) or "none"
            reason = f"unknown parameter {quoted(name)}; this route takes {takes}"
            raise RefusalError(HTTPStatus.BAD_REQUEST, reason)
        if name in parameters:
            raise RefusalError(HTTPStatus.BAD_REQUEST, f"{name} is given twice")
        parameters[name] = value
    return parameters


def _chosen(steps: Iterable[R], question: Question) -> list[R]:
    viewer = question.viewer
    job, user = question.parameters.get("job"), question.parameters.get("user")
    return [
        step
        for step in steps
        if viewer.sees(step)
        and (job is None or not _names(step).isdisjoint(job.split(",")))
        and (user is None or user in (step.user, step.uid))
    ]


def _names(step: StepRecord) -> set[str]:
    """A step answers to its job's ids, alone or with its own: ``12``, ``12.0``, ``4_1``."""
    jobs = {step.job, step.array_id or step.job}
    return jobs | {f"{job}.{step.step}" for job in jobs if step.step}
