"""How a job's threads worked between two readings, and the sums of that over its life.

Threads are counted by the time that they ran or waited to run, never by their number: the JVM and
CUDA start dozens that do nothing.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from agent.collectors.processes.reading import Process, Reading
from agent.node.cpus import format_cpu_list
from agent.records import ThreadUse
from agent.runs.programs import sum_of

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
    first = next(each for each in working.values() if each.name == program)
    of_step = {pid: p for pid, p in reading.processes.items() if p.place.step == first.place.step}
    tasks = {each.place.task for each in of_step.values()}
    ranks, working_ranks = _ranks(first, of_step, working.keys())
    masks = Counter(work.allowed_cpus for work in busy if work.allowed_cpus)
    allowed = frozenset[int]().union(*masks) if masks.total() == len(busy) else None
    waits = [work.wait_seconds for work in busy]
    return ThreadUse(
        program=program,
        step=first.place.step,
        tasks=None if None in tasks or reading.is_partial else len(tasks),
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


def _ranks(first: Process, of_step: Mapping[int, Process], working: Set[int]) -> tuple[int, int]:
    """How many its program has, and how many of those worked. mpirun's have no cgroup each."""
    tasks = {each.place.task for each in of_step.values()}
    if len(tasks) > 1 and None not in tasks:
        return len(tasks), len({of_step[pid].place.task for pid in of_step.keys() & working})
    siblings = {
        pid
        for pid, each in of_step.items()
        if each.name == first.name and each.stat.parent == first.stat.parent
    }
    return len(siblings), len(siblings & working)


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
    """`new` always stays, or a late phase of a long job could never gather any time."""
    if len(uses) >= MAX_KEPT:
        uses = _summed(uses, _counts)[: MAX_KEPT - 1]
    return _summed([*uses, new], lambda use: (use.program, _counts(use)))


def shown(uses: Sequence[ThreadUse]) -> tuple[ThreadUse, ...]:
    """Programs that worked alike, such as a script's serial ones, go by the name of the longest."""
    least = MIN_SHOWN_SHARE * sum(use.seconds for use in uses)
    return tuple(use for use in _summed(uses, _counts)[:MAX_SHOWN] if use.seconds >= least)


def _counts(use: ThreadUse) -> object:
    """Counts within about a tenth of each other are alike."""
    counts = use.threads, use.usable_cpus or 1, use.ranks, use.working_ranks
    return use.programs > 1, use.partial, *(round(8 * math.log(count)) for count in counts)


def _summed(uses: Iterable[ThreadUse], key: Callable[[ThreadUse], object]) -> tuple[ThreadUse, ...]:
    """The sum of those with each key, the longest first."""
    alike = defaultdict(list)
    for use in uses:
        alike[key(use)].append(use)
    return tuple(sorted(map(sum_of, alike.values()), key=lambda use: -use.seconds))
