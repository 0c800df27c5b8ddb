"""Adds up a job's processes by their names, and chooses the few programs that its record names."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agent.collectors.processes.reading import Process, Reading
from agent.collectors.processes.thread_use import Work
from agent.collectors.processes.trend import Points, points_of, trend_of, with_point
from agent.records import Program
from agent.runs.programs import weight

MAX_KEPT = 32  # by CPU time, and as many by memory
MAX_BY_CPU = 5
MAX_BY_MEMORY = 2
MIN_CPU_SHARE = 0.01  # of that of all the programs
MIN_MEMORY_SHARE = 0.25  # of the largest program's


class Tally(NamedTuple):
    program: Program
    memory: Points = ()


Tallies = Mapping[str, Tally]


def restored(programs: Iterable[Program], at: float) -> Tallies:
    return {
        each.name: Tally(each, points_of(each.mem_trend, at))
        for each in programs
        if each.name is not None
    }


class Interval(NamedTuple):
    last: Reading | None
    now: Reading
    works: Sequence[Work]
    awake_seconds: float
    resumed_at: float | None


def with_interval(tallies: Tallies, interval: Interval) -> Tallies:
    of_name: dict[str, dict[int, Process]] = defaultdict(dict)
    for pid, process in interval.now.processes.items():
        if not (process.place.is_extern and process.name == "sleep"):  # which is Slurm's own
            of_name[process.name][pid] = process
    if not of_name:
        return tallies
    waits: dict[str, float] = defaultdict(float)
    for work in interval.works:
        if work.wait_seconds is not None:
            waits[interval.now.processes[work.pid].name] += work.wait_seconds

    new = {
        name: tally._replace(program=replace(tally.program, running=False))
        for name, tally in tallies.items()
    }
    for name, own in of_name.items():
        tally = tallies.get(name) or Tally(Program(name=name))
        new[name] = _with_processes(tally, own, waits.get(name), interval)
    return new if len(new) <= 2 * MAX_KEPT else _largest(new)


def _with_processes(
    tally: Tally, own: Mapping[int, Process], waited: float | None, interval: Interval
) -> Tally:
    program, last, processes = tally.program, interval.last, list(own.values())
    earlier = {pid: same for pid in own if last and (same := last.same_as(pid, own[pid]))}
    if last is None:  # a restored tally may have some of their time
        seconds = max(program.cpu_seconds, sum(each.stat.cpu_seconds for each in processes))
    else:
        new = (_new_seconds(own[pid], earlier.get(pid), interval.resumed_at) for pid in own)
        seconds = program.cpu_seconds + sum(new)
    if waited is not None:
        waited = round(waited + (program.cpu_wait_seconds or 0), 2)
    is_blocked = earlier and any(t.is_blocked for p in processes for t in p.threads.values())
    blocked = (program.storage_wait_seconds or 0) + (interval.awake_seconds if is_blocked else 0)
    program = replace(
        _with_sizes(program, processes),
        running=True,
        cpu_seconds=round(seconds, 2),
        cpu_wait_seconds=program.cpu_wait_seconds if waited is None else waited,
        storage_wait_seconds=round(blocked, 2),
    )
    points = tally.memory if earlier or last is None else ()  # new processes begin a new trend
    if interval.now.share == 1:
        points = with_point(points, interval.now.at, sum(p.private_bytes for p in processes))
    return Tally(program, points)


def _new_seconds(process: Process, earlier: Process | None, resumed_at: float | None) -> float:
    if earlier:
        return max(0.0, process.stat.cpu_seconds - earlier.stat.cpu_seconds)
    return 0.0 if process.stat.start < (resumed_at or 0) else process.stat.cpu_seconds


def _with_sizes(program: Program, own: Sequence[Process]) -> Program:
    together = sum(each.private_bytes for each in own) + max(e.memory.shared_bytes for e in own)
    alone = max(each.memory.peak_bytes for each in own)
    return replace(
        program,
        processes=max(program.processes or 0, len(own)),
        threads=max(program.threads or 0, sum(each.stat.threads for each in own)),
        mem_peak_bytes=max(program.mem_peak_bytes or 0, together, alone),
    )


def _largest(tallies: Tallies) -> Tallies:
    by_cpu = sorted(tallies, key=lambda name: weight(tallies[name].program))
    by_memory = sorted(tallies, key=lambda name: tallies[name].program.mem_peak_bytes or 0)
    return {name: tallies[name] for name in (*by_cpu[-MAX_KEPT:], *by_memory[-MAX_KEPT:])}


def shown(tallies: Tallies) -> tuple[Program, ...]:
    """Those with most CPU time or memory, and the chief one that is running. The main is first."""
    programs = sorted((tally.program for tally in tallies.values()), key=weight, reverse=True)
    by_memory = sorted(programs, key=lambda each: -(each.mem_peak_bytes or 0))[:MAX_BY_MEMORY]
    least_cpu = max(1.0, MIN_CPU_SHARE * sum(each.cpu_seconds for each in programs))
    least_memory = MIN_MEMORY_SHARE * max((e.mem_peak_bytes or 0 for e in programs), default=0)
    chosen = (
        *programs[:1],
        *(each for each in programs[:MAX_BY_CPU] if each.cpu_seconds >= least_cpu),
        *(each for each in by_memory if (each.mem_peak_bytes or 0) > least_memory),
        *[each for each in programs if each.running][:1],
    )
    names = {each.name for each in chosen}
    return tuple(
        replace(each, mem_trend=trend_of(tallies[each.name or ""].memory))
        for each in programs
        if each.name in names
    )


def with_remainder(programs: Sequence[Program], total: float | None) -> tuple[Program, ...]:
    """So that the CPU times add up to the job's.

    The programs' can be more, as when a process brought its time from another cgroup, or the
    job's final counters were missed. Then they are scaled down.
    """
    if total is None:
        return tuple(programs)
    if (seen := sum(each.cpu_seconds for each in programs)) > total:
        scale = total / seen
        programs = [
            replace(p, cpu_seconds=int(100 * p.cpu_seconds * scale) / 100) for p in programs
        ]
        seen = sum(each.cpu_seconds for each in programs)
    return (*programs, Program(name=None, cpu_seconds=max(0.0, round(total - seen, 6))))
