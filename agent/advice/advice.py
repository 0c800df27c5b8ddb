"""What to ask for next time, in sentences that each carry their evidence.

Advice to ask for less must never break the next run. So it needs runs that went their whole course,
and has to be enough for the hungriest of them. docs/report.md gives the rules.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent.formats.units import MIB
from agent.formats.words import amount, counted, duration, percent, size
from agent.records import JobEnded, Run, StepEnded
from agent.runs.efficiency import active_seconds, cpus_busy
from agent.runs.figures import periods_of

FEWEST_SECONDS = 60.0
FEWEST_SAMPLED_SECONDS = 300.0  # to go by samples of memory, which can miss a spike

PEAK_MARGIN = 1.2
SAMPLED_MARGIN = 2.0
BUSIEST_MARGIN = 1.25
AVERAGE_MARGIN = 4.0  # however the work was bunched, this adds at most a quarter to the time
WORTHWHILE = 0.7  # asking for more than this share of what it had is not worth a change
BUSY_SHARE = 0.8  # of its CPUs, from which they count as all busy

WAIT_PERCENT = {"cpu": 25.0, "mem": 10.0, "io": 20.0}
WAIT_WORDS = {"cpu": "for a CPU", "mem": "for memory", "io": "on I/O"}

_LEAST_MEMORY = 100 * MIB
_FULL_SHARE = 0.9  # of its memory limit


class Advice(NamedTuple):
    kind: str
    text: str
    cpus: int | None = None  # to ask for, on each node
    mem_bytes: int | None = None
    gpus: int | None = None


class _Need(NamedTuple):
    amount: int
    evidence: str


def obstacle(runs: Sequence[Run]) -> str | None:
    """Why these runs cannot show that less would do."""
    jobs = [run.job for run in runs]
    if any(run.running for run in runs):
        return "what it needs is known only once it has ended"
    if any(map(has_failed, runs)):
        return "a job that did not finish does not show what it needs"
    if any(job.wall_seconds is None for job in jobs):
        return "the agent did not see all of its life"
    long_enough = {job.job for job in jobs if (active_seconds(job) or 0) >= FEWEST_SECONDS}
    if any(job.job not in long_enough for job in jobs):
        return "it ran for too short a time to judge"
    return None


def has_failed(run: Run) -> bool:
    job = run.job
    has_status = bool(job.exit_code or job.exit_signal)
    return job.state not in (None, "COMPLETED") or has_status or _ran_out_of_memory(run)


def to_ask_for_less(runs: Sequence[Run], provisos: Sequence[str] = ()) -> Iterator[Advice]:
    """For all these runs together: the nodes and attempts of a job, or the tasks of an array."""
    ask = asking(provisos)
    where = " on each node" if len({run.host for run in runs}) > 1 else ""
    jobs = [run.job for run in runs]
    limits = [job.mem_allocated_bytes for job in jobs]
    memory = _greatest([_memory_needed(job) for job in jobs], limits)
    if cpus := _greatest([_cpus_needed(run) for run in runs], [job.cpus for job in jobs]):
        text = f"{ask} fewer CPUs, such as {cpus.amount}{where}: {cpus.evidence}."
        if not memory and any(limits) and jobs[0].scheduler == "slurm":  # it may go by the CPU
            text += f" Keep its memory, with {_request(jobs[0], max(filter(None, limits)))}."
        yield Advice("fewer_cpus", text, cpus=cpus.amount)
    if memory:
        text = f"{ask} {_request(jobs[0], memory.amount)}{where}: {memory.evidence}."
        yield Advice("less_memory", text, mem_bytes=memory.amount)


def asking(provisos: Sequence[str]) -> str:
    return f"If {' and '.join(provisos)}, ask for" if provisos else "Ask for"


def on_what_went_wrong(run: Run) -> Iterator[Advice]:
    job = run.job
    if _ran_out_of_memory(run):
        yield _after_oom_kill(run)
    if job.state == "TIMEOUT":
        after = f" after {duration(job.wall_seconds)}" if job.wall_seconds else ""
        yield Advice("more_time", f"Ask for more time: it reached its time limit{after}.")
    if _waited(job, "cpu"):
        yield Advice("cpu_wait", _after_waiting_for_cpus(job))
    if _waited(job, "mem") and not _ran_out_of_memory(run):
        swap = f", with {size(job.mem_swap_peak_bytes)} in swap" if job.mem_swap_peak_bytes else ""
        waited = f"it waited for memory {percent(job.mem_wait_percent)} of the time{swap}"
        yield Advice("mem_wait", f"More memory may speed it up: {waited}.")
    if _waited(job, "io"):
        waited = f"It waited on I/O {percent(job.io_wait_percent)} of the time"
        remedy = "faster storage, or fewer and larger reads and writes, would help, not more CPUs"
        yield Advice("io_wait", f"{waited}: {remedy}.")


def _ran_out_of_memory(run: Run) -> bool:
    return run.job.state == "OUT_OF_MEMORY" or any(r.oom_kills for r in (run.job, *run.steps))


def _waited(job: JobEnded, resource: str) -> bool:
    waited: float = getattr(job, f"{resource}_wait_percent") or 0
    return waited >= WAIT_PERCENT[resource] and (active_seconds(job) or 0) >= FEWEST_SECONDS


def _greatest(needs: list[_Need | None], given: list[int | None]) -> _Need | None:
    """None unless every run's is known, and it is well below what each of them had."""
    if not (all(needs) and all(given)):
        return None
    greatest = max(filter(None, needs))
    return greatest if greatest.amount <= WORTHWHILE * min(filter(None, given)) else None


