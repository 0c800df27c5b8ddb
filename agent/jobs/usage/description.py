"""The part of a job's or a step's record that seldom changes: its ids, its owner and its share."""

from typing import Any

from msgspec import Struct

from agent.jobs.capacity import Capacity
from agent.jobs.identity.allocation import Allocation, AllocationSources
from agent.jobs.identity.answers import Identity
from agent.jobs.job import Job, Step
from agent.jobs.usage import times
from agent.records import JobSample, StepSample, UseRecord
from agent.schedulers import declared
from agent.schedulers.scheduler import Scheduler

REQUESTED = (
    *("account", "partition", "name", "nodes"),
    *("time_limit_seconds", "mem_per_cpu_bytes", "cpus_per_task"),
)
_OF_CGROUP = (
    *("scheduler", "cpus", "millicpus", "cpus_source", "cpu_scaling", "cpu_clamped"),
    *("mem_allocated_bytes", "mem_source", "mem_scaling", "mem_clamped"),
)


class DescriptionInputs(Struct, frozen=True, gc=False):
    """All that a description is made of."""

    node: Capacity
    boot_time: float
    scheduler: Scheduler
    job: str
    job_key: str
    job_identity: Identity
    job_sources: AllocationSources
    job_remembered: UseRecord | None
    step: tuple[str | None, str] | None  # its id and its key
    user: str | None
    start_time: float | None
    allocation: Allocation
    effective_cpus: frozenset[int] | None
    has_cgroup: bool


class Description(Struct, frozen=True, gc=False):
    inputs: DescriptionInputs
    blank: JobSample | StepSample  # a sample whose counters are all null
    usable_cpus: float | None  # what its use of CPUs is measured against


def inputs_of(
    tracked: Job | Step, node: Capacity, epoch: float, boot_time: float
) -> DescriptionInputs:
    job, step = (
        (tracked.job, (tracked.id, tracked.key)) if isinstance(tracked, Step) else (tracked, None)
    )
    return DescriptionInputs(
        node,
        boot_time,
        job.scheduler,
        job.id,
        job.key,
        job.identity,
        job.reported,
        job.origin.remembered,
        step,
        tracked.identity.user,
        times.start_time(tracked, epoch),
        tracked.allocation,
        tracked.reported.limits.effective_cpus,
        tracked.cgroup is not None,
    )


def describe(inputs: DescriptionInputs) -> Description:
    kind = StepSample if inputs.step else JobSample
    fields: dict[str, Any] = dict.fromkeys(kind.__struct_fields__) | _common_fields(inputs)
    if inputs.step:
        fields["step"], fields["step_key"] = inputs.step
    else:
        fields |= {name: _reported(inputs, name) for name in REQUESTED}
        fields["threads_per_core"] = inputs.node.threads_per_core
        last = inputs.job_remembered
        if not inputs.has_cgroup and last and last.scheduler != inputs.scheduler.name:
            fields |= {name: getattr(last, name) for name in _OF_CGROUP}  # it had one before
    return Description(inputs, kind(**fields), _usable_cpus(inputs))


def _common_fields(inputs: DescriptionInputs) -> dict[str, Any]:
    given = inputs.allocation
    cpu_percent, cpu_clamped = inputs.node.cpu_share(given.millicpus)
    mem_percent, mem_clamped = inputs.node.mem_share(given.mem_bytes)
    return {
        "scheduler": inputs.scheduler.name,
        "job": inputs.job,
        "job_key": inputs.job_key,
        "cluster": _cluster(inputs),
        "array_id": _reported(inputs, "array_id") or inputs.scheduler.array_id(inputs.job),
        "het_id": _reported(inputs, "het_id"),
        "pod": inputs.job_identity.pod,
        "uid": None if given.uid is None else str(given.uid),
        "user": inputs.user,
        "start_time": inputs.start_time,
        "boot_time": inputs.start_time and inputs.boot_time,
        "cpus": given.cpus,
        "millicpus": given.millicpus,
        "cpus_source": given.cpus_source,
        "cpu_scaling": cpu_percent,
        "cpu_clamped": cpu_clamped,
        "mem_allocated_bytes": given.mem_limit,
        "mem_source": given.mem_source,
        "mem_scaling": mem_percent,
        "mem_clamped": mem_clamped,
        "gpus": None if given.gpu_ids is None else len(given.gpu_ids),
        "gpu_ids": given.gpu_ids,
    }


def _reported(inputs: DescriptionInputs, name: str) -> Any:
    return inputs.job_sources.first_reported(name, inputs.job_remembered)


def _cluster(inputs: DescriptionInputs) -> str | None:
    """The name of the job's cluster. A job that is only declared is of the node's scheduler."""
    known = inputs.node.scheduler_clusters
    of_scheduler = known.get(inputs.scheduler.name)
    if inputs.scheduler is declared.SCHEDULER:
        of_scheduler = next(iter(known.values()), None)
    remembered = inputs.job_remembered.cluster if inputs.job_remembered else None
    return inputs.node.cluster or inputs.job_identity.cluster or of_scheduler or remembered


def _usable_cpus(inputs: DescriptionInputs) -> float | None:
    """The effective CPUs, or fewer if it was given fewer."""
    effective, online, given = inputs.effective_cpus, inputs.node.online, inputs.allocation
    if not effective and online:
        effective = online & given.cpuset if given.cpuset else online
    return min(filter(None, (len(effective or ()), (given.millicpus or 0) / 1000)), default=None)
