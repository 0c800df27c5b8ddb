"""The records: every line that the agent writes, and every answer on its socket.

A record's tag is its line's `event`. A figure that is not known is None. Fields are public: add,
but never rename or remove.
"""

from typing import ClassVar, Literal, Protocol

from msgspec import Struct

SCHEMA = 1

CpusSource = Literal["declared", "step", "job", "controller", "declared_job", "none"]
MemSource = CpusSource | Literal["unlimited"]
CgroupVersion = Literal["v1", "v2", "hybrid"]
TopologySource = Literal["hwloc", "sysfs", "xml", "basil", "windows"]


class Record(Struct, frozen=True, kw_only=True, gc=False, tag_field="event"):
    level: ClassVar[str] = "info"
    sheddable: ClassVar[bool] = False  # the next tick brings another, so it is the first to go
    must_deliver: ClassVar[bool] = False  # it is never shed: whoever makes it waits until it is out


class Emit(Protocol):
    def __call__(self, *records: Record) -> None:
        """Take records of one event, made at one moment."""


def discard(*records: Record) -> None:
    """The `Emit` of those who only want answers."""


class NodeSample(Record, frozen=True, tag="node_sample"):
    sheddable = True

    cpus_online: int | None
    mem_total_bytes: int | None
    mem_available_bytes: int | None
    cpu_used_percent: float | None
    jobs: int | None
    steps: int | None
    cpus_allocated: int | None
    cpus_free: int | None
    mem_allocated_bytes: int | None
    mem_free_bytes: int | None
    gpus_allocated: int | None
    gpus_free: int | None


class StepRecord(Record, frozen=True):
    scheduler: str
    job: str
    step: str | None
    step_key: str
    array_id: str | None
    uid: str | None
    user: str | None
    cpus: int | None
    cpus_source: CpusSource
    cpu_scaling: int | None
    cpu_clamped: bool | None
    mem_allocated_bytes: int | None
    mem_source: MemSource
    mem_scaling: int | None
    mem_clamped: bool | None
    gpus: int | None
    gpu_ids: tuple[str, ...] | None
    cpu_seconds: float | None
    cpu_used_percent: float | None
    cpu_pressure_percent: float | None
    mem_used_bytes: int | None
    mem_anon_bytes: int | None
    mem_shared_bytes: int | None
    mem_cache_bytes: int | None
    mem_peak_bytes: int | None
    mem_peak_sampled: bool | None
    mem_pressure_percent: float | None
    oom_kills: int | None


class StepSample(StepRecord, frozen=True, tag="step_sample"):
    sheddable = True


class StepStarted(StepRecord, frozen=True, tag="step_started"):
    already_running: bool


class StepEnded(StepRecord, frozen=True, tag="step_ended"):
    wall_seconds: float | None
    cpu_efficiency_percent: float | None
    mem_efficiency_percent: float | None
    complete: bool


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
    healthy: bool
    problems: tuple[str, ...]

    @property
    def level(self) -> str:  # type: ignore[override]
        return "info" if self.healthy else "warning"


class JobFinished(Record, frozen=True, tag="job_finished"):
    must_deliver = True

    job: str
    array_index: str | None
    job_key: str
    user: str | None
    uid: str
    queue: str | None
    project: str | None
    status: Literal["done", "exited"] | None
    exit_code: int | None
    exit_signal: int | None
    submit_time: int | None
    start_time: int | None
    end_time: int
    wall_seconds: int
    cpu_seconds: int | None
    host_factor: float | None
    mem_peak_bytes: int | None
    swap_peak_bytes: int | None
    processors: int
    node_count: int
    slots: dict[str, int]
    site: str | None
    machine: str | None
    slots_here: int | None
    cpu_scaling: int | None
    cpu_clamped: bool | None


class RecordRejected(Record, frozen=True, tag="record_rejected"):
    level = "warning"
    must_deliver = True

    file: str
    line: int
    error: str


class AgentStarted(Record, frozen=True, tag="agent_started"):
    version: str
    pid: int
    root: str
    socket: str
    config_file: str | None
    interval_seconds: float


class AgentStopped(Record, frozen=True, tag="agent_stopped"):
    signal: str | None
    lines_dropped: int


class ConfigReloaded(Record, frozen=True, tag="config_reloaded"):
    config_file: str | None
    needs_restart: tuple[str, ...]


class ConfigRejected(Record, frozen=True, tag="config_rejected"):
    level = "error"

    error: str


class SourceFailed(Record, frozen=True, tag="source_failed"):
    level = "warning"

    source: str
    error: str


class SourceRecovered(Record, frozen=True, tag="source_recovered"):
    source: str


class LinesDropped(Record, frozen=True, tag="lines_dropped"):
    level = "warning"

    count: int
    samples: int
    events: int


class InternalError(Record, frozen=True, tag="internal_error"):
    level = "error"

    logger: str
    message: str


class Share(Struct, frozen=True, kw_only=True):
    """What a step that is not running would get: the answer of `/v1/scale`."""

    cpus_online: int | None
    cpus: int | None
    cpu_scaling: int | None
    cpu_clamped: bool | None
    mem_total_bytes: int | None
    mem_allocated_bytes: int | None
    mem_scaling: int | None
    mem_clamped: bool | None


class DaemonStatus(Struct, frozen=True, kw_only=True):
    pid: int
    run_id: str
    config_file: str | None
    uptime_seconds: float
    interval_seconds: float
    cpu_seconds: float
    rss_bytes: int
    descriptor_limit: int
    lines_dropped: int
    output_error: str | None
    reloads: int
    config_error: str | None


class Status(Struct, frozen=True, kw_only=True):
    """The answer of `/v1/status`. There is no `daemon` when a command read the root itself."""

    version: str
    root: str
    cgroup: CgroupVersion | None
    schedulers: tuple[str, ...]
    sample_age_seconds: float
    failed_sources: dict[str, str]
    daemon: DaemonStatus | None
    node: NodeSample
    topology: Topology | None
