"""Reads a root into snapshots: for the daemon, and for commands that need none."""

import time
from typing import NamedTuple

from agent.config import Config
from agent.config.settings import Expectations
from agent.errors import SourceError
from agent.formats.units import KIB
from agent.formats.words import duration
from agent.node import cpus, kernel
from agent.node.meminfo import Meminfo, meminfo
from agent.node.root import Root
from agent.records import Emit, Health, NodeSample, StepSample, Topology, discard
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool
from agent.steps import figures
from agent.steps.tracker import Tracker
from agent.topology import health
from agent.topology.inspector import Inspector

STALE_MARGIN_SECONDS = 5.0  # sampling has stopped when it is two ticks and this much late

_ESSENTIAL = ("cpus_online", "meminfo")
_NOTHING = Expectations()
_HEALTHY = Health(healthy=True, problems=())


class Snapshot(NamedTuple):
    node: NodeSample
    steps: tuple[StepSample, ...]


class Sampler:
    """The node as last seen. With `watch`, steps' starts and ends are emitted as they happen."""

    def __init__(
        self, config: Config, emit: Emit = discard, *, watch: bool = False, root: Root | None = None
    ) -> None:
        self.config = config
        self.root = root or Root(config.root)
        self.root.require_node()
        self.sources = Sources(emit)
        self.tracker = Tracker(
            self.root, config, self.sources, emit, watch=watch, host=lambda: self.host
        )
        self.inspector = Inspector(self.root, self.sources, emit)
        self.sampled_at = time.monotonic()
        self._emit = emit
        self._kernel_host = kernel.host_name(self.root)
        self._switch_pool = ThreadPool()
        self._has_ticked = False
        self._reported_health = _HEALTHY
        self._memory: Meminfo | None = None
        self._cpu_times: cpus.CpuTimes | None = None
        self._cpu_used: float | None = None
        self._bounds = config.scaling.bounds()
        self._totals_basis: object = None
        self._totals = figures.Totals()._asdict()
        self._snapshot: tuple[object, Snapshot] | None = None

    @property
    def host(self) -> str | None:
        return self.config.host or self._kernel_host

    @property
    def topology(self) -> Topology | None:
        return self.inspector.topology

    @property
    def is_stale(self) -> bool:
        age = time.monotonic() - self.sampled_at
        return self._has_ticked and age > 2 * self.config.interval + STALE_MARGIN_SECONDS

    @property
    def snapshot(self) -> Snapshot:
        """Made when first asked for after a tick, a start or an end."""
        state = (self.tracker.changes, self.topology)
        if self._snapshot is None or self._snapshot[0] != state:
            steps = tuple(self.tracker.latest())
            self._snapshot = state, Snapshot(self._node_sample(len(steps)), steps)
        return self._snapshot[1]

    def configure(self, config: Config) -> None:
        self.config = config
        self._bounds = config.scaling.bounds()
        self.tracker.configure(config)

    def read_node(self) -> None:
        """Sample the CPUs and the memory, but not the steps."""
        root, read = self.root, self.sources.read
        self._kernel_host = kernel.host_name(root) or self._kernel_host
        online = read("cpus_online", lambda: cpus.online_cpus(root))
        self._memory = memory = read("meminfo", lambda: meminfo(root))
        times = read("cpu_times", lambda: cpus.cpu_times(root), optional=True)
        self._cpu_used, self._cpu_times = cpus.busy_percent(self._cpu_times, times), times
        total_kb = memory.total_kb if memory else None
        capacity = figures.Capacity(online, total_kb, self._bounds)
        if capacity != self.tracker.node:  # each step compares it, and the same object is quicker
            self.tracker.node = capacity

    async def tick(self, *, step_lines: bool = True) -> None:
        self.read_node()
        samples = await self.tracker.sample()
        self.sampled_at = time.monotonic()
        self._has_ticked = True
        self._emit(self.snapshot.node)
        if step_lines:
            self._emit(*samples)
        self._report_health()

    async def probe(self) -> None:
        await self.inspector.inspect(self.config.topology, await self._switch_address())
        if self._has_ticked:
            self._report_health()

    def health(self) -> Health | None:
        """None while it waits for the first topology."""
        node, failures = self.tracker.node, self.sources.failures
        expect = self.config.expect
        if expect == _NOTHING and not failures and not self.is_stale:
            return _HEALTHY
        if self.topology is None and "topology" not in failures and health.needs_topology(expect):
            return None
        failure = failures.get("topology") or failures.get("pci")
        problems = [
            *health.hardware_problems(expect, self.topology, failure, self.root),
            *health.memory_problems(expect, node.mem_total_kb),
            *(f"cannot sample the node: {failures[s]}" for s in _ESSENTIAL if s in failures),
        ]
        if self.is_stale:
            every = duration(self.config.interval)
            problems.append(f"expected a sample every {every}, but sampling has stopped")
        return Health(healthy=not problems, problems=tuple(problems))

    async def once(self) -> None:
        """One topology and one tick, and no more."""
        await self.probe()
        await self.tick()
        self.tracker.close()

    async def _switch_address(self) -> tuple[str, str] | None:
        settings = self.config.topology
        name = (
            settings.node_name
            or self.config.controller.node_name
            or (self.host or "").split(".")[0]
        )
        address = failure = None
        if (path := settings.switches) and name:
            from agent.cluster.switches import address_of, read_switches  # which few daemons need

            try:
                address = await self._switch_pool.within(
                    settings.timeout, path, lambda: address_of(name, read_switches(path))
                )
            except SourceError as error:
                failure = str(error)
        self.sources.report("switches", failure)
        return address

    def _report_health(self) -> None:
        if (now := self.health()) and now != self._reported_health:
            self._reported_health = now
            self._emit(now)

    def _node_sample(self, steps: int) -> NodeSample:
        node, memory = self.tracker.node, self._memory
        finder = self.tracker.finder
        has_all = finder.blind_spot is None
        gpus = self.topology.gpus if self.topology else None
        basis = (self.tracker.jobs(), node, gpus) if has_all and finder.can_see_jobs else None
        if basis != self._totals_basis:  # most ticks change no allocation
            totals = figures.totals(*basis) if basis else figures.Totals()
            self._totals_basis, self._totals = basis, totals._asdict()
        available_kb = memory.available_kb if memory else None
        return NodeSample(
            cpus_online=len(node.online) if node.online else None,
            mem_total_bytes=memory.total_kb * KIB if memory else None,
            mem_available_bytes=None if available_kb is None else available_kb * KIB,
            cpu_used_percent=self._cpu_used,
            steps=steps if has_all else None,
            **self._totals,
        )
