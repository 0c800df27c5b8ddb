"""The records of a job's part on this node and of each of its steps, from start to end."""

from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

from agent.records.base import Amount, Audience, Record, SignedAmount
from agent.records.gpus import GpuUse
from agent.records.io import NodeIo
from agent.records.processes import NodeConditions, OomVictim, Program, ThreadUse

CpusSource = Literal["declared", "step", "job", "controller", "declared_job", "none"]
MemSource = Literal[CpusSource, "unlimited"]
ProcessDetail = Literal["full", "sampled", "hidden"]
EnergyBasis = Literal["measured", "apportioned"]

# The schema names this release's values. A record takes any, since a newer node may have more.
_CpusSource = Annotated[str, Meta(extra_json_schema={"enum": list(get_args(CpusSource))})]
_MemSource = Annotated[str, Meta(extra_json_schema={"enum": list(get_args(MemSource))})]
_Detail = Annotated[str, Meta(extra_json_schema={"enum": list(get_args(ProcessDetail))})]
_Basis = Annotated[str, Meta(extra_json_schema={"enum": list(get_args(EnergyBasis))})]


class Request(Struct, frozen=True, kw_only=True, gc=False):
    """The details of what a job asked Slurm for, by which advice is put in the same terms."""

    cpus: int | None = None  # its CPUs on all its nodes, as Slurm counts them
    tasks: int | None = None  # its tasks on all its nodes
    tasks_per_node: int | None = None  # its `--ntasks-per-node`
    min_nodes: int | None = None  # the least of its `--nodes`; null before Slurm 23.02
    exclusive: bool | None = None  # whether it had its nodes to itself
    mem_per_node_bytes: int | None = None  # its `--mem`
    mem_per_gpu_bytes: int | None = None  # its `--mem-per-gpu`
    mem_is_default: bool | None = None  # whether its memory is the default in `slurm.conf`
    cpus_per_gpu: int | None = None  # its `--cpus-per-gpu`
    gpu_option: str | None = None  # its `--gpus`, if any, up to the count: `--gpus=a100:`
    min_time_seconds: int | None = None  # its `--time-min`
    max_time_seconds: int | None = None  # its partition's `MaxTime`
    restarts: int | None = None  # how often it had been requeued before this run
    # the size of its array; only the last task is told, and only within `MinJobAge`
    array_tasks: int | None = None


class EarlierAllocation(Struct, frozen=True, kw_only=True, gc=False):
    """What a job held for some part of its life, before that changed."""

    seconds: Amount  # for how long it held this
    cpus: Amount | None = None  # its CPUs then
    mem_bytes: Amount | None = None  # its memory then
    gpus: Amount | None = None  # its GPUs then


class Offsets(Struct, frozen=True, kw_only=True, gc=False):
    """What is added to a cgroup's counters to give those of a run that began before or after it."""

    cpu_seconds: SignedAmount = 0  # added to the CPU time
    cpu_wait_seconds: SignedAmount = 0  # added to the wait for a CPU
    mem_wait_seconds: SignedAmount = 0  # added to the wait for memory
    io_wait_seconds: SignedAmount = 0  # added to the wait on I/O
    oom_kills: int = 0  # added to the OOM kills
    io_read_bytes: int = 0  # added to the bytes read
    io_write_bytes: int = 0  # added to the bytes written
    mem_peak_bytes: int | None = None  # the peak of the earlier cgroups
    unseen_seconds: Amount = 0  # the time in which tasks may have run that no counter has
    last_task_seconds: Amount = 0  # the run's age when its last cgroup had a task


class _Named(Record, frozen=True):
    scheduler: str  # [its scheduler](schedulers.md), or `cgroup` by a pattern, or `declared`
    job: str  # the job's id


