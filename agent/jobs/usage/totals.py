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
        # What has been added of each running job's CPU time, and of each running step's kills.
        self._added_seconds: WeakKeyDictionary[Job, float] = WeakKeyDictionary()
        self._added_kills: WeakKeyDictionary[Step, int] = WeakKeyDictionary()

    @property
    def counts(self) -> Counts:
        return Counts(**self._counts)

    @property
    def cpu(self) -> JobsCpu:
        return JobsCpu(self._cpu_seconds, self._cpu_gaps)

    def count(self, name: str) -> None:
        """Add one to a field of `Counts`."""
        self._counts[name] += 1

    def begin(self, unit: Job | Step) -> None:
        """Leave out what it had used before the agent started."""
        owner = unit.cgroup_owner
        if owner.life.already_running and isinstance(unit, Job):
            self._added_seconds[unit] = owner.readings.known.cpu_seconds or 0
        elif owner.life.already_running and isinstance(unit, Step):
            self._added_kills[unit] = owner.readings.known.oom_kills or 0

    def add_job(self, job: Job, *, is_exact: bool) -> None:
        seconds = job.cgroup_owner.readings.known.cpu_seconds or 0
        self._cpu_seconds += seconds - self._added_seconds.get(job, 0)
        self._cpu_gaps += not is_exact
        self._added_seconds[job] = seconds

    def add_step(self, step: Step) -> None:
        if kills := step.readings.known.oom_kills:
            self._counts["oom_kills"] += kills - self._added_kills.get(step, 0)
            self._added_kills[step] = kills

    def end(self, unit: Job | Step) -> None:
        if isinstance(unit, Step):
            self.add_step(unit)
        else:
            self.add_job(unit, is_exact=unit.cgroup_owner.life.complete)
