"""The records: every line that the agent writes, and every answer on its socket.

A record's tag is its line's `event`. A figure that is not known is None. Fields are public: add,
but never rename or remove.
"""

from enum import Enum, auto
from typing import ClassVar, Literal, NamedTuple, Protocol

from msgspec import Struct

from agent.errors import printable

SCHEMA = 1

CpusSource = Literal["declared", "step", "job", "controller", "declared_job", "none"]
MemSource = CpusSource | Literal["unlimited"]
CgroupVersion = Literal["v1", "v2", "hybrid"]
GapCause = Literal["position_lost", "archive_missing", "checkpoint_lost", "first_run"]
TopologySource = Literal["hwloc", "sysfs", "xml", "basil", "windows"]


class Audience(Enum):
    """Who may see a record on the socket."""

    ADMINISTRATORS = auto()  # root, the agent's own user and the members of `socket.group`
    OWNER = auto()  # those, and the user whose `uid` is in the record
    EVERYONE = auto()


class Record(Struct, frozen=True, kw_only=True, gc=False, tag_field="event"):
    """A new kind of record is for administrators alone, until it names a wider `audience`."""

    audience: ClassVar[Audience] = Audience.ADMINISTRATORS
    level: ClassVar[str] = "info"
    sheddable: ClassVar[bool] = False  # the next tick brings another, so a full buffer drops it
    must_deliver: ClassVar[bool] = False  # it is never dropped: its maker waits until it is written

    @property
    def event(self) -> str:
        return str(self.__struct_config__.tag)


class Viewer(NamedTuple):
    """Whoever asks a question or follows the lines."""

    who: str  # a uid, or over TCP an address
    sees_all: bool
    is_rate_limited: bool

    def sees(self, record: Record) -> bool:
        is_own = record.audience is Audience.OWNER and getattr(record, "uid", None) == self.who
        return self.sees_all or is_own or record.audience is Audience.EVERYONE


class Emit(Protocol):
    def __call__(self, *records: Record) -> None:
        """Take one record, or all of one tick's samples of one kind."""


def discard(*records: Record) -> None:
    """The `Emit` of commands, which want answers and no lines."""


class NodeSample(Record, frozen=True, tag="node_sample"):
    audience = Audience.EVERYONE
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
    audience = Audience.OWNER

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


class JobFinished(Record, frozen=True, tag="job_finished"):
    audience = Audience.OWNER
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


class AccountingGap(Record, frozen=True, tag="accounting_gap"):
    audience = Audience.EVERYONE
    level = "warning"
    must_deliver = True

    file: str
    cause: GapCause
    error: str
    previous_end_time: int | None
    next_end_time: int | None


class AgentStarted(Record, frozen=True, tag="agent_started"):
    audience = Audience.EVERYONE

    version: str
    pid: int
    root: str
    socket: str
    config_file: str | None
    interval_seconds: float


class AgentStopped(Record, frozen=True, tag="agent_stopped"):
    audience = Audience.EVERYONE

    signal: str | None
    lines_dropped: int


class ConfigReloaded(Record, frozen=True, tag="config_reloaded"):
    audience = Audience.EVERYONE

    config_file: str | None
    needs_restart: tuple[str, ...]


class ConfigRejected(Record, frozen=True, tag="config_rejected"):
    audience = Audience.EVERYONE
    level = "error"

    error: str


class SourceRecord(Record, frozen=True):
    source: str

    @property
    def audience(self) -> Audience:  # type: ignore[override]
        """A source of the whole node is one word. One such as ``step 12.0`` is some user's."""
        return Audience.ADMINISTRATORS if " " in self.source else Audience.EVERYONE


class SourceFailed(SourceRecord, frozen=True, tag="source_failed"):
    level = "warning"

    error: str


class SourceRecovered(SourceRecord, frozen=True, tag="source_recovered"):
    pass


class LinesDropped(Record, frozen=True, tag="lines_dropped"):
    audience = Audience.EVERYONE
    level = "warning"

    count: int
    samples: int
    events: int


class InternalError(Record, frozen=True, tag="internal_error"):
    level = "error"

    logger: str
    message: str

    @classmethod
    def of(cls, logger: str, text: str) -> "InternalError":
        """With the end of `text`, which is where a traceback gives the cause."""
        return cls(logger=logger, message="\n".join(map(printable, text[-3000:].split("\n"))))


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


class Finding(Struct, frozen=True):
    """One result of `doctor`. A `gap` costs figures that the node could give; a `note` does not."""

    check: str
    verdict: Literal["ok", "note", "gap"]
    found: str
    costs: str | None = None
    fix: str | None = None
