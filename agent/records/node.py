"""The node's own records: its load, its hardware and its health."""

from typing import Literal

from msgspec import Struct

from agent.records.base import Audience, Record

TopologySource = Literal["hwloc", "sysfs", "xml", "basil", "windows"]


class NodeSample(Record, frozen=True, kw_only=True, tag="node_sample"):
    audience = Audience.EVERYONE
    sheddable = True

    cpus_online: int | None
    mem_total_bytes: int | None
    mem_available_bytes: int | None
    cpu_used_percent: float | None
    cpu_outside_jobs_percent: float | None = None
    jobs: int | None
    steps: int | None
    cpus_allocated: int | None
    cpus_free: int | None
    mem_allocated_bytes: int | None
    mem_free_bytes: int | None
    gpus_allocated: int | None
    gpus_free: int | None


class Gpu(Struct, frozen=True, kw_only=True):
    address: str | None
    vendor: str | None
    vendor_id: str | None
    device_id: str | None
    model: str | None
    numa_node: int | None

    @property
    def pci_id(self) -> str:
        return f"{self.vendor_id or '?'}:{self.device_id or '?'}"


class Domain(Struct, frozen=True, kw_only=True):
    """The CPUs that are in one socket and one NUMA node."""

    socket: int | None
    numa_node: int | None
    cpus: str


class Topology(Record, frozen=True, kw_only=True, tag="topology"):
    audience = Audience.EVERYONE

    source: TopologySource
    sockets: int | None
    cores: int | None
    threads: int | None
    numa_nodes: int | None
    gpus: int | None
    gpu_devices: tuple[Gpu, ...] | None
    mics: int | None
    licenses: int | None
    layout: tuple[Domain, ...] | None
    topology_addr: str | None = None
    topology_addr_pattern: str | None = None


class TopologyChanged(Topology, frozen=True, kw_only=True, tag="topology_changed"):
    level = "warning"

    changes: tuple[str, ...]


class Health(Record, frozen=True, tag="health"):
    audience = Audience.EVERYONE

    healthy: bool
    problems: tuple[str, ...]

    @property
    def level(self) -> str:  # type: ignore[override]
        return "info" if self.healthy else "warning"
