"""Cuts a run at the edges of a period.

Each figure is a total up to some moment, and a period gets the difference of two. That total does
not depend on the period, so adjacent periods add up.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agent.formats.units import JOULES_A_KWH, MIB
from agent.runs.allocations import held_for
from agent.runs.clock import jump_between
from agent.runs.efficiency import active_seconds, cpus_busy, cpus_given, mean_cpus, wall_seconds
from agent.runs.job_line import JobLine

_HOUR = 3600
_GIB = 1024 * MIB


class Period(NamedTuple):
    """It holds its start and not its end."""

    since: float = -math.inf
    until: float = math.inf

    @property
    def edges(self) -> list[float]:
        return [edge for edge in self if math.isfinite(edge)]

    def overlaps(self, start: float, end: float) -> bool:
        return start < self.until and (end > self.since or start >= self.since)


class Hours(NamedTuple):
    """A run's hours, and its energy. A figure is None if it is not known."""

    cpu_held: float | None
    cpu_used: float | None
    cpu_busy: float | None  # if the time after a last reading was like the time before
    cpu_unused: float | None
    mem_held: float | None  # of GiB
    mem_needed: float | None
    gpu_held: float | None
    gpu_used: float | None
    gpu_seen: float | None  # the part of `gpu_held` whose use is known
    gpu_unused: float | None
    energy_kwh: float | None
    carbon_kg: float | None


def hours_in(period: Period, run: JobLine, samples: Sequence[JobLine] = ()) -> Hours | None:
    """The run's hours in the period, or None if it lies outside. `samples` date its work."""
    start, end = run.span
    if not period.overlaps(start, end):
        return None
    hours = whole = _whole(run)
    if period.until < end:
        hours = _up_to(period.until, run, samples, whole)
    if period.since > start:
        before = _up_to(period.since, run, samples, whole)
        hours = Hours(*(_less(*pair) for pair in zip(hours, before, strict=True)))
    return hours


def nearest(samples: Iterable[JobLine], times: Iterable[float]) -> list[JobLine]:
    """The last sample up to each time, and the first after it."""
    in_order = sorted(samples, key=lambda each: (each.read_time or 0, each.cpu_seconds or 0))
    read_times = [sample.read_time or 0 for sample in in_order]
    places = [bisect_right(read_times, time) for time in times]
    return [sample for at in places for sample in in_order[max(0, at - 1) : at + 1]]


def _whole(run: JobLine) -> Hours:
    """The hours of the whole run. A suspended job keeps its memory and GPUs, not its CPUs."""
    seconds, active = wall_seconds(run), active_seconds(run)
    held, busy = _hours(mean_cpus(run), active), _hours(cpus_busy(run), active)
    mem_held, gpu_held = _memory_and_gpus(run, seconds)
    gpu_used, gpu_seen = _hours(1, run.gpu_seconds), None
    if gpu_held and seconds and run.gpu_seen_seconds and gpu_used is not None:
        gpu_seen = gpu_held * min(1, run.gpu_seen_seconds / seconds)
    return Hours(
        cpu_held=held,
        cpu_used=_hours(1, run.cpu_seconds),
        cpu_busy=busy,
        cpu_unused=_within(_less(held, busy), held),
        mem_held=mem_held,
        mem_needed=_hours(run.mem_needed_peak_bytes, seconds, _GIB),
        gpu_held=gpu_held,
        gpu_used=0.0 if gpu_used is None and gpu_held == 0 else gpu_used,
        gpu_seen=gpu_seen,
        gpu_unused=_within(_less(gpu_seen, gpu_used), gpu_seen),
        energy_kwh=run.energy_joules and run.energy_joules / JOULES_A_KWH,
        carbon_kg=run.carbon_grams and run.carbon_grams / 1000,
    )


def _up_to(time: float, run: JobLine, samples: Sequence[JobLine], whole: Hours) -> Hours:
    """The hours from the run's start up to `time`, which lies within the run."""
    start, end = run.span
    seconds, around = time - start, nearest(samples, [time])

    def part(total: float | None, counter: str) -> float | None:
        return total and total * _share_by(time, counter, run, around)

    held = held_for(seconds, "cpus", cpus_given(run), run.earlier_allocations)
    suspended = _hours(mean_cpus(run), part(run.suspended_seconds, "suspended_seconds") or 0)
    held = _within(_less(_hours(1, held), suspended), whole.cpu_held)
    mem_held, gpu_held = _memory_and_gpus(run, seconds)
    busy, gpu_used = part(whole.cpu_busy, "cpu_seconds"), part(whole.gpu_used, "gpu_seconds")
    gpu_seen = _within(part(whole.gpu_seen, "gpu_seen_seconds"), gpu_held)
    return Hours(
        cpu_held=held,
        cpu_used=part(whole.cpu_used, "cpu_seconds"),
        cpu_busy=busy,
        cpu_unused=_within(_less(held, busy), whole.cpu_unused),
        mem_held=mem_held,
        mem_needed=whole.mem_needed and whole.mem_needed * seconds / (end - start),
        gpu_held=gpu_held,
        gpu_used=gpu_used,
        gpu_seen=gpu_seen,
        gpu_unused=_within(_less(gpu_seen, gpu_used), whole.gpu_unused),
        energy_kwh=part(whole.energy_kwh, "energy_joules"),
        carbon_kg=part(whole.carbon_kg, "energy_joules"),
    )


def _share_by(time: float, counter: str, run: JobLine, around: Sequence[JobLine]) -> float:
    """How much of a counter's total had been counted.

    Between readings it grew evenly, or if it is CPU time, with the CPUs that were held.
    """
    (start, end), total = run.span, getattr(run, counter)
    before, after = (start, 0.0), (end, 1.0)
    for sample in around if total else ():
        at = (sample.read_time or 0) + jump_between(sample.boot_time, run.boot_time)
        count = getattr(sample, counter)
        if start < at < end and (count is not None or counter != "cpu_seconds"):
            known = at, min(1.0, (count or 0) / total)
            before, after = (known, after) if at <= time else (before, known)
    first, middle, last = times = before[0], time, after[0]
    if counter == "cpu_seconds" and (earlier := run.earlier_allocations):
        first, middle, last = (
            held_for(at - start, "cpus", cpus_given(run), earlier) or 0 for at in times
        )
    passed = (middle - first) / (last - first) if last > first else 0
    return before[1] + (after[1] - before[1]) * passed


def _memory_and_gpus(run: JobLine, seconds: float | None) -> tuple[float | None, float | None]:
    if seconds is None:
        return None, None
    memory = held_for(seconds, "mem_bytes", run.mem_allocated_bytes, run.earlier_allocations)
    gpus = held_for(seconds, "gpus", run.gpus, run.earlier_allocations)
    return _hours(1, memory, _GIB), _hours(1, gpus)


def _hours(amount: float | None, seconds: float | None, unit: int = 1) -> float | None:
    return None if amount is None or seconds is None else amount / unit * seconds / _HOUR


def _less(amount: float | None, part: float | None) -> float | None:
    return None if amount is None or part is None else amount - part


def _within(amount: float | None, most: float | None) -> float | None:
    return None if amount is None or most is None else min(max(0.0, amount), most)
