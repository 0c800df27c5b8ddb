"""Calls every collector, so that the failure of one is reported and costs only its own figures."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from msgspec.structs import replace

from agent.collectors.interface import Collector, Fields, NodeFacts
from agent.errors import SourceError
from agent.jobs.snapshot import LiveJob
from agent.records import JobRecord, StepRecord
from agent.runtime.sources import Sources

C = TypeVar("C", bound=Collector)
R = TypeVar("R", bound=JobRecord | StepRecord)
T = TypeVar("T")


class Collectors:
    def __init__(self, collectors: Sequence[Collector], sources: Sources) -> None:
        self._all = collectors
        self._by_job: list[Collector] = []
        self._sources = sources
        self._have_failed: set[Collector] = set()  # since the last `read_node`

    def of_type(self, kind: type[C]) -> C:
        return next(each for each in self._all if isinstance(each, kind))

    def each(self, call: Callable[[Collector], T]) -> list[T]:
        """The results of those that do not fail."""
        results = []
        for collector in self._all:
            with self._isolate(collector):
                results.append(call(collector))
        return results

    def fields(self, call: Callable[[Collector], Fields]) -> dict[str, Any]:
        return {name: value for fields in self.each(call) for name, value in fields.items()}

    def read_node(self) -> None:
        """A collector recovers once this has worked, and nothing else of it has failed lately."""
        have_failed, self._have_failed = self._have_failed, set()
        for collector in self._all:
            with self._sources.isolate(collector.name):
                collector.read_node()
                if collector not in have_failed:
                    self._sources.report(collector.name, None)

    async def read_jobs(self, timeout: float | None) -> None:
        for collector in self._all:
            with self._isolate(collector):
                try:
                    await asyncio.wait_for(collector.read_jobs(), timeout)
                except asyncio.TimeoutError:
                    raise SourceError(f"it gave no figures in {timeout:g} s") from None

    async def measure(self, node: NodeFacts) -> None:
        for collector in self._all:
            with self._isolate(collector):
                await collector.measure(node)

    async def probe(self, node: Callable[[], NodeFacts]) -> None:
        for collector in self._all:
            with self._isolate(collector):
                await collector.probe(node())

    def follow(self, live_jobs: Callable[[], Sequence[LiveJob]]) -> None:
        self._find_those_by_job()
        jobs = live_jobs() if self._by_job else ()
        for collector in self._by_job:
            with self._isolate(collector):
                collector.follow(jobs)

    def add_fields(self, record: R) -> R:
        """The record of a job or a step, with the fields that collectors have for it."""
        for collector in self._by_job:
            try:  # `_isolate` would cost more than most collectors do
                if fields := collector.job_fields(record):
                    record = replace(record, **fields)
            except Exception as error:
                self._fail(collector, error)
        return record

    def restore(self, last: JobRecord | StepRecord) -> None:
        self.each(lambda collector: collector.restore(last))
        self._find_those_by_job()

    def _find_those_by_job(self) -> None:
        self._by_job = [collector for collector in self._all if collector.follows_jobs]

    @contextmanager
    def _isolate(self, collector: Collector) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(collector, error)

    def _fail(self, collector: Collector, error: Exception) -> None:
        self._have_failed.add(collector)
        self._sources.fail(collector.name, error)
