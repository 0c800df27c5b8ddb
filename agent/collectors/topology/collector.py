"""The node's sockets, cores and GPUs, its place among the switches, and the checks of `expect`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from agent.collectors.interface import Collector, Context, Fields, NodeFacts
from agent.collectors.topology.inspector import Inspector
from agent.collectors.topology.sysfs import read_gpus
from agent.config import Config
from agent.errors import SourceError
from agent.formats.words import counted
from agent.jobs.snapshot import JobsSnapshot
from agent.node.pci import PCI_DEVICES
from agent.records import Finding, Gpu, Record, TopologyChanged
from agent.runtime.threads import ThreadPool


class TopologyCollector(Collector):
    name = "topology_collector"

    def __init__(self, context: Context, config: Config) -> None:
        super().__init__(context, config)
        self._inspector = Inspector(context.root, context.sources, self._emit)
        self._gpus: Sequence[Gpu] = ()
        self._pool = ThreadPool()

    async def probe(self, node: NodeFacts) -> None:
        settings = self.config.topology
        if self.context.needs_topology:
            address = await self._switch_address(settings.node_name or node.name)
            await self._inspector.inspect(settings, self.config.expect, address)
            topology = self._inspector.topology
            self._gpus = (topology.gpu_devices if topology else None) or ()
            return
        with suppress(SourceError):  # `topology` and `doctor` tell why
            read = partial(read_gpus, self.context.root, settings.gpus)
            self._gpus = await self._pool.within(settings.timeout, PCI_DEVICES, read)

    def needs_probe(self, node: NodeFacts) -> bool:
        return self._inspector.is_behind(node.online, node.mem_total_kb)

    def facts(self) -> Fields:
        return {"topology": self._inspector.topology, "gpus": self._gpus}

    def problems(self) -> tuple[str, ...] | None:
        return self._inspector.problems(self.config.topology, self.config.expect)

    def findings(self, node: NodeFacts, jobs: JobsSnapshot) -> Iterator[Finding]:
        failures, topology = self.context.sources.failures, node.topology
        if topology is None:
            found, setting = failures.get("topology", "no topology"), "topology: {source: sysfs}"
            yield Finding("hwloc", "gap", found, "the topology", "count from sysfs", setting)
            return
        counts = f"{counted(topology.sockets, 'socket')}, {counted(topology.gpus, 'GPU')}"
        wants_lstopo = self.context.root.is_real and self.config.topology.source == "auto"
        if "lstopo" in failures:
            yield Finding("hwloc", "note", f"{failures['lstopo']}: {counts}")
        elif wants_lstopo and topology.source == "sysfs":
            found = f"lstopo is not installed, so from sysfs: {counts}"
            yield Finding("hwloc", "note", found, "nothing: sysfs gives the same counts")
        else:
            origin = "lstopo" if topology.source == "hwloc" else f"not used; from {topology.source}"
            yield Finding("hwloc", "ok", f"{origin}: {counts}")

    def _emit(self, *records: Record) -> None:
        self.context.emit(*records)
        for record in records:
            if isinstance(record, TopologyChanged):
                self.context.note_faults([c for c in record.changes if c.startswith("lost")])

    async def _switch_address(self, name: str) -> tuple[str, str] | None:
        settings = self.config.topology
        with self.context.sources.collect("switches"):
            if (path := settings.switches) and name:
                from agent.cluster.switches import address_of, read_switches  # few sites need it

                return await self._pool.within(
                    settings.timeout, path, lambda: address_of(name, read_switches(path))
                )
        return None
