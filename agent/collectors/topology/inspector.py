"""Reports the topology and each change in the hardware, and checks it against `expect`.

A reading made during a hot-plug can show hardware that never existed. So one that shows a change,
fails a check or disagrees with itself is accepted only when the next one agrees with it.
"""

import asyncio
from contextlib import suppress

from msgspec.structs import asdict, replace

from agent.collectors.topology import health
from agent.collectors.topology.drift import Drift
from agent.collectors.topology.probe import Probe
from agent.collectors.topology.survey import Survey
from agent.collectors.topology.sysfs import PciState, pci_states
from agent.config.settings import Expectations, TopologySettings
from agent.errors import SourceError
from agent.node.cpus import online_cpus
from agent.node.meminfo import meminfo
from agent.node.root import Root
from agent.records import Emit, Topology, TopologyChanged
from agent.runtime.sources import Sources

SETTLE_SECONDS = 0.5  # between two readings

_MAX_READINGS = 10
_NEVER_SETTLED = f"the hardware was still changing after {_MAX_READINGS} readings"


class Inspector:
    def __init__(self, root: Root, sources: Sources, emit: Emit) -> None:
        self.topology: Topology | None = None
        self._root = root
        self._sources = sources
        self._emit = emit
        self._probe = Probe(root, sources)
        self._drift = Drift()
        self._accepted: Survey | None = None
        self._counted_with: object = None

    def is_behind(self, online: frozenset[int] | None, mem_total_kb: int | None) -> bool:
        """Whether the CPUs, the memory or an expected GPU have changed since the last probe."""
        if (last := self._accepted) is None:
            return False
        return (
            online not in (None, last.online)
            or mem_total_kb not in (None, last.mem_total_kb)
            or pci_states(self._root, last.gpu_states) != last.gpu_states
        )

    def problems(self, settings: TopologySettings, expect: Expectations) -> tuple[str, ...] | None:
        """The checks that fail; None until a probe with these settings can tell."""
        if self._accepted is None:
            return () if expect == Expectations() else None
        problems = health.check(expect, self._accepted)
        return None if problems and self._counted_with != _counting_settings(settings) else problems

    async def inspect(
        self,
        settings: TopologySettings,
        expect: Expectations,
        address: tuple[str, str] | None = None,
    ) -> None:
        """After a failure, or while the hardware is still changing, the last topology stands."""
        if self._counted_with != _counting_settings(settings):
            self._drift.forget_topology()  # new settings change the counts, not the hardware
        reading = await self._settled_reading(settings, expect)
        if reading is None and self.topology is None:
            self._sources.report("topology", _NEVER_SETTLED)
            reading = Survey(error=_NEVER_SETTLED)
        if reading is not None:
            self._accepted, self._counted_with = reading, _counting_settings(settings)
            self._report(reading, address)

    async def _settled_reading(
        self, settings: TopologySettings, expect: Expectations
    ) -> Survey | None:
        earlier = None
        for _ in range(_MAX_READINGS):
            if earlier:
                await asyncio.sleep(SETTLE_SECONDS)
            reading = await self._read(settings, expect, is_repeat=earlier is not None)
            differences = (*self._drift.changes(reading), *health.mismatches(expect, reading))
            is_in_doubt = differences or reading.is_torn or reading.is_partial
            if (
                not is_in_doubt
                or reading == self._accepted
                or (reading.topology, differences) == earlier
            ):
                return reading
            earlier = reading.topology, differences
        return None

    def _report(self, reading: Survey, address: tuple[str, str] | None) -> None:
        if (topology := reading.topology) is None:
            return
        if address:
            topology = replace(topology, topology_addr=address[0], topology_addr_pattern=address[1])
        changes = self._drift.changes(reading)
        self._drift.accept(reading)
        self.topology = topology
        self._emit(topology)
        if changes:
            self._emit(TopologyChanged(**asdict(topology), changes=changes))

    async def _read(
        self, settings: TopologySettings, expect: Expectations, *, is_repeat: bool
    ) -> Survey:
        online = mem_total_kb = None
        with suppress(SourceError):  # each tick reads these files too, and reports a failure
            online = online_cpus(self._root)
        with suppress(SourceError):
            mem_total_kb = meminfo(self._root).total_kb
        topology = await self._probe.take(settings, is_repeat=is_repeat)
        error = self._sources.failures.get("pci" if topology else "topology")
        states = self._gpu_states(topology) if health.expects_gpus(expect) else {}
        return Survey(online, mem_total_kb, topology, error, states)

    def _gpu_states(self, topology: Topology | None) -> dict[str, PciState]:
        """A GPU that was lost is still watched, so that a tick notices its return."""
        known = self._accepted.gpu_states if self._accepted else {}
        gpus = topology.gpu_devices if topology else None
        return pci_states(self._root, {*known, *(gpu.address for gpu in gpus or () if gpu.address)})


def _counting_settings(settings: TopologySettings) -> object:
    return settings.gpus, settings.file
