"""The rules on what the node did to a job. They name no other job or program."""

import re
from typing import NamedTuple

from agent.advice.evidence import MIN_SECONDS
from agent.advice.memory import was_killed_by_the_node
from agent.advice.rule import Percent, Rule, Thresholds, Wording
from agent.advice.submission import Submission
from agent.advice.threads import shows_the_work, together
from agent.advice.waits import wait_percent, was_left_short_of_memory
from agent.formats.words import amount, duration, percent
from agent.records import JobEnded, Run
from agent.runs.efficiency import active_seconds, cpus_busy

_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


class Loss(Thresholds, frozen=True):
    min_lost_percent: Percent = 15.0  # of the CPU time that it wanted


class BusyNode(NamedTuple):
    """The figures of a resource that it was not short of are None."""

    outside_cpus: float | None = None  # of its own, on average
    lost_percent: float | None = None
    mem_short_seconds: float | None = None
    killed_below_limit: bool | None = None


def _find_busy(_: Submission, run: Run, limits: Loss) -> BusyNode | None:
    job, conditions, found = run.job, run.job.node_conditions, BusyNode()
    if conditions and conditions.seconds and (active_seconds(job) or 0) >= MIN_SECONDS:
        outside = conditions.outside_cpu_seconds / conditions.seconds
        lost = min(outside, _cpus_missed(job))
        share = lost and 100 * lost / (lost + (cpus_busy(job) or 0))
        if lost >= 0.1 and share >= limits.min_lost_percent:
            found = BusyNode(round(outside, 2), round(share, 1))
    if (was_killed := was_killed_by_the_node(run)) or was_left_short_of_memory(job):
        seconds = conditions.mem_short_seconds if conditions else None
        found = found._replace(mem_short_seconds=seconds, killed_below_limit=was_killed)
    return None if found == BusyNode() else found


def _cpus_missed(job: JobEnded) -> float:
    """How many more it would have kept busy on average. Waiting for its own threads is no loss."""
    uses, active = job.thread_use or (), active_seconds(job) or 1
    seen = together(job, lambda use: use.cpu_wait_seconds is not None)
    if not shows_the_work(seen, job):
        idle = max(0.0, (job.cpus or 0) - (cpus_busy(job) or 0))
        waited = (wait_percent(job, "cpu") or 0) / 100
        return min(idle, waited * (job.cpus or 0))
    missed = 0.0
    for use in uses:
        could_fill = min(use.usable_cpus or use.threads, job.cpus or use.threads) * use.seconds
        missed += max(0.0, min(use.cpu_wait_seconds or 0, could_fill - use.cpu_seconds))
    return missed / active


def _say_busy(_: Submission, found: BusyNode) -> Wording:
    causes = []
    if found.outside_cpus:
        causes.append(
            f"Work outside the job took {amount(found.outside_cpus)} of its CPUs on average, and "
            f"it lost {percent(found.lost_percent)} of the CPU time that it wanted."
        )
    if found.killed_below_limit is not None:
        seconds = found.mem_short_seconds
        harm = "was killed" if found.killed_below_limit else "had to wait or swap"
        causes.append(
            f"The node ran short of memory{f' for {duration(seconds)}' if seconds else ''}, and "
            f"the job {harm} though it kept within its own."
        )
    return Wording(f"{' '.join(causes)} That is not the job's fault: tell an administrator.")


class NodeFault(NamedTuple):
    faults: tuple[str, ...]
    state: str | None


def _find_fault(submission: Submission, run: Run, _: Thresholds) -> NodeFault | None:
    job = run.job
    faults = job.node_conditions.faults if job.node_conditions else ()
    own = tuple(each for each in faults if "GPU" not in each or _is_its_gpu(each, submission, job))
    # The state is the whole job's, and sacct gives it to every node.
    has_failed = job.state == "NODE_FAIL" and run is submission.attempts[0][0]
    return NodeFault(own, job.state) if own or has_failed else None


def _is_its_gpu(fault: str, submission: Submission, job: JobEnded) -> bool:
    """Whether the GPU may be the job's, and `gpu_error` has not told of it."""
    error, addresses = submission.found.get("gpu_error"), {u.address for u in job.gpu_use or ()}
    if (error and error.hardware) or not (job.gpus or addresses):
        return False
    named = _PCI_ADDRESS.search(fault)
    return not (named and addresses) or not addresses.isdisjoint({None, named[0]})


def _say_fault(_: Submission, found: NodeFault) -> Wording:
    what = "One of its nodes failed"
    if found.faults:
        what = f"Hardware failed while it ran: {'; '.join(found.faults)}"
    return Wording(
        f"{what}. That is not the job's fault: tell an administrator, and check its results."
    )


BUSY_NODE = Rule(
    id="busy_node",
    severity="warning",
    thresholds=Loss,
    find=_find_busy,
    say=_say_busy,
    judges="run",
    replaces=("waited_for_cpus", "fewer_cpus", "gpu_starved"),
)
NODE_FAULT = Rule(id="node_fault", severity="error", find=_find_fault, say=_say_fault, judges="run")
