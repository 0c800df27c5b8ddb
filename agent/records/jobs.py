"""The records of a job's part on this node and of each of its steps, from start to end."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from agent.records.base import Audience, Record
from agent.records.gpus import GpuUse

CpusSource = Literal["declared", "step", "job", "controller", "declared_job", "none"]
MemSource = Literal[CpusSource, "unlimited"]

# The schema names this release's values. A record takes any, since a newer node may have more.
_CpusSource = Annotated[str, Meta(extra_json_schema={"enum": list(get_args(CpusSource))})]
_MemSource = Annotated[str, Meta(extra_json_schema={"enum": list(get_args(MemSource))})]
_Amount = Annotated[float, Meta(ge=0, le=1e21)]
_Offset = Annotated[float, Meta(ge=-1e21, le=1e21)]


class Request(Struct, frozen=True, kw_only=True, gc=False):
    """The details of what a job asked Slurm for, by which advice is put in the same terms."""

    cpus: int | None = None  # on all its nodes, as Slurm counts them
    tasks: int | None = None
    tasks_per_node: int | None = None
    min_nodes: int | None = None
    exclusive: bool | None = None
    mem_per_node_bytes: int | None = None
    mem_per_gpu_bytes: int | None = None
    mem_is_default: bool | None = None
    cpus_per_gpu: int | None = None
    gpu_option: str | None = None  # up to its count, such as --gpus=a100:
    min_time_seconds: int | None = None
    max_time_seconds: int | None = None  # that of its partition
    restarts: int | None = None  # before this run
    array_tasks: int | None = None  # only the last task of an array can be told this


class EarlierAllocation(Struct, frozen=True, kw_only=True, gc=False):
    """What a job held for some part of its life, before that changed."""

    seconds: _Amount
    cpus: _Amount | None = None
    mem_bytes: _Amount | None = None
    gpus: _Amount | None = None


class Offsets(Struct, frozen=True, kw_only=True, gc=False):
    """What is added to a cgroup's counters to give those of a run that began before or after it."""

    cpu_seconds: _Offset = 0
    cpu_wait_seconds: _Offset = 0
    mem_wait_seconds: _Offset = 0
    io_wait_seconds: _Offset = 0
    oom_kills: int = 0
    mem_peak_bytes: int | None = None
    unseen_seconds: _Amount = 0  # in which tasks may have run that no counter has
    last_task_seconds: _Amount = 0  # the run's age when its last cgroup had a task


class _Named(Record, frozen=True):
    scheduler: str
    job: str


class UseRecord(_Named, frozen=True, kw_only=True):
    """What jobs and steps have in common. Keyword-only fields come after the ids in a line."""

    audience = Audience.OWNER

    job_key: str = ""  # the schema allows a step's line without one
    cluster: str | None = None
    array_id: str | None
    het_id: str | None = None
    pod: str | None = None
    uid: str | None
    user: str | None
    start_time: float | None = None
    read_time: float | None = None
    boot_time: float | None = None
    cpus: int | None
    millicpus: int | None = None
    cpus_source: _CpusSource
    cpu_scaling: int | None
    cpu_clamped: bool | None
    mem_allocated_bytes: int | None
    mem_source: _MemSource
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
    mem_swap_bytes: int | None = None
    mem_huge_bytes: int | None = None
    mem_peak_bytes: int | None
    mem_peak_sampled: bool | None
    mem_needed_bytes: int | None = None
    mem_needed_peak_bytes: int | None = None
    mem_needed_bound_bytes: int | None = None
    mem_uncharged_bytes: int | None = None
    mem_swap_peak_bytes: int | None = None
    mem_huge_peak_bytes: int | None = None
    mem_pressure_percent: float | None
    oom_kills: int | None
    suspended: bool | None = None
    suspended_seconds: float | None = None
    gpu_busy_percent: float | None = None
    gpu_sm_percent: float | None = None
    gpu_mem_used_bytes: int | None = None
    gpu_mem_peak_bytes: int | None = None
    gpu_use: tuple[GpuUse, ...] | None = None


class StepRecord(UseRecord, frozen=True):
    step: str | None
    step_key: str


class StepSample(StepRecord, frozen=True, tag="step_sample"):
    sheddable = True


class StepStarted(StepRecord, frozen=True, kw_only=True, tag="step_started"):
    already_running: bool


class StepEnded(StepRecord, frozen=True, kw_only=True, tag="step_ended"):
    cpu_wait_percent: float | None = None
    mem_wait_percent: float | None = None
    io_wait_percent: float | None = None
    end_time: float | None = None
    wall_seconds: float | None
    cpu_efficiency_percent: float | None
    mem_efficiency_percent: float | None
    complete: bool
    tasks: int | None = None
    busy_threads: int | None = None
    busy_threads_cpu_seconds: float | None = None
    program_copies: int | None = None
    largest_program: str | None = None
    process_peak_bytes: int | None = None
    srun_options: tuple[str, ...] | None = None


class JobRecord(UseRecord, frozen=True, kw_only=True):
    account: str | None
    partition: str | None
    name: str | None = None
    nodes: int | None = None
    time_limit_seconds: int | None = None
    mem_per_cpu_bytes: int | None = None
    cpus_per_task: int | None = None
    threads_per_core: int | None = None
    cpu_wait_percent: float | None
    mem_wait_percent: float | None
    io_wait_percent: float | None
    gpus_idle: int | None = None
    gpu_energy_joules: float | None = None
    gpu_seconds: float | None = None
    gpu_seen_seconds: float | None = None
    earlier_allocations: tuple[EarlierAllocation, ...] | None = None
    cgroup_key: str | None = None
    cgroup_offsets: Offsets | None = None


class JobSample(JobRecord, frozen=True, tag="job_sample"):
    sheddable = True


class JobStarted(JobRecord, frozen=True, kw_only=True, tag="job_started"):
    already_running: bool


class JobEnded(JobRecord, frozen=True, kw_only=True, tag="job_ended"):
    end_time: float | None
    wall_seconds: float | None
    cpu_efficiency_percent: float | None
    mem_efficiency_percent: float | None
    complete: bool
    state: str | None
    exit_code: int | None
    exit_signal: int | None
    request: Request | None = None
