"""The chart of a job's CPUs, memory and GPUs over its life, summed over its nodes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from rich.text import Text

from agent.cli.encoding import as_printed
from agent.formats.words import amount, duration, size
from agent.records import Run
from agent.runs.efficiency import cpus_given
from agent.runs.figures import Period, held_at_once, periods_of, span_of

HEIGHT = 3
MARGIN = 15  # for the labels
FEWEST_PERIODS = 3

_BLOCKS = " ▁▂▃▄▅▆▇█"

_Column = float | None


def chart(runs: Sequence[Run], width: int) -> list[Text]:
    """No lines if the job was read too seldom. The top of each part is what the job was given."""
    periods = [periods_of(run) for run in runs]
    spans = list(filter(None, map(span_of, runs)))
    if max(map(len, periods)) < FEWEST_PERIODS or not spans:
        return []
    start, end = min(span[0] for span in spans), max(span[1] for span in spans)
    count = width - MARGIN
    edges = [start + (end - start) * index / count for index in range(count + 1)]
    of_runs = [list(_columns(own, edges)) for own in periods]
    cpus, memory, gpus = (
        [_sum([each[figure] for each in column]) for column in zip(*of_runs, strict=True)]
        for figure in range(3)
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


def _columns(periods: list[Period], edges: list[float]) -> Iterator[tuple[_Column, ...]]:
    """The mean of the CPUs, the most memory and the mean of the GPUs, between each two edges."""
    starts, ends = [each.start for each in periods], [each.end for each in periods]
    for left, right in pairwise(edges):
        within = periods[bisect_right(ends, left) : bisect_left(starts, right)]
        lengths = [min(right, each.end) - max(left, each.start) for each in within]
        yield (
            _mean([each.cpus_busy for each in within], lengths),
            max(filter(None, (each.mem_needed_bytes for each in within)), default=None),
            _mean([each.gpus_busy for each in within], lengths),
        )


def _mean(rates: list[_Column], lengths: list[float]) -> _Column:
    known = [(rate, span) for rate, span in zip(rates, lengths, strict=True) if rate is not None]
    seconds = sum(span for _, span in known)
    return sum(rate * span for rate, span in known) / seconds if seconds > 0 else None


def _sum(figures: list[_Column]) -> _Column:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None


def _bars(
    label: str,
    columns: list[_Column],
    given: float | None,
    form: Callable[[float], str],
    colour: str,
) -> Iterator[Text]:
    """Any reading shows, however low, so that a blank column is a time with no reading."""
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
