"""Notices jobs whose cgroups were left behind, and reports them as gone.

This is only for a scheduler that keeps a daemon, as Slurm does slurmstepd, in the job's cgroups for
as long as the job runs. Another scheduler's job may rightly have no process on a node.
On v1 Slurm makes only one try at a job's own directories, so those can remain with no step in them.
A requeued job can then start again in them.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from agent.cgroups.files import POPULATED
from agent.cgroups.reader import Cgroup
from agent.cgroups.table_reader import TableReader
from agent.cgroups.tasks import is_empty, is_populated, pids_in
from agent.jobs.discovery.observations import (
    Changed,
    Found,
    Gone,
    Observation,
    Place,
    Timing,
    random_key,
)

# A job's cgroups are also empty for a moment while they are being made and removed.
EMPTY_SECONDS = 2.0


class _Job(NamedTuple):
    cgroup: Cgroup
    populated: TableReader
    supporting_steps: set[str]  # the paths of its batch, extern and interactive steps so far

    def is_empty(self) -> bool:
        """On v2 one open file settles it for a job that has a process."""
        return not self.populated.poll()[0].get("populated") and is_empty(self.cgroup)


class StaleCgroups:
    def __init__(self) -> None:
        self._watched: dict[str, Found] = {}  # the steps that the tracker knows, by path
        self._dormant: dict[str, Found] = {}  # the steps that were left behind
        self._empty_since: dict[str, float] = {}  # by the path of the job
        self._jobs: dict[str, _Job] = {}  # those that the tracker knows, with or without steps
        self._ended_jobs: set[str] = set()  # whose directories are still there

    def filter(self, observations: Iterable[Observation]) -> Iterator[Observation]:
        """Hide the steps that were left behind, until a process enters one."""
        is_job_empty: dict[str, bool] = {}
        for observation in observations:
            match observation:
                case Found(place) if place.scheduler.step_daemon:
                    job, is_from_before = place.job_cgroup, observation.timing is Timing.BEFORE
                    if is_from_before and job.path not in is_job_empty:
                        is_job_empty[job.path] = is_empty(job)
                    if is_from_before and is_job_empty[job.path]:
                        self._dormant[place.path] = observation
                        continue
                    if self._begins_next_run(place):
                        yield from self._end(job.path)
                    if job.path in self._ended_jobs:
                        observation = replace(
                            observation, place=replace(place, job_key=random_key())
                        )
                    self._watch(observation)
                    self._empty_since.pop(job.path, None)
                case Changed(path) if path in self._dormant:
                    yield from self._revive(path)
                    continue
                case Changed(path) if path.rpartition("/")[0] in self._ended_jobs:
                    observation = replace(observation, job_key=None)  # which is the ended job's
                case Gone(path):
                    self._forget(path)
                    self._ended_jobs.discard(path)
                    self._watched.pop(path, None)
                    self._dormant.pop(path, None)
            yield observation

    def check(self, now: float) -> Iterator[Observation]:
        """End each job that has had no process since an earlier tick."""
        for path in list(self._dormant):
            yield from self._revive(path)
        empty = (path for path, job in self._jobs.items() if job.is_empty())
        self._empty_since = {path: self._empty_since.get(path, now) for path in empty}
        for path, since in self._empty_since.items():
            if now - since >= EMPTY_SECONDS:
                yield from self._end(path)

    def close(self) -> None:
        for path in list(self._jobs):
            self._forget(path)

    def _begins_next_run(self, place: Place) -> bool:
        """A run has only one batch step and one extern step, and ends with them."""
        job = self._jobs.get(place.job_cgroup.path)
        if not job or place.path not in job.supporting_steps:
            return False
        return job.supporting_steps.isdisjoint(self._watched)

    def _watch(self, found: Found) -> None:
        place, job = found.place, found.place.job_cgroup
        self._watched[place.path] = found
        if job.path not in self._jobs:
            self._jobs[job.path] = _Job(job, job.reader_of(POPULATED), set())
        if place.scheduler.step_kind(place.step_id).is_supporting:
            self._jobs[job.path].supporting_steps.add(place.path)

    def _forget(self, job_path: str) -> None:
        if job := self._jobs.pop(job_path, None):
            job.populated.close()

    def _end(self, job_path: str) -> Iterator[Observation]:
        self._forget(job_path)
        self._ended_jobs.add(job_path)
        steps = [each for each in self._watched.values() if each.place.job_cgroup.path == job_path]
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
            self._watch(replace(self._dormant.pop(path), timing=Timing.LATE))
            yield self._watched[path]
