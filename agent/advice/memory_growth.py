"""The rules on memory that is running out: it grows steadily, or is nearly full."""

from itertools import pairwise
from typing import NamedTuple

from agent.advice.evidence import MIN_SECONDS, ran_out_of_memory
from agent.advice.options import MAX_NODE_PERCENT, memory_option, rounded_up, written
from agent.advice.rule import Mebibytes, Percent, Rule, Thresholds, Wording
from agent.advice.submission import Submission
from agent.formats.units import MIB
from agent.formats.words import duration, percent, size
from agent.records import JobEnded, MemoryTrend, Program, Run
from agent.runs.efficiency import active_seconds
from agent.runs.programs import in_words, named

MIN_GROWING_SECONDS = 30.0
MIN_STEADY_SHARE = 0.5  # of the mean rise, which each of the last three quarters must have
MIN_RISE_SHARE = 0.2  # of its last size


class Growth(Thresholds, frozen=True):
    min_growth: Mebibytes = 100
    min_used_percent: Percent = 80.0  # of its memory, for a job that completed


class Growing(NamedTuple):
    program: str | None
    mem_bytes: int
    bytes_per_second: int
    seconds: float  # for how long it was seen to grow
    mem_allocated_bytes: int
    seconds_to_limit: float | None  # None once it has run out


def _find_growing(submission: Submission, run: Run, limits: Growth) -> Growing | None:
    job, was_killed = run.job, ran_out_of_memory(run)
    if not (job.programs and (limit := job.mem_allocated_bytes)):
        return None
    rates = ((_steady_rate(p.mem_trend, limits), p) for p in named(job) if _may_leak(p, run))
    rate, program = max(rates, key=lambda each: each[0], default=(0.0, None))
    if not (rate and program and (trend := program.mem_trend)):
        return None
    now = (job.mem_anon_bytes or 0) + (job.mem_shared_bytes or 0) if run.running else 0
    held, active = max(now, trend.bytes[-1]), active_seconds(job) or 0
    left = None if was_killed else max(0.0, limit - held) / rate
    if left is None:
        matters = trend.bytes[-1] >= MIN_RISE_SHARE * min(limit, job.mem_peak_bytes or limit)
    elif run.running or job.state == "TIMEOUT":
        time_limit = submission.asked.time_limit_seconds if run.running else None
        matters = active >= MIN_SECONDS and left < (time_limit - active if time_limit else active)
    else:
        matters = 100 * held >= limits.min_used_percent * limit
    if not matters:
        return None
    seconds = round(trend.seconds * 3 / 4, 1)
    return Growing(program.name, trend.bytes[-1], round(rate), seconds, limit, left and round(left))


def is_growing(submission: Submission, run: Run) -> bool:
    limits = submission.thresholds["memory_growing"]
    return limits.enabled and _find_growing(submission, run, limits) is not None


def _may_leak(program: Program, run: Run) -> bool:
    """Java lets its heap grow until a collection is due, which is a fault only if that kills it."""
    if victims := run.job.oom_victims:
        return any(victim.name == program.name for victim in victims)
    return bool(program.running) and (program.name != "java" or ran_out_of_memory(run))


def _steady_rate(trend: MemoryTrend | None, limits: Growth) -> float:
    """In bytes a second; 0 unless it is steady. The first quarter is left for loading its data."""
    if trend is None or trend.seconds < MIN_GROWING_SECONDS:
        return 0.0
    rises = [after - before for before, after in pairwise(trend.bytes[1:])]
    is_large = sum(rises) >= max(limits.min_growth * MIB, MIN_RISE_SHARE * trend.bytes[-1])
    is_steady = min(rises) >= MIN_STEADY_SHARE * sum(rises) / len(rises)
    return sum(rises) / (trend.seconds * 3 / 4) if is_large and is_steady else 0.0


def _say_growing(submission: Submission, found: Growing) -> Wording:
    period, unit = (60, "a minute") if found.seconds < 3600 else (3600, "an hour")
    limit = size(found.mem_allocated_bytes)
    grew = (
        f"The memory of {in_words(found.program)} grew steadily by "
        f"{size(found.bytes_per_second * period)} {unit}, to {size(found.mem_bytes)}"
    )
    if found.seconds_to_limit is None:
        grew += ", until the job ran out."
    else:
        will = "will" if any(run.running for run in submission.runs) else "would"
        grew += (
            f", and {will} fill the job's {limit} in another {duration(found.seconds_to_limit)}."
        )
    return Wording(
        f"{grew} Look for a leak, since more memory only puts off the end. If it is meant to grow, "
        "ask for what it will have by then."
    )


class Fullness(Thresholds, frozen=True):
    min_used_percent: Percent = 90.0
    margin_percent: Percent = 25.0


class NearlyFull(NamedTuple):
    """On the fullest node."""

    program: str | None
    used_bytes: int
    mem_allocated_bytes: int
    advised_mem_bytes: int | None  # None if it may not fit the node, or other advice sets it


def _held_bytes(job: JobEnded) -> int:
    """Without cached files, which fill any limit and are given up at no risk."""
    anon = job.mem_anon_peak_bytes
    return (job.mem_needed_peak_bytes or 0) if anon is None else anon


def _find_nearly_full(submission: Submission, limits: Fullness) -> NearlyFull | None:
    jobs = [
        job for job in submission.jobs if job.mem_allocated_bytes and not job.earlier_allocations
    ]
    job = max(jobs, key=lambda job: _held_bytes(job) / (job.mem_allocated_bytes or 1), default=None)
    if job is None or not (limit := job.mem_allocated_bytes):
        return None
    used = _held_bytes(job)
    if 100 * used < limits.min_used_percent * limit or used > (job.mem_peak_bytes or used):
        return None
    largest = max(named(job), key=lambda each: each.mem_peak_bytes or 0, default=None)
    if largest and largest.name == "java":  # its heap is of a fixed size
        return None
    advised = rounded_up(max(used, limit) * (1 + limits.margin_percent / 100))
    fits = (job.mem_scaling or 0) * advised / limit <= MAX_NODE_PERCENT
    is_set = "fewer_cpus" in submission.found and submission.asked.mem_per_cpu_bytes
    return NearlyFull(
        largest.name if largest else None, used, limit, advised if fits and not is_set else None
    )


def _say_nearly_full(submission: Submission, found: NearlyFull) -> Wording:
    limit, advised = found.mem_allocated_bytes, found.advised_mem_bytes
    options = memory_option(submission.asked, advised, limit) if advised else ()
    mostly = f", mostly for {in_words(found.program)}" if found.program is not None else ""
    wanted = " ".join(options) or (written(advised) if advised else "more memory")
    return Wording(
        f"It used {size(found.used_bytes)} of its {size(limit)} "
        f"({percent(100 * found.used_bytes / limit)}){mostly}, and a little more would get it "
        f"killed. To be safe, ask for {wanted}.",
        options,
    )


MEMORY_GROWING = Rule(
    id="memory_growing",
    severity="warning",
    thresholds=Growth,
    find=_find_growing,
    say=_say_growing,
    judges="run",
    replaces=("memory_nearly_full", "waited_for_memory"),
)
MEMORY_NEARLY_FULL = Rule(
    id="memory_nearly_full",
    severity="warning",
    thresholds=Fullness,
    find=_find_nearly_full,
    say=_say_nearly_full,
)
