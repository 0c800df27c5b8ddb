"""Reads the node's file systems and networks, and notes for each job what they did in its life."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from agent.collectors.interface import Collector, Context, Fields, NodeFacts
from agent.collectors.io import totals
from agent.collectors.io.ethernet import Ethernet
from agent.collectors.io.infiniband import InfiniBand
from agent.collectors.io.lustre import Lustre
from agent.collectors.io.nfs import Nfs
from agent.collectors.io.traffic import IoSource, Traffic, between, rates
from agent.collectors.polling import Poller
from agent.config import Config
from agent.jobs.snapshot import JobsSnapshot, LiveJob
from agent.records import Finding, IoRates, JobRecord, NodeIo, StepRecord

SOURCES: tuple[type[IoSource], ...] = (Nfs, Lustre, InfiniBand, Ethernet)
MAX_LISTED = 64  # of each kind; the busiest


class IoCollector(Collector):
    name = "io"

    def __init__(self, context: Context, config: Config) -> None:
        super().__init__(context, config)
        sources = (kind(context) for kind in SOURCES)
        self._pollers = {source: Poller(source, context.sources) for source in sources}
        self._rates: tuple[IoRates, ...] | None = ()  # None once it is known to have no source
        self._totals: dict[str, NodeIo] = {}
        self._ticked_at = self.context.clock()
        # The keys of the jobs that hold a part of the node: now, all since the last tick, and ever
        # since then.
        self._present: set[str] = set()
        self._throughout: set[str] = set()
        self._at_any_time: set[str] = set()

    @property
    def follows_jobs(self) -> bool:
        return self._rates is not None or bool(self._totals)

    async def probe(self, node: NodeFacts) -> None:
        for poller in self._pollers.values():
            poller.search_again()

    async def measure(self, node: NodeFacts) -> None:
        if not (due := {source: p for source, p in self._pollers.items() if p.is_due}):
            self._rates = None
            return
        await asyncio.gather(*(poller.tick() for poller in due.values()))
        storage, networks, listed = list[tuple[str, Traffic]](), list[Traffic](), list[IoRates]()
        for source, poller in due.items():
            own = between(poller.before or {}, poller.latest or {})
            if source.is_storage:
                storage += ((source.name, traffic) for traffic in own)
            else:
                networks += own
            listed += (rates(traffic, source.name, poller.seconds) for traffic in _chief(own))
        self._rates = tuple(listed) if any(poller.is_found for poller in due.values()) else None
        before_at, self._ticked_at = self._ticked_at, self.context.clock()
        if self._throughout:
            self._add(totals.of_tick(storage, networks, self._ticked_at - before_at))
        self._throughout, self._at_any_time = set(self._present), set(self._present)

    def node_fields(self, node: NodeFacts, jobs: JobsSnapshot) -> Fields:
        return {"io": self._rates or None}

    def findings(self, node: NodeFacts, jobs: JobsSnapshot) -> Iterator[Finding]:
        if kinds := Counter(each.kind for each in self._rates or ()):
            found = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
            yield Finding("io", "ok", f"file systems and networks: {found}")

    def follow(self, jobs: Sequence[LiveJob]) -> None:
        self._totals = {job.key: own for job in jobs if (own := self._totals.get(job.key))}
        self._present = {job.key for job in jobs if job.held}
        self._throughout &= self._present
        self._at_any_time |= self._present

    def restore(self, last: JobRecord | StepRecord) -> None:
        if isinstance(last, JobRecord) and last.node_io:
            since = self._totals.get(last.job_key, NodeIo())
            self._totals[last.job_key] = totals.added(last.node_io, since)

    def job_fields(self, record: JobRecord | StepRecord) -> Fields:
        if isinstance(record, JobRecord) and (own := self._totals.get(record.job_key)):
            return {"node_io": totals.shown(own)}
        return {}

    def _add(self, tick: NodeIo) -> None:
        """A tick counts only for the jobs that were there for all of it."""
        if not (tick.network_seconds or tick.storage_seconds):
            return
        if len(self._at_any_time) == 1:
            tick = replace(tick, alone_seconds=tick.seconds)
        for key in self._throughout:
            self._totals[key] = totals.added(self._totals.get(key, NodeIo()), tick)


def _chief(every: list[Traffic]) -> list[Traffic]:
    if len(every) <= MAX_LISTED:
        return every
    return sorted(every, key=lambda each: (each.operations or 0, each.bytes or 0))[-MAX_LISTED:]
