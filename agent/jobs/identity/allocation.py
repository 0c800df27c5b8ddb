"""What a job or a step was given: each figure from the most trusted source that has it."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agent.cgroups.files import MEMORY_LIMITS, NO_LIMIT, Limits
from agent.jobs.identity.answers import Answer, More
from agent.records import CpusSource, MemSource, UseRecord
from agent.schedulers.reported import UNKNOWN, ReportedAllocation
from agent.schedulers.scheduler import Scheduler, Slot

_Reports = Sequence[tuple[CpusSource, ReportedAllocation | None]]  # the most trusted first


class Allocation(Struct, frozen=True, kw_only=True, gc=False):
    cpus: int | None = None
    millicpus: int | None = None
    cpuset: frozenset[int] | None = None
    cpus_source: CpusSource = "none"
    mem_bytes: int | None = None
    mem_source: MemSource = "none"
    uid: int | None = None
    gpu_ids: tuple[str, ...] | None = None
    gpu_uuids: tuple[str, ...] | None = None

    @property
    def gpu_names(self) -> tuple[str, ...] | None:
        """The surest ids of its GPUs."""
        return self.gpu_uuids or self.gpu_ids

    @property
    def mem_limit(self) -> int | None:
        """None if there is no limit, or it is not known."""
        return None if self.mem_bytes == NO_LIMIT else self.mem_bytes

    def on_cpus(self, cpuset: frozenset[int]) -> "Allocation":
        """With just these CPUs."""
        return replace(self, cpus=len(cpuset), millicpus=1000 * len(cpuset), cpuset=cpuset or None)

    @property
    def needs_controller(self) -> bool:
        """Whether the controller's figures for the step would be used."""
        return not {self.cpus_source, self.mem_source} <= {"declared", "step", "job"}


class AllocationSources(Struct, frozen=True, kw_only=True, gc=False):
    """What each source says of a job or a step. An allocation follows from these alone."""

    limits: Limits = Limits()
    declared: ReportedAllocation | None = None  # the figures outlast a withdrawal
    controller: Answer[ReportedAllocation] = Answer()
    # Of a job:
    path_uid: int | None = None
    task_uid: int | None = None  # 0 can still change: root's prologue may come before the user's
    slot: Slot = Slot()

    @property
    def uid(self) -> int | None:
        return self.task_uid if self.path_uid is None else self.path_uid

    def first_reported(self, fact: str, remembered: UseRecord | None) -> Any:
        """A reported field, by the controller, a declaration or the agent's previous run."""
        reports = self.controller.value, self.declared, remembered
        return next(filter(None, (getattr(each, fact, None) for each in reports)), None)


def whole_cpus(millicpus: int) -> int:
    return -(-millicpus // 1000)


def is_constrained(limits: Limits) -> bool:
    """Whether a cgroup holds both its CPUs and its memory."""
    enforced = _enforced(limits)
    return enforced.cpus is not None and enforced.mem_bytes is not None


def of_job(scheduler: Scheduler, job: AllocationSources, uid: int | None) -> Allocation:
    """`uid` counts unless the controller or a declaration names the owner."""
    reports: _Reports = (
        ("job", _enforced(job.limits)),
        ("controller", job.controller.value),
        ("declared_job", job.declared),
        ("job", _cpus_from_weight(scheduler, job.limits, job.slot)),
    )
    return _or_unlimited(_choose(reports, uid), job, job.limits)


def of_step(
    scheduler: Scheduler, job: AllocationSources, step: AllocationSources, *, shares_cgroup: bool
) -> Allocation:
    own, jobs = _enforced(step.limits), _enforced(job.limits)
    # The job's limit is the step's only if the step is known to have none.
    if "cpuset" in step.limits.unreadable:
        jobs = replace(jobs, cpus=None, cpuset=None)
    if MEMORY_LIMITS.keys() & step.limits.unreadable:
        jobs = replace(jobs, mem_bytes=None)
    own_source: CpusSource = "job" if shares_cgroup else "step"
    reports: _Reports = (
        ("declared", step.declared),
        (own_source, own),
        ("job", jobs),
        ("controller", step.controller.value),
        ("controller", job.controller.value),
        ("declared_job", job.declared),
        (own_source, _cpus_from_weight(scheduler, step.limits, job.slot)),
        ("job", _cpus_from_weight(scheduler, job.limits, job.slot)),
    )
    return _or_unlimited(_choose(reports, job.uid), job, step.limits, job.limits)


def _or_unlimited(allocation: Allocation, job: AllocationSources, *cgroups: Limits) -> Allocation:
    has_no_figure = allocation.mem_bytes is None and job.controller.more is More.NO
    if has_no_figure and _has_no_memory_limit(*cgroups):
        return replace(allocation, mem_bytes=NO_LIMIT, mem_source="unlimited")
    return allocation


def _enforced(limits: Limits) -> ReportedAllocation:
    memory = (each for each in (limits.hard_memory, limits.soft_memory) if each is not None)
    lowest = min(memory, default=NO_LIMIT)
    return ReportedAllocation(
        cpus=len(limits.cpuset) if limits.cpuset else None,
        cpuset=limits.cpuset or None,
        mem_bytes=None if lowest == NO_LIMIT else lowest,
    )


def _cpus_from_weight(
    scheduler: Scheduler, limits: Limits, slot: Slot
) -> ReportedAllocation | None:
    """A weight or a quota says less than a cpuset, or a declaration, of what was asked for."""
    millicpus = None if "cpuset" in limits.unreadable else scheduler.millicpus(limits, slot)
    return (
        None
        if millicpus is None
        else ReportedAllocation(cpus=whole_cpus(millicpus), millicpus=millicpus)
    )


def _has_no_memory_limit(*cgroups: Limits) -> bool:
    is_in_doubt = any(MEMORY_LIMITS.keys() & limits.unreadable for limits in cgroups)
    return not is_in_doubt and any(limits.hard_memory == NO_LIMIT for limits in cgroups)


def _choose(reports: _Reports, seen_uid: int | None) -> Allocation:
    known = [(source, report) for source, report in reports if report]
    nobody: tuple[CpusSource, ReportedAllocation] = ("none", UNKNOWN)
    cpus_source, cpus = next((each for each in known if each[1].cpus), nobody)
    mem_source, memory = next((each for each in known if each[1].mem_bytes is not None), nobody)
    ids = next((each.gpu_ids for _, each in known if each.gpu_ids is not None), None)
    uuids = (each.gpu_uuids for _, each in known if each.gpu_uuids and each.gpu_ids == ids)
    return Allocation(
        cpus=cpus.cpus,
        millicpus=cpus.millicpus or (cpus.cpus and 1000 * cpus.cpus),
        cpuset=cpus.cpuset,
        cpus_source=cpus_source,
        mem_bytes=memory.mem_bytes,
        mem_source=mem_source,
        uid=next((each.uid for _, each in known if each.uid is not None), seen_uid),
        gpu_ids=ids,
        gpu_uuids=next(uuids, None),
    )
