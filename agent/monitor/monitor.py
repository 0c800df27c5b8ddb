"""Runs the tracker and the collectors on one root, for the daemon and for commands without one."""

import asyncio
import math
import re
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain

from msgspec.structs import replace

from agent.collectors.gpus.collector import GpuCollector
from agent.collectors.interface import Context, NodeFacts
from agent.collectors.registry import COLLECTORS
from agent.config import Config
from agent.errors import printable
from agent.formats.words import duration
from agent.jobs.capacity import Capacity
from agent.jobs.discovery.observer import Coverage, Observer
from agent.jobs.identity.answers import MAX_WAIT_SECONDS
from agent.jobs.identity.caller import Caller
from agent.jobs.identity.controller import Controller
from agent.jobs.identity.inquiries import BackgroundInquiries
from agent.jobs.snapshot import JobsSnapshot
from agent.jobs.tracker import RoundResult, Tracker
from agent.monitor.collectors import Collectors
from agent.monitor.rounds import Rounds
from agent.monitor.setup import read_setup
from agent.monitor.snapshot import Snapshot
from agent.node import kernel
from agent.node.clock import snapshot_time
from agent.node.root import Root
from agent.records import (
    DaemonStatus,
    Emit,
    Health,
    JobRecord,
    JobSample,
    NodeSample,
    StepRecord,
    StepSample,
    discard,
)
from agent.runtime.sources import Sources

STALE_MARGIN_SECONDS = 5.0  # sampling has stopped if the last sample is two intervals and this old
MAX_COLLECTOR_SECONDS = 4.0  # that a daemon's tick waits for one; a command waits for the GPUs

_MEASURING_SECONDS = 0.25
_ESSENTIAL_SOURCES = ("cpus_online", "meminfo")


