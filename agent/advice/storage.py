"""The rule that a job waited for storage, and for which.

The pressure file misses waits for NFS and Lustre. Most of those show in the threads' states. A
Lustre call can sleep like any other, and then only the node's counters hint at it.
"""

from typing import NamedTuple

from agent.advice.evidence import MIN_SECONDS
from agent.advice.rule import Percent, Rule, Thresholds, Wording
from agent.advice.submission import Submission
from agent.advice.waits import BUSY_PERCENT, WAIT_PERCENT, wait_percent
from agent.formats.units import MIB
from agent.formats.words import file_system, percent
from agent.records import FileSystemLoad, JobEnded, Run
from agent.runs.efficiency import active_seconds, busy_percent, cpus_busy
from agent.runs.figures import total
from agent.runs.storage import had_node_alone, load_in_words, work_seconds

MAX_WORKING_SHARE = 0.5  # of its working threads' time; with more, they were not held up
MIN_CPUS = 0.25  # a file system's work is compared with that of the job's CPUs, or with this
MIN_EXPLAINED_SHARE = 0.5  # of the wait; a file system that was busy for less is not its cause
MIN_WORK_SHARE = 0.05  # of the wait; even a slow Lustre gets that much done
MIN_RIVAL_SHARE = 0.25  # of the busiest one's work
MIN_DISK_BYTES_A_SECOND = MIB  # of the wait
MIN_CALLS_A_SECOND = 100  # fewer may be those of a job that only polls for a file


class StorageWait(Thresholds, frozen=True):
    min_wait_percent: Percent = WAIT_PERCENT["io"]


class SlowStorage(NamedTuple):
    wait_percent: float | None  # None if only the node's counters show it
    cpus: int | None
    cpus_busy_percent: float | None
    mem_swap_peak_bytes: int | None
    file_system: FileSystemLoad | None  # with the whole node's figures
    had_node_alone: bool
    disks_explain_it: bool | None  # and no file system does; None if the disks may have a part


def storage_percent(job: JobEnded) -> float | None:
    """For how much of its time it was seen to wait."""
    seconds, active = _blocked_seconds(job), active_seconds(job)
    by_pressure = wait_percent(job, "io")
    # A few readings prove little, and one waiting thread does not hold up others that work.
    if not active or seconds < MIN_SECONDS or _was_busy(job):
        return by_pressure
    return max(by_pressure or 0, min(100.0, round(100 * seconds / active, 1)))


def waited_for_storage(job: JobEnded) -> bool:
    least = WAIT_PERCENT["io"]
    return (storage_percent(job) or 0) >= least or bool(_likely_cause(job, least))


def kept_storage_busy(run: Run, last_seconds: float) -> bool:
    """Whether it had its node alone, and that made many calls to storage in its last seconds."""
    since = (run.job.read_time or 0) - last_seconds
    totals = [point.node_io for point in run.timeline if point.node_io and point.time >= since]
    if not (totals and had_node_alone(run.job)):
        return False
    first, last = totals[0], totals[-1]
    calls = (last.storage_operations or 0) - (first.storage_operations or 0)
    return calls > MIN_CALLS_A_SECOND * (last.storage_seconds - first.storage_seconds)


def _blocked_seconds(job: JobEnded) -> float:
    return max((each.storage_wait_seconds or 0 for each in job.programs or ()), default=0)


def _was_busy(job: JobEnded) -> bool:
    return max(busy_percent(job) or 0, job.gpu_busy_percent or 0) >= BUSY_PERCENT


def _likely_cause(job: JobEnded, min_percent: float) -> FileSystemLoad | None:
    """The file system that a lone job kept at work while its own threads did little."""
    io, busy = job.node_io, cpus_busy(job)
    if not (io and io.file_systems and had_node_alone(job)) or busy is None or _was_busy(job):
        return None
    threads = job.thread_use[0].threads if job.thread_use else 1  # as they worked for longest
    if io.seconds < MIN_SECONDS or busy > MAX_WORKING_SHARE * min(threads, job.cpus or threads):
        return None
    load = io.file_systems[0]
    if load.kind == "nfs" and job.programs and not _blocked_seconds(job):
        return None  # a wait for NFS would have shown in its threads
    is_enough = work_seconds(load) >= min_percent / 100 * io.seconds * max(MIN_CPUS, busy)
    return load if is_enough else None


def _busy_file_systems(job: JobEnded, waited: float) -> list[FileSystemLoad]:
    """Those that were busy for long enough to explain a wait, less any that did far less."""
    if (io := job.node_io) is None:
        return []
    seconds = waited / 100 * io.seconds
    loads = [
        load
        for load in io.file_systems
        if (load.operation_seconds or load.seconds) >= MIN_EXPLAINED_SHARE * seconds
        and work_seconds(load) >= MIN_WORK_SHARE * seconds
    ]
    return [
        each for each in loads if work_seconds(each) >= MIN_RIVAL_SHARE * work_seconds(loads[0])
    ]


def _do_disks_explain(job: JobEnded, waited: float) -> bool | None:
    """None if it is not known. A wait for a disk always shows in the pressure file."""
    by_pressure = wait_percent(job, "io")
    if by_pressure is not None and by_pressure < MIN_EXPLAINED_SHARE * waited:
        return False
    if by_pressure is None or (moved := total((job.io_read_bytes, job.io_write_bytes))) is None:
        return None
    return moved > MIN_DISK_BYTES_A_SECOND * by_pressure / 100 * (active_seconds(job) or 0)


def _find(_: Submission, run: Run, limits: StorageWait) -> SlowStorage | None:
    job, waited = run.job, storage_percent(run.job)
    if (active_seconds(job) or 0) < MIN_SECONDS:
        return None
    if waited and waited >= limits.min_wait_percent:
        loads, disks = _busy_file_systems(job, waited), _do_disks_explain(job, waited)
        cause = loads[0] if len(loads) == 1 and not disks else None
        disks = None if loads and disks else disks
    elif cause := _likely_cause(job, limits.min_wait_percent):
        waited, disks = None, False
    else:
        return None
    busy, swap = busy_percent(job), job.mem_swap_peak_bytes
    return SlowStorage(waited, job.cpus, busy, swap, cause, had_node_alone(job), disks)


def _say(_: Submission, found: SlowStorage) -> Wording:
    cure = "Faster storage, or fewer and larger reads and writes, would help, not more CPUs."
    return Wording(f"{_cause(found)}. {cure}")


def _cause(found: SlowStorage) -> str:
    waited = f"It waited on I/O {percent(found.wait_percent)} of the time"
    if not (load := found.file_system):
        return waited + ", most likely for the node's own disks" * bool(found.disks_explain_it)
    name, figures = file_system(load.name, load.kind), load_in_words(load)
    if found.wait_percent is None:
        idle = "its CPUs did little"
        return f"It probably waited for {name}: {idle}, while the node made {figures} there"
    is_likely = found.had_node_alone and found.disks_explain_it is False
    how_sure = "most likely" if is_likely else "perhaps"
    who = "the node" if found.had_node_alone else "all the node's jobs together"
    return f"{waited}, {how_sure} for {name}, where {who} made {figures}"


SLOW_STORAGE = Rule(
    id="slow_storage",
    severity="warning",
    thresholds=StorageWait,
    find=_find,
    say=_say,
    judges="run",
    replaces=("fewer_cpus",),
)
