"""Fills in what a job's cgroups do not show: its id, its owner, its allocation and how it ended.

A function that returns a pause has more to learn. The pause is the longest useful one before it is
called again.
"""

from agent.jobs.model import Answer, Inquiries, Job, Step
from agent.jobs.owner import examine_tasks, is_still_roots

TASK_POLL_SECONDS = 0.004  # the task of `srun true` has its owner's uid for about this long

_ANSWER_POLL_SECONDS = 0.1


def about_step(step: Step, inquiries: Inquiries, now: float) -> float | None:
    job = step.job
    step.srun_options = inquiries.srun_options(step)
    has_controller = _ask_controller(job, inquiries)
    given = step.allocation
    asks_for_step = has_controller and step.kind.has_own_allocation and given.needs_controller
    if asks_for_step:
        step.controller = inquiries.grant(step)
    seems_roots = job.path_uid is None and job.task_uid == 0
    if given.uid is None or (seems_roots and not is_still_roots(step)):
        uid, step.root_since, may_change, step.root_task = examine_tasks(step, now)
        job.task_uid = job.task_uid if uid is None else uid
        if may_change:
            return TASK_POLL_SECONDS
        given = step.allocation
    is_awaited = _ask_name(step, given.uid, inquiries) or _awaits_answers(job)
    is_awaited = is_awaited or (asks_for_step and step.controller.is_awaited)
    # Only its scheduler's helpers are in it so far.
    is_awaited |= (
        given.uid is None and bool(job.scheduler.helpers) and step.life.first_in is not None
    )
    # A job's start goes out with its first step's, and the owner shows only in the step after this.
    if given.uid is None and step.kind.is_placeholder and job.life.written is None:
        is_awaited = is_awaited or (job.has_directory and job.life.first_in is not None)
    return _ANSWER_POLL_SECONDS if is_awaited else None


def about_job(job: Job, inquiries: Inquiries) -> float | None:
    _ask_controller(job, inquiries)
    is_awaited = _ask_name(job, job.allocation.uid, inquiries) or _awaits_answers(job)
    return _ANSWER_POLL_SECONDS if is_awaited else None


def about_outcome(job: Job, inquiries: Inquiries) -> float | None:
    answer = inquiries.outcome(job)
    job.outcome = answer.value or job.outcome
    if answer.value and job.was_absent:  # the same call told what it had asked for
        _ask_controller(job, inquiries)
    return _ANSWER_POLL_SECONDS if answer.is_awaited else None


def _ask_controller(job: Job, inquiries: Inquiries) -> bool:
    has_controller = job.scheduler.ask_controller is not None and not job.is_alias
    if has_controller:
        job.controller = inquiries.grant(job)
    return has_controller


def _ask_name(unit: Job | Step, uid: int | None, inquiries: Inquiries) -> bool:
    """Returns whether the name is awaited."""
    name: Answer[str] = Answer() if uid is None else inquiries.user_name(uid)
    unit.user = name.value
    return name.is_awaited


def _awaits_answers(job: Job) -> bool:
    return job.awaits_id or job.controller.is_awaited
