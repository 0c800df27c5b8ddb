"""The index of the tracked jobs and steps, by their ids and by the paths of their cgroups."""

from collections.abc import Iterator

from msgspec.structs import replace

from agent.jobs.discovery.observations import Place, Timing
from agent.jobs.identity.allocation import AllocationSources
from agent.jobs.identity.answers import Identity
from agent.jobs.job import Job, Step
from agent.jobs.lifecycle.state import LifecycleState, Line


class Index:
    def __init__(self) -> None:
        self._jobs: dict[str, list[Job]] = {}  # by id, which schedulers and runs can share
        self._jobs_at: dict[str, Job] = {}  # by the path of the cgroup
        self._steps_at: dict[str, Step] = {}
        self._touched: dict[str, None] = {}

    def jobs(self) -> Iterator[Job]:
        return (job for jobs in self._jobs.values() for job in jobs)

    def jobs_with(self, job_id: str) -> list[Job]:
        return self._jobs.get(job_id, [])

    def all(self) -> Iterator[Job | Step]:
        for job in self.jobs():
            yield job
            yield from job.steps

    def step_at(self, path: str) -> Step:
        return self._steps_at[path]

    def touch(self, job_id: str) -> None:
        self._touched[job_id] = None

    def take_touched(self) -> list[str]:
        """The job ids under which something has come or gone since the last call."""
        ids, self._touched = list(self._touched), {}
        return ids

    def add_job(self, job: Job) -> Job:
        self._jobs.setdefault(job.id, []).append(job)
        self.touch(job.id)
        return job

    def add_cgroup(self, place: Place, key: str, timing: Timing, now: float) -> Step:
        step = self._new_step(place, self._job_at(place, timing, now), key, timing, now)
        step.has_directory = True
        self._steps_at[place.path] = step
        return step

    def add_missed_cgroup(self, place: Place, key: str, now: float) -> Step:
        """Add a step whose cgroup is gone. A newer cgroup may have its path already."""
        find_job = self._new_job if place.cgroup is place.job_cgroup else self._job_at
        return self._new_step(place, find_job(place, Timing.LATE, now), key, Timing.LATE, now)

    def remove_cgroup(self, path: str) -> list[Job | Step]:
        """Returns the step, the job, or both, whose cgroup that was."""
        found = (self._steps_at.pop(path, None), self._jobs_at.pop(path, None))
        removed = [each for each in found if each]
        for tracked in removed:
            tracked.has_directory = False
        return removed

    def renew_keys(self, step: Step, key: str, job_key: str | None) -> None:
        """On v1 a cgroup's key changes until the cgroup is in every hierarchy."""
        job = step.job
        if step.life.is_settling and not step.life.written:
            step.key = key
        if job_key and job.key == job.cgroup_key and not job.life.written:
            job.key = job_key
        job.cgroup_key = job_key or job.cgroup_key

    def rename(self, job: Job, real_id: str) -> None:
        self._remove_job(job)
        job.id = real_id
        self.add_job(job)

    def drop_if_finished(self, tracked: Job | Step) -> None:
        """Forget one whose end is written, once no cgroup or declaration could start it again."""
        if (
            tracked.life.written is not Line.END
            or tracked.has_directory
            or tracked.declaration.subject
        ):
            return
        if isinstance(tracked, Step):
            tracked.job.steps.pop(tracked, None)
            self.drop_if_finished(tracked.job)
        elif not tracked.steps and tracked in self.jobs_with(tracked.id):
            self._remove_job(tracked)
            tracked.release_steps()

    def _job_at(self, place: Place, timing: Timing, now: float) -> Job:
        path = place.job_cgroup.path
        if path not in self._jobs_at:
            self._jobs_at[path] = self._new_job(place, timing, now)
            self._jobs_at[path].has_directory = True
        return self._jobs_at[path]

    def _new_job(self, place: Place, timing: Timing, now: float) -> Job:
        identity = Identity(
            is_alias=place.is_alias,
            is_final=not place.is_alias,
            cluster=place.cluster,
            node_name=place.node_name,
        )
        job = Job(
            scheduler=place.scheduler,
            id=place.job_id,
            key=place.job_key,
            cgroup_key=place.job_key,
            cgroup=place.job_cgroup,
            identity=identity,
            reported=AllocationSources(path_uid=place.uid),
            life=replace(new_life(timing, now), has_had_tasks=True),
        )
        return self.add_job(job)

    def _new_step(self, place: Place, job: Job, key: str, timing: Timing, now: float) -> Step:
        kind = job.scheduler.step_kind(place.step_id)
        life = replace(
            new_life(timing, now),
            runs_once=kind.runs_once,
            first_task_seconds=kind.first_task_seconds,
        )
        job.add(step := Step(job=job, id=place.step_id, key=key, life=life, cgroup=place.cgroup))
        self.touch(job.id)
        return step

    def _remove_job(self, job: Job) -> None:
        self._jobs[job.id].remove(job)
        if not self._jobs[job.id]:
            del self._jobs[job.id]
        self.touch(job.id)


def new_life(timing: Timing, now: float) -> LifecycleState:
    return LifecycleState(
        runs_once=False,
        found_at=now,
        first_task_at=now if timing is Timing.LIVE else None,
        already_running=timing is Timing.BEFORE,
    )
