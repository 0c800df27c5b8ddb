"""A step's records, as pure functions of what has been read of it."""

from typing import Any

from agent.cgroups.files import MemoryKinds, Usage
from agent.jobs import allocation
from agent.jobs.allocation import Allocation
from agent.jobs.capacity import Capacity
from agent.jobs.model import Step
from agent.jobs.readings import Readings
from agent.records import StepEnded, StepSample, StepStarted
from agent.schedulers.grant import UNKNOWN


def sample(step: Step, node: Capacity) -> StepSample:
    return StepSample(**_fields(step, step.readings.latest, node))


def started(step: Step, node: Capacity) -> StepStarted:
    fields = _fields(step, step.readings.known, node)
    return StepStarted(**fields, already_running=step.life.already_running)


def ended(step: Step, node: Capacity) -> StepEnded:
    fields = _fields(step, step.readings.known, node)
    first_in, last_out, cpu = step.life.first_in, step.life.last_out, step.readings.cpu
    wall = cpu_efficiency = None
    if first_in is not None and last_out is not None:
        wall = last_out - first_in
        # If the final reading was missed, the CPU time covers only part of the step. Less than
        # half says too little about the whole.
        if cpu and (span := min(wall, cpu.at - first_in)) >= wall / 2:
            cpus = _usable_cpus(step, allocation.of_step(step), node)
            cpu_efficiency = _percent(cpu.seconds, span * (cpus or 0))
    return StepEnded(
        **fields,
        wall_seconds=None if wall is None else round(wall, 3),
        cpu_efficiency_percent=cpu_efficiency,
        mem_efficiency_percent=_percent(fields["mem_peak_bytes"], fields["mem_allocated_bytes"]),
        complete=step.life.complete,
    )


def _fields(step: Step, usage: Usage, node: Capacity) -> dict[str, Any]:
    given = allocation.of_step(step)
    cpu_percent, cpu_clamped = node.cpu_share(given.cpus)
    mem_percent, mem_clamped = node.mem_share(given.mem_bytes)
    kinds = usage.mem_kinds or MemoryKinds()
    peak = step.readings.highest_mem_used if usage.mem_peak is None else usage.mem_peak
    return {
        "scheduler": step.job.scheduler.name,
        "job": step.job.id,
        "step": step.id,
        "step_key": step.key,
        "array_id": (step.job.controller.value or UNKNOWN).array_id,
        "uid": None if given.uid is None else str(given.uid),
        "user": step.user,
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
        "cpu_seconds": usage.cpu_seconds,
        "cpu_used_percent": _cpu_used(step.readings, _usable_cpus(step, given, node)),
        "cpu_pressure_percent": usage.cpu_pressure,
        "mem_used_bytes": usage.mem_used,
        "mem_anon_bytes": kinds.anon,
        "mem_shared_bytes": kinds.shared,
        "mem_cache_bytes": kinds.cache,
        "mem_peak_bytes": peak,
        "mem_peak_sampled": None if peak is None else usage.mem_peak is None,
        "mem_pressure_percent": usage.mem_pressure,
        "oom_kills": usage.oom_kills,
    }


def _usable_cpus(step: Step, given: Allocation, node: Capacity) -> int | None:
    """The CPUs that use is measured against: the effective ones, or fewer if it was given fewer."""
    effective = step.limits.effective_cpus
    if not effective and node.online:
        effective = node.online & given.cpuset if given.cpuset else node.online
    return min(filter(None, (len(effective or ()), given.cpus)), default=None)


def _cpu_used(readings: Readings, cpus: int | None) -> float | None:
    before, after = readings.cpu_at_tick, readings.cpu
    if not (before and after and cpus) or after.seconds < before.seconds:
        return None
    return _percent(after.seconds - before.seconds, (after.at - before.at) * cpus)


def _percent(part: float | None, whole: float | None) -> float | None:
    return round(100 * part / whole, 1) if part is not None and whole else None
