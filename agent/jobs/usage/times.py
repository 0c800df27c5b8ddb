"""The moments that a record gives: a start, a last reading and an end."""

from agent.jobs.job import Job, Step
from agent.runs.clock import jump_between


def start_time(tracked: Job | Step, epoch: float) -> float | None:
    """The start by the present wall clock, so that setting the clock does not change an age."""
    start, first_task_at = tracked.origin.start_time, tracked.measured_by.first_task_at
    if start is None or first_task_at is None:
        return start
    jump = jump_between(start - first_task_at, epoch)
    return round(start + jump, 3) if jump else start


def read_at(tracked: Job | Step) -> float | None:
    """When it was last read. What has no cgroup is seen by its declaration, at each sample."""
    if isinstance(tracked, Job) and tracked.origin.has_ended_with_cgroup:
        return _last_task_by_offsets(tracked)
    if (
        tracked.origin.start_time is None
    ):  # a step's reading would only make a saved root's lines vary
        return tracked.measured_by.readings.at if isinstance(tracked, Job) else None
    if not tracked.cgroup or (isinstance(tracked, Job) and tracked.is_between_steps):
        return max(tracked.sampled_at or 0, tracked.readings.at or 0)
    return tracked.measured_by.readings.at


def ended_at(tracked: Job | Step) -> float | None:
    """When it ended: with its last task, or for a declared job, at a withdrawal that was seen."""
    last_task_at = tracked.measured_by.life.last_task_at
    if isinstance(tracked, Step):
        return last_task_at
    if tracked.cgroup:
        return tracked.life.released_at or last_task_at
    return (
        None
        if tracked.origin.has_ended_with_cgroup
        else last_task_at or _last_task_by_offsets(tracked)
    )


def _last_task_by_offsets(job: Job) -> float | None:
    """Of a job that has had no cgroup since the agent started."""
    if job.origin.offsets is None or job.first_task_at is None:
        return None
    return job.first_task_at + job.origin.offsets.last_task_seconds
