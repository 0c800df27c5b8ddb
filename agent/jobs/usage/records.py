"""The records of a job or a step, as pure functions of its description and its readings.

`epoch` is the time of day at which the tracker's clock read 0.
"""

from typing import Any

from msgspec.structs import asdict, replace

from agent.cgroups.files import Counters, Pressure
from agent.cgroups.memory_stat import MemoryKinds
from agent.jobs.job import Job, Step
from agent.jobs.usage import offsets, resizes, times
from agent.jobs.usage.description import REQUESTED, Description
from agent.jobs.usage.readings import CpuReading
from agent.records import JobEnded, JobRecord, JobSample, StepEnded, StepSample
from agent.runs.allocations import held_for
from agent.runs.efficiency import cpu_efficiency, mem_efficiency, percent
from agent.runs.unseen_end import close_job
from agent.schedulers.reported import Outcome

_NO_KINDS = MemoryKinds()


def sample(
    tracked: Job | Step,
    description: Description,
    counters: Counters,
    cpu_before: CpuReading | None,
    epoch: float,
) -> JobSample | StepSample:
    """`cpu_before` is the reading of the last tick. A job's sample also needs `with_job_fields`."""
    owner = tracked.measured_by
    readings, added = owner.readings, owner.origin.offsets
    if added and (counters.cpu_seconds is not None or not tracked.has_directory):
        counters = offsets.added(counters, added)
    kinds, needs, suspension = counters.mem_kinds or _NO_KINDS, readings.needs, readings.suspension
    peak = readings.highest_mem_used if counters.mem_peak is None else counters.mem_peak
    return replace(
        description.blank,
        read_time=_time_of_day(times.read_at(tracked), epoch),
        cpu_seconds=counters.cpu_seconds,
        cpu_used_percent=_cpu_used(cpu_before, readings.cpu, description.usable_cpus),
        cpu_pressure_percent=counters.cpu_pressure and counters.cpu_pressure.recent_percent,
        mem_used_bytes=counters.mem_used,
        mem_anon_bytes=kinds.anon,
        mem_shared_bytes=kinds.shared,
        mem_cache_bytes=kinds.cache,
        mem_swap_bytes=counters.swap,
        mem_huge_bytes=counters.huge,
        mem_peak_bytes=peak,
        mem_peak_sampled=None if peak is None else counters.mem_peak is None,
        mem_needed_bytes=needs.latest if counters.mem_kinds else None,
        mem_needed_peak_bytes=needs.peak,
        mem_needed_bound_bytes=needs.bound,
        mem_uncharged_bytes=needs.uncharged,
        mem_anon_peak_bytes=needs.anon_peak,
        mem_swap_peak_bytes=readings.highest_swap,
        mem_huge_peak_bytes=readings.highest_huge,
        mem_pressure_percent=counters.mem_pressure and counters.mem_pressure.recent_percent,
        oom_kills=counters.oom_kills,
        io_read_bytes=counters.io and counters.io.read,
        io_write_bytes=counters.io and counters.io.written,
        suspended=counters.frozen,
        suspended_seconds=suspension and suspension.seconds_until(readings.at or 0),
    )


def with_job_fields(record: JobSample, job: Job, previous: JobRecord | None) -> JobSample:
    """Add its waits, and what it keeps from one cgroup or allocation to the next."""
    added, key = None, None
    if job.is_between_steps:
        added = offsets.for_next_cgroup(job)
    elif not job.origin.has_ended_with_cgroup:  # which the next agent can tell from these nulls
        added = job.measured_by.origin.offsets
        if job.reported.declared and (job.outlasts_cgroup or job.origin.offsets):
            key = job.cgroup_key
    return replace(
        record,
        **_waits(job),
        earlier_allocations=previous and resizes.earlier_allocations(previous, record),
        cgroup_key=key,
        cgroup_offsets=added,
    )