def _cpus_needed(run: Run) -> _Need | None:
    job, average = run.job, cpus_busy(run.job)
    if average is None or any(_waited(job, resource) for resource in WAIT_PERCENT):
        return None  # its CPUs may be busy once it no longer waits
    evidence = f"it kept {amount(average)} of its {job.cpus} busy on average"
    periods, life = periods_of(run), job.wall_seconds or 0
    rates = [period.cpus_busy for period in periods if period.cpus_busy is not None]
    seconds = [period.end - period.start for period in periods if period.cpus_busy is not None]
    if not rates or max(seconds) > life / 4 or sum(seconds) < 0.9 * life:
        if not job.complete:
            return None
        return _Need(max(1, math.ceil(AVERAGE_MARGIN * average)), evidence)
    busiest = max(*rates, average)
    evidence += f", and {amount(busiest)} at its busiest"
    return _Need(max(1, math.ceil(BUSIEST_MARGIN * busiest)), evidence)


def _memory_needed(job: JobEnded) -> _Need | None:
    """The kernel's peak misses nothing, but includes cached files, which grow to fill any limit."""
    peak, limit = job.mem_peak_bytes, job.mem_allocated_bytes
    if not (job.complete and peak and limit) or _waited(job, "mem"):
        return None
    beside = (job.mem_swap_peak_bytes or 0) + (job.mem_huge_peak_bytes or 0)
    needed = max(job.mem_needed_peak_bytes or 0, peak - (job.mem_cache_bytes or 0))
    if job.mem_peak_sampled is False and peak < _FULL_SHARE * limit:
        highest = max(peak, needed) + beside
        evidence = f"its peak was {size(highest)} of the {size(limit)} that it had"
        return _Need(_rounded_up(PEAK_MARGIN * highest), evidence)
    if (active_seconds(job) or 0) < FEWEST_SAMPLED_SECONDS or not job.mem_needed_peak_bytes:
        return None
    evidence = (
        f"it needed {size(needed + beside)} of its {size(limit)} beside cached files, "
        "and that is doubled because it was only sampled"
    )
    return _Need(_rounded_up(SAMPLED_MARGIN * (needed + beside)), evidence)


def _after_oom_kill(run: Run) -> Advice:
    """Whose limit it met: a step's own, the job's, or one that the agent cannot see."""
    job, limit = run.job, run.job.mem_allocated_bytes
    for step in run.steps:
        own = step.mem_allocated_bytes
        if step.oom_kills and own and (limit is None or own < limit):
            return _more_for_step(job, step, own)
    kills = job.oom_kills or sum(step.oom_kills or 0 for step in run.steps)
    evidence = f" ({counted(kills, 'OOM kill')})" if kills else ""
    if limit is None:
        text = f"Ask for the memory that it needs: it ran out{evidence}, with no known limit."
        return Advice("more_memory", text)
    if _unused_memory(job):
        killed = f"It was killed at a peak of {size(job.mem_peak_bytes)} of its {size(limit)}"
        cause = "a step's own limit, or the node itself, may have run out"
        return Advice("more_memory", f"{killed}{evidence}: {cause}.")
    doubled = _rounded_up(2 * limit)
    had_over_half_the_node = (job.mem_scaling or 0) > 50 and not job.mem_clamped
    where = " on a larger node" if had_over_half_the_node else ""
    text = (
        f"Ask for more memory, such as {_request(job, doubled)}{where}: "
        f"it ran out of its {size(limit)}{evidence}. How much it needs is not known."
    )
    return Advice("more_memory", text, mem_bytes=doubled)


def _more_for_step(job: JobEnded, step: StepEnded, limit: int) -> Advice:
    """Double the step's `limit`. The job needs as much more, unless it left that much unused."""
    text = f"Give step {step.step} more memory, such as {_request(job, _rounded_up(2 * limit))}"
    if job.mem_allocated_bytes and _unused_memory(job) < limit:
        text += f", and the job {size(limit)} more too"
    ran_out = f"it ran out of its own {size(limit)} ({counted(step.oom_kills, 'OOM kill')})"
    return Advice("more_memory", f"{text}: {ran_out}.")


def _unused_memory(job: JobEnded) -> int:
    """The bytes between its peak and its limit; 0 if it came close, or its peak may be missed."""
    peak, limit = job.mem_peak_bytes or 0, job.mem_allocated_bytes or 0
    is_peak_exact = job.complete and job.mem_peak_sampled is False
    return limit - peak if is_peak_exact and peak < _FULL_SHARE * limit else 0


def _after_waiting_for_cpus(job: JobEnded) -> str:
    waited = f"some waited for a CPU {percent(job.cpu_wait_percent)} of the time"
    busy = cpus_busy(job)
    if job.exact_cpus and busy is not None and busy >= BUSY_SHARE * job.exact_cpus:
        return (
            f"It ran more processes or threads than its {counted(job.cpus, 'CPU')}: {waited}. "
            "Run fewer, or ask for more CPUs."
        )
    return (
        f"Its processes had to share CPUs: {waited}. "
        "They may be bound to too few of its CPUs, or other work may be using those."
    )


def _rounded_up(size_bytes: float) -> int:
    """To two digits of MiB, or from 10G to whole GiB. A whole number of GiB stays as it is."""
    mebibytes = max(size_bytes, _LEAST_MEMORY) / MIB
    in_gibibytes = mebibytes > 9900 or mebibytes % 1024 == 0
    step = 1024 if in_gibibytes else 100 if mebibytes > 1000 else 10
    return math.ceil(mebibytes / step) * step * MIB


def _request(job: JobEnded, size_bytes: int) -> str:
    mebibytes = size_bytes // MIB
    written = f"{mebibytes}M" if mebibytes % 1024 else f"{mebibytes // 1024}G"
    return f"--mem={written}" if job.scheduler == "slurm" else f"{written} of memory"
