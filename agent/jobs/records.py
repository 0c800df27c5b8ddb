"""The records of a job or a step, as pure functions of what has been read of it."""

from typing import Any

from agent.cgroups.files import Pressure, Usage
from agent.cgroups.memory_stat import MemoryKinds
from agent.jobs import offsets, resizes, times
from agent.jobs.allocation import Allocation
from agent.jobs.capacity import Capacity
from agent.jobs.gpus import fields as gpu_fields
from agent.jobs.model import Job, Step, job_of
from agent.jobs.readings import Readings
from agent.records import JobEnded, JobSample, JobStarted, StepEnded, StepSample, StepStarted
from agent.runs.allocations import held_for
from agent.runs.efficiency import cpu_efficiency, mem_efficiency, percent, seconds_between
from agent.runs.gpu_fields import if_mostly_seen
from agent.schedulers import declared
from agent.schedulers.grant import Outcome

_TOLD = (
    *("account", "partition", "name", "nodes"),
    *("time_limit_seconds", "mem_per_cpu_bytes", "cpus_per_task"),
)
_OF_CGROUP = (
    *("scheduler", "cpus", "millicpus", "cpus_source", "cpu_scaling", "cpu_clamped"),
    *("mem_allocated_bytes", "mem_source", "mem_scaling", "mem_clamped"),
)

# `epoch` is the time of day at which the tracker's clock read 0.


def step_sample(step: Step, node: Capacity, epoch: float) -> StepSample:
    return StepSample(**_fields(step, step.readings.latest, node, epoch))


def job_sample(job: Job, node: Capacity, epoch: float) -> JobSample:
    readings = job.measured.readings
    usage = readings.latest if job.has_directory else readings.known
    return JobSample(**_fields(job, usage, node, epoch))


def started(unit: Job | Step, node: Capacity, epoch: float) -> JobStarted | StepStarted:
    fields = _fields(unit, unit.measured.readings.known, node, epoch)
    kind = JobStarted if isinstance(unit, Job) else StepStarted
    return kind(**fields, already_running=unit.measured.life.already_running)


def step_ended(step: Step, node: Capacity, epoch: float) -> StepEnded:
    return StepEnded(**_closing_fields(step, node, epoch), **_waits(step), **_processes(step))


def job_ended(job: Job, node: Capacity, epoch: float) -> JobEnded:
    return JobEnded(**_closing_fields(job, node, epoch), **outcome_fields(job))


def outcome_fields(job: Job) -> dict[str, Any]:
    outcome = job.outcome or Outcome()
    return {
        "state": outcome.state,
        "exit_code": outcome.exit_code,
        "exit_signal": outcome.exit_signal,
        "request": job.told("request"),
    }


def told_fields(job: Job) -> dict[str, Any]:
    return {fact: job.told(fact) for fact in _TOLD}


def _closing_fields(unit: Job | Step, node: Capacity, epoch: float) -> dict[str, Any]:
    measured, is_job = unit.measured, isinstance(unit, Job)
    readings, first_in, ended_at = measured.readings, measured.first_in, times.ended_at(unit)
    fields = _fields(unit, readings.known, node, epoch)
    seconds = seconds_between(first_in, ended_at or times.read_at(unit))
    fields |= if_mostly_seen(gpu_fields.at_end(unit.gpus, is_job=is_job), seconds, is_job=is_job)
    if ended_at is not None and readings.suspension:
        fields["suspended_seconds"] = round(readings.suspension.seconds_until(ended_at), 3)
    wall, unseen = None, offsets.unseen_seconds(measured)
    if first_in is not None and ended_at is not None and first_in <= ended_at:
        wall = ended_at - first_in
    # If a final reading was missed, the CPU time covers only part of the life. Less than half says
    # too little about the whole.
    seen = wall - unseen if wall and unseen <= wall / 2 else None
    return fields | {
        "end_time": _time_of_day(ended_at, epoch),
        "wall_seconds": None if wall is None else round(wall, 3),
        "cpu_efficiency_percent": seen and _cpu_efficiency(unit, fields, seen, node),
        "mem_efficiency_percent": mem_efficiency(
            readings.needs.peak, fields["mem_allocated_bytes"]
        ),
        "complete": not unseen and bool(measured.life.complete or measured.offsets),
    }


def _cpu_efficiency(
    unit: Job | Step, fields: dict[str, Any], seconds: float, node: Capacity
) -> float | None:
    """Over the first `seconds` of its life."""
    suspension, first_in = unit.measured.readings.suspension, unit.measured.first_in or 0
    suspended = suspension.seconds_until(first_in + seconds) if suspension else None
    usable = _usable_cpus(unit, unit.allocation, node) if unit.cgroup else None
    cpus = usable or (fields["millicpus"] or 0) / 1000
    held = held_for(seconds, "cpus", cpus, fields.get("earlier_allocations")) or 0
    return cpu_efficiency(fields["cpu_seconds"], held / seconds, seconds, suspended)


