"""The rule that a job used more than it was given, which it can where nothing constrains it."""

import math
from typing import NamedTuple

from agent.advice.evidence import MIN_SECONDS
from agent.advice.options import memory_option, rounded_up
from agent.advice.rule import Percent, Rule, Thresholds, Wording
from agent.advice.submission import Asked, Submission
from agent.formats.words import amount, size
from agent.records import JobEnded
from agent.runs.efficiency import active_seconds, cpus_busy

MAX_SHARE_OF_NODE = 90  # in percent; Slurm keeps some of a node's memory back


class Tolerances(Thresholds, frozen=True):
    min_cpus_percent: Percent = 110.0
    min_memory_percent: Percent = 105.0


class _Excess(NamedTuple):
    ratio: float
    used: float
    given: float
    node_percent: int | None  # the share of the node that it was given


class OverAllocation(NamedTuple):
    """On the node that went furthest. The figures of a resource that it kept to are None."""

    cpus: float | None = None
    cpus_busy: float | None = None
    mem_allocated_bytes: int | None = None
    mem_needed_peak_bytes: int | None = None
    advised_mem_bytes: int | None = None
    fits_node: bool = True


def _find(submission: Submission, limits: Tolerances) -> OverAllocation | None:
    jobs = [job for job in submission.jobs if (active_seconds(job) or 0) >= MIN_SECONDS]
    found = OverAllocation()
    cpus = max(
        filter(None, (_of_cpus(job, submission.asked) for job in jobs)), default=None, key=_ratio
    )
    if cpus and 100 * cpus.ratio > limits.min_cpus_percent:
        fits = (cpus.node_percent or 0) * cpus.ratio <= 100
        found = found._replace(cpus=cpus.given, cpus_busy=round(cpus.used, 2), fits_node=fits)
    memory = max(
        filter(None, (_of_memory(job, submission.asked) for job in jobs)), default=None, key=_ratio
    )
    if memory and 100 * memory.ratio > limits.min_memory_percent:
        margin = 1 + submission.thresholds["less_memory"].margin_percent / 100
        fits = (memory.node_percent or 0) * memory.ratio * margin <= MAX_SHARE_OF_NODE
        found = found._replace(
            mem_allocated_bytes=int(memory.given),
            mem_needed_peak_bytes=int(memory.used),
            advised_mem_bytes=rounded_up(margin * memory.used),
            fits_node=found.fits_node and fits,
        )
    return None if found == OverAllocation() else found


def _ratio(excess: _Excess) -> float:
    return excess.ratio


def _of_cpus(job: JobEnded, asked: Asked) -> _Excess | None:
    """With no cgroup to show it, what a job of one node was given is what it asked for."""
    given, busy = job.exact_cpus or (asked.nodes == 1 and asked.details.cpus), cpus_busy(job)
    return _Excess(busy / given, busy, given, job.cpu_scaling) if given and busy else None


def _of_memory(job: JobEnded, asked: Asked) -> _Excess | None:
    """Only what it was charged for counts, so a job that is held to its limit never exceeds it."""
    details = asked.details
    by_cpu = (asked.mem_per_cpu_bytes or 0) * (details.cpus or 0) * (asked.nodes == 1)
    given = job.mem_allocated_bytes or details.mem_per_node_bytes or by_cpu
    used = min(job.mem_needed_peak_bytes or 0, job.mem_peak_bytes or 0)
    node_percent = job.mem_scaling if job.mem_allocated_bytes else None
    return _Excess(used / given, used, given, node_percent) if given and used else None


def _say(submission: Submission, found: OverAllocation) -> Wording:
    asked, excesses, options, cpus_ratio = submission.asked, [], list[str](), 1.0
    if found.cpus and found.cpus_busy:
        excesses.append(f"{amount(found.cpus_busy)} CPUs of the {amount(found.cpus)}")
        if asked.cpus_per_task and not asked.details.cpus_per_gpu:
            per_task = math.ceil(round(asked.cpus_per_task * found.cpus_busy / found.cpus, 1))
            options.append(f"--cpus-per-task={per_task}")
    if (had := found.mem_allocated_bytes) and found.advised_mem_bytes:
        excesses.append(f"{size(found.mem_needed_peak_bytes)} of memory of the {size(had)}")
        if options and asked.mem_per_cpu_bytes:  # more CPUs bring more memory
            cpus_ratio = (
                per_task * (asked.details.tasks or 1) / (asked.details.cpus or found.cpus or 1)
            )
        if (wanted := found.advised_mem_bytes / max(1.0, cpus_ratio)) > had:
            options += memory_option(asked, wanted, had)
    options = options if found.fits_node else []
    ask = f"Ask for {' '.join(options)}" if options else "Ask for what it uses"
    return Wording(
        f"It used more than it asked for, which can slow or kill other jobs: "
        f"{' and '.join(excesses)} that it was given. {ask}, or have it use less.",
        tuple(options),
    )


OVER_ALLOCATION = Rule(
    id="over_allocation",
    severity="warning",
    thresholds=Tolerances,
    find=_find,
    say=_say,
)
