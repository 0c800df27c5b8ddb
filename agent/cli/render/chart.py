"""The chart of a job's CPUs, memory and GPUs over its life, summed over its nodes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence

from rich.text import Text

from agent.cli.encoding import as_printed
from agent.formats.words import amount, duration, size
from agent.records import Run
from agent.runs.efficiency import cpus_given
from agent.runs.figures import Period, held_at_once, periods_of, span_of

HEIGHT = 3
MARGIN = 15  # for the labels
MIN_PERIODS = 3

_BLOCKS = " ▁▂▃▄▅▆▇█"

_Column = float | None


def chart(runs: Sequence[Run], width: int) -> list[Text]:
    """The chart's lines, scaled to what the job was given; none if it was read too seldom."""
    periods = [periods_of(run) for run in runs]
    spans = list(filter(None, map(span_of, runs)))
    if max(map(len, periods)) < MIN_PERIODS or not spans:
        return []
    start, end = min(span[0] for span in spans), max(span[1] for span in spans)
    count = width - MARGIN
    edges = [start + (end - start) * index / count for index in range(count + 1)]
    of_runs = [_columns(own, edges) for own in periods]
    cpus, memory, gpus = (
        list(map(_sum, zip(*rows, strict=True))) for rows in zip(*of_runs, strict=True)
    )
    given_cpus = held_at_once(runs, cpus_given)
    given_memory = held_at_once(runs, lambda job: job.mem_allocated_bytes)
    lines = [
        *_bars("CPUs", cpus, given_cpus, amount, "cyan"),
        *_bars("Memory", memory, given_memory, size, "magenta"),
        *_bars(
            "GPUs", gpus, held_at_once(runs, lambda job: len(job.gpu_use or ())), amount, "green"
        ),
    ]
    axis = f"{'0':>{MARGIN + 1}}{duration(end - start):>{count - 1}}"
    return [*lines, Text(axis, style="dim")] if lines else []


def _columns(periods: list[Period], edges: list[float]) -> tuple[list[_Column], ...]:
    """The mean of the CPUs, the most memory and the mean of the GPUs, between each two edges."""
    count = len(edges) - 1
    cpus, gpus = _Means(count), _Means(count)
    memory: list[_Column] = [None] * count
    for start, end, cpus_busy, needed, gpus_busy in periods:
        first, last = bisect_right(edges, start) - 1, min(bisect_left(edges, end), count) - 1
        if first > last:
            continue
        head, tail = min(end, edges[first + 1]) - start, min(end, edges[last + 1]) - edges[last]
        if cpus_busy is not None:
            cpus.add(cpus_busy, first, last, head, tail)
        if gpus_busy is not None:
            gpus.add(gpus_busy, first, last, head, tail)
        if needed:
            memory[first : last + 1] = [max(needed, memory[first] or 0)] + [needed] * (last - first)
    return cpus.columns, memory, gpus.columns


class _Means:
    """The mean of a rate in each column, over the seconds for which the rate is known."""

    def __init__(self, count: int) -> None:
        self.columns: list[_Column] = [None] * count
        self._seconds = 0.0  # of the last column that has a mean

    def add(self, rate: float, first: int, last: int, head: float, tail: float) -> None:
        """Adds the next period, with `head` seconds in column `first` and `tail` in `last`."""
        if (mean := self.columns[first]) is None:
            mean, self._seconds = rate, 0.0
        self._seconds += head
        self.columns[first] = mean + (rate - mean) * head / self._seconds
        if last > first:
            self.columns[first + 1 : last + 1] = [rate] * (last - first)
            self._seconds = tail


def _sum(figures: Sequence[_Column]) -> _Column:
    return sum(filter(None, figures)) if figures.count(None) < len(figures) else None


def _bars(
    label: str,
    columns: list[_Column],
    given: float | None,
    form: Callable[[float], str],
    colour: str,
) -> Iterator[Text]:
    """The rows of one figure. Any reading shows, so a blank column had no reading."""
    known = [column for column in columns if column is not None]
    if not known:
        return
    top = given if given and max(known) <= 1.1 * given else max(known) or 1
    eighths = [0 if c is None else max(1, math.floor(8 * HEIGHT * c / top + 0.5)) for c in columns]
    for row in reversed(range(HEIGHT)):
        is_top = row == HEIGHT - 1
        scale = form(top) if is_top else "0" if row == 0 else ""
        bars = "".join(_BLOCKS[max(0, min(8, each - 8 * row))] for each in eighths)
        axis = f"{scale:>{MARGIN - 9}} {'│' if not scale else '┤'}"
        yield Text.assemble(
            (f"{label * is_top:<7}", "bold"), (as_printed(axis), "dim"), (as_printed(bars), colour)
        )
