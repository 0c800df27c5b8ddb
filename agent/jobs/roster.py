"""The tracker's index of its jobs and steps, and of which one each declaration is for.

A declaration and its cgroup can be seen in either order. So every new declaration gets a stand-in,
a job or step with no cgroup, and `match` merges that into the one with the cgroup once both exist.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from agent.jobs.lifecycle import Life, Line
from agent.jobs.model import Job, Step, job_of
from agent.jobs.observations import Place, Timing
from agent.records import JobRecord
from agent.schedulers import declared
from agent.schedulers.declared.files import Subject
from agent.schedulers.grant import Grant
from agent.schedulers.registry import BUILT_IN, precedence

U = TypeVar("U", Job, Step)
Keys = tuple[str, str]  # of what is declared, and of its job


class Handover(NamedTuple):
    """A declaration has passed from one job or step to another."""

    holder: Job | Step
    successor: Job | Step
    is_latest: bool  # no later declaration has the same ids


class Moved(NamedTuple):
    """A declared step has left this job for a later one with the same id."""

    job: Job


class Roster:
    def __init__(self) -> None:
        self._jobs: dict[str, list[Job]] = {}  # by id, which schedulers and runs can share
        self._jobs_at: dict[str, Job] = {}  # by the path of the cgroup
        self._steps_at: dict[str, Step] = {}
        self._declared: dict[Subject, Job | Step] = {}
        self._unmatched: dict[str, None] = {}  # the job ids that `match` must look at

    def jobs(self) -> Iterator[Job]:
        return (job for jobs in self._jobs.values() for job in jobs)

    def units(self) -> Iterator[Job | Step]:
        for job in self.jobs():
            yield job
            yield from job.steps

    def step_at(self, path: str) -> Step:
        return self._steps_at[path]

    def id_declared_for(self, cgroup_name: str) -> str | None:
        """That of the job whose declaration says that its cgroup has this name."""
        for subject, unit in self._declared.items():
            if unit.declared and unit.declared.cgroup_name == cgroup_name:
                return subject.job
        return None

    def add_cgroup(self, place: Place, key: str, timing: Timing, now: float) -> Step:
        step = self._new_step(place, self._job_at(place, timing, now), key, timing, now)
        step.has_directory = True
        self._steps_at[place.path] = step
        return step

    def add_missed_cgroup(self, place: Place, key: str, now: float) -> Step:
        """It is not filed under its path, where there may be a newer cgroup already."""
        find_job = self._new_job if place.cgroup is place.job_cgroup else self._job_at
        return self._new_step(place, find_job(place, Timing.LATE, now), key, Timing.LATE, now)

    def remove_cgroup(self, path: str) -> list[Job | Step]:
        """The step, the job, or both, whose cgroup that was."""
        found = (self._steps_at.pop(path, None), self._jobs_at.pop(path, None))
        units = [unit for unit in found if unit]
        for unit in units:
            unit.has_directory = False
        return units

    def add_stand_in(
        self, subject: Subject, grant: Grant, keys: Keys, timing: Timing, now: float
    ) -> Job | Step:
        key, job_key = keys
        job = next(filter(_is_standing_in, self._jobs.get(subject.job, ())), None)
        life = _new_life(timing, now, runs_once=False)
        job = job or self._file(
            Job(scheduler=declared.SCHEDULER, id=subject.job, key=job_key, life=life)
        )
        unit = job if subject.step is None else Step(job=job, id=subject.step, key=key, life=life)
        if isinstance(unit, Step):
            job.add(unit)
        unit.declared = grant
        self._unmatched[job.id] = None
        return unit

    def declare(
        self, subject: Subject, grant: Grant, keys: Keys, timing: Timing, now: float
    ) -> Job | Step:
        unit = self._declared.get(subject) or self.add_stand_in(subject, grant, keys, timing, now)
        unit.declared, unit.declared_as = grant, subject
        self._declared[subject] = unit
        self._unmatched[subject.job] = None
        return unit

    def withdraw(self, subject: Subject) -> Job | Step:
        unit = self._declared.pop(subject)
        unit.declared_as = None
        return unit

    def rename(self, job: Job, real_id: str) -> None:
        self._unfile(job)
        job.id, job.is_alias = real_id, False
        self._file(job)

    def drop_if_finished(self, unit: Job | Step) -> None:
        """One whose cgroup or declaration remains is kept, so that neither starts it again."""
        if unit.life.written is not Line.END or unit.has_directory or unit.declared_as:
            return
        if isinstance(unit, Step):
            unit.job.steps.pop(unit, None)
            self.drop_if_finished(unit.job)
        elif not unit.steps and unit in self._jobs.get(unit.id, ()):
            self._unfile(unit)
            unit.first_step = None  # so that no cycle keeps them until the next collection

    def match(self) -> list[Handover | Moved]:
        """Give each declaration to the job or step with its ids, of one scheduler only."""
        ids, self._unmatched = self._unmatched, {}
        return [change for job_id in ids for change in self._match(self._jobs.get(job_id, []))]

    def _match(self, jobs: list[Job]) -> Iterator[Handover | Moved]:
        first = min((precedence(job.scheduler) for job in jobs), default=None)
        candidates = [job for job in jobs if precedence(job.scheduler) == first]
        real_job = _declared_one(candidates)
        for job in filter(_holds_declaration, jobs):
            if real_job and real_job is not job:
                yield self._hand_over(job, real_job)
        _share(real_job, jobs)

        holders = [step for job in jobs for step in job.steps if _holds_declaration(step)]
        steps_by_id = defaultdict(list)
        for step in (step for job in jobs if holders for step in job.steps):
            steps_by_id[step.id].append(step)
        for step in holders:
            successor = _declared_one(
                each for each in steps_by_id[step.id] if each.job in candidates
            )
            if successor and successor is not step:
                yield self._hand_over(step, successor)
            elif real_job and real_job is not step.job and not step.cgroup:
                yield Moved(step.job)
                del step.job.steps[step]
                real_job.add(step)
            _share(successor, steps_by_id[step.id])

    def _hand_over(self, holder: U, successor: U) -> Handover:
        is_latest = self._declared.get(_subject_of(holder), holder) is holder
        if not successor.declared_as:
            successor.declared = holder.declared or successor.declared
            successor.declared_time = holder.declared_time
        if subject := holder.declared_as:
            holder.declared_as, successor.declared_as = None, subject
            self._declared[subject] = successor
        holder.is_merged = not holder.cgroup
        return Handover(holder, successor, is_latest)

    def _job_at(self, place: Place, timing: Timing, now: float) -> Job:
        path = place.job_cgroup.path
        if path not in self._jobs_at:
            self._jobs_at[path] = self._new_job(place, timing, now)
            self._jobs_at[path].has_directory = True
        return self._jobs_at[path]

    def _new_job(self, place: Place, timing: Timing, now: float) -> Job:
        job = Job(
            scheduler=place.scheduler,
            id=place.job_id,
            key=place.job_key,
            cgroup_key=place.job_key,
            is_alias=place.is_alias,
            lacks_identity=place.is_alias,
            path_cluster=place.cluster,
            node_name=place.node_name,
            path_uid=place.uid,
            cgroup=place.job_cgroup,
            life=replace(_new_life(timing, now, runs_once=False), has_had_tasks=True),
        )
        return self._file(job)

    def _new_step(self, place: Place, job: Job, key: str, timing: Timing, now: float) -> Step:
        kind = job.scheduler.step_kind(place.step_id)
        life = _new_life(timing, now, runs_once=kind.runs_once)
        life = replace(life, first_task_seconds=kind.first_task_seconds)
        step = Step(job=job, id=place.step_id, key=key, life=life, cgroup=place.cgroup)
        job.add(step)
        self._unmatched[job.id] = None
        return step

    def _file(self, job: Job) -> Job:
        self._jobs.setdefault(job.id, []).append(job)
        self._unmatched[job.id] = None
        return job

    def _unfile(self, job: Job) -> None:
        self._jobs[job.id].remove(job)
        if not self._jobs[job.id]:
            del self._jobs[job.id]
        self._unmatched[job.id] = None


def absent_job(last: JobRecord, now: float) -> Job:
    """A job that an earlier run of the agent started, and that is gone. No roster holds it."""
    known = (each for each in BUILT_IN if each.name == last.scheduler)
    return Job(
        scheduler=next(known, declared.SCHEDULER),
        id=last.job,
        key=last.job_key,
        life=replace(_new_life(Timing.BEFORE, now, runs_once=False), written=Line.START),
        remembered=last,
        was_absent=True,
    )


def _new_life(timing: Timing, now: float, *, runs_once: bool) -> Life:
    return Life(
        runs_once=runs_once,
        found_at=now,
        first_in=now if timing is Timing.LIVE else None,
        already_running=timing is Timing.BEFORE,
    )


def _subject_of(unit: Job | Step) -> Subject:
    return Subject(unit.job.id, unit.id) if isinstance(unit, Step) else Subject(unit.id, None)


def _is_standing_in(job: Job) -> bool:
    """Whether the job has no cgroup, and it or one of its steps is declared now."""
    return not job.cgroup and any(unit.declared_as for unit in chain([job], job.steps))


def _holds_declaration(unit: Job | Step) -> bool:
    """A stand-in counts even after a withdrawal: its cgroup may have come and gone as well."""
    return bool(unit.declared_as) or not (unit.cgroup or unit.is_merged)


def _share(holder: U | None, namesakes: Iterable[U]) -> None:
    """One scheduler can have several cgroups for an id, as under a pattern with a wildcard.

    All of them get the declared figures, and other schedulers' cgroups lose any that they had.
    """
    if holder and holder.declared_as:
        for unit in namesakes:
            if unit.has_directory:
                is_same = job_of(unit).scheduler.name == job_of(holder).scheduler.name
                unit.declared = holder.declared if is_same else None


def _declared_one(units: Iterable[U]) -> U | None:
    """Once both its cgroup and its declaration are gone, a new declaration is for a new run."""
    open_units = (
        unit
        for unit in units
        if unit.cgroup and (unit.has_directory or unit.declared_as or not unit.declared)
    )
    return max(open_units, key=lambda u: (u.has_directory, bool(u.declared_as)), default=None)