class Monitor:
    """With `watch`, the starts and ends of jobs and steps are emitted as they happen.

    `store` takes the samples that are made between ticks, and get no line.
    """

    def __init__(
        self,
        config: Config,
        emit: Emit = discard,
        *,
        watch: bool = False,
        needs_topology: bool = True,
        root: Root | None = None,
        sources: Sources | None = None,
        store: Callable[[Sequence[JobSample]], None] = lambda samples: None,
    ) -> None:
        self.config = config
        self.root = root = root or Root(config.root)
        root.require_node()
        self.sources = sources = sources or Sources(emit)
        self._emit, self._store, self._watch = emit, store, watch
        self._kernel_host = kernel.host_name(root)

        context = Context(root, sources, emit, watch, needs_topology, self._note_faults)
        self._collectors = Collectors([each(context, config) for each in COLLECTORS], sources)
        self.gpus = self._collectors.of_type(GpuCollector)

        # A command has no later sample in which to give the controller's answer.
        max_wait = MAX_WAIT_SECONDS
        if config.controller.enabled is True and not watch:
            max_wait += config.controller.timeout
        caller = Caller(config.controller, root, lambda: self.host, self._count_gpus)
        self._controller = Controller(caller, sources, spread=watch)
        inquiries = BackgroundInquiries(root, self._controller, sources, watch=watch)
        self._tracker = Tracker(
            inquiries, self._collectors, sources, time.monotonic, max_wait, _epoch(root, watch)
        )
        optional = config.schedulers.enabled()
        self._observer = Observer(
            root, config.steps, sources, time.monotonic, watch=watch, optional=optional
        )
        self._rounds = Rounds(self._observer, self._tracker, sources, self._take_round)

        self._sampled_at = time.monotonic()
        self._has_ticked = False
        self._reported_health = Health(healthy=True, problems=())

    @property
    def host(self) -> str | None:
        return self.config.host or self._kernel_host

    @property
    def capacity(self) -> Capacity:
        return self._rounds.capacity

    @property
    def is_stale(self) -> bool:
        age = time.monotonic() - self._sampled_at
        return self._has_ticked and age > 2 * self.config.interval + STALE_MARGIN_SECONDS

    @property
    def needs_probe(self) -> bool:
        """Whether the hardware has changed since the last probe."""
        node = self._facts()
        return any(self._collectors.each(lambda each: each.needs_probe(node)))

    def configure(self, config: Config) -> None:
        self.config = config
        self._observer.configure(config.steps, config.schedulers.enabled())
        self._controller.configure(config.controller)
        self._collectors.each(lambda each: each.configure(config))
        self._update_collectors()

    def remember(
        self,
        running: Iterable[JobRecord | StepRecord],
        unseen_ends: Iterable[JobRecord | StepRecord] = (),
    ) -> None:
        """As `Tracker.remember`. Those that are gone get their ends at the next tick."""
        self._tracker.remember(running, unseen_ends)

    def read_afresh(self, job_keys: Collection[str]) -> list[JobSample | StepSample]:
        """As `Tracker.read_afresh`, for an answer that cannot wait for a tick."""
        with self.sources.isolate("tracker"):
            return self._tracker.read_afresh(job_keys, self.capacity)
        return []

    def read_node(self) -> None:
        """Sample the node, but not its jobs."""
        self._kernel_host = kernel.host_name(self.root) or self._kernel_host
        self._collectors.read_node()
        node, config = self._facts(), self.config
        threads, cores = (node.topology.threads, node.topology.cores) if node.topology else (0, 0)
        self._rounds.capacity = Capacity(
            node.online,
            node.mem_total_kb,
            config.scaling.bounds(),
            math.ceil(threads / cores) if threads and cores else None,
            config.cluster,
            node.clusters,
        )

    async def check_node(self) -> None:
        """All that the node's health rests on, for a command that needs no jobs."""
        self.read_node()
        await self._collectors.read_jobs(timeout=None)

    async def tick(self, *, job_lines: bool = True, step_lines: bool = True) -> JobsSnapshot:
        self.read_node()
        await self._rounds.scan()
        await self._collectors.read_jobs(MAX_COLLECTOR_SECONDS if self._watch else None)
        await self._collectors.measure(self._facts())
        self._tracker.sample(self.capacity)
        self._sampled_at, self._has_ticked = time.monotonic(), True
        self._update_collectors()
        jobs = self._jobs(self._observer.coverage())
        of_collectors = self._collectors.each(lambda each: each.end_tick(jobs))
        self._emit(self._node_sample(self._facts(), jobs))
        for lines in of_collectors:
            self._emit(*lines)
        if job_lines:
            self._emit(*(job.sample for job in jobs.jobs))
        if step_lines:
            self._emit(*(step.sample for step in jobs.steps if not step.has_ended))
        self._report_health()
        return jobs

    async def probe(self) -> None:
        """Take the topology, and all else that seldom changes."""
        await self._collectors.probe(self._facts)
        self._update_collectors()
        if self._has_ticked:
            self._report_health()

    async def once(self) -> None:
        """One probe and one tick, and no more."""
        await self.probe()
        await self.tick()
        self.close()

    async def measure_if_empty(self) -> None:
        """After a command's one tick: only a second reading tells whether the node is idle."""
        if self.root.is_real and not self._tracker.snapshot().jobs:
            await asyncio.sleep(_MEASURING_SECONDS)
            self.read_node()

    def close(self) -> None:
        """Stop watching, and emit the starts and ends that were being held back."""
        self._rounds.stop()
        self._collectors.each(lambda each: each.close())

    def snapshot(self, daemon: DaemonStatus | None = None) -> Snapshot:
        coverage, node = self._observer.coverage(), self._facts()
        jobs = self._jobs(coverage)
        return Snapshot(
            host=self.host,
            root=printable(self.root.path),
            config=self.config,
            sample_age_seconds=round(time.monotonic() - self._sampled_at, 3),
            node=self._node_sample(node, jobs),
            capacity=self.capacity,
            workload=jobs,
            coverage=coverage,
            topology=node.topology,
            gpus=self.gpus.snapshot(jobs),
            health=self._health(),
            failures=dict(self.sources.failures),
            daemon=daemon,
        )

    def snapshot_with_setup(self) -> Snapshot:
        snapshot, node = self.snapshot(), self._facts()
        findings = self._collectors.each(lambda each: [*each.findings(node, snapshot.workload)])
        hidden = self._tracker.count_hidden_jobs()
        setup = read_setup(self.root, snapshot.coverage.mounts, hidden, chain(*findings))
        return replace(snapshot, setup=setup)

    def _facts(self) -> NodeFacts:
        name = self.config.controller.node_name or (self.host or "").partition(".")[0]
        return NodeFacts(name=name, **self._collectors.fields(lambda each: each.facts()))

    def _count_gpus(self) -> int | None:
        topology = self._facts().topology
        return topology.gpus if topology else None

    def _take_round(self, result: RoundResult) -> None:
        for line in result.lines if self._watch else ():
            self._emit(line)
        if result.to_store:
            self._store(result.to_store)
        self._update_collectors()

    def _update_collectors(self) -> None:
        self._collectors.follow(self._tracker.live_jobs)

    def _jobs(self, coverage: Coverage) -> JobsSnapshot:
        """The tracker's, less the totals that would leave out jobs that cannot be seen."""
        jobs = self.sources.read("workload", self._tracker.snapshot) or JobsSnapshot()
        if coverage.error:
            return replace(jobs, step_count=None, allocations=None)
        return jobs if coverage.can_see_jobs else replace(jobs, allocations=None)

    def _node_sample(self, node: NodeFacts, jobs: JobsSnapshot) -> NodeSample:
        fields = dict.fromkeys(NodeSample.__struct_fields__)
        fields |= self._collectors.fields(lambda each: each.node_fields(node, jobs))
        count = None if jobs.allocations is None else len(jobs.allocations)
        fields |= {"jobs": count, "steps": jobs.step_count}
        return NodeSample(**fields)

    def _health(self) -> Health | None:
        checks = self._collectors.each(lambda each: each.problems())
        if None in checks:
            return None
        failures, problems = self.sources.failures, [*chain(*filter(None, checks))]
        errors = [failures[source] for source in _ESSENTIAL_SOURCES if source in failures]
        errors += () if self._watch else self.sources.bugs  # a command has no second try
        problems += (f"cannot sample the node: {error}" for error in errors)
        if self.is_stale:
            every = duration(self.config.interval)
            problems.append(f"cannot sample the node every {every}: sampling has stopped")
        return Health(healthy=not problems, problems=tuple(problems))

    def _report_health(self) -> None:
        if (now := self._health()) and now != self._reported_health:
            earlier, self._reported_health = self._reported_health.problems, now
            self._emit(now)
            # Hardware that is missing is told as a change of the topology.
            verdicts = (each for each in now.problems if re.match("expected.* GPU ", each))
            self._note_faults([each for each in verdicts if each not in earlier])

    def _note_faults(self, faults: Sequence[str]) -> None:
        keys = [job.key for job in self._tracker.live_jobs()] if faults else []
        self._collectors.each(lambda each: each.note_faults(faults, keys))


def _epoch(root: Root, watch: bool) -> Callable[[], float]:
    """For the tracker. A command reads a snapshot's jobs at the ages that they had then."""
    if not watch and (taken := snapshot_time(root)) is not None:
        epoch = taken - time.monotonic()
        return lambda: epoch
    return lambda: time.time() - time.monotonic()
