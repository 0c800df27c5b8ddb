"""The rule that some of a job's nodes did nothing."""

from typing import NamedTuple

from agent.advice import evidence
from agent.advice.rule import Percent, Rule, Thresholds, Wording
from agent.advice.submission import Attempt, Submission, launched_steps
from agent.formats import hostlist
from agent.records import Run


class IdleLimit(Thresholds, frozen=True):
    max_busy_percent: Percent = 2.0  # of one CPU


class IdleNodes(NamedTuple):
    nodes: int
    idle_nodes: int
    idle_hosts: str  # of the last attempt
    advised_tasks: int | None  # if one node with so many tasks is sure to do


def _find(submission: Submission, limits: IdleLimit) -> IdleNodes | None:
    """The idle nodes of the task with the fewest, if every task of an array has some."""
    found = [_of_attempt(attempt, submission, limits) for attempt in submission.attempts]
    if None in found:
        return None
    idle = list(filter(None, found))
    tasks = [each.advised_tasks for each in idle]
    fewest = min(reversed(idle), key=lambda each: each.idle_nodes)
    return fewest._replace(advised_tasks=None if None in tasks else max(filter(None, tasks)))


def _of_attempt(attempt: Attempt, submission: Submission, limits: IdleLimit) -> IdleNodes | None:
    least = limits.max_busy_percent / 100 * evidence.seconds_of(attempt)
    working = [run for run in attempt if not _is_idle(run, least)]
    hosts = {run.host or "-" for run in attempt}
    idle = hosts - {run.host or "-" for run in working}
    if not (idle and working):
        return None
    tasks = _tasks_on(working[0], attempt, submission) if len(working) == 1 else None
    return IdleNodes(len(hosts), len(idle), hostlist.fold(hostlist.in_order(idle)), tasks)


def _is_idle(run: Run, min_seconds: float) -> bool:
    job = run.job
    is_known = job.complete and job.cpu_seconds is not None
    return is_known and (job.cpu_seconds or 0) < min_seconds and not evidence.may_use_gpus(job)


def _tasks_on(run: Run, attempt: Attempt, submission: Submission) -> int | None:
    """The tasks that the job had on this node, if the script alone ran, and kept to those."""
    asked, details = submission.asked, submission.asked.details
    has_gpus = any(each.job.gpus or each.job.gpu_use for each in attempt) or details.gpu_option
    if any(map(launched_steps, attempt)) or has_gpus or not asked.has_form:
        return None
    all_cpus = sum(each.job.cpus or 0 for each in attempt)
    share = run.job.cpus / all_cpus if run.job.cpus and all_cpus else 1 / len(attempt)
    tasks = details.tasks_per_node or max(1, round((details.tasks or 1) * share))
    copies = max((step.program_copies or 1 for step in run.steps), default=1)
    return tasks if copies <= tasks else None


def _say(_: Submission, found: IdleNodes) -> Wording:
    idle = f"{found.idle_nodes} of its {found.nodes} nodes did nothing ({found.idle_hosts})"
    if found.advised_tasks:
        options = ("--nodes=1", f"--ntasks={found.advised_tasks}")
        return Wording(
            f"Ask for {' '.join(options)}, or start its work with srun: {idle}.", options
        )
    return Wording(f"Ask for fewer nodes, or spread its work over all of them: {idle}.")


IDLE_NODES = Rule(
    id="idle_nodes",
    severity="warning",
    thresholds=IdleLimit,
    needs=evidence.FOR_FEWER_NODES,
    find=_find,
    say=_say,
    asks_for_less=True,
)
