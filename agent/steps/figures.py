"""From what was read of steps to the figures in records. Nothing here touches the node."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from agent.formats.units import KIB, MIB
from agent.records import StepEnded, StepSample, StepStarted
from agent.scaling import Bounds, cpu_scaling, mem_scaling
from agent.steps.cgroup import Usage
from agent.steps.grants import NO_LIMIT, Allocation
from agent.steps.model import Step


class Capacity(NamedTuple):
    """What the percentages are of."""

    online: frozenset[int] | None = None
    mem_total_kb: int | None = None
    bounds: Bounds = Bounds()

    def cpu_share(self, cpus: int | None) -> tuple[int, bool] | tuple[None, None]:
        if not self.online or not cpus:
            return None, None
        return cpu_scaling(len(self.online), cpus=cpus, bounds=self.bounds)

    def mem_share(self, mem_bytes: int | None) -> tuple[int, bool] | tuple[None, None]:
        if not self.mem_total_kb or mem_bytes is None:
            return None, None
        # The rule takes whole MiB, and a limit below one is still a limit.
        mebibytes = 0 if mem_bytes == NO_LIMIT else max(1, mem_bytes // MIB)
        return mem_scaling(self.mem_total_kb, mebibytes, bounds=self.bounds)


class Totals(NamedTuple):
    jobs: int | None = None
    cpus_allocated: int | None = None
    cpus_free: int | None = None
    mem_allocated_bytes: int | None = None
    mem_free_bytes: int | None = None
    gpus_allocated: int | None = None
    gpus_free: int | None = None


class Sample(Struct):
    """A step's latest record, and what its allocation's fields were worked out from."""

    record: StepSample
    basis: object
    usable_cpus: int | None


def sample(step: Step, node: Capacity, user: str | None, last: Sample | None = None) -> Sample:
    """Most ticks change only the step's use, and so the rest is taken over from `last`."""
    given = step.allocation()
    basis = (
        given,
        node,
        user,
        step.job.id,
        step.job.uid,
        step.job.controller,
        step.cgroup and step.cgroup.limits,
    )
    if last is None or last.basis != basis:
        record = StepSample(**_fields(step, step.usage, node, user))
        return Sample(record, basis, _usable_cpus(step, given, node))
    last.record = replace(last.record, **_use(step, step.usage, last.usable_cpus))
    return last


def started(step: Step, node: Capacity, user: str | None) -> StepStarted:
    fields = _fields(step, step.known, node, user)
    return StepStarted(**fields, already_running=step.life.already_running)


def ended(step: Step, node: Capacity, user: str | None) -> StepEnded:
    fields = _fields(step, step.known, node, user)
    first_in, last_out = step.life.first_in, step.life.last_out
    wall = cpu_efficiency = None
    if first_in is not None and last_out is not None:
        wall = last_out - first_in
        # After a missed final read, the CPU time is of a shorter span: half, or it says too little.
        if step.cpu_read and (span := min(wall, step.cpu_read.at - first_in)) >= wall / 2:
            cpus = _usable_cpus(step, step.allocation(), node)
            cpu_efficiency = _percent(step.cpu_read.seconds, span * (cpus or 0))
    return StepEnded(
        **fields,
        wall_seconds=None if wall is None else round(wall, 3),
        cpu_efficiency_percent=cpu_efficiency,
        mem_efficiency_percent=_percent(fields["mem_peak_bytes"], fields["mem_allocated_bytes"]),
        complete=step.life.complete,
    )


def totals(jobs: Sequence[Allocation], node: Capacity, gpus: int | None) -> Totals:
    """What `jobs` hold together and what is left. One unknown figure makes its total unknown."""
    cpus = _sum(job.cpus for job in jobs)
    cpus_free = None
    if cpus is not None and node.online:
        unpinned = node.online.difference(*(job.cpuset for job in jobs if job.cpuset))
        cpus_free = _left(len(unpinned), sum(job.cpus or 0 for job in jobs if not job.cpuset))
    memory = _sum(job.mem_limit for job in jobs)
    gpus_held = None
    if all(job.gpu_ids is not None for job in jobs):
        gpus_held = len({gpu for job in jobs for gpu in job.gpu_ids or ()})
    return Totals(
        jobs=len(jobs),
        cpus_allocated=cpus,
        cpus_free=cpus_free,
        mem_allocated_bytes=memory,
        mem_free_bytes=_left(node.mem_total_kb and node.mem_total_kb * KIB, memory),
        gpus_allocated=gpus_held,
        gpus_free=_left(gpus, gpus_held),
    )


def _fields(step: Step, usage: Usage, node: Capacity, user: str | None) -> dict[str, Any]:
    given = step.allocation()
    uid = step.owner()
    cpu_percent, cpu_clamped = node.cpu_share(given.cpus)
    mem_percent, mem_clamped = node.mem_share(given.mem_bytes)
    return {
        "scheduler": step.job.scheduler,
        "job": step.job.id,
        "step": step.id,
        "step_key": step.key,
        "array_id": step.job.controller.array_id,
        "uid": None if uid is None else str(uid),
        "user": user,
        "cpus": given.cpus,
        "cpus_source": given.cpus_source,
        "cpu_scaling": cpu_percent,
        "cpu_clamped": cpu_clamped,
        "mem_allocated_bytes": given.mem_limit,
        "mem_source": given.mem_source,
        "mem_scaling": mem_percent,
        "mem_clamped": mem_clamped,
        "gpus": None if given.gpu_ids is None else len(given.gpu_ids),
        "gpu_ids": given.gpu_ids,
    } | _use(step, usage, _usable_cpus(step, given, node))


def _use(step: Step, usage: Usage, cpus: int | None) -> dict[str, Any]:
    peak = step.most_used if usage.mem_peak is None else usage.mem_peak
    return {
        "cpu_seconds": usage.cpu_seconds,
        "cpu_used_percent": _cpu_used(step, cpus),
        "cpu_pressure_percent": usage.cpu_pressure,
        "mem_used_bytes": usage.mem_used,
        "mem_anon_bytes": usage.mem_anon,
        "mem_shared_bytes": usage.mem_shared,
        "mem_cache_bytes": usage.mem_cache,
        "mem_peak_bytes": peak,
        "mem_peak_sampled": None if peak is None else usage.mem_peak is None,
        "mem_pressure_percent": usage.mem_pressure,
        "oom_kills": usage.oom_kills,
    }


def _usable_cpus(step: Step, given: Allocation, node: Capacity) -> int | None:
    """The CPUs that use is measured against: the effective ones, or fewer if it was given fewer."""
    effective = step.cgroup.limits.effective_cpus if step.cgroup else None
    if not effective and node.online:
        effective = len(node.online & given.cpuset if given.cpuset else node.online)
    return min(filter(None, (effective, given.cpus)), default=None)


def _cpu_used(step: Step, cpus: int | None) -> float | None:
    before, after = step.cpu_sampled, step.cpu_read
    if not (before and after and cpus) or after.seconds < before.seconds:
        return None
    return _percent(after.seconds - before.seconds, (after.at - before.at) * cpus)


def _percent(part: float | None, whole: float | None) -> float | None:
    return round(100 * part / whole, 1) if part is not None and whole else None


def _sum(figures: Iterable[int | None]) -> int | None:
    total = 0
    for figure in figures:
        if figure is None:
            return None
        total += figure
    return total


def _left(total: int | None, taken: int | None) -> int | None:
    return None if total is None or taken is None else max(0, total - taken)
