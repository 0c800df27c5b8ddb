"""What a job's record says of its programs, its threads and the node around it."""

from typing import Annotated

from msgspec import Meta, Struct

from agent.records.base import Amount, Bytes

_Count = Annotated[int, Meta(ge=1, lt=2**32)]


class MemoryTrend(Struct, frozen=True, kw_only=True, gc=False):
    seconds: Amount  # for how long it was watched
    # its private memory at the start of that time, and after each quarter
    bytes: tuple[Bytes, Bytes, Bytes, Bytes, Bytes]


class Program(Struct, frozen=True, kw_only=True, gc=False):
    """All of a job's processes that have one name."""

    name: str | None  # its processes' `comm`, which is their owner's text; null for the remainder
    processes: _Count | None = None  # the most that it had at once
    threads: _Count | None = None  # the most that it had at once, working or not
    cpu_seconds: Amount = 0.0  # its CPU time, up to the last reading of each process
    # the most that its processes had resident together, with the files that they map counted once
    mem_peak_bytes: Bytes | None = None
    cpu_wait_seconds: Amount | None = None  # for how long its threads waited for a CPU, summed
    # for how long one of its threads waited for storage, going by their states at each reading
    storage_wait_seconds: Amount | None = None
    running: bool | None = None  # whether it was there at the last reading that found a process
    mem_trend: MemoryTrend | None = None  # null unless its memory was seen to grow


class ThreadUse(Struct, frozen=True, kw_only=True, gc=False):
    """One way in which a job's threads worked, summed over all the intervals in which they did."""

    program: str  # the one with most CPU time
    step: str | None  # that program's step
    tasks: _Count | None  # the step's tasks on this node, where each has a cgroup
    programs: _Count  # how many different ones worked
    processes: _Count  # how many worked
    threads: _Count  # how many [worked](jobs.md#programs-and-threads)
    allowed_cpus: str | None  # the CPUs on which those were allowed, such as `0-3,8`
    allowed_cpu_count: _Count | None  # how many CPUs those are
    usable_cpus: _Count | None  # how many of those threads could run at once, as they were bound
    ranks: _Count  # those tasks if there are several, or else the program's processes of one parent
    working_ranks: _Count  # how many of those worked
    partial: bool  # whether some threads were not read, so that more may have worked
    seconds: Amount  # for how long they worked in this way
    cpu_seconds: Amount  # their CPU time then
    cpu_wait_seconds: Amount | None  # their wait for a CPU then, summed


class OomVictim(Struct, frozen=True, kw_only=True, gc=False):
    name: str  # the process's `comm`
    mem_bytes: Bytes  # its resident memory when it was last read
    certain: bool  # whether the kernel told that SIGKILL ended it, and no other could be the victim


class NodeConditions(Struct, frozen=True, kw_only=True, gc=False):
    """They name no other job or program."""

    seconds: Amount = 0.0  # the time between ticks that `outside_cpu_seconds` covers
    outside_cpu_seconds: Amount = 0.0  # the time of the job's CPUs that other work used
    # for how long the node had under 5% of its memory available, while the job kept to its own
    mem_short_seconds: Amount = 0.0
    mem_available_min_percent: Amount | None = None  # the least of the node's memory, at a tick
    faults: tuple[str, ...] = ()  # the first four failures of hardware in the job's life, in words
