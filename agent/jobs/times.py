"""The moments that a record gives: a start, a last reading and an end."""

from agent.jobs.model import Job, Step
from agent.runs.clock import step_between


def start_time(unit: Job | Step, epoch: float) -> float | None:
    """The time of day by the clock as it stands now, so that a step of it is no part of an age."""
    start, first_in = unit.start_time, unit.measured.first_in
    if start is None or first_in is None:
        return start
    return round(start + step_between(start - first_in, epoch), 3)


def read_at(unit: Job | Step) -> float | None:
    """What has no cgroup to read is seen by its declaration."""
    if isinstance(unit, Job) and unit.has_ended_with_cgroup:
        return _last_task_at(unit)
    if unit.start_time is None:  # a step's reading would only make a saved root's lines vary
        return unit.measured.readings.at if isinstance(unit, Job) else None
    if not unit.cgroup or (isinstance(unit, Job) and unit.is_between_steps):
        return max(unit.sampled_at or 0, unit.readings.at or 0)
    return unit.measured.readings.at


def ended_at(unit: Job | Step) -> float | None:
    """A declared job ends as it is withdrawn, or if that was not seen, with its last task."""
    last_out = unit.measured.life.last_out
    if isinstance(unit, Step):
        return last_out
    if unit.cgroup:
        return unit.released_at or last_out
    return None if unit.has_ended_with_cgroup else last_out or _last_task_at(unit)


def _last_task_at(job: Job) -> float | None:
    """Of a job that has had no cgroup since the agent started."""
    if job.offsets is None or job.first_in is None:
        return None
    return job.first_in + job.offsets.last_task_seconds
