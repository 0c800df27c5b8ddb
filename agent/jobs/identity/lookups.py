"""Fills in what a job's cgroups do not show: its id, its owner, its allocation and how it ended."""

from collections.abc import Iterator
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from agent.jobs.identity.answers import Answer, More
from agent.jobs.identity.owner import examine_tasks
from agent.jobs.job import Job, Step
from agent.jobs.lifecycle.state import Line
from agent.jobs.lifecycle.timers import Timers
from agent.schedulers.reported import Outcome, ReportedAllocation
from agent.schedulers.scheduler import ResolvedJob

_TASK_POLL_SECONDS = 0.004  # the task of `srun true` has its owner's uid for about this long
_ANSWER_POLL_SECONDS = 0.1
# After a step's start or an event in its cgroup, its owner is looked for within these ages.
_MIN_CHECK_SECONDS, _MAX_CHECK_SECONDS = 0.25, 16.0


class Inquiries(Protocol):
    """Questions that can block. A call returns at once, and starts to ask if that is needed."""

    def user_name(self, uid: int) -> Answer[str]: ...

    def resolve(self, job: Job) -> Answer[ResolvedJob]:
        """What is behind an alias."""

    def allocation(self, tracked: Job | Step) -> Answer[ReportedAllocation]:
        """What the scheduler's controller says that it has on this node."""

    def srun_options(self, step: Step) -> tuple[str, ...] | None:
        """The resources that its launcher may have asked for by itself; None while unknown."""

    def outcome(self, job: Job) -> Answer[Outcome]:
        """How a job has ended."""


class Lookups:
    """A method that returns a float gives the seconds until a retry, or None when it is done."""

    def __init__(self, inquiries: Inquiries) -> None:
        self.owner_checks: Timers[Step] = Timers()
        self._inquiries = inquiries
        self._root_since: WeakKeyDictionary[Step, float | None] = WeakKeyDictionary()
        self._last_event_at: WeakKeyDictionary[Step, float] = WeakKeyDictionary()

    def look_up_job(self, job: Job) -> float | None:
        self.ask_controller(job)
        return _ANSWER_POLL_SECONDS if self.ask_name(job) or _awaits_answers(job) else None

    def look_up_step(self, step: Step, now: float) -> float | None:
        job = step.job
        self.read_srun_options(step)
        self.ask_controller(job)
        has_asked = self._ask_controller_about_step(step)
        if self._find_owner(step, now):
            return _TASK_POLL_SECONDS
        must_wait = self.ask_name(step) or _awaits_answers(job)
        must_wait |= has_asked and step.reported.controller.more is More.SOON
        if step.allocation.uid is None:
            # Only its scheduler's helpers are in it so far.
            must_wait |= bool(job.scheduler.helpers) and step.life.first_task_at is not None
            # A job's start goes out with its first step's, and the next step shows the owner.
            if step.kind.is_extern and job.life.written is None:
                must_wait |= job.has_directory and job.life.first_task_at is not None
        return _ANSWER_POLL_SECONDS if must_wait else None

    def look_up_running_step(self, step: Step, now: float) -> None:
        """Take up the answers that have come since the last tick. Nothing waits for more."""
        self._ask_controller_about_step(step)
        self._find_owner(step, now)

    def read_srun_options(self, step: Step) -> None:
        _set_identity(step, srun_options=self._inquiries.srun_options(step))

    def look_up_outcome(self, job: Job) -> float | None:
        answer = self._inquiries.outcome(job)
        _set_identity(job, outcome=answer.value or job.identity.outcome)
        if answer.value and job.origin.was_absent:  # the same call told what it had asked for
            self.ask_controller(job)
        return _ANSWER_POLL_SECONDS if answer.more is More.SOON else None

    def resolve_alias(self, job: Job, declared_id: str | None) -> str | None:
        """Returns the id that is to replace the job's alias, once that is known."""
        is_alias = job.identity.is_alias
        answer = Answer(ResolvedJob(declared_id)) if declared_id else self._inquiries.resolve(job)
        _set_identity(job, awaits_id=is_alias and answer.more is More.SOON)
        if not (found := answer.value or _as_remembered(job)):
            return None
        _set_identity(job, pod=found.pod, is_final=found.is_final, is_alias=False)
        job.learn(slot=job.reported.slot._replace(cpus=found.cpus))
        return found.id or job.id if is_alias else None

    def ask_controller(self, job: Job) -> None:
        if (
            _has_controller(job)
            and (answer := self._inquiries.allocation(job)) != job.reported.controller
        ):
            job.learn(controller=answer)

    def ask_name(self, tracked: Job | Step) -> bool:
        """Returns whether the name is worth waiting for."""
        uid = tracked.allocation.uid
        name: Answer[str] = Answer() if uid is None else self._inquiries.user_name(uid)
        if name.value != tracked.identity.user:
            _set_identity(tracked, user=name.value)
        return name.more is More.SOON

    def plan_owner_check(self, step: Step, now: float) -> None:
        """On a busy node, a task can take its owner's uid later than its start line can wait."""
        self.owner_checks[step] = now

    def note_event(self, step: Step, now: float) -> None:
        """A pod's name and owner come with its first container, which can be minutes after it."""
        if step.shares_job_cgroup and step.life.written is Line.START:
            self._last_event_at[step] = self.owner_checks[step] = now

    def take_owner_checks(self, now: float) -> Iterator[Step]:
        """The steps for which `check_owner` is due."""
        for step in self.owner_checks.take(now):
            if self._age(step, now) < _MAX_CHECK_SECONDS and step.life.written is Line.START:
                yield step

    def check_owner(self, step: Step, now: float) -> None:
        job = step.job
        if job.reported.uid is None and self.look_up_step(step, now) == _TASK_POLL_SECONDS:
            self.owner_checks[step] = now + _TASK_POLL_SECONDS
        elif step in self._last_event_at and (job.identity.is_alias or job.reported.uid is None):
            self.owner_checks[step] = now + max(_MIN_CHECK_SECONDS, self._age(step, now))

    def _age(self, step: Step, now: float) -> float:
        began_at = step.life.first_task_at or step.life.found_at
        return now - max(began_at, self._last_event_at.get(step, 0))

    def _ask_controller_about_step(self, step: Step) -> bool:
        """Returns whether its figures are needed."""
        is_needed = step.kind.has_own_allocation and step.allocation.needs_controller
        if is_needed := is_needed and _has_controller(step.job):
            step.learn(controller=self._inquiries.allocation(step))
        return is_needed

    def _find_owner(self, step: Step, now: float) -> bool:
        """Look at the step's tasks, if need be. Returns whether they may be about to change uid."""
        job = step.job
        seems_roots = job.reported.task_uid == 0 and job.reported.path_uid is None
        if step.allocation.uid is not None and not seems_roots:
            return False
        found = examine_tasks(step, self._root_since.get(step), now)
        self._root_since[step] = found.root_since
        if found.uid is not None:
            job.learn(task_uid=found.uid)
        return found.may_change


def _set_identity(tracked: Job | Step, **fields: Any) -> None:
    tracked.identity = replace(tracked.identity, **fields)


def _has_controller(job: Job) -> bool:
    return job.scheduler.ask_controller is not None and not job.identity.is_alias


def _awaits_answers(job: Job) -> bool:
    return job.identity.awaits_id or job.reported.controller.more is More.SOON


def _as_remembered(job: Job) -> ResolvedJob | None:
    """Reuse the stored id: the log that gave it may have been rotated."""
    last = job.origin.remembered
    if last and (last.job != job.id or last.pod):
        return ResolvedJob(last.job, last.pod, last.cpus)
    return None
