"""How much memory would surely have been enough for every run of a submission."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from agent.advice.options import memory_per_unit
from agent.advice.rule import Mebibytes, Percent, Thresholds
from agent.advice.submission import Attempt, Submission, launched_steps
from agent.advice.waits import was_slowed
from agent.formats.units import MIB
from agent.records import JobEnded, Run, StepEnded
from agent.runs.figures import peak_at_once

MIN_BYTES = 100 * MIB
FULL_SHARE = 0.9  # of its limit; from here on, the kernel may have had to drop cached files
JAVA_HEAP_SHARE = 0.25  # of the limit, unless the heap's size is given

_SrunOptions = Mapping[str | None, tuple[str, ...] | None]


class MemoryMargins(Thresholds, frozen=True):
    margin_percent: Percent = 20.0  # above the kernel's peak
    sampled_margin_percent: Percent = 100.0  # above a need that was worked out from samples
    min_saving_percent: Percent = 30.0
    min_saving: Mebibytes = 400


class Enough(NamedTuple):
    """For the run that needs the greatest share of what it had, in bytes on its node."""

    enough: float
    had: int
    measured: int
    basis: str  # "peak", "samples", "step", "nodes", "process" or "java"


def enough_memory(submission: Submission) -> Enough | None:
    """The memory that would do for every run, or None unless that is known of each."""
    margins = submission.thresholds["less_memory"]
    attempts = zip(submission.attempts, submission.srun_options, strict=True)
    found = [each for attempt, own in attempts for each in _of(attempt, own, submission, margins)]
    if None in found:
        return None
    return max(filter(None, found), key=lambda each: each.enough / each.had)


def a_known_need(submission: Submission) -> str | None:
    if any(own is None for of_attempt in submission.srun_options for own in of_attempt.values()):
        return "it is not known what one of its sruns asked for"
    if not all(job.complete for job in submission.jobs):
        return "its final counters were missed, and its peak may have come after the last reading"
    return None if enough_memory(submission) else "nothing shows how little memory would do"


def _of(
    attempt: Attempt, options: _SrunOptions, submission: Submission, margins: MemoryMargins
) -> list[Enough | None]:
    asked = submission.asked
    goes_by_unit = memory_per_unit(asked) is not None
    of_nodes = [_of_record(run.job, margins) for run in attempt]
    found = [*of_nodes]
    for run in attempt:
        found += _of_steps(run, options, margins, goes_by_unit=goes_by_unit)
    details = asked.details
    is_layout_free = (
        details.tasks and not details.tasks_per_node and details.tasks != details.min_nodes
    )
    if len(attempt) > 1 and is_layout_free:  # next time, nearly all its tasks may be on one node
        if goes_by_unit:
            found += filter(None, (largest_process(run, submission) for run in attempt))
        elif nodes := list(filter(None, of_nodes)):
            enough, measured = sum(n.enough for n in nodes), sum(n.measured for n in nodes)
            found.append(Enough(enough, min(n.had for n in nodes), measured, "nodes"))
    return found


def largest_process(run: Run, submission: Submission) -> Enough | None:
    """What would leave room for the run's largest process, were each task on a node by itself."""
    job, details = run.job, submission.asked.details
    peak = max((step.process_peak_bytes or 0 for step in run.steps), default=0)
    if not (peak and job.mem_allocated_bytes and details.tasks):
        return None
    share_here = min(1.0, job.cpus / details.cpus) if job.cpus and details.cpus else 1.0
    margin = 1 + submission.thresholds["less_memory"].margin_percent / 100
    return Enough(
        margin * peak * details.tasks * share_here, job.mem_allocated_bytes, peak, "process"
    )


def _of_steps(
    run: Run,
    options: _SrunOptions,
    margins: MemoryMargins,
    *,
    goes_by_unit: bool,
) -> Iterator[Enough | None]:
    """What each step needs of the job's limit, which a step's own limit follows or fits in."""
    had, own_limits = run.job.mem_allocated_bytes or 0, []
    for step in launched_steps(run):
        own, limit = options[step.step], step.mem_allocated_bytes or had
        if own is None or "--mem-per-cpu" in own:
            yield None
        elif "--mem" in own or (limit < had and not goes_by_unit):
            own_limits.append((step, limit))
        elif limit < had:
            need = _of_record(step, margins)
            yield need and need._replace(enough=need.enough * had / limit, had=had)
    for step in (step for step in run.steps if step.largest_program == "java" and had):
        peak, limit = step.process_peak_bytes or had, step.mem_allocated_bytes or had
        enough = peak / JAVA_HEAP_SHARE * (1 + margins.margin_percent / 100)
        yield Enough(enough * had / limit, had, peak, "java")
    if own_limits and had:
        total = round(peak_at_once(own_limits))
        yield Enough(total, had, total, "step")


def _of_record(record: JobEnded | StepEnded, margins: MemoryMargins) -> Enough | None:
    """By the kernel's peak, or by samples, whichever is less.

    The peak misses nothing that was charged, but includes cached files, which grow to fill any
    limit. Samples leave those out, and the count of page faults bounds a spike between two of them.
    """
    had, peak = record.mem_allocated_bytes, record.mem_peak_bytes
    if not (record.complete and had) or was_slowed(record, "mem"):
        return None
    needed, bound = record.mem_needed_peak_bytes or 0, record.mem_needed_bound_bytes
    aside = (record.mem_swap_peak_bytes or 0) + (record.mem_huge_peak_bytes or 0)
    uncharged = record.mem_uncharged_bytes or 0
    ways = []
    if peak and record.mem_peak_sampled is False and peak < FULL_SHARE * had:
        measured = max(peak + uncharged, needed) + aside
        ways.append((measured * (1 + margins.margin_percent / 100), measured, "peak"))
    if needed and bound:
        # With no pressure file, nothing shows that it did not miss the files that were dropped.
        cache = (record.mem_cache_bytes or 0) if record.mem_wait_percent is None else 0
        measured = max(needed, bound) + aside
        enough = measured * (1 + margins.sampled_margin_percent / 100) + uncharged + cache
        ways.append((enough, measured, "samples"))
    if not ways:
        return None
    enough, measured, basis = min(ways)
    return Enough(max(enough, MIN_BYTES), had, measured, basis)
