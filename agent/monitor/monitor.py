"""Runs every collector on one root: for the daemon, and for the commands that need no daemon."""

import asyncio
import math
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from agent.cgroups.polling import Survey
from agent.config import Config
from agent.errors import SourceError, printable
from agent.formats.units import KIB
from agent.formats.words import duration
from agent.jobs.capacity import Capacity, Totals, totals
from agent.jobs.discovery import Coverage, Discovery
from agent.jobs.tracker import PATIENCE_SECONDS, Tracker
from agent.jobs.view import Workload
from agent.monitor.caller import Caller
from agent.monitor.controller import Controller
from agent.monitor.gpus.watch import GpuWatch
from agent.monitor.inquiries import BackgroundInquiries
from agent.monitor.outside import OutsideJobs
from agent.monitor.rounds import Rounds, Store
from agent.monitor.setup import read_setup
from agent.monitor.snapshot import Snapshot
from agent.node import cpus, kernel
from agent.node.meminfo import meminfo
from agent.node.root import Root
from agent.records import (
    DaemonStatus,
    Emit,
    Gpu,
    Health,
    JobRecord,
    NodeSample,
    StepEnded,
    StepRecord,
    discard,
)
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool
from agent.schedulers.registry import BUILT_IN
from agent.topology.inspector import Inspector
from agent.topology.sysfs import PCI, read_gpus

STALE_MARGIN_SECONDS = 5.0  # sampling has stopped if the last sample is two intervals and this old

_MEASURING_SECONDS = 0.25
_ESSENTIAL_SOURCES = ("cpus_online", "meminfo")