def _fields(unit: Job | Step, usage: Usage, node: Capacity, epoch: float) -> dict[str, Any]:
    job, readings, given = job_of(unit), unit.measured.readings, unit.allocation
    if usage.cpu_seconds is not None or not unit.has_directory:
        usage = offsets.added(usage, unit.measured.offsets)
    start_time = times.start_time(unit, epoch)
    cpu_percent, cpu_clamped = node.cpu_share(given.millicpus)
    mem_percent, mem_clamped = node.mem_share(given.mem_bytes)
    kinds = usage.mem_kinds or MemoryKinds()
    peak = readings.highest_mem_used if usage.mem_peak is None else usage.mem_peak
    suspension = readings.suspension
    own: dict[str, Any]
    if isinstance(unit, Step):
        own = {"step": unit.id, "step_key": unit.key}
    else:
        own = {**told_fields(job), "threads_per_core": node.threads_per_core, **_waits(job)}
    if unit.gpus:
        own |= gpu_fields.since_tick(unit.gpus, is_job=unit is job)
    fields = own | {
        "scheduler": job.scheduler.name,
        "job": job.id,
        "job_key": job.key,
        "cluster": _cluster(job, node),
        "array_id": job.told("array_id") or job.scheduler.array_id(job.id),
        "het_id": job.told("het_id"),
        "pod": job.pod,
        "uid": None if given.uid is None else str(given.uid),
        "user": unit.user,
        "start_time": start_time,
        "read_time": _time_of_day(times.read_at(unit), epoch),
        "boot_time": start_time and round(epoch, 1),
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
        "cpu_seconds": usage.cpu_seconds,
        "cpu_used_percent": _cpu_used(readings, _usable_cpus(unit, given, node)),
        "cpu_pressure_percent": usage.cpu_pressure and usage.cpu_pressure.recent_percent,
        "mem_used_bytes": usage.mem_used,
        "mem_anon_bytes": kinds.anon,
        "mem_shared_bytes": kinds.shared,
        "mem_cache_bytes": kinds.cache,
        "mem_swap_bytes": usage.swap,
        "mem_huge_bytes": usage.huge,
        "mem_peak_bytes": peak,
        "mem_peak_sampled": None if peak is None else usage.mem_peak is None,
        "mem_needed_bytes": readings.needs.latest if usage.mem_kinds else None,
        "mem_needed_peak_bytes": readings.needs.peak,
        "mem_needed_bound_bytes": readings.needs.bound,
        "mem_uncharged_bytes": readings.needs.uncharged,
        "mem_swap_peak_bytes": readings.highest_swap,
        "mem_huge_peak_bytes": readings.highest_huge,
        "mem_pressure_percent": usage.mem_pressure and usage.mem_pressure.recent_percent,
        "oom_kills": usage.oom_kills,
        "suspended": usage.frozen,
        "suspended_seconds": suspension and round(suspension.seconds_until(readings.at or 0), 3),
    }
    return _across_cgroups(job, fields) if unit is job else fields


def _across_cgroups(job: Job, fields: dict[str, Any]) -> dict[str, Any]:
    """With what a job keeps from one cgroup or allocation to the next."""
    last = job.remembered
    if not job.cgroup and last and last.scheduler != job.scheduler.name:  # it had a cgroup before
        fields |= {name: getattr(last, name) for name in _OF_CGROUP}
    fields["earlier_allocations"] = resizes.earlier_allocations(job.previous, fields)
    if job.is_between_steps:
        fields["cgroup_offsets"] = offsets.for_next_cgroup(job)
    elif not job.has_ended_with_cgroup:  # with neither field, the next agent takes it for that too
        fields["cgroup_offsets"] = job.measured.offsets
        if job.declared and (job.outlasts_cgroup or job.offsets):
            fields["cgroup_key"] = job.cgroup_key
    return fields


def _cluster(job: Job, node: Capacity) -> str | None:
    """A job that is only declared is taken to be of the node's scheduler."""
    known = node.scheduler_clusters
    of_scheduler = known.get(job.scheduler.name)
    if job.scheduler is declared.SCHEDULER:
        of_scheduler = next(iter(known.values()), None)
    remembered = job.remembered.cluster if job.remembered else None
    return node.cluster or job.path_cluster or of_scheduler or remembered


def _processes(step: Step) -> dict[str, Any]:
    seen = step.censuses
    busy = seen.threads.busy(step.readings.known.cpu_seconds, step.life.last_out)
    return {
        "tasks": seen.tasks,
        "busy_threads": busy and busy[0],
        "busy_threads_cpu_seconds": busy and busy[1],
        "program_copies": None if step.life.already_running else seen.program_copies,
        "largest_program": seen.largest and seen.largest.name,
        "process_peak_bytes": seen.largest and seen.largest.peak_bytes,
        "srun_options": step.srun_options,
    }


def _waits(unit: Job | Step) -> dict[str, Any]:
    measured = unit.measured
    usage = offsets.added(measured.readings.known, measured.offsets)
    first_in, read_at = measured.first_in, measured.readings.at
    span = None
    if first_in is not None and read_at is not None:
        span = min(read_at, measured.life.last_out or read_at) - first_in

    def share(pressure: Pressure | None) -> float | None:
        waited = percent(pressure.total_seconds if pressure else None, span)
        return waited and min(100.0, waited)  # its first task can wait before it is seen

    return {
        "cpu_wait_percent": share(usage.cpu_pressure),
        "mem_wait_percent": share(usage.mem_pressure),
        "io_wait_percent": share(usage.io_pressure),
    }


def _usable_cpus(unit: Job | Step, given: Allocation, node: Capacity) -> float | None:
    """The CPUs that use is measured against: the effective ones, or fewer if it was given fewer."""
    effective = unit.limits.effective_cpus
    if not effective and node.online:
        effective = node.online & given.cpuset if given.cpuset else node.online
    return min(filter(None, (len(effective or ()), (given.millicpus or 0) / 1000)), default=None)


def _cpu_used(readings: Readings, cpus: float | None) -> float | None:
    before, after = readings.cpu_at_tick, readings.cpu
    if not (before and after and cpus) or after.seconds < before.seconds:
        return None
    return percent(after.seconds - before.seconds, (after.at - before.at) * cpus)


def _time_of_day(time: float | None, epoch: float) -> float | None:
    return None if time is None else round(epoch + time, 3)
