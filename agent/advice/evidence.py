"""What a rule can need to know. Each function returns what is lacking, in words, or None.

Advice to ask for less must never break the next run. So it needs runs that went their whole
course, and all of them: every task, attempt, node and step.
"""

import re
from collections import Counter
from collections.abc import Sequence

from agent.advice.rule import Need, Wording
from agent.advice.submission import Attempt, Submission, launched_steps, told
from agent.formats.words import counted
from agent.records import JobEnded, Run
from agent.runs.efficiency import active_seconds
from agent.runs.ids import array_of

MIN_SECONDS = 60.0
MAX_SHARE_OF_TIME_LIMIT = 0.9


def ran_out_of_memory(run: Run) -> bool:
    return run.job.state == "OUT_OF_MEMORY" or any(r.oom_kills for r in (run.job, *run.steps))


def has_failed(run: Run) -> bool:
    job = run.job
    has_status = bool(job.exit_code or job.exit_signal)
    return job.state not in (None, "COMPLETED") or has_status or ran_out_of_memory(run)


def may_use_gpus(job: JobEnded) -> bool:
    uses = job.gpu_use
    return any(use.opened is not False for use in uses) if uses else bool(job.gpus)


def seconds_of(attempt: Attempt) -> float:
    return max(active_seconds(run.job) or 0 for run in attempt)


def on_conditions(submission: Submission, wording: Wording) -> Wording:
    """Opens with what the scheduler gave no way to know. A program would follow the `options`
    without reading that, so then there are none.
    """
    unknowns, text = _unknowns(submission), wording.text
    if not unknowns:
        return wording
    return Wording(f"If {' and '.join(unknowns)}, {text[0].lower()}{text[1:]}")


def _unknowns(submission: Submission) -> list[str]:
    found = []
    if not all(map(_has_known_end, submission.last_attempts)):
        found.append("it has done its work" if submission.scope.is_inside else "it completed")
    if submission.scope.has_all_sources is None and submission.asked.nodes is None:
        has_nodes = submission.has_several_nodes
        found.append("these were all its nodes" if has_nodes else "this was its only node")
    if any(job.scheduler == "htcondor" for job in submission.jobs):
        found.append("its cluster had no other job")
    return found


def _has_known_end(attempt: Attempt) -> bool:
    """Whether its ending is known. Slurm also gives exit code 0 after a cancel or timeout."""
    is_slurm = attempt[0].job.scheduler == "slurm"
    return bool(told(attempt, "state")) or (not is_slurm and told(attempt, "exit_code") == 0)


def a_good_end(submission: Submission) -> str | None:
    last = [run for attempt in submission.last_attempts for run in attempt]
    if any(run.running for run in last):
        return "what it needs is known only once it has ended"
    if any(map(has_failed, last)) or any(map(ran_out_of_memory, submission.runs)):
        return "a job that did not finish does not show what it needs"
    if submission.asked.request and not all(map(_has_known_end, submission.last_attempts)):
        return "Slurm has not told whether it completed"
    return None


def a_whole_life(submission: Submission) -> str | None:
    if any(job.wall_seconds is None for job in submission.jobs):
        return "the agent did not see all of its life"
    longest = max(map(seconds_of, submission.attempts))
    if longest < MIN_SECONDS:
        return "it ran for too short a time to judge"
    limit = submission.asked.time_limit_seconds
    if limit and longest >= MAX_SHARE_OF_TIME_LIMIT * limit:
        return "it ran up to its time limit, and with less it may not finish"
    return None


def all_tasks(submission: Submission) -> str | None:
    ids = {
        attempt[0].job.job: array_id
        for attempt in submission.last_attempts
        if (array_id := told(attempt, "array_id"))
    }
    if not ids:
        return None
    sizes = (job.request.array_tasks for job in submission.jobs if job.request)
    size = submission.scope.array_tasks or next(filter(None, sizes), None)
    if len(ids) >= size if size else _has_all_tasks(ids):
        return None
    seen = f"{len(ids)} of the {size} tasks" if size else counted(len(ids), "task")
    others = "the others" if size else "any others"
    return f"this is {seen} of array {array_of(min(ids.values()))}, and {others} may need more"


