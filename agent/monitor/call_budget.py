"""Which calls the controller gets under `controller.enabled: auto`.

One node of a job asks, at most twice: once when the job is a minute old, and once after its end.
"""

from agent.jobs.model import Job
from agent.records import JobRecord

CALLS_PER_JOB = 2
MIN_JOB_SECONDS = 60.0

# The controller tells how a job ended only once the Epilog of each of its nodes is over.
END_PAUSE_SECONDS = 5.0
EPILOG_PAUSE_SECONDS = 15.0
MAX_PAUSE_SECONDS = 45.0


def calls_for(job: Job, now: float) -> int:
    """How many calls this node may make about `job`, if it has made none since the agent began."""
    last = job.remembered
    if job.was_absent:
        return int(isinstance(last, JobRecord) and last.cpus_per_task is not None)
    start = job.life.found_at if job.first_in is None else job.first_in
    if not job.is_on_first_node or (job.life.last_out or now) - start < MIN_JOB_SECONDS:
        return 0
    age_at_restart = (last.read_time or 0) - (last.start_time or 0) if last else 0
    return CALLS_PER_JOB - (age_at_restart >= MIN_JOB_SECONDS)


class EndPause:
    """How long after a job's end to ask about it. It grows where calls have come too early."""

    def __init__(self) -> None:
        self._learned = 0.0

    def seconds(self, *, has_epilog: bool) -> float:
        return max(self._learned, EPILOG_PAUSE_SECONDS if has_epilog else END_PAUSE_SECONDS)

    def learn(self, paused: float, *, was_too_early: bool) -> None:
        self._learned = (
            min(MAX_PAUSE_SECONDS, 3 * paused) if was_too_early else 0.98 * self._learned
        )
