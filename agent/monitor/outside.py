"""How much of the node's CPUs was used by no job, between two ticks."""

from agent.jobs.view import JobsCpu


class OutsideJobs:
    def __init__(self) -> None:
        self._last: tuple[float, JobsCpu] | None = None
        self._busy_cpus: float | None = None  # how many the jobs kept busy, on average

    def add(self, now: float, jobs: JobsCpu) -> None:
        last, self._last, self._busy_cpus = self._last, (now, jobs), None
        if last and last[1].gaps == jobs.gaps and now > last[0]:
            self._busy_cpus = (jobs.seconds - last[1].seconds) / (now - last[0])

    def percent(self, used_percent: float | None, cpus: int | None) -> float | None:
        """The node and its jobs are read a moment apart, so the jobs can seem to have used more."""
        if used_percent is None or self._busy_cpus is None or not cpus:
            return None
        return round(max(0.0, used_percent - 100 * self._busy_cpus / cpus), 1)
