"""Finds when a job or a step began, and what it had used, where the agent did not see that."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from agent.cgroups.tasks import pids_in
from agent.jobs.discovery.observations import Timing
from agent.jobs.job import Job, RunOrigin, Step, job_of
from agent.jobs.lifecycle.index import new_life
from agent.jobs.lifecycle.state import Line
from agent.jobs.usage import meter, offsets
from agent.node.processes import earliest_start
from agent.records import JobRecord, Offsets, StepRecord
from agent.runs.clock import jump_between
from agent.schedulers import declared
from agent.schedulers.registry import BUILT_IN


class EarlierRecord(NamedTuple):
    """The record from which a job or a step carries on, if there is one."""

    last: JobRecord | StepRecord | None = None  # of the same run
    end: JobRecord | StepRecord | None = None  # of an earlier run, in the same cgroup


def resume(tracked: Job | Step, earlier: EarlierRecord, epoch: float, now: float) -> None:
    last, end = earlier
    if last:
        _restore(tracked, last, epoch - jump_between(last.boot_time, epoch), now)
    elif isinstance(end, JobRecord) and tracked.cgroup and not tracked.reported.declared:
        _set_origin(tracked.measured_by, offsets=offsets.less(end))
        if end.read_time is not None:
            read_at = end.read_time - epoch + jump_between(end.boot_time, epoch)
            _set_origin(tracked.measured_by, began_at=min(read_at, now))


def begin_unused(tracked: Job | Step) -> None:
    """For one that is declared before it has used anything."""
    _set_origin(tracked, offsets=Offsets())


def inherit_start(successor: Job | Step, holder: Job | Step) -> None:
    _set_origin(successor, began_at=holder.first_task_at, start_time=holder.origin.start_time)


def inherit_cgroup_key(successor: Job, holder: Job) -> None:
    _set_origin(successor, first_cgroup_key=holder.origin.first_cgroup_key or holder.cgroup_key)


def is_of_cgroup(last: JobRecord, job: Job) -> bool:
    """Whether the record was read from the first cgroup that this agent has found the job in.

    A record names its cgroup only if the job could get another. One that has offsets and names none
    is from between two steps.
    """
    if not job.cgroup or last.cpu_seconds is None:
        return False
    if job.reported.declared is None or not (last.cgroup_key or last.cgroup_offsets):
        return True
    return last.cgroup_key == (job.origin.first_cgroup_key or job.cgroup_key)


def find_start(tracked: Job | Step, epoch: float) -> None:
    """Unless its start was seen or is remembered, take its declaration's or its oldest task's."""
    if tracked.origin.start_time is not None:
        return
    owner, written = tracked.measured_by, tracked.declaration.written_time
    if owner.first_task_at is None:
        declared_time = written and max(written, epoch)  # not before the boot
        if times := list(filter(None, (declared_time, _oldest_task(tracked)))):
            _set_origin(owner, began_at=min(min(times) - epoch, owner.life.found_at))
    if owner.first_task_at is not None:
        _set_origin(tracked, start_time=round(epoch + owner.first_task_at, 3))


def absent_job(last: JobRecord, now: float) -> Job:
    """A job that the agent's previous run started, and that is gone. No index holds it."""
    known = (each for each in BUILT_IN if each.name == last.scheduler)
    return Job(
        scheduler=next(known, declared.SCHEDULER),
        id=last.job,
        key=last.job_key,
        life=replace(new_life(Timing.BEFORE, now), written=Line.START),
        origin=RunOrigin(remembered=last, was_absent=True),
    )


def _set_origin(tracked: Job | Step, **fields: Any) -> None:
    tracked.origin = replace(tracked.origin, **fields)


def _oldest_task(tracked: Job | Step) -> float | None:
    cgroups = (
        each.cgroup for each in (tracked, *(tracked.steps if isinstance(tracked, Job) else ()))
    )
    pids = {pid for cgroup in cgroups if cgroup for pid in pids_in(cgroup)}
    return earliest_start(tracked.cgroup.root, pids) if tracked.cgroup else None


def _restore(tracked: Job | Step, last: JobRecord | StepRecord, epoch: float, now: float) -> None:
    """Give it back its start, its peaks and its owner. `epoch` is by the clock of the record."""
    _set_origin(tracked, remembered=last)
    if last.start_time is not None:
        _set_origin(tracked, start_time=last.start_time)
        _set_origin(tracked.measured_by, began_at=last.start_time - epoch)
    if isinstance(tracked, Job) and isinstance(last, JobRecord):
        _restore_offsets(tracked, last, now - (last.read_time - epoch) if last.read_time else 0)
    meter.restore(tracked, last, epoch)
    job = job_of(tracked)
    is_declared = job.reported.declared is not None and job.reported.declared.uid is not None
    if job.reported.task_uid is None and last.uid is not None and not is_declared:
        job.learn(task_uid=int(last.uid))


def _restore_offsets(job: Job, last: JobRecord, seconds_since: float) -> None:
    """A history that is read late adds to what has been gathered since the agent started."""
    earlier = last.cgroup_offsets
    if not is_of_cgroup(last, job):
        earlier = offsets.of_record(last, seconds_since)
    earlier = offsets.together(earlier, job.measured_by.origin.offsets)
    is_first_cgroup = job.cgroup and earlier == Offsets()
    _set_origin(job.measured_by, offsets=None if is_first_cgroup else earlier)
    had_only_cgroup = last.cpu_seconds is not None and not (last.cgroup_key or last.cgroup_offsets)
    _set_origin(job, has_ended_with_cgroup=had_only_cgroup and not job.cgroup)
