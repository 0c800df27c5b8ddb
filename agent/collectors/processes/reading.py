"""One reading of a job's processes and threads. It blocks, so it runs on a thread."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from agent.cgroups.tasks import is_of_task, pids_by_directory
from agent.errors import SourceError
from agent.jobs.snapshot import LiveStep
from agent.node import clock, processes, tasks
from agent.node.root import Root

# Of one job, in one reading.
MAX_THREADS = 4096
THREADS_TO_A_PROCESS = 4  # which costs about as much to read
MAX_CGROUPS = 1024

_RUNNING = b"R"
_BLOCKED = (b"D", b"I")  # NFS and disks keep a thread in D, and Lustre in I


class Place(NamedTuple):
    step: str | None
    is_extern: bool
    task: str | None  # the directory of its task, where each has one


class Thread(NamedTuple):
    start: float
    cpu_seconds: float
    is_blocked: bool
    # These are read only once it has worked.
    wait_seconds: float | None = None
    allowed_cpus: frozenset[int] | None = None


class Process(NamedTuple):
    name: str
    place: Place
    stat: tasks.Stat
    memory: tasks.Memory
    threads: Mapping[int, Thread]
    stat_hash: int  # of its `stat`, which stays the same while it rests

    @property
    def private_bytes(self) -> int:
        return max(0, self.stat.resident_bytes - self.memory.shared_bytes)


class Reading(NamedTuple):
    at: float  # by the monotonic clock
    uptime: float | None
    processes: Mapping[int, Process] = {}
    unread: Mapping[int, Process] = {}  # still in the job, and as an earlier reading found them
    share: float = 1.0  # about how much of the job was within the limits
    is_partial: bool = False
    is_hidden: bool = False

    def same_as(self, pid: int, process: Process) -> Process | None:
        """The process as this reading has it. Ids are reused, so the start must be the same."""
        own = self.processes.get(pid) or self.unread.get(pid)
        return own if own and own.stat.start == process.stat.start else None


def read_job(
    root: Root, steps: Sequence[LiveStep], last: Reading, max_threads: int = MAX_THREADS
) -> Reading:
    """Reads about `max_threads` threads, or fewer."""
    now, uptime, places = time.monotonic(), clock.uptime(root), dict(_places(steps))
    wanted = list(islice(places, max_threads // THREADS_TO_A_PROCESS))
    stats = {pid: own for pid in wanted if (own := _stat_of(root, pid))}
    share = min(1.0, max_threads / max(1, sum(stat.threads for stat, _ in stats.values())))
    found = {}
    for pid, (stat, stat_hash) in stats.items():
        before = last.processes.get(pid)
        resting = before if before and before.stat_hash == stat_hash else None
        if resting and stat.threads == 1:
            found[pid] = resting
            continue
        with suppress(SourceError, ValueError):
            earlier = before.threads if before else {}
            threads = _threads(root, pid, stat.threads, math.ceil(share * stat.threads), earlier)
            name, memory = (resting.name, resting.memory) if resting else _of_first(root, pid)
            found[pid] = Process(name, places[pid], stat, memory, threads, stat_hash)

    # One that has merely exited is no longer listed. A hidden one must not count as ended.
    listed = places if len(found) == len(wanted) else dict(_places(steps))
    missed = [pid for pid in places if pid not in found and pid in listed]
    known = {**last.unread, **last.processes}
    return Reading(
        at=now,
        uptime=uptime,
        processes=found,
        unread={pid: known[pid]._replace(threads={}) for pid in missed if pid in known},
        share=share * (len(wanted) / len(places) if places else 1),
        is_partial=share < 1 or any(not places[pid].is_extern for pid in missed),
        is_hidden=bool(missed) and not found and processes.process(root, missed[0]) is None,
    )


def _places(steps: Sequence[LiveStep]) -> Iterator[tuple[int, Place]]:
    left = MAX_CGROUPS
    for step in steps:
        if step.cgroup and not step.has_ended and left > 0:
            directories = pids_by_directory(step.cgroup, left)
            left -= len(directories)
            for path, pids in directories.items():
                place = Place(step.id, step.is_extern, path if is_of_task(path) else None)
                yield from ((pid, place) for pid in pids)


def _stat_of(root: Root, pid: int) -> tuple[tasks.Stat, int] | None:
    try:
        data = root.content(f"proc/{pid}/stat", head=True)
        return tasks.parse_stat(data), hash(data)
    except (SourceError, ValueError):
        return None


def _of_first(root: Root, pid: int) -> tuple[str, tasks.Memory]:
    """Threads rename themselves, so a process's name is that of its first."""
    stat, status = (
        root.content(f"proc/{pid}/task/{pid}/{f}", head=True) for f in ("stat", "status")
    )
    return tasks.parse_name(stat), tasks.parse_memory(status)


def _threads(
    root: Root, pid: int, count: int, max_threads: int, earlier: Mapping[int, Thread]
) -> dict[int, Thread]:
    ids = root.first_names(f"proc/{pid}/task", max_threads) if count > 1 else [str(pid)]
    threads = {}
    for name in ids:
        try:
            number = int(name)
            threads[number] = _thread(root, f"proc/{pid}/task/{name}", earlier.get(number))
        except (SourceError, ValueError):
            continue
    return threads


def _thread(root: Root, directory: str, before: Thread | None) -> Thread:
    stat = tasks.parse_stat(root.content(f"{directory}/stat", head=True))
    start, seconds, is_blocked = stat.start, stat.cpu_seconds, stat.state in _BLOCKED
    if before is None or before.start != start:
        before = Thread(start, 0.0, is_blocked)
    if seconds == before.cpu_seconds and stat.state != _RUNNING:
        return Thread(start, seconds, is_blocked, before.wait_seconds, before.allowed_cpus)
    allowed = tasks.parse_allowed_cpus(root.content(f"{directory}/status", head=True))
    try:
        waited = tasks.parse_wait_seconds(root.content(f"{directory}/schedstat", head=True))
    except SourceError:  # not every kernel has the file
        waited = None
    return Thread(start, seconds, is_blocked, waited, allowed)
