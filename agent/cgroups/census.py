"""One look at a step's processes, for what the counters of its cgroup do not show."""

from collections import Counter
from contextlib import suppress

from msgspec import Struct

from agent.cgroups.files import parse_number, parse_system_usec
from agent.cgroups.mounts import UNIFIED
from agent.cgroups.reader import Cgroup
from agent.cgroups.tasks import is_of_task, pids_by_directory
from agent.errors import SourceError
from agent.node import processes
from agent.node.meminfo import PageCache, page_cache

# Of one step. What lies beyond them counts as unseen, which makes advice more cautious.
MAX_PROCESSES = 256
MAX_THREADS = 512


class Census(Struct, frozen=True, kw_only=True):
    tasks: int | None  # where its scheduler gives each task a cgroup
    thread_seconds: list[dict[int, float]]  # for each task, the CPU time of each thread by its id
    fileless_threads: set[int]  # those of processes that have only their standard streams open
    has_seen_all: bool  # no process was hidden, or beyond the limit
    mapped_bytes: list[int]  # of each process
    largest: processes.Footprint | None  # by its peak
    program_copies: int | None  # the most processes of one name
    system_seconds: float | None
    page_cache: PageCache  # the node's


def take_census(cgroup: Cgroup) -> Census:
    root, groups = cgroup.root, pids_by_directory(cgroup)
    pids = [pid for group in groups.values() for pid in group]
    seen = {pid: found for pid in pids[:MAX_PROCESSES] if (found := processes.footprint(root, pid))}
    has_seen_all = len(pids) <= MAX_PROCESSES and not _are_hidden(cgroup, set(pids) - set(seen))
    thread_seconds, fileless_threads, left = [], set[int](), MAX_THREADS
    for group in filter(None, groups.values()):
        seconds: dict[int, float] = {}
        for pid in filter(seen.__contains__, group):
            own = processes.thread_seconds(root, pid, seen[pid].threads, left - len(seconds))
            seconds |= own
            if processes.has_no_file_open(root, pid):
                fileless_threads.update(own)
        thread_seconds.append(seconds)
        left -= len(seconds)
    copies = Counter(each.name for each in seen.values())
    cache = PageCache()
    with suppress(SourceError):
        cache = page_cache(root)
    return Census(
        tasks=sum(map(is_of_task, groups)) or None,
        thread_seconds=thread_seconds,
        fileless_threads=fileless_threads,
        has_seen_all=has_seen_all,
        mapped_bytes=[each.mapped_bytes for each in seen.values()],
        largest=max(seen.values(), key=lambda each: each.peak_bytes, default=None),
        program_copies=max(copies.values(), default=None),
        system_seconds=_system_seconds(cgroup),
        page_cache=cache,
    )


def _are_hidden(cgroup: Cgroup, unread: set[int]) -> bool:
    """A process that has merely exited is no longer listed."""
    return bool(unread) and any(map(unread.intersection, pids_by_directory(cgroup).values()))


def _system_seconds(cgroup: Cgroup) -> float | None:
    with suppress(SourceError):
        if mount := cgroup.mounts.get("cpuacct"):
            return cgroup.root.read(f"{mount}/{cgroup.path}/cpuacct.usage_sys", parse_number) / 1e9
        if mount := cgroup.mounts.get(UNIFIED):
            microseconds = cgroup.root.read(f"{mount}/{cgroup.path}/cpu.stat", parse_system_usec)
            return None if microseconds is None else microseconds / 1e6
    return None