class Monitor:
    """With `watch`, the starts and ends of jobs and steps are emitted as they happen."""

    def __init__(
        self,
        config: Config,
        emit: Emit = discard,
        *,
        watch: bool = False,
        root: Root | None = None,
        store: Store = lambda samples: None,
    ) -> None:
        self.config = config
        self.root = root or Root(config.root)
        self.root.require_node()
        self.sources = sources = Sources(emit)
        self._emit = emit

        # A command has no later sample in which to give the controller's answer.
        patience = PATIENCE_SECONDS
        if config.controller.enabled is True and not watch:
            patience += config.controller.timeout
        caller = Caller(config.controller, self.root, lambda: self.host, lambda: self._gpu_count)
        self._controller = Controller(caller, sources, spread=watch)
        inquiries = BackgroundInquiries(self.root, self._controller, sources, watch=watch)
        survey = Survey(self.root) if watch else None
        self._tracker = Tracker(inquiries, sources, time.monotonic, patience, survey=survey)
        self._tracker.keep_ended(config.steps.keep_ended)
        self._discovery = Discovery(
            self.root,
            config.steps,
            sources,
            time.monotonic,
            watch=watch,
            optional=config.schedulers.enabled(),
        )
        self.gpus = GpuWatch(self.root, config, self._tracker, sources, emit, watch=watch)
        self._rounds = Rounds(
            self._discovery, self._tracker, self.gpus, sources, emit if watch else discard, store
        )
        self._inspector = Inspector(self.root, sources, emit)
        self._switch_pool, self._gpu_pool = ThreadPool(), ThreadPool()
        self._cluster_pool = ThreadPool()
        self._clusters: dict[str, str] = {}  # by scheduler

        self._kernel_host = kernel.host_name(self.root)
        self._mem_available_kb: int | None = None
        self._cpu_times: cpus.CpuTimes | None = None
        self._cpu_used: float | None = None
        self._outside = OutsideJobs()
        self._sampled_at = time.monotonic()
        self._has_ticked = False
        self._reported_health = Health(healthy=True, problems=())

    @property
    def host(self) -> str | None:
        return self.config.host or self._kernel_host

    @property
    def capacity(self) -> Capacity:
        return self._rounds.node

    @property
    def is_stale(self) -> bool:
        age = time.monotonic() - self._sampled_at
        return self._has_ticked and age > 2 * self.config.interval + STALE_MARGIN_SECONDS

    @property
    def needs_probe(self) -> bool:
        """Whether the CPUs, the memory or an expected GPU have changed since the last probe."""
        return self._inspector.is_behind(self.capacity.online, self.capacity.mem_total_kb)

    @property
    def _node_name(self) -> str:
        """The scheduler's name for this node."""
        return self.config.controller.node_name or (self.host or "").partition(".")[0]

    @property
    def _gpu_count(self) -> int | None:
        topology = self._inspector.topology
        return topology.gpus if topology else None

    @property
    def _threads_per_core(self) -> int | None:
        topology = self._inspector.topology
        if topology and topology.threads and topology.cores:
            return math.ceil(topology.threads / topology.cores)
        return None

    def configure(self, config: Config) -> None:
        self.config = config
        self._discovery.configure(config.steps, config.schedulers.enabled())
        self._tracker.keep_ended(config.steps.keep_ended)
        self._controller.configure(config.controller)
        self.gpus.configure(config.gpus)

    def read_node(self) -> None:
        """Sample the CPUs and the memory, but not the steps."""
        root, read = self.root, self.sources.read
        self._kernel_host = kernel.host_name(root) or self._kernel_host
        online = read("cpus_online", lambda: cpus.online_cpus(root))
        memory = read("meminfo", lambda: meminfo(root))
        times = read("cpu_times", lambda: cpus.cpu_times(root), optional=True)
        self._cpu_used, self._cpu_times = cpus.busy_percent(self._cpu_times, times), times
        self._mem_available_kb = memory.available_kb if memory else None
        total_kb = memory.total_kb if memory else None
        bounds = self.config.scaling.bounds()
        self._rounds.node = Capacity(
            online, total_kb, bounds, self._threads_per_core, self.config.cluster, self._clusters
        )

    def remember(
        self,
        running: Iterable[JobRecord | StepRecord],
        ended: Iterable[StepEnded] = (),
        unseen_ends: Iterable[JobRecord | StepRecord] = (),
    ) -> None:
        """As `Tracker.remember`. Those that are gone get their ends at the next tick."""
        self._tracker.remember(running, ended, unseen_ends)

    def read_again(self, job_keys: Collection[str]) -> Workload:
        """Renew the samples of these jobs and their steps, for an answer that cannot wait."""
        self._tracker.sample(self.capacity, only=job_keys)
        return self._tracker.workload()

    async def tick(self, *, job_lines: bool = True, step_lines: bool = True) -> Snapshot:
        self.read_node()
        node_read_at = time.monotonic()
        await self._rounds.scan()
        await self.gpus.catch_up()
        samples = self._tracker.sample(self.capacity)
        self._sampled_at, self._has_ticked = time.monotonic(), True
        self._outside.add(node_read_at, self._tracker.jobs_cpu)
        snapshot = self.snapshot()
        self._emit(snapshot.node)
        self._emit(*self.gpus.tick(snapshot.gpus))
        if job_lines:
            self._emit(*samples.jobs)
        if step_lines:
            self._emit(*samples.steps)
        self._report_health()
        return snapshot

    async def probe(self) -> None:
        """Take the topology."""
        await self._read_clusters()
        address = await self._switch_address()
        await self._inspector.inspect(self.config.topology, self.config.expect, address)
        topology = self._inspector.topology
        await self._take_gpus((topology.gpu_devices if topology else None) or ())
        if self._has_ticked:
            self._report_health()

    async def find_gpus(self) -> None:
        """In place of a probe, for a command that needs no more of the topology than these."""
        await self._read_clusters()
        settings = self.config.topology
        read = partial(read_gpus, self.root, settings.gpus)
        with suppress(SourceError):  # `topology` and `doctor` tell why
            await self._take_gpus(await self._gpu_pool.within(settings.timeout, PCI, read))

    async def once(self) -> None:
        """One topology and one tick, and no more."""
        await self.probe()
        await self.tick()
        self.close()

    async def measure_if_empty(self) -> None:
        """After a command's one tick: only a second reading tells whether the node is idle."""
        if self.root.is_real and not self._tracker.jobs():
            await asyncio.sleep(_MEASURING_SECONDS)
            self.read_node()

    def close(self) -> None:
        """Stop watching, and emit the starts and ends that were being held back."""
        self._rounds.stop()
        self.gpus.close()

    def snapshot(self, daemon: DaemonStatus | None = None) -> Snapshot:
        coverage = self._discovery.coverage()
        workload = self.sources.read("workload", self._tracker.workload) or Workload()
        knows_jobs = coverage.can_see_jobs and not coverage.error
        return Snapshot(
            host=self.host,
            root=printable(self.root.path),
            config=self.config,
            sample_age_seconds=round(time.monotonic() - self._sampled_at, 3),
            node=self._node_sample(workload, coverage),
            capacity=self.capacity,
            workload=workload,
            coverage=coverage,
            topology=self._inspector.topology,
            gpus=self.gpus.view(workload.held if knows_jobs else None),
            health=self._health(),
            failures=dict(self.sources.failures),
            daemon=daemon,
        )

    def snapshot_with_setup(self) -> Snapshot:
        snapshot = self.snapshot()
        setup = read_setup(self.root, snapshot.coverage.mounts, self._tracker.steps())
        return replace(snapshot, setup=setup)

    def _node_sample(self, workload: Workload, coverage: Coverage) -> NodeSample:
        node = self.capacity
        steps = None if coverage.error else workload.step_count
        held, outside = Totals(), None
        if steps is not None and coverage.can_see_jobs:
            held = totals(workload.held, node, self._gpu_count, self.gpus.inventory)
            outside = self._outside.percent(self._cpu_used, node.cpus)
        available_kb = self._mem_available_kb
        return NodeSample(
            cpus_online=node.cpus,
            mem_total_bytes=node.mem_bytes,
            mem_available_bytes=None if available_kb is None else available_kb * KIB,
            cpu_used_percent=self._cpu_used,
            cpu_outside_jobs_percent=outside,
            steps=steps,
            **held._asdict(),
        )

    def _health(self) -> Health | None:
        of_hardware = self._inspector.problems(self.config.topology, self.config.expect)
        if of_hardware is None:
            return None
        failures = self.sources.failures
        errors = (failures[source] for source in _ESSENTIAL_SOURCES if source in failures)
        problems = [*of_hardware, *self.gpus.problems()]
        problems += (f"cannot sample the node: {error}" for error in errors)
        if self.is_stale:
            every = duration(self.config.interval)
            problems.append(f"cannot sample the node every {every}: sampling has stopped")
        return Health(healthy=not problems, problems=tuple(problems))

    def _report_health(self) -> None:
        if (now := self._health()) and now != self._reported_health:
            self._reported_health = now
            self._emit(now)

    async def _read_clusters(self) -> None:
        """A name stands while its file cannot be read."""

        def read() -> dict[str, str]:
            root = Root(self.root.path)  # a snapshot's root would save each config file whole
            return {each.name: name for each in BUILT_IN if (name := each.read_cluster(root))}

        with suppress(SourceError):
            timeout = self.config.topology.timeout
            self._clusters.update(await self._cluster_pool.within(timeout, "etc", read))

    async def _take_gpus(self, gpus: Sequence[Gpu]) -> None:
        def count() -> int | None:
            root = Root(self.root.path)  # a snapshot's root would save each config file whole
            counts = (each.count_gpus(root, self._node_name) for each in BUILT_IN)
            return next((count for count in counts if count is not None), None)

        counted = None
        with suppress(SourceError):
            if gpus:
                counted = await self._gpu_pool.within(self.config.topology.timeout, "etc", count)
        self.gpus.set_hardware(gpus, counted)

    async def _switch_address(self) -> tuple[str, str] | None:
        settings = self.config.topology
        name = settings.node_name or self._node_name
        with self.sources.collect("switches"):
            if (path := settings.switches) and name:
                from agent.cluster.switches import address_of, read_switches  # few sites need it

                return await self._switch_pool.within(
                    settings.timeout, path, lambda: address_of(name, read_switches(path))
                )
        return None
