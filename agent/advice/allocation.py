"""The rule that a job used more than it was given, which it can where nothing constrains it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from agent.advice.evidence import MIN_SECONDS
from agent.advice.options import MAX_NODE_PERCENT, memory_option, rounded_up
from agent.advice.rule import Percent, Rule, Thresholds, Wording
from agent.advice.submission import Asked, Submission
from agent.formats.words import amount, size
from agent.records import JobEnded
from agent.runs.efficiency import active_seconds, cpus_busy, cpus_given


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
    advised_cpus_per_task: int | None = None
    advised_mem_bytes: int | None = None
    fits_node: bool = True


def _find(submission: Submission, limits: Tolerances) -> OverAllocation | None:
    asked, found = submission.asked, OverAllocation()
    jobs = [job for job in submission.jobs if (active_seconds(job) or 0) >= MIN_SECONDS]
    jobs = [job for job in jobs if not job.earlier_allocations]  # those may have been larger
    cpus = _worst(_of_cpus(job, asked) for job in jobs)
    if cpus and 100 * cpus.ratio > limits.min_cpus_percent:
        found = found._replace(cpus=cpus.given, cpus_busy=round(cpus.used, 2))
        if asked.cpus_per_task and not asked.details.cpus_per_gpu:
            per_task = math.ceil(round(asked.cpus_per_task * cpus.ratio, 1))
            fits = (cpus.node_percent or 0) * per_task / asked.cpus_per_task <= 100
            found = found._replace(advised_cpus_per_task=per_task, fits_node=fits)
    memory = _worst(_of_memory(job, asked) for job in jobs)
    if memory and 100 * memory.ratio > limits.min_memory_percent:
        margin = 1 + submission.thresholds["less_memory"].margin_percent / 100
        fits = (memory.node_percent or 0) * memory.ratio * margin <= MAX_NODE_PERCENT
        found = found._replace(
            mem_allocated_bytes=int(memory.given),
            mem_needed_peak_bytes=int(memory.used),
            advised_mem_bytes=rounded_up(margin * memory.used),
            fits_node=found.fits_node and fits,
        )
    return None if found == OverAllocation() else found


def _worst(excesses: Iterable[_Excess | None]) -> _Excess | None:
    return max(filter(None, excesses), key=lambda excess: excess.ratio, default=None)


def _of_cpus(job: JobEnded, asked: Asked) -> _Excess | None:
    """Busy against given CPUs. With no cgroup, a job of one node was given what it asked."""
    given, busy = cpus_given(job) or (asked.nodes == 1 and asked.details.cpus), cpus_busy(job)
    return _Excess(busy / given, busy, given, job.cpu_scaling) if given and busy else None


def _of_memory(job: JobEnded, asked: Asked) -> _Excess | None:
    """Charged against given memory, so a job that is held to its limit never exceeds it."""
    details = asked.details
    by_cpu = (asked.mem_per_cpu_bytes or 0) * (details.cpus or 0) * (asked.nodes == 1)
    given = job.mem_allocated_bytes or details.mem_per_node_bytes or by_cpu
    used = min(job.mem_needed_peak_bytes or 0, job.mem_peak_bytes or 0)
    node_percent = job.mem_scaling if job.mem_allocated_bytes else None
    return _Excess(used / given, used, given, node_percent) if given and used else None


def _say(submission: Submission, found: OverAllocation) -> Wording:
    excesses = []
    if found.cpus and found.cpus_busy:
        excesses.append(f"{amount(found.cpus_busy)} CPUs of the {amount(found.cpus)}")
    if found.mem_allocated_bytes:
        needed, had = size(found.mem_needed_peak_bytes), size(found.mem_allocated_bytes)
        excesses.append(f"{needed} of memory of the {had}")
    options = _options(submission.asked, found) if found.fits_node else ()
    return Wording(
        f"It used more than it asked for, which can slow or kill other jobs: "
        f"{' and '.join(excesses)} that it was given. "
        f"Ask for {' '.join(options) or 'what it uses'}, or have it use less.",
        options,
    )


def _options(asked: Asked, found: OverAllocation) -> tuple[str, ...]:
    per_task, had = found.advised_cpus_per_task, found.mem_allocated_bytes or 1
    options = (f"--cpus-per-task={per_task}",) if per_task else ()
    wanted = found.advised_mem_bytes or had
    if per_task and asked.cpus_per_task and asked.mem_per_cpu_bytes:
        # More CPUs would bring more memory with them, perhaps more than the node has.
        return options + memory_option(asked, wanted * asked.cpus_per_task / per_task, had)
    return options + (memory_option(asked, wanted, had) if wanted > had else ())


OVER_ALLOCATION = Rule(
    id="over_allocation",
    severity="warning",
    thresholds=Tolerances,
    find=_find,
    say=_say,
    replaces=("memory_nearly_full",),
)
