"""Matches each declaration with the job or the step that it is for.

A declaration and its cgroup can be seen in either order. So every new declaration gets a stand-in,
a job or step with no cgroup, and `match` merges that into the one with the cgroup once both exist.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from agent.jobs.discovery.observations import Declared
from agent.jobs.job import Job, Step, job_of
from agent.jobs.lifecycle.index import Index, new_life
from agent.schedulers import declared
from agent.schedulers.declared.files import Subject
from agent.schedulers.registry import precedence

U = TypeVar("U", Job, Step)


class Handover(NamedTuple):
    """A declaration has passed from one job or step to another."""

    holder: Job | Step
    successor: Job | Step
    is_latest: bool  # no later declaration has the same ids


class Moved(NamedTuple):
    """A declared step has left this job for a later one with the same id."""

    job: Job


class Declarations:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._declared: dict[Subject, Job | Step] = {}

    def id_of(self, cgroup_name: str) -> str | None:
        """The id of the job whose declaration says that its cgroup has this name."""
        for subject, unit in self._declared.items():
            if (reported := unit.reported.declared) and reported.cgroup_name == cgroup_name:
                return subject.job
        return None

    def add_stand_in(self, seen: Declared, now: float) -> Job | Step:
        subject, life = seen.subject, new_life(seen.timing, now)
        job = next(filter(_is_standing_in, self._index.jobs_with(subject.job)), None)
        unit: Job | Step = job or self._index.add_job(
            Job(scheduler=declared.SCHEDULER, id=subject.job, key=seen.job_key, life=life)
        )
        if subject.step is not None:
            unit = Step(job=job_of(unit), id=subject.step, key=seen.key, life=life)
            unit.job.add(unit)
        unit.learn(declared=seen.reported)
        self._index.touch(subject.job)
        return unit

    def declare(self, seen: Declared, now: float) -> Job | Step:
        unit = self._declared.get(seen.subject) or self.add_stand_in(seen, now)
        self._declared[seen.subject] = unit
        unit.learn(declared=seen.reported)
        _note(unit, subject=seen.subject)
        for each in (unit, job_of(unit)):
            _note(each, written_time=each.declaration.written_time or seen.written_time)
        self._index.touch(seen.subject.job)
        return unit

    def withdraw(self, subject: Subject) -> Job | Step:
        _note(unit := self._declared.pop(subject), subject=None)
        return unit

    def match(self) -> list[Handover | Moved]:
        """Give each declaration to the job or step with its ids, of one scheduler only."""
        namesakes = map(self._index.jobs_with, self._index.take_touched())
        return [change for jobs in namesakes for change in self._match(jobs)]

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
        if not successor.declaration.subject:
            successor.learn(declared=holder.reported.declared or successor.reported.declared)
            _note(successor, written_time=holder.declaration.written_time)
        if subject := holder.declaration.subject:
            _note(successor, subject=subject)
            self._declared[subject] = successor
        _note(holder, subject=None, is_merged=not holder.cgroup)
        return Handover(holder, successor, is_latest)


def keep_both_keys(unit: Job | Step, stand_in: Job | Step) -> None:
    """An earlier agent may have known it by either. A Prolog runs before a job has a cgroup, so
    for a job the declaration's key comes first."""
    keys = (stand_in.key, unit.key) if isinstance(unit, Job) else (unit.key, stand_in.key)
    unit.key = keys[0]
    _note(unit, other_key=keys[1])


def _note(unit: Job | Step, **fields: Any) -> None:
    unit.declaration = replace(unit.declaration, **fields)


def _subject_of(unit: Job | Step) -> Subject:
    return Subject(unit.job.id, unit.id) if isinstance(unit, Step) else Subject(unit.id, None)


def _is_standing_in(job: Job) -> bool:
    """Whether the job has no cgroup, and it or one of its steps is declared now."""
    return not job.cgroup and any(unit.declaration.subject for unit in (job, *job.steps))


def _holds_declaration(unit: Job | Step) -> bool:
    """A stand-in counts even after a withdrawal: its cgroup may have come and gone as well."""
    return bool(unit.declaration.subject) or not (unit.cgroup or unit.declaration.is_merged)


def _share(holder: U | None, namesakes: Iterable[U]) -> None:
    """Give the declared figures to each cgroup that the holder's scheduler has for the id.

    A pattern with a wildcard can find several. Other schedulers' cgroups lose any that they had.
    """
    if holder and holder.declaration.subject:
        for unit in namesakes:
            if unit.has_directory:
                is_same = job_of(unit).scheduler.name == job_of(holder).scheduler.name
                unit.learn(declared=holder.reported.declared if is_same else None)


def _declared_one(units: Iterable[U]) -> U | None:
    """Which of these a declaration is for. Not one whose cgroup and declaration are both gone."""
    open_units = (
        unit
        for unit in units
        if unit.cgroup
        and (unit.has_directory or unit.declaration.subject or not unit.reported.declared)
    )
    return max(
        open_units, key=lambda u: (u.has_directory, bool(u.declaration.subject)), default=None
    )
