"""A job's CPUs, I/O, memory and GPUs over its life, summed over its nodes: what its charts draw."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agent.formats.words import amount, size
from agent.records import Run
from agent.runs.efficiency import cpus_given
from agent.runs.figures import Interval, held_at_once, intervals_of, known_total, span_of
from agent.summaries.traffic import TRAFFIC, TrafficKind

MIN_INTERVALS = 3

Column = float | None  # None is a time with no reading


class Series(NamedTuple):
    label: str  # of at most three short words, for a terminal
    title: str
    columns: list[Column]  # for equal parts of the job's life
    given: float | None
    form: Callable[[float], str]

    @property
    def highest(self) -> float:
        return max(column or 0 for column in self.columns)


class Course(NamedTuple):
    start: float
    seconds: float
    series: list[Series]  # each that has a reading


def course_of(runs: Sequence[Run], count: int) -> Course | None:
    """In `count` columns; None if the job was read too seldom."""
    if not (spans := list(filter(None, map(span_of, runs)))):
        return None
    start, end = min(span[0] for span in spans), max(span[1] for span in spans)
    edges = [start + (end - start) * index / count for index in range(count + 1)]
    most_intervals, of_runs = 0, []
    for intervals in map(intervals_of, runs):
        most_intervals = max(most_intervals, len(intervals))
        of_runs.append(_columns(intervals, edges))
    cpus, memory, gpus = (
        list(map(known_total, zip(*rows, strict=True))) for rows in zip(*of_runs, strict=True)
    )
    mem_given = held_at_once(runs, lambda job: job.mem_allocated_bytes)
    gpus_given = held_at_once(runs, lambda job: len(job.gpu_use or ()))
    every = (
        Series("CPUs", "Busy CPUs", cpus, held_at_once(runs, cpus_given), amount),
        *filter(None, (_of_traffic(kind, runs, edges) for kind in TRAFFIC)),
        Series("Memory", "Needed memory", memory, mem_given, size),
        Series("GPUs", "Busy GPUs", gpus, gpus_given, amount),
    )
    series = [each for each in every if each.columns.count(None) < count]
    return (
        Course(start, end - start, series) if series and most_intervals >= MIN_INTERVALS else None
    )


def _columns(intervals: list[Interval], edges: list[float]) -> tuple[list[Column], ...]:
    """The mean of the CPUs, the most memory and the mean of the GPUs, between each two edges."""
    count = len(edges) - 1
    cpus, gpus = _Means(count), _Means(count)
    memory: list[Column] = [None] * count
    for start, end, cpus_busy, needed, gpus_busy in intervals:
        if not (place := _place(start, end, edges)):
            continue
        first, last, head, tail = place
        if cpus_busy is not None:
            cpus.add(cpus_busy, first, last, head, tail)
        if gpus_busy is not None:
            gpus.add(gpus_busy, first, last, head, tail)
        if needed:
            memory[first : last + 1] = [max(needed, memory[first] or 0)] + [needed] * (last - first)
    return cpus.columns, memory, gpus.columns


def _of_traffic(kind: TrafficKind, runs: Sequence[Run], edges: list[float]) -> Series | None:
    of_runs = []
    for run in runs:
        means = _Means(len(edges) - 1)
        for start, end, per_second in kind.rates(run):
            if place := _place(max(start, edges[0]), end, edges):
                means.add(per_second, *place)
        of_runs.append(means.columns)
    columns = list(map(known_total, zip(*of_runs, strict=True)))
    series = Series(kind.label, kind.title, columns, None, kind.form)
    return series if series.highest >= kind.least * len(runs) else None


def _place(start: float, end: float, edges: list[float]) -> tuple[int, int, float, float] | None:
    """The first and the last column of an interval, and its seconds in each of those."""
    first, last = bisect_right(edges, start) - 1, min(bisect_left(edges, end), len(edges) - 1) - 1
    if first > last or end <= start:
        return None
    return first, last, min(end, edges[first + 1]) - start, min(end, edges[last + 1]) - edges[last]


class _Means:
    """The mean of a rate in each column, over the seconds for which the rate is known."""

    def __init__(self, count: int) -> None:
        self.columns: list[Column] = [None] * count
        self._seconds = 0.0  # of the last column that has a mean

    def add(self, rate: float, first: int, last: int, head: float, tail: float) -> None:
        """Adds the next interval, with `head` seconds in column `first` and `tail` in `last`."""
        if (mean := self.columns[first]) is None:
            mean, self._seconds = rate, 0.0
        self._seconds += head
        self.columns[first] = mean + (rate - mean) * head / self._seconds
        if last > first:
            self.columns[first + 1 : last + 1] = [rate] * (last - first)
            self._seconds = tail
