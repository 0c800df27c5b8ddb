"""Decides whether a reading of the counters is final, which makes a closing record `complete`.

A reading is final if it is whole, and was taken while the cgroup had no task. Two kinds of cgroup
can be removed too soon for that, and for them an earlier reading counts if it is recent enough:

- A scope of systemd's goes with its last task, and a step on v1 soon after. So they are read as
  each watched task exits.
- A job goes with its placeholder step, so it is read once only that step is left.
"""

from agent.cgroups.files import Usage
from agent.cgroups.mounts import UNIFIED
from agent.cgroups.tasks import first_task
from agent.jobs import meter
from agent.jobs.lifecycle import Phase
from agent.jobs.model import Job, Step

# How long before the end each of those two readings may have been taken.
EXIT_SECONDS = 0.25
PLACEHOLDER_SECONDS = 2.0


def read_at_exit(step: Step, now: float) -> None:
    step.exit_read_at = now if meter.read_totals(step, now) else None
    if not step.is_whole_job:
        meter.read_totals(step.job, now)


def was_read_at_exit(step: Step, now: float) -> bool:
    return step.exit_read_at is not None and now - step.exit_read_at <= EXIT_SECONDS


def confirm_exit(step: Step, now: float) -> bool:
    """Whether the reading at a task's exit is final. It is forgotten if another task is left."""
    assert step.cgroup
    if was_read_at_exit(step, now) and first_task(step.cgroup, has_supervisor=step.has_supervisor):
        step.exit_read_at = None
    return was_read_at_exit(step, now)


def unfinished_steps(job: Job) -> list[Step]:
    """Those that can still add to the job's counters."""
    return [s for s in job.steps if not (s.life.complete or s.life.phase is Phase.ENDED)]


def read_if_without_work(job: Job, now: float) -> bool:
    """Read a job that has at most a placeholder left. Returns whether that gave a whole reading."""
    left = unfinished_steps(job)
    if not all(step.kind.is_placeholder for step in left):
        job.read_without_work_at = None
        return False
    is_whole = meter.read_job(job, now)
    if is_whole and left:
        job.read_without_work_at = now
    return is_whole


def was_read_without_work(job: Job, now: float) -> bool:
    read_at = job.read_without_work_at
    return read_at is not None and now - read_at <= PLACEHOLDER_SECONDS


def note_end(step: Step, now: float) -> None:
    """A step that ends with no final reading may have worked since it or its job was last read."""
    job = step.job
    if not (step.life.complete or step.kind.is_placeholder):
        job.read_without_work_at = None
        job.has_unread_cpu_time = job.has_unread_cpu_time or not _take_rest_of_job(step, now)


def _take_rest_of_job(step: Step, now: float) -> bool:
    """On v1 a job's CPU time is its steps' alone, so what no other step has is this one's."""
    job = step.job
    others = unfinished_steps(job)
    if not job.cgroup or UNIFIED in job.cgroup.mounts or step.is_whole_job:
        return False
    if job.life.already_running or not all(each.kind.is_placeholder for each in others):
        return False
    if not (meter.read_totals(job, now) and all(meter.read_totals(each, now) for each in others)):
        return False
    rest = (job.readings.known.cpu_seconds or 0) - job.cpu_in_steps
    if rest > 0:
        seconds = round((step.readings.known.cpu_seconds or 0) + rest, 6)
        step.readings = step.readings.add(Usage(cpu_seconds=seconds), step.life.last_out or now)
        job.cpu_in_steps += rest
    return True
