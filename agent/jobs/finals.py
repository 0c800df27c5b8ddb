"""Decides whether a reading of the counters is final, which makes a closing record `complete`.

A reading is final if it is whole, and was taken while the cgroup had no task. Two kinds of cgroup
can be removed too soon for that, and for them an earlier reading counts if it is recent enough:

- A scope of systemd's goes with its last task, and a step on v1 soon after. So they are read as
  each watched task exits.
- A job goes with its placeholder step, so it is read once only that step is left.
"""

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


def note_end(step: Step) -> None:
    """A step that ends with no final reading may have worked since its job was last read."""
    if not (step.life.complete or step.kind.is_placeholder):
        step.job.read_without_work_at = None