class UseRecord(_Named, frozen=True, kw_only=True):
    """What jobs and steps have in common. Keyword-only fields come after the ids in a line."""

    audience = Audience.OWNER

    job_key: str = ""  # one run of the job on this node; only old lines of steps lack it
    cluster: str | None = None  # the config's `cluster`, or else Slurm's or LSF's name for it
    array_id: str | None  # such as `4_1` from Slurm's controller, or PBS's `7[3]`
    het_id: str | None = None  # such as `100+1`, for a component of a heterogeneous Slurm job
    pod: str | None = None  # a Kubernetes pod's `namespace/name`
    uid: str | None  # the uid of [the job's owner](steps.md#the-owner)
    user: str | None  # the owner's name
    start_time: float | None = None  # when it began
    read_time: float | None = None  # when its counters were last read; null with no start
    boot_time: float | None = None  # when the node booted, by the same clock; null with no start
    cpus: int | None  # the CPUs that it was given, rounded up
    millicpus: int | None = None  # its CPUs in thousandths; the CPU percentages come from this
    cpus_source: _CpusSource  # [where `cpus` is from](steps.md#where-the-figures-come-from)
    cpu_scaling: int | None  # [its share](steps.md#the-percentages) of the node's CPUs, in percent
    cpu_clamped: bool | None  # whether `cpu_scaling` was moved to lie within its bounds
    mem_allocated_bytes: int | None  # the memory that it was given; null if it has no limit
    mem_source: _MemSource  # where `mem_allocated_bytes` is from
    mem_scaling: int | None  # its share of the node's memory, in percent
    mem_clamped: bool | None  # whether `mem_scaling` was moved to lie within its bounds
    gpus: int | None  # how many GPUs the job was given, where a declaration or the controller says
    gpu_ids: tuple[str, ...] | None  # the ids of those GPUs
    cpu_seconds: float | None  # its CPU time so far
    cpu_used_percent: float | None  # how busy its CPUs were since the last tick; null at first
    cpu_pressure_percent: float | None  # the share of the last 10 s that a task waited for a CPU
    mem_used_bytes: int | None  # all that is charged to it: the next three, and kernel memory
    mem_anon_bytes: int | None  # heaps and stacks
    mem_shared_bytes: int | None  # shared memory and tmpfs
    mem_cache_bytes: int | None  # cached files, needed or not
    mem_swap_bytes: int | None = None  # its memory in swap
    mem_huge_bytes: int | None = None  # its memory in huge pages
    mem_peak_bytes: int | None  # the most that `mem_used_bytes` has been
    mem_peak_sampled: bool | None  # whether that is only the highest reading, on an old kernel
    mem_needed_bytes: int | None = None  # its [needed memory](jobs.md#needed-memory)
    mem_needed_peak_bytes: int | None = None  # the highest reading of needed memory
    # the most that it can have needed between two readings, going by its page faults and by the
    # cache that it wrote or may have reread; null on cgroup v1
    mem_needed_bound_bytes: int | None = None
    # the most that it can have used of cached files that were charged to another cgroup
    mem_uncharged_bytes: int | None = None
    mem_anon_peak_bytes: int | None = None  # the highest reading of anonymous plus shared memory
    mem_swap_peak_bytes: int | None = None  # the highest reading of swap
    mem_huge_peak_bytes: int | None = None  # the highest reading of huge pages
    mem_pressure_percent: float | None  # the share of the last 10 s that a task waited for memory
    oom_kills: int | None  # its processes that were killed for lack of memory
    suspended: bool | None = None  # whether the scheduler has suspended it
    suspended_seconds: float | None = None  # for how long it has been suspended in all
    io_read_bytes: int | None = None  # [read from local disks](energy-and-io.md#a-jobs-own-io)
    io_write_bytes: int | None = None  # written to local disks
    gpu_busy_percent: float | None = None  # the mean of its GPUs' `busy_percent`
    gpu_sm_percent: float | None = None  # the mean of its GPUs' `sm_percent`
    gpu_mem_used_bytes: int | None = None  # what its processes hold on all its GPUs
    gpu_mem_peak_bytes: int | None = None  # the highest reading of that
    gpu_use: tuple[GpuUse, ...] | None = None  # an entry for each GPU; null if none is known


class StepRecord(UseRecord, frozen=True):
    step: str | None  # the step's id; null where the scheduler has no steps
    step_key: str  # one run of the step on this node


# One a tick for each step.
class StepSample(StepRecord, frozen=True, tag="step_sample"):
    sheddable = True


# A step has started, or was found running.
class StepStarted(StepRecord, frozen=True, kw_only=True, tag="step_started"):
    already_running: bool  # whether it began before the agent, or before its pattern was added


# A step has ended. Each figure is as it was last read.
class StepEnded(StepRecord, frozen=True, kw_only=True, tag="step_ended"):
    cpu_wait_percent: float | None = None  # the share of its life that a task waited for a CPU
    mem_wait_percent: float | None = None  # the share of its life that a task waited for memory
    io_wait_percent: float | None = None  # the share of its life that a task waited on I/O
    end_time: float | None = None  # when its last task left, if that was seen
    wall_seconds: float | None  # the time from `start_time` to `end_time`
    # its CPU time, as a percentage of its CPUs times the wall time, less any suspension
    cpu_efficiency_percent: float | None
    mem_efficiency_percent: float | None  # its peak of needed memory, against what it was given
    # whether [the counters are final](steps.md#final-counters). If not, they are lower bounds, or
    # null if it had done nothing when they were read.
    complete: bool
    tasks: int | None = None  # its tasks on this node, where each has a cgroup
    busy_threads: int | None = None  # how many threads of a task did its work, by the censuses
    busy_threads_cpu_seconds: float | None = None  # the CPU time of those threads in all its tasks
    program_copies: int | None = None  # the most processes of one name in a census
    largest_program: str | None = None  # the name of the process with the highest peak
    process_peak_bytes: int | None = None  # that process's peak memory
    # which of `--cpus-per-task`, `--mem`, `--mem-per-cpu` and `--gpus`, or options to the same
    # effect, an `srun` of the script had when the step began; only on the batch host
    srun_options: tuple[str, ...] | None = None


