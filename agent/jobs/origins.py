"""When a job or a step began, and what it had used before its cgroup was first read."""

from typing import NamedTuple

from msgspec.structs import replace

from agent.cgroups.tasks import pids_in
from agent.jobs import offsets
from agent.jobs.gpus.meter import GpuMeter
from agent.jobs.model import Job, Step, job_of
from agent.jobs.readings import Suspension
from agent.node.processes import earliest_start
from agent.records import JobRecord, Offsets, StepRecord
from agent.runs.clock import step_between
from agent.runs.figures import highest


class Origin(NamedTuple):
    """The record from which a job or a step carries on, if there is one."""

    last: JobRecord | StepRecord | None = None  # of the same run
    earlier_end: JobRecord | StepRecord | None = None  # of an earlier run, in the same cgroup


def resume(unit: Job | Step, origin: Origin, epoch: float, now: float) -> None:
    last, end = origin
    if last:
        unit.remembered = last
        _restore(unit, last, epoch - step_between(last.boot_time, epoch), now)
    elif isinstance(unit, Job) and isinstance(end, JobRecord) and unit.cgroup and not unit.declared:
        unit.measured.offsets = offsets.less(end)
        if end.read_time is not None:
            read_at = end.read_time - epoch + step_between(end.boot_time, epoch)
            unit.measured.began_at = min(read_at, now)


def is_of_cgroup(last: JobRecord, job: Job) -> bool:
    """Whether the record was read from the first cgroup that this agent has found the job in.

    A record names its cgroup only if the job could get another. One that has offsets and names none
    is from between two steps.
    """
    if not job.cgroup or last.cpu_seconds is None:
        return False
    if job.declared is None or not (last.cgroup_key or last.cgroup_offsets):
        return True
    return last.cgroup_key == (job.first_cgroup_key or job.cgroup_key)


def find_start(unit: Job | Step, epoch: float) -> None:
    """Unless its start was seen or is remembered, take its declaration's or its oldest task's."""
    if unit.start_time is not None:
        return
    measured = unit.measured
    if measured.first_in is None:
        declared = unit.declared_time and max(unit.declared_time, epoch)  # not before the boot
        if times := list(filter(None, (declared, _oldest_task(unit)))):
            measured.began_at = min(min(times) - epoch, measured.life.found_at)
    if measured.first_in is not None:
        unit.start_time = round(epoch + measured.first_in, 3)


def _oldest_task(unit: Job | Step) -> float | None:
    cgroups = (each.cgroup for each in (unit, *(unit.steps if isinstance(unit, Job) else ())))
    pids = {pid for cgroup in cgroups if cgroup for pid in pids_in(cgroup)}
    return earliest_start(unit.cgroup.root, pids) if unit.cgroup else None


def _restore(unit: Job | Step, last: JobRecord | StepRecord, epoch: float, now: float) -> None:
    """It gets back its start and its peaks. `epoch` is by the clock of the record."""
    measured, readings = unit.measured, unit.measured.readings
    if last.start_time is not None:
        unit.start_time, measured.began_at = last.start_time, last.start_time - epoch
    suspension, needs = readings.suspension, readings.needs
    if last.suspended_seconds is not None:
        since = suspension.since if suspension else None
        if since and last.suspended and last.read_time:  # it was frozen all the while
            since = last.read_time - epoch
        suspension = Suspension(last.suspended_seconds, since)
    known, kills = readings.known, last.oom_kills
    if isinstance(unit, Job) and isinstance(last, JobRecord):
        _restore_job(unit, last, now - (last.read_time - epoch) if last.read_time else 0)
        kills = kills and kills - (measured.offsets.oom_kills if measured.offsets else 0)
    elif known.cpu_seconds is None and not measured.offsets:  # only its declaration is left
        known = replace(known, cpu_seconds=last.cpu_seconds)
    elif measured.offsets:  # it is its job's only step, and the job has been restored
        kills = None
    measured.readings = replace(
        readings,
        known=replace(known, oom_kills=highest(known.oom_kills, kills)),
        highest_mem_used=highest(readings.highest_mem_used, last.mem_peak_bytes),
        needs=replace(
            needs,
            peak=highest(needs.peak, last.mem_needed_peak_bytes),
            earlier_bound=last.mem_needed_bound_bytes or 0,
            foreign_mapped=highest(needs.foreign_mapped, last.mem_uncharged_bytes),
        ),
        highest_swap=highest(readings.highest_swap, last.mem_swap_peak_bytes),
        highest_huge=highest(readings.highest_huge, last.mem_huge_peak_bytes),
        suspension=suspension,
    )
    if last.gpu_use:
        unit.gpus = GpuMeter.resumed(last.gpu_use, last.gpu_mem_peak_bytes)
    job = job_of(unit)
    is_declared = job.declared is not None and job.declared.uid is not None
    if job.task_uid is None and last.uid is not None and not is_declared:
        job.task_uid = int(last.uid)


def _restore_job(job: Job, last: JobRecord, seconds_since: float) -> None:
    """A history that is read late adds to what has been gathered since the agent started."""
    earlier = last.cgroup_offsets
    if not is_of_cgroup(last, job):
        earlier = offsets.of_record(last, seconds_since)
    earlier = offsets.together(earlier, job.measured.offsets)
    is_first_cgroup = job.cgroup and earlier == Offsets()
    job.previous, job.measured.offsets = last, None if is_first_cgroup else earlier
    had_only_cgroup = last.cpu_seconds is not None and not (last.cgroup_key or last.cgroup_offsets)
    job.has_ended_with_cgroup = had_only_cgroup and not job.cgroup