def ended(
    tracked: Job | Step, last: JobSample | StepSample, description: Description, epoch: float
) -> JobEnded | StepEnded:
    """`last` is a sample of the last value of each counter."""
    owner, ended_at = tracked.measured_by, times.ended_at(tracked)
    readings, began_at, fields = owner.readings, owner.first_task_at, asdict(last)
    if ended_at is not None and readings.suspension:
        fields["suspended_seconds"] = readings.suspension.seconds_until(ended_at)
    wall, unseen = None, offsets.unseen_seconds(owner)
    if began_at is not None and ended_at is not None and began_at <= ended_at:
        wall = ended_at - began_at
    # If a final reading was missed, the CPU time covers only part of the life. Less than half says
    # too little about the whole.
    seen = wall - unseen if wall and unseen <= wall / 2 else None
    fields |= {
        "end_time": _time_of_day(ended_at, epoch),
        "wall_seconds": None if wall is None else round(wall, 3),
        "cpu_efficiency_percent": seen and _cpu_efficiency(tracked, last, description, seen),
        "mem_efficiency_percent": mem_efficiency(readings.needs.peak, last.mem_allocated_bytes),
        "complete": not unseen and bool(owner.life.complete or owner.origin.offsets),
    }
    if isinstance(tracked, Job):
        return JobEnded(**fields, **_outcome(tracked))
    return StepEnded(**fields, **_waits(tracked), **_processes(tracked))


def ended_while_absent(job: Job) -> JobEnded:
    """From the last record of the agent's previous run, and what the scheduler has told since."""
    assert isinstance(job.origin.remembered, JobRecord)
    requested = {name: job.first_reported(name) for name in REQUESTED}
    return replace(close_job(job.origin.remembered), **requested, **_outcome(job))


def _outcome(job: Job) -> dict[str, Any]:
    return {**asdict(job.identity.outcome or Outcome()), "request": job.first_reported("request")}


def _cpu_efficiency(
    tracked: Job | Step, last: JobSample | StepSample, description: Description, seconds: float
) -> float | None:
    """Over the first `seconds` of its life."""
    owner = tracked.measured_by
    suspension, began_at = owner.readings.suspension, owner.first_task_at or 0
    suspended = suspension.seconds_until(began_at + seconds) if suspension else None
    cpus = (tracked.cgroup and description.usable_cpus) or (last.millicpus or 0) / 1000
    held = held_for(seconds, "cpus", cpus, getattr(last, "earlier_allocations", None)) or 0
    return cpu_efficiency(last.cpu_seconds, held / seconds, seconds, suspended)


def _processes(step: Step) -> dict[str, Any]:
    seen = step.censuses
    busy = seen.threads.busy(step.readings.known.cpu_seconds, step.life.last_task_at)
    return {
        "tasks": seen.tasks,
        "busy_threads": busy and busy[0],
        "busy_threads_cpu_seconds": busy and busy[1],
        "program_copies": None if step.life.already_running else seen.program_copies,
        "largest_program": seen.largest and seen.largest.name,
        "process_peak_bytes": seen.largest and seen.largest.peak_bytes,
        "srun_options": step.identity.srun_options,
    }


def _waits(tracked: Job | Step) -> dict[str, Any]:
    owner = tracked.measured_by
    counters = offsets.added(owner.readings.known, owner.origin.offsets)
    began_at, read_at = owner.first_task_at, owner.readings.at
    span = None
    if began_at is not None and read_at is not None:
        span = min(read_at, owner.life.last_task_at or read_at) - began_at
    return {
        "cpu_wait_percent": _waited(counters.cpu_pressure, span),
        "mem_wait_percent": _waited(counters.mem_pressure, span),
        "io_wait_percent": _waited(counters.io_pressure, span),
    }


def _waited(pressure: Pressure | None, seconds: float | None) -> float | None:
    waited = percent(pressure.total_seconds, seconds) if pressure else None
    return waited and min(100.0, waited)  # its first task can wait before it is seen


def _cpu_used(
    before: CpuReading | None, after: CpuReading | None, cpus: float | None
) -> float | None:
    if not (before and after and cpus) or after.seconds < before.seconds:
        return None
    return percent(after.seconds - before.seconds, (after.at - before.at) * cpus)


def _time_of_day(time: float | None, epoch: float) -> float | None:
    return None if time is None else round(epoch + time, 3)