class JobRecord(UseRecord, frozen=True, kw_only=True):
    account: str | None  # its account
    partition: str | None  # its partition or queue
    name: str | None = None  # its name, which is its owner's text
    nodes: int | None = None  # how many nodes it has
    time_limit_seconds: int | None = None  # its time limit; null for none, or Slurm's 365 days
    mem_per_cpu_bytes: int | None = None  # its `--mem-per-cpu`, if its memory goes by the CPU
    cpus_per_task: int | None = None  # its `--cpus-per-task`
    threads_per_core: int | None = None  # the threads to a core on this node
    cpu_wait_percent: float | None  # the share of its life so far that a task waited for a CPU
    mem_wait_percent: float | None  # the share of its life so far that a task waited for memory
    io_wait_percent: float | None  # the share of its life so far that a task waited on I/O
    gpus_idle: int | None = None  # how many of its GPUs were idle
    gpu_energy_joules: float | None = None  # its GPUs' energy
    gpu_seconds: float | None = None  # the time that its GPUs were busy for it so far, summed
    gpu_seen_seconds: float | None = None  # for how long that was measured, as a mean of its GPUs
    energy_joules: float | None = None  # [its energy](energy-and-io.md#a-jobs-energy), with GPUs
    energy_basis: _Basis | None = None  # whether it has had the node alone, or gets a share
    energy_source: str | None = None  # the node's `power_source` when it was last read
    energy_seen_seconds: float | None = None  # the time that `energy_joules` covers
    carbon_grams: float | None = None  # that energy in CO2e, if the site gives its factor
    # for how long it has [done no work](jobs.md#idleness), up to this record; 0 while it works
    idle_seconds: float | None = None
    program: str | None = None  # the name of its main program, which is the first of `programs`
    # [those](jobs.md#programs-and-threads) with most CPU time or memory, at most eight, and then
    # the remainder; their CPU times add up to the job's
    programs: tuple[Program, ...] | None = None
    # the ways in which its threads worked, at most four, the longest first
    thread_use: tuple[ThreadUse, ...] | None = None
    # the first four [victims of the OOM killer](jobs.md#oom-victims); null if none is known
    oom_victims: tuple[OomVictim, ...] | None = None
    interactive: bool | None = None  # whether it has a terminal, or a server such as Jupyter
    # [how much was read](jobs.md#the-budget) of its processes
    process_detail: _Detail | None = None
    # [what the node did to it](jobs.md#the-node-around-it); null until its second tick
    node_conditions: NodeConditions | None = None
    # [the whole node's I/O](energy-and-io.md#the-nodes-io) in its life, other jobs' too
    node_io: NodeIo | None = None
    # null unless [what it held](jobs.md#what-it-held) has changed; then each earlier allocation in
    # turn. Beyond 16, the shortest are merged into their mean.
    earlier_allocations: tuple[EarlierAllocation, ...] | None = None
    cgroup_key: str | None = None  # tells a restarted agent which cgroup was read; usually null
    cgroup_offsets: Offsets | None = None  # for a restarted agent: what the run's other cgroups add


# One a tick for each job.
class JobSample(JobRecord, frozen=True, tag="job_sample"):
    sheddable = True


# A job has started on this node, or was found running.
class JobStarted(JobRecord, frozen=True, kw_only=True, tag="job_started"):
    already_running: bool  # whether it began before the agent, or before its pattern was added


# A job has ended on this node. Each figure is as it was last read.
class JobEnded(JobRecord, frozen=True, kw_only=True, tag="job_ended"):
    end_time: float | None  # when it [stopped holding the node](jobs.md#what-it-held), if seen
    wall_seconds: float | None  # the time from `start_time` to `end_time`
    cpu_efficiency_percent: float | None  # as in `step_ended`
    mem_efficiency_percent: float | None  # as in `step_ended`
    complete: bool  # as in `step_ended`
    state: str | None  # [how it ended](jobs.md#what-it-asked-for-and-how-it-ended)
    exit_code: int | None  # its exit code, unless a signal ended it
    exit_signal: int | None  # the signal that ended it
    request: Request | None = None  # the rest of its request, if this node asked Slurm's controller


# [A grave finding](findings.md#alerts) has begun to hold for a running job on this node.
class JobFinding(_Named, frozen=True, kw_only=True, tag="job_finding"):
    audience = Audience.OWNER

    job_key: str  # as in the job's other lines
    cluster: str | None  # the job's cluster
    array_id: str | None  # its id in its array
    uid: str | None  # its owner's uid
    user: str | None  # its owner's name
    nodes: int | None  # how many nodes it has
    cpus: int | None  # its CPUs on this node
    gpus: int | None  # its GPUs on this node
    program: str | None  # its main program
    rule: str  # the finding's rule
    severity: Literal["error", "warning"]  # the finding's severity, and the line's level
    text: str  # the finding, in words
    evidence: dict[str, Any]  # the figures that it rests on

    @property
    def level(self) -> str:  # type: ignore[override]
        return self.severity
