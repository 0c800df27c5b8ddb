"""Notices jobs whose cgroups were left behind, and reports them as gone.

This is only for schedulers with a supervisor, such as slurmstepd, which is in the job's cgroups for
as long as the job runs. Another scheduler's job may rightly have no process on a node.
"""

from collections.abc import Container, Iterable, Iterator

from msgspec.structs import replace

from agent.cgroups.reader import Cgroup
from agent.cgroups.tasks import is_empty, is_populated, pids_in
from agent.jobs.observations import Changed, Found, Gone, Observation, Timing, random_key

# A job's cgroups are also empty for a moment while they are being made and removed.
EMPTY_SECONDS = 2.0


class Leftovers:
    def __init__(self) -> None:
        self._watched: dict[str, Found] = {}  # the steps that the tracker knows, by path
        self._dormant: dict[str, Found] = {}  # the steps that were left behind
        self._empty_since: dict[str, float] = {}  # by the path of the job

    def filter(self, observations: Iterable[Observation]) -> Iterator[Observation]:
        """Hide the steps that were left behind, until a process enters one."""
        is_job_empty: dict[str, bool] = {}
        for observation in observations:
            match observation:
                case Found(place) if place.scheduler.supervisor:
                    job, is_from_before = place.job_cgroup, observation.timing is Timing.BEFORE
                    if is_from_before and job.path not in is_job_empty:
                        is_job_empty[job.path] = is_empty(job)
                    if is_from_before and is_job_empty[job.path]:
                        self._dormant[place.path] = observation
                        continue
                    self._watched[place.path] = observation
                    self._empty_since.pop(job.path, None)
                case Changed(path) if path in self._dormant:
                    yield from self._revive(path)
                    continue
                case Gone(path):
                    self._watched.pop(path, None)
                    self._dormant.pop(path, None)
            yield observation

    def check(self, now: float, populated: Container[str]) -> Iterator[Observation]:
        """End each job that has had no process since an earlier tick.

        The jobs at the paths in `populated` are known to have one, and are not read.
        """
        for path in list(self._dormant):
            yield from self._revive(path)
        jobs: dict[str, list[Found]] = {}
        for found in self._watched.values():
            if (path := found.place.job_cgroup.path) not in populated:
                jobs.setdefault(path, []).append(found)
        empty = (path for path, steps in jobs.items() if is_empty(steps[0].place.job_cgroup))
        self._empty_since = {path: self._empty_since.get(path, now) for path in empty}
        for path, since in self._empty_since.items():
            if now - since >= EMPTY_SECONDS:
                yield from self._end(path, jobs[path])

    def _end(self, job_path: str, steps: list[Found]) -> Iterator[Observation]:
        job_key = random_key()
        for found in steps:
            path = found.place.path
            del self._watched[path]
            # If it is revived, it is a new step of a new job: the old keys get their ends.
            place = replace(found.place, job_key=job_key)
            self._dormant[path] = replace(found, place=place, key=random_key())
            yield Changed(path, found.key)  # for the final counters
            yield Gone(path)
        yield Gone(job_path)

    def _revive(self, path: str) -> Iterator[Observation]:
        """This takes a process as proof: a cgroup that is being removed is not `is_empty`."""
        job = self._dormant[path].place.job_cgroup
        step = Cgroup(job.root, job.mounts, path)
        if is_populated(step) or any(pids_in(step)):
            self._watched[path] = replace(self._dormant.pop(path), timing=Timing.LATE)
            yield self._watched[path]
