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


class Facts(Struct, frozen=True, gc=False):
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
    facts: Facts
    blank: JobSample | StepSample  # a sample whose counters are all null
    usable_cpus: float | None  # what its use of CPUs is measured against


def facts_of(unit: Job | Step, node: Capacity, epoch: float, boot_time: float) -> Facts:
    job, step = (unit.job, (unit.id, unit.key)) if isinstance(unit, Step) else (unit, None)
    return Facts(
        node,
        boot_time,
        job.scheduler,
        job.id,
        job.key,
        job.identity,
        job.reported,
        job.origin.remembered,
        step,
        unit.identity.user,
        times.start_time(unit, epoch),
        unit.allocation,
        unit.reported.limits.effective_cpus,
        unit.cgroup is not None,
    )


def describe(facts: Facts) -> Description:
    kind = StepSample if facts.step else JobSample
    fields: dict[str, Any] = dict.fromkeys(kind.__struct_fields__) | _common_fields(facts)
    if facts.step:
        fields["step"], fields["step_key"] = facts.step
    else:
        fields |= {name: _reported(facts, name) for name in REQUESTED}
        fields["threads_per_core"] = facts.node.threads_per_core
        last = facts.job_remembered
        if not facts.has_cgroup and last and last.scheduler != facts.scheduler.name:
            fields |= {name: getattr(last, name) for name in _OF_CGROUP}  # it had one before
    return Description(facts, kind(**fields), _usable_cpus(facts))


def _common_fields(facts: Facts) -> dict[str, Any]:
    given = facts.allocation
    cpu_percent, cpu_clamped = facts.node.cpu_share(given.millicpus)
    mem_percent, mem_clamped = facts.node.mem_share(given.mem_bytes)
    return {
        "scheduler": facts.scheduler.name,
        "job": facts.job,
        "job_key": facts.job_key,
        "cluster": _cluster(facts),
        "array_id": _reported(facts, "array_id") or facts.scheduler.array_id(facts.job),
        "het_id": _reported(facts, "het_id"),
        "pod": facts.job_identity.pod,
        "uid": None if given.uid is None else str(given.uid),
        "user": facts.user,
        "start_time": facts.start_time,
        "boot_time": facts.start_time and facts.boot_time,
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


def _reported(facts: Facts, name: str) -> Any:
    return facts.job_sources.first_reported(name, facts.job_remembered)


def _cluster(facts: Facts) -> str | None:
    """The name of the job's cluster. A job that is only declared is of the node's scheduler."""
    known = facts.node.scheduler_clusters
    of_scheduler = known.get(facts.scheduler.name)
    if facts.scheduler is declared.SCHEDULER:
        of_scheduler = next(iter(known.values()), None)
    remembered = facts.job_remembered.cluster if facts.job_remembered else None
    return facts.node.cluster or facts.job_identity.cluster or of_scheduler or remembered


def _usable_cpus(facts: Facts) -> float | None:
    """The effective CPUs, or fewer if it was given fewer."""
    effective, online, given = facts.effective_cpus, facts.node.online, facts.allocation
    if not effective and online:
        effective = online & given.cpuset if given.cpuset else online
    return min(filter(None, (len(effective or ()), (given.millicpus or 0) / 1000)), default=None)
