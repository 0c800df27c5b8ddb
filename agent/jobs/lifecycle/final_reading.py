"""Decides whether a reading of the counters is final, which makes a closing record `complete`.

A reading is final if it has all counters, and was taken while the cgroup had no task. Two kinds of
cgroup can be removed too soon for that, and for them an earlier reading counts if it is recent:

- A scope of systemd's goes with its last task, and a step on v1 soon after. So they are read as
  each watched task exits.
- A job goes with its extern step, so it is read once only that step is left.
"""

from weakref import WeakKeyDictionary, WeakSet

from agent.cgroups.mounts import UNIFIED
from agent.cgroups.tasks import first_task
from agent.jobs.job import Job, Step
from agent.jobs.lifecycle.state import Phase
from agent.jobs.usage import meter

# How long before the end each of those two readings may have been taken.
EXIT_SECONDS = 0.25
EXTERN_SECONDS = 2.0


class FinalReadings:
    def __init__(self) -> None:
        # When a step was read at its task's exit, or a job with only the extern step left.
        self._read_at: WeakKeyDictionary[Job | Step, float] = WeakKeyDictionary()
        self._jobs_with_unread_cpu: WeakSet[Job] = (
            WeakSet()
        )  # a step ended with some that was not read

    def is_recent(self, tracked: Job | Step, now: float) -> bool:
        """Whether it has an earlier reading that counts as final if it ends now."""
        seconds = EXIT_SECONDS if isinstance(tracked, Step) else EXTERN_SECONDS
        return tracked in self._read_at and now - self._read_at[tracked] <= seconds

    def read_at_exit(self, step: Step, now: float) -> None:
        self._read_at.pop(step, None)
        if meter.read_totals(step, now):
            self._read_at[step] = now
        if not step.shares_job_cgroup:
            meter.read_totals(step.job, now)

    def confirm_exit(self, step: Step, now: float) -> bool:
        """Whether the reading at a task's exit is final, as it is if no other task is left."""
        assert step.cgroup
        if self.is_recent(step, now) and first_task(
            step.cgroup, has_step_daemon=step.has_step_daemon
        ):
            del self._read_at[step]
        return self.is_recent(step, now)

    def read_after_last_step(self, job: Job, now: float) -> bool:
        """Read a job that has at most its extern step left. Returns whether it had all counters."""
        left = unfinished_steps(job)
        if not all(step.kind.is_extern for step in left):
            self._read_at.pop(job, None)
            return False
        has_all_counters = meter.read_job(job, now)
        if has_all_counters and left:
            self._read_at[job] = now
        return has_all_counters

    def note_end(self, step: Step, now: float) -> None:
        """A step that ends with no final reading may have worked since its job was last read."""
        if not (step.life.complete or step.kind.is_extern):
            self._read_at.pop(step.job, None)
            if step.job not in self._jobs_with_unread_cpu and not _take_rest_of_job(step, now):
                self._jobs_with_unread_cpu.add(step.job)


def unfinished_steps(job: Job) -> list[Step]:
    """Those that can still add to the job's counters."""
    return [s for s in job.steps if not (s.life.complete or s.life.phase is Phase.ENDED)]


def _take_rest_of_job(step: Step, now: float) -> bool:
    """Give the step the job's CPU time that no other step has. On v1 a job has none of its own."""
    job = step.job
    others = unfinished_steps(job)
    if not job.cgroup or UNIFIED in job.cgroup.mounts or step.shares_job_cgroup:
        return False
    if job.life.already_running or not all(each.kind.is_extern for each in others):
        return False
    if not (meter.read_totals(job, now) and all(meter.read_totals(each, now) for each in others)):
        return False
    meter.add_rest_of_job(step, step.life.last_task_at or now)
    return True
