"""The node's own records: its load, its hardware and its health."""

from typing import Literal

from msgspec import Struct

from agent.records.base import Audience, Record
from agent.records.io import IoRates

TopologySource = Literal["hwloc", "sysfs", "xml", "basil", "windows"]


# One a tick. The totals count each job once, however many steps it has. They are null if any job's
# figure is unknown or unlimited, if a cgroup directory cannot be read, or on a node with neither
# cgroups nor a directory of declarations.
class NodeSample(Record, frozen=True, kw_only=True, tag="node_sample"):
    audience = Audience.EVERYONE
    sheddable = True

    cpus_online: int | None  # the hardware threads that are online
    mem_total_bytes: int | None  # `MemTotal`
    mem_available_bytes: int | None  # `MemAvailable`
    cpu_used_percent: float | None  # how busy all the CPUs were since the last tick
    # the part of that which no job used; null if a job's CPU time could not be read to its end
    cpu_outside_jobs_percent: float | None = None
    jobs: int | None  # how many jobs are running
    steps: int | None  # how many steps are running
    cpus_allocated: int | None  # the CPUs that jobs hold; a suspended job holds none
    cpus_free: int | None  # the CPUs that no job holds, though the scheduler may keep some back
    mem_allocated_bytes: int | None  # the memory that jobs hold
    mem_free_bytes: int | None  # the memory that no job holds, though the scheduler may keep some
    gpus_allocated: int | None  # the physical GPUs of which a job holds any part
    gpus_free: int | None  # the physical GPUs that no job holds
    power_watts: float | None = None  # [the node's power](energy-and-io.md) since the last tick
    power_source: str | None = None  # its meter: `cray`, `acpi`, `rapl` or `rapl+gpus`
    energy_joules: float | None = None  # what the meter has counted since the agent started
    energy_idle_joules: float | None = None  # the part of that which went to no job
    # [the whole node's traffic](energy-and-io.md#the-nodes-io) since the last tick, for each shared
    # file system and network
    io: tuple[IoRates, ...] | None = None


class Gpu(Struct, frozen=True, kw_only=True):
    address: str | None  # its PCI address
    vendor: str | None  # its vendor's name
    vendor_id: str | None  # its PCI vendor id
    device_id: str | None  # its PCI device id
    model: str | None  # its model's name
    numa_node: int | None  # the NUMA node that it is attached to

    @property
    def pci_id(self) -> str:
        return f"{self.vendor_id or '?'}:{self.device_id or '?'}"


class Domain(Struct, frozen=True, kw_only=True):
    """The CPUs that are in one socket and one NUMA node."""

    socket: int | None  # the socket, counted from 0
    numa_node: int | None  # the NUMA node
    cpus: str  # their CPUs, such as `0-7,16-23`


# The node's hardware, at start and then on a schedule.
class Topology(Record, frozen=True, kw_only=True, tag="topology"):
    audience = Audience.EVERYONE

    source: TopologySource  # the probe that gave the counts, or the file's format
    sockets: int | None  # the sockets with a CPU online
    cores: int | None  # the cores with a CPU online
    threads: int | None  # the hardware threads that are online
    numa_nodes: int | None  # the NUMA nodes, with or without CPUs; a probe leaves out GPUs' memory
    gpus: int | None  # [the physical GPUs](hardware.md#gpus); null with no PCI data
    gpu_devices: tuple[Gpu, ...] | None  # an entry for each GPU
    mics: int | None  # the Xeon Phi cards; null with no PCI data
    licenses: int | None  # PBS's count: sockets, GPUs and cards, divided by four and rounded up
    layout: tuple[Domain, ...] | None  # an entry for each pair of a socket and a NUMA node
    # [its address](cluster.md#a-nodes-address), with `topology.switches`
    topology_addr: str | None = None
    topology_addr_pattern: str | None = None  # the pattern of that address


# Hardware was lost or gained. The counts are those after the change.
class TopologyChanged(Topology, frozen=True, kw_only=True, tag="topology_changed"):
    level = "warning"

    changes: tuple[str, ...]  # [what was lost or gained](hardware.md#changes), in words


# The node's problems have changed.
class Health(Record, frozen=True, tag="health"):
    audience = Audience.EVERYONE

    healthy: bool  # whether there are no problems
    problems: tuple[str, ...]  # [what is wrong](hardware.md#health), in words

    @property
    def level(self) -> str:  # type: ignore[override]
        return "info" if self.healthy else "warning"
