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


class Declarations:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._declared: dict[Subject, Job | Step] = {}

    def id_of(self, cgroup_name: str) -> str | None:
        """The id of the job whose declaration says that its cgroup has this name."""
        for subject, tracked in self._declared.items():
            if (reported := tracked.reported.declared) and reported.cgroup_name == cgroup_name:
                return subject.job
        return None

    def add_stand_in(self, seen: Declared, now: float) -> Job | Step:
        subject, life = seen.subject, new_life(seen.timing, now)
        job = next(filter(_is_standing_in, self._index.jobs_with(subject.job)), None)
        tracked: Job | Step = job or self._index.add_job(
            Job(scheduler=declared.SCHEDULER, id=subject.job, key=seen.job_key, life=life)
        )
        if subject.step is not None:
            tracked = Step(job=job_of(tracked), id=subject.step, key=seen.key, life=life)
            tracked.job.add(tracked)
        tracked.learn(declared=seen.reported)
        self._index.touch(subject.job)
        return tracked

    def declare(self, seen: Declared, now: float) -> Job | Step:
        tracked = self._declared.get(seen.subject) or self.add_stand_in(seen, now)
        self._declared[seen.subject] = tracked
        tracked.learn(declared=seen.reported)
        _set_declaration(tracked, subject=seen.subject)
        for each in (tracked, job_of(tracked)):
            _set_declaration(each, written_time=each.declaration.written_time or seen.written_time)
        self._index.touch(seen.subject.job)
        return tracked

    def withdraw(self, subject: Subject) -> Job | Step:
        _set_declaration(tracked := self._declared.pop(subject), subject=None)
        return tracked

    def match(self) -> list[Handover | Job]:
        """Give each declaration to the job or step with its ids, of one scheduler only.

        Returns the handovers, and each job that a declared step has left for a later one.
        """
        namesakes = map(self._index.jobs_with, self._index.take_touched())
        return [change for jobs in namesakes for change in self._match(jobs)]

    def _match(self, jobs: list[Job]) -> Iterator[Handover | Job]:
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
                yield step.job
                del step.job.steps[step]
                real_job.add(step)
            _share(successor, steps_by_id[step.id])

    def _hand_over(self, holder: U, successor: U) -> Handover:
        is_latest = self._declared.get(_subject_of(holder), holder) is holder
        if not successor.declaration.subject:
            successor.learn(declared=holder.reported.declared or successor.reported.declared)
            _set_declaration(successor, written_time=holder.declaration.written_time)
        if subject := holder.declaration.subject:
            _set_declaration(successor, subject=subject)
            self._declared[subject] = successor
        _set_declaration(holder, subject=None, is_merged=not holder.cgroup)
        return Handover(holder, successor, is_latest)


def keep_both_keys(tracked: Job | Step, stand_in: Job | Step) -> None:
    """Keep both keys, since an earlier agent may have known it by either."""
    # A Prolog runs before a job has a cgroup, so a job goes by its declaration's key.
    keys = (stand_in.key, tracked.key) if isinstance(tracked, Job) else (tracked.key, stand_in.key)
    tracked.key = keys[0]
    _set_declaration(tracked, other_key=keys[1])


def _set_declaration(tracked: Job | Step, **fields: Any) -> None:
    tracked.declaration = replace(tracked.declaration, **fields)


def _subject_of(tracked: Job | Step) -> Subject:
    return (
        Subject(tracked.job.id, tracked.id)
        if isinstance(tracked, Step)
        else Subject(tracked.id, None)
    )


def _is_standing_in(job: Job) -> bool:
    """Whether the job has no cgroup, and it or one of its steps is declared now."""
    return not job.cgroup and any(tracked.declaration.subject for tracked in (job, *job.steps))


def _holds_declaration(tracked: Job | Step) -> bool:
    """A stand-in counts even after a withdrawal: its cgroup may have come and gone as well."""
    return bool(tracked.declaration.subject) or not (
        tracked.cgroup or tracked.declaration.is_merged
    )


def _share(holder: U | None, namesakes: Iterable[U]) -> None:
    """Give the declared figures to each cgroup that the holder's scheduler has for the id.

    A pattern with a wildcard can find several. Other schedulers' cgroups lose any that they had.
    """
    if holder and holder.declaration.subject:
        for tracked in namesakes:
            if tracked.has_directory:
                is_same = job_of(tracked).scheduler.name == job_of(holder).scheduler.name
                tracked.learn(declared=holder.reported.declared if is_same else None)


def _declared_one(found: Iterable[U]) -> U | None:
    """Which of these a declaration is for. Not one whose cgroup and declaration are both gone."""
    candidates = (
        tracked
        for tracked in found
        if tracked.cgroup
        and (tracked.has_directory or tracked.declaration.subject or not tracked.reported.declared)
    )
    return max(
        candidates, key=lambda u: (u.has_directory, bool(u.declaration.subject)), default=None
    )
