"""One reading of the hardware: the topology, with the kernel's online CPUs and MemTotal."""

from collections.abc import Mapping

from msgspec import Struct

from agent.collectors.topology.sysfs import PciState
from agent.records import Topology


class Survey(Struct, frozen=True):
    """What could not be read is None."""

    online: frozenset[int] | None = None
    mem_total_kb: int | None = None
    topology: Topology | None = None
    error: str | None = None  # why the topology, or its PCI devices, could not be read
    gpu_states: Mapping[str, PciState] = {}  # by address; read only if the config expects GPUs

    @property
    def is_torn(self) -> bool:
        """Whether the probe and the kernel's list of online CPUs disagree, as in a hot-plug."""
        if not (self.online and self.topology and self.topology.source in ("sysfs", "hwloc")):
            return False
        return self.topology.threads not in (None, len(self.online))

    @property
    def is_partial(self) -> bool:
        """Whether it has CPUs but not their sockets or cores, which a hot-plug can also cause."""
        topology = self.topology
        return bool(topology and topology.threads and None in (topology.sockets, topology.cores))
