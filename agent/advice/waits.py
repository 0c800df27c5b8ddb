"""The rules on what a job's tasks waited for. Most need the pressure files of cgroup v2."""

from typing import NamedTuple

from agent.advice.evidence import MIN_SECONDS, ran_out_of_memory
from agent.advice.rule import Percent, Rule, Thresholds, Wording
from agent.advice.submission import Submission
from agent.formats.words import percent, size
from agent.records import JobEnded, Run, StepEnded
from agent.runs.efficiency import active_seconds, busy_percent, wall_seconds

WAIT_PERCENT = {"cpu": 25.0, "mem": 10.0, "io": 20.0}  # from so much on, a wait slows a job
WAIT_WORDS = {"cpu": "for a CPU", "mem": "for memory", "io": "on I/O"}
BUSY_PERCENT = 80.0  # from so much on, a job's CPUs count as all busy
MIN_SWAP_SHARE = 0.1  # of its needed memory; less swap does it no harm


def wait_percent(record: JobEnded | StepEnded, resource: str) -> float | None:
    """How much of its time some task waited, leaving out any time that it was suspended."""
    waited: float | None = getattr(record, f"{resource}_wait_percent")
    if waited and (wall := wall_seconds(record)) and (active := active_seconds(record)):
        return min(100.0, round(waited * wall / active, 1))
    return waited


def was_slowed(record: JobEnded | StepEnded, resource: str) -> bool:
    return (wait_percent(record, resource) or 0) >= WAIT_PERCENT[resource]


def was_left_short_of_memory(job: JobEnded) -> bool:
    """Whether the node was short of memory for long enough to explain its waits, or its swap."""
    short = job.node_conditions.mem_short_seconds if job.node_conditions else 0
    if was_slowed(job, "mem"):
        return 2 * short >= (wait_percent(job, "mem") or 0) / 100 * (active_seconds(job) or 1)
    swapped, needed = job.mem_swap_peak_bytes or 0, job.mem_needed_peak_bytes or 0
    return short >= MIN_SECONDS and swapped > MIN_SWAP_SHARE * needed


class CpuWait(Thresholds, frozen=True):
    min_wait_percent: Percent = WAIT_PERCENT["cpu"]


class MemoryWait(Thresholds, frozen=True):
    min_wait_percent: Percent = WAIT_PERCENT["mem"]


class Wait(NamedTuple):
    wait_percent: float
    cpus: int | None
    cpus_busy_percent: float | None
    mem_swap_peak_bytes: int | None


def _wait(job: JobEnded, waited: float | None, min_percent: float) -> Wait | None:
    if not waited or waited < min_percent or (active_seconds(job) or 0) < MIN_SECONDS:
        return None
    return Wait(waited, job.cpus, busy_percent(job), job.mem_swap_peak_bytes)


def _find_cpu_wait(_: Submission, run: Run, limits: CpuWait) -> Wait | None:
    wait = _wait(run.job, wait_percent(run.job, "cpu"), limits.min_wait_percent)
    return wait if wait and (wait.cpus_busy_percent or 0) < BUSY_PERCENT else None


def _find_memory_wait(_: Submission, run: Run, limits: MemoryWait) -> Wait | None:
    if ran_out_of_memory(run) or was_left_short_of_memory(run.job):
        return None
    return _wait(run.job, wait_percent(run.job, "mem"), limits.min_wait_percent)


def _say_cpu_wait(_: Submission, wait: Wait) -> Wording:
    return Wording(
        f"Its processes had to share CPUs: some waited for a CPU {percent(wait.wait_percent)} of "
        "the time. They may be bound to too few of its CPUs, or other work may be using those."
    )


def _say_memory_wait(_: Submission, wait: Wait) -> Wording:
    swap = f", with {size(wait.mem_swap_peak_bytes)} in swap" if wait.mem_swap_peak_bytes else ""
    waited = f"it waited for memory {percent(wait.wait_percent)} of the time{swap}"
    return Wording(f"More memory may speed it up: {waited}.")


WAITED_FOR_CPUS = Rule(
    id="waited_for_cpus",
    severity="warning",
    thresholds=CpuWait,
    find=_find_cpu_wait,
    say=_say_cpu_wait,
    judges="run",
)
WAITED_FOR_MEMORY = Rule(
    id="waited_for_memory",
    severity="warning",
    thresholds=MemoryWait,
    find=_find_memory_wait,
    say=_say_memory_wait,
    judges="run",
)
