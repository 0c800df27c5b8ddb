"""Reports the topology, and once, any change in the hardware."""

import asyncio
from contextlib import suppress

from msgspec.structs import asdict, replace

from agent.config.settings import TopologySettings
from agent.errors import SourceError
from agent.node.cpus import online_cpus
from agent.node.meminfo import meminfo
from agent.node.root import Root
from agent.records import Emit, Topology, TopologyChanged
from agent.runtime.sources import Sources
from agent.topology.drift import Drift, Reading
from agent.topology.probe import Probe

SETTLE_SECONDS = 0.5  # a change is one that two readings this far apart agree on

_MOST_READINGS = 10


class Inspector:
    def __init__(self, root: Root, sources: Sources, emit: Emit) -> None:
        self.topology: Topology | None = None
        self._root = root
        self._emit = emit
        self._probe = Probe(root, sources)
        self._drift = Drift()
        self._counted_by: object = None
        self._probed_at: tuple[frozenset[int] | None, int | None] | None = None

    def is_behind(self, online: frozenset[int] | None, mem_total_kb: int | None) -> bool:
        """Whether the node's CPUs or memory differ from those at the last probe."""
        if self._probed_at is None:
            return False
        online_then, mem_then = self._probed_at
        return online not in (None, online_then) or mem_total_kb not in (None, mem_then)

    async def inspect(
        self, settings: TopologySettings, address: tuple[str, str] | None = None
    ) -> None:
        """After a failure, or while the hardware is still changing, the last topology stands."""
        if self._counted_by != (settings.gpus, settings.file):
            self._counted_by = (settings.gpus, settings.file)
            self._drift.forget_topology()  # counting in another way is no change
        earlier = None
        for _ in range(_MOST_READINGS):
            if (reading := await self._read(settings)) is None:
                return
            if address:
                placed = replace(
                    reading.topology, topology_addr=address[0], topology_addr_pattern=address[1]
                )
                reading = reading._replace(topology=placed)
            changes = self._drift.changes(reading)
            if not changes or reading == earlier:
                self._report(reading, changes)
                return
            earlier = reading
            await asyncio.sleep(SETTLE_SECONDS)

    def _report(self, reading: Reading, changes: tuple[str, ...]) -> None:
        self._drift.accept(reading)
        self.topology = reading.topology
        self._emit(reading.topology)
        if changes:
            self._emit(TopologyChanged(**asdict(reading.topology), changes=changes))

    async def _read(self, settings: TopologySettings) -> Reading | None:
        online = mem_total_kb = None
        with suppress(SourceError):  # the tick tells of these
            online = online_cpus(self._root)
        with suppress(SourceError):
            mem_total_kb = meminfo(self._root).total_kb
        self._probed_at = online, mem_total_kb
        topology = await self._probe.take(settings)
        return Reading(online, mem_total_kb, topology) if topology else None
