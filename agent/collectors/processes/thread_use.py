"""How a job's threads worked between two readings, and the sums of that over its life.

Threads are counted by the time that they ran or waited to run, never by their number: the JVM and
CUDA start dozens that do nothing.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agent.collectors.processes.reading import Process, Reading
from agent.node.cpus import format_cpu_list
from agent.records import ThreadUse

MIN_WORK_SHARE = 0.1  # of the busiest thread's work; a thread with less does not count as working
MIN_TIME_SHARE = 0.05  # of an interval; if the busiest thread has less, none has worked
MAX_KEPT = 16
MAX_SHOWN = 4
MIN_SHOWN_SHARE = 0.02  # of the time of them all


class Work(NamedTuple):
    """Of one thread, between two readings."""

    pid: int
    cpu_seconds: float
    wait_seconds: float | None
    seconds: float  # for how much of the interval it existed
    allowed_cpus: frozenset[int] | None

    @property
    def demand(self) -> float:
        return self.cpu_seconds + (self.wait_seconds or 0)


def work_between(last: Reading | None, now: Reading) -> Iterator[Work]:
    """With no `last`, it is all that each thread has done in its life."""
    elapsed = now.at - last.at if last else math.inf
    for pid, process in now.processes.items():
        same = last.same_as(pid, process) if last else None
        earlier = same.threads if same else {}
        for number, (start, cpu, _, waited, allowed) in process.threads.items():
            before, seconds = earlier.get(number), elapsed
            if before and before.start == start:
                cpu = max(0.0, cpu - before.cpu_seconds)
                waited = waited and max(0.0, waited - (before.wait_seconds or 0))
            elif now.uptime is not None:
                seconds = now.uptime - start
                if last and start < (last.uptime or 0) - 1:  # it was there, and was not read
                    continue
            if (cpu or waited) and 0 < seconds < math.inf:
                yield Work(pid, cpu, waited, min(seconds, elapsed), allowed)


def use_of(works: Sequence[Work], reading: Reading) -> ThreadUse | None:
    """None if no thread has worked."""
    most = max((work.demand for work in works), default=0)
    busy = [work for work in works if work.demand >= MIN_WORK_SHARE * most]
    seconds = max((work.seconds for work in busy), default=0)
    if not busy or most < MIN_TIME_SHARE * seconds:
        return None
    of_program: dict[str, float] = defaultdict(float)
    for work in busy:
        of_program[reading.processes[work.pid].name] += work.cpu_seconds
    program = max(of_program, key=of_program.__getitem__)
    working = {work.pid: reading.processes[work.pid] for work in busy}
    ranks, working_ranks = _ranks(program, working, reading)
    masks = Counter(work.allowed_cpus for work in busy if work.allowed_cpus)
    allowed = frozenset[int]().union(*masks) if masks.total() == len(busy) else None
    waits = [work.wait_seconds for work in busy]
    return ThreadUse(
        program=program,
        programs=len(of_program),
        processes=len(working),
        threads=len(busy),
        allowed_cpus=format_cpu_list(allowed) if allowed else None,
        allowed_cpu_count=len(allowed) if allowed else None,
        usable_cpus=_usable_cpus(masks) if allowed else None,
        ranks=ranks,
        working_ranks=working_ranks,
        partial=reading.is_partial,
        seconds=round(seconds, 2),
        cpu_seconds=round(sum(of_program.values()), 2),
        cpu_wait_seconds=None if None in waits else round(sum(filter(None, waits)), 2),
    )


def _ranks(program: str, working: dict[int, Process], reading: Reading) -> tuple[int, int]:
    """How many the program has, and how many of those worked. mpirun's have no cgroup each."""
    first = next(each for each in working.values() if each.name == program)
    of_step = {
        pid: each
        for pid, each in reading.processes.items()
        if each.place.step_key == first.place.step_key
    }
    tasks = {each.place.task for each in of_step.values()}
    if len(tasks) > 1 and None not in tasks:
        return len(tasks), len({of_step[pid].place.task for pid in working.keys() & of_step})
    siblings = {
        pid
        for pid, each in of_step.items()
        if each.name == program and each.stat.parent == first.stat.parent
    }
    return len(siblings), len(siblings & working.keys())


def _usable_cpus(masks: Counter[frozenset[int]]) -> int:
    """Gives each thread a CPU of its own, those with the least choice first.

    A thread takes the CPU that the fewest masks have. That is exact where masks are nested or
    apart, as every launcher makes them.
    """
    takers = Counter(cpu for mask in masks for cpu in mask)
    taken: set[int] = set()
    for mask in sorted(masks, key=len):
        taken.update(sorted(mask - taken, key=takers.__getitem__)[: masks[mask]])
    return len(taken)


def with_use(uses: Sequence[ThreadUse], new: ThreadUse) -> tuple[ThreadUse, ...]:
    """The longest first. One that is like `new` is added to it."""
    others, kind = [], _kind(new)
    for old in uses:
        if _kind(old) != kind:
            others.append(old)
            continue
        waits = old.cpu_wait_seconds, new.cpu_wait_seconds
        new = replace(
            new,
            seconds=round(old.seconds + new.seconds, 2),
            cpu_seconds=round(old.cpu_seconds + new.cpu_seconds, 2),
            cpu_wait_seconds=None if None in waits else round(sum(filter(None, waits)), 2),
        )
    # `new` always stays, or a late phase of a long job could never gather any time.
    return tuple(sorted([*others[: MAX_KEPT - 1], new], key=lambda use: -use.seconds))


def _kind(use: ThreadUse) -> object:
    """Counts within about a tenth of each other are alike."""
    counts = use.threads, use.usable_cpus or 1, use.ranks, use.working_ranks
    sizes = [round(8 * math.log(count)) for count in counts]
    return use.program, use.programs > 1, use.partial, sizes


def shown(uses: Sequence[ThreadUse]) -> tuple[ThreadUse, ...]:
    least = MIN_SHOWN_SHARE * sum(use.seconds for use in uses)
    return tuple(use for use in uses[:MAX_SHOWN] if use.seconds >= least)
