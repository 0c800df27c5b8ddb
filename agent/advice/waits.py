"""The rules on what a job's tasks waited for. They need the pressure files of cgroup v2."""

from typing import NamedTuple

from agent.advice.evidence import MIN_SECONDS, ran_out_of_memory
from agent.advice.rule import Percent, Rule, Thresholds, Wording
from agent.advice.submission import Submission
from agent.formats.words import counted, percent, size
from agent.records import JobEnded, Run, StepEnded
from agent.runs.efficiency import active_seconds, busy_percent, wall_seconds

WAIT_PERCENT = {"cpu": 25.0, "mem": 10.0, "io": 20.0}  # from so much on, a wait slows a job
WAIT_WORDS = {"cpu": "for a CPU", "mem": "for memory", "io": "on I/O"}
BUSY_PERCENT = 80.0  # from so much on, a job's CPUs count as all busy


def wait_percent(record: JobEnded | StepEnded, resource: str) -> float | None:
    """How much of its time some task waited, leaving out any time that it was suspended."""
    waited: float | None = getattr(record, f"{resource}_wait_percent")
    if waited and (wall := wall_seconds(record)) and (active := active_seconds(record)):
        return min(100.0, round(waited * wall / active, 1))
    return waited


def was_slowed(record: JobEnded | StepEnded, resource: str) -> bool:
    return (wait_percent(record, resource) or 0) >= WAIT_PERCENT[resource]


class CpuWait(Thresholds, frozen=True):
    min_wait_percent: Percent = WAIT_PERCENT["cpu"]


class MemoryWait(Thresholds, frozen=True):
    min_wait_percent: Percent = WAIT_PERCENT["mem"]


class StorageWait(Thresholds, frozen=True):
    min_wait_percent: Percent = WAIT_PERCENT["io"]


class Wait(NamedTuple):
    wait_percent: float
    cpus: int | None
    cpus_busy_percent: float | None
    mem_swap_peak_bytes: int | None


def _wait(run: Run, resource: str, min_percent: float) -> Wait | None:
    job, waited = run.job, wait_percent(run.job, resource)
    if not waited or waited < min_percent or (active_seconds(job) or 0) < MIN_SECONDS:
        return None
    return Wait(waited, job.cpus, busy_percent(job), job.mem_swap_peak_bytes)


def _are_cpus_busy(wait: Wait) -> bool:
    return (wait.cpus_busy_percent or 0) >= BUSY_PERCENT


def _find_too_many_threads(_: Submission, run: Run, limits: CpuWait) -> Wait | None:
    wait = _wait(run, "cpu", limits.min_wait_percent)
    return wait if wait and _are_cpus_busy(wait) else None


def _find_cpu_wait(_: Submission, run: Run, limits: CpuWait) -> Wait | None:
    wait = _wait(run, "cpu", limits.min_wait_percent)
    return wait if wait and not _are_cpus_busy(wait) else None


def _find_memory_wait(_: Submission, run: Run, limits: MemoryWait) -> Wait | None:
    return None if ran_out_of_memory(run) else _wait(run, "mem", limits.min_wait_percent)


def _find_storage_wait(_: Submission, run: Run, limits: StorageWait) -> Wait | None:
    return _wait(run, "io", limits.min_wait_percent)


def _say_too_many_threads(_: Submission, wait: Wait) -> Wording:
    return Wording(
        f"It ran more processes or threads than its {counted(wait.cpus, 'CPU')}: some waited for "
        f"a CPU {percent(wait.wait_percent)} of the time. Run fewer, or ask for more CPUs."
    )


def _say_cpu_wait(_: Submission, wait: Wait) -> Wording:
    return Wording(
        f"Its processes had to share CPUs: some waited for a CPU {percent(wait.wait_percent)} of "
        "the time. They may be bound to too few of its CPUs, or other work may be using those."
    )


def _say_memory_wait(_: Submission, wait: Wait) -> Wording:
    swap = f", with {size(wait.mem_swap_peak_bytes)} in swap" if wait.mem_swap_peak_bytes else ""
    waited = f"it waited for memory {percent(wait.wait_percent)} of the time{swap}"
    return Wording(f"More memory may speed it up: {waited}.")


def _say_storage_wait(_: Submission, wait: Wait) -> Wording:
    return Wording(
        f"It waited on I/O {percent(wait.wait_percent)} of the time: faster storage, or fewer and "
        "larger reads and writes, would help, not more CPUs."
    )


TOO_MANY_THREADS = Rule(
    id="too_many_threads",
    severity="warning",
    thresholds=CpuWait,
    find=_find_too_many_threads,
    say=_say_too_many_threads,
    of_each_run=True,
)
WAITED_FOR_CPUS = Rule(
    id="waited_for_cpus",
    severity="warning",
    thresholds=CpuWait,
    find=_find_cpu_wait,
    say=_say_cpu_wait,
    of_each_run=True,
)
WAITED_FOR_MEMORY = Rule(
    id="waited_for_memory",
    severity="warning",
    thresholds=MemoryWait,
    find=_find_memory_wait,
    say=_say_memory_wait,
    of_each_run=True,
)
SLOW_STORAGE = Rule(
    id="slow_storage",
    severity="warning",
    thresholds=StorageWait,
    find=_find_storage_wait,
    say=_say_storage_wait,
    of_each_run=True,
)
