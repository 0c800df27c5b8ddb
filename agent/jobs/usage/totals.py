"""What all jobs and steps have added up to since the agent started."""

from collections import Counter
from weakref import WeakKeyDictionary

from agent.jobs.job import Job, Step
from agent.jobs.snapshot import Counts, JobsCpu


class Totals:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._cpu_seconds = 0.0
        self._cpu_gaps = 0
        # What has been added of each job's CPU time, and of each step's kills.
        self._added: WeakKeyDictionary[Job | Step, float] = WeakKeyDictionary()

    @property
    def counts(self) -> Counts:
        return Counts(**self._counts)

    @property
    def cpu(self) -> JobsCpu:
        return JobsCpu(self._cpu_seconds, self._cpu_gaps)

    def count(self, name: str) -> None:
        """Add one to a field of `Counts`."""
        self._counts[name] += 1

    def begin(self, tracked: Job | Step) -> None:
        """Leave out what it had used before the agent started."""
        if tracked.measured_by.life.already_running:
            self._added[tracked] = _counted(tracked)

    def add(self, tracked: Job | Step, *, is_exact: bool) -> None:
        """Add what is new. `is_exact` is whether a job's CPU time is known up to now."""
        if counted := _counted(tracked):
            new, self._added[tracked] = counted - self._added.get(tracked, 0), counted
            if isinstance(tracked, Job):
                self._cpu_seconds += new
            else:
                self._counts["oom_kills"] += int(new)
        self._cpu_gaps += not is_exact and isinstance(tracked, Job)


def _counted(tracked: Job | Step) -> float:
    known = tracked.measured_by.readings.known
    return (known.cpu_seconds if isinstance(tracked, Job) else known.oom_kills) or 0