def _has_all_tasks(ids: dict[str, str]) -> bool:
    """Whether `ids`, the array id of each job, are a whole array. Slurm starts tasks in order: the
    last keeps the array's own id, and each of the others takes the next free one.
    """
    array = array_of(min(ids.values()))
    jobs = {array_id.removeprefix(f"{array}_"): job for job, array_id in ids.items()}
    first = 0 if "0" in jobs else 1
    in_order = [jobs.get(str(index)) for index in range(first, first + len(jobs))]
    has_first = first == 0 or (array.isdecimal() and in_order[0] == str(int(array[:20]) + 1))
    return all(in_order) and in_order[-1] == array and has_first


def a_cluster_of_its_own(submission: Submission) -> str | None:
    """Needs a lone job: HTCondor numbers a cluster's from 0, and tells no node their count."""
    ids = (job.job for job in submission.jobs if job.scheduler == "htcondor")
    if any(re.fullmatch(r"\d+\.[1-9]\d*", job) for job in ids):
        return "its cluster may have more jobs, and those may need more"
    return None


def all_sources(submission: Submission) -> str | None:
    if submission.scope.nodes_missing:
        return f"{submission.scope.nodes_missing} sent nothing of it"
    if submission.scope.has_all_sources is False:
        return "a part of the job is missing, such as another node's"
    return None


def all_attempts(submission: Submission) -> str | None:
    seen = Counter(attempt[0].job.job for attempt in submission.attempts)
    if any(job.request and (job.request.restarts or 0) >= seen[job.job] for job in submission.jobs):
        return "it was requeued, and its earlier runs are missing"
    return None


def all_nodes(submission: Submission) -> str | None:
    for attempt in submission.attempts:
        seen = len({run.host for run in attempt})
        if seen < (nodes := told(attempt, "nodes") or submission.asked.nodes or 0):
            return f"only {seen} of its {nodes} nodes reported on it"
    return None


def all_steps(submission: Submission) -> str | None:
    if all(map(_has_all_steps, submission.attempts)):
        return None
    return "the agent did not see all of its steps"


def _has_all_steps(attempt: Sequence[Run]) -> bool:
    ids = {(step.step or "").partition("+")[0] for run in attempt for step in launched_steps(run)}
    is_slurm = attempt[0].job.scheduler == "slurm"  # which numbers them from 0
    has_gap = is_slurm and ids != set(map(str, range(len(ids))))
    return not (has_gap or any(run.steps_left_out for run in attempt))


def a_request_of_its_own(submission: Submission) -> str | None:
    if told(submission.runs, "het_id"):
        return "it is one component of a heterogeneous job"
    return None


def shared_nodes(submission: Submission) -> str | None:
    if submission.asked.details.exclusive:
        return "it had its nodes to itself, whatever it asked for"
    return None


def a_steady_allocation(submission: Submission) -> str | None:
    if any(job.earlier_allocations for job in submission.jobs):
        return "what it was given changed while it ran"
    return None


def use_within_allocation(submission: Submission) -> str | None:
    return "it used more than it asked for" if "over_allocation" in submission.found else None


FOR_LESS_TIME: tuple[Need, ...] = (
    a_good_end,
    all_sources,
    all_attempts,
    a_whole_life,
    all_tasks,
    a_cluster_of_its_own,
    a_request_of_its_own,
)
FOR_FEWER_NODES = (*FOR_LESS_TIME, all_nodes, all_steps)
FOR_LESS_OF_A_NODE = (*FOR_FEWER_NODES, shared_nodes, a_steady_allocation, use_within_allocation)
