"""The geometry of the charts. Places are percentages, so that a chart fits any width."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import count, groupby
from typing import NamedTuple

from agent.formats.words import amount, duration, percent, rate, size
from agent.summaries.course import Column, Series

BINS = 20

_DAY = 86400
_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)

Form = Callable[[float], str]


class Tick(NamedTuple):
    at: float
    label: str


class Chart(NamedTuple):
    title: str
    summary: str  # for one who cannot see it
    columns: int  # the width of the paths, whose height is 100
    area: str
    line: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]  # from the bottom
    given: Tick | None = None


def over_time(series: Series, seconds: float) -> Chart:
    """It reaches at least to what the job was given. A time with no reading stays blank."""
    title, given, form = series.title, series.given, series.form
    top, y_ticks = _axis(max(given or 0, series.highest), form)
    step = _step(seconds, duration, 5)
    summary = f"{title}: at most {form(series.highest)}" + (f" of {form(given)}" if given else "")
    return Chart(
        title,
        f"{summary}, over {duration(seconds)}",
        len(series.columns),
        *_paths(series.columns, top),
        _ticks(seconds, step, duration),
        y_ticks,
        Tick(_place(given, top), f"{form(given)} given") if given else None,
    )


def histogram(title: str, figures: Iterable[float | None], form: Form, noun: str) -> Chart | None:
    """How many have each figure; None if no figure is known."""
    every = list(figures)
    if not (known := [figure for figure in every if figure is not None]):
        return None
    right, x_ticks = _axis(max(*known, 100 * (form is percent)), form)
    counts = Counter(min(BINS - 1, int(BINS * figure / right)) for figure in known)
    top, y_ticks = _axis(max(*counts.values(), 4), amount)
    # One among thousands is still seen, and it is the one that is looked for.
    heights = {at: max(2.5, _place(found, top)) for at, found in sorted(counts.items())}
    bars = "".join(f"M{at}.05 100v-{height:g}h.9v{height:g}z" for at, height in heights.items())
    unknown = f" ({len(every) - len(known):,} unknown)" * (len(known) < len(every))
    title = f"{noun.capitalize()}s by {title}{unknown}"
    summary = f"{title}: from {form(min(known))} to {form(max(known))}"
    return Chart(title, summary, BINS, bars, "", x_ticks, y_ticks)


def _axis(highest: float, form: Form) -> tuple[float, list[Tick]]:
    """Its end, which is a round figure, and its ticks."""
    step = _step(highest or 1, form, 4)
    end = step * max(1, math.ceil(round(highest / step, 2)))
    return max(end, highest), _ticks(max(end, highest), step, form)


def _step(highest: float, form: Form, most_steps: int) -> float:
    tens = (digit * 10.0**power for power in count(-1) for digit in (1, 2, 5))
    steps: dict[Form, Iterable[float]] = {
        size: (2.0**power for power in count()),
        rate: (2.0**power for power in count()),
        duration: (*_SECONDS, *(_DAY * 2**power for power in range(60))),
        percent: (25 * 2.0**power for power in count()),
    }
    return next(step for step in steps.get(form, tens) if step * most_steps >= highest)


def _ticks(end: float, step: float, form: Form) -> list[Tick]:
    values = (step * index for index in range(int(end / step + 1e-9) + 1))
    return [Tick(_place(value, end), form(value) if value else "0") for value in values]


def _place(value: float, end: float) -> float:
    return round(100 * value / end, 1)


def _paths(columns: Sequence[Column], top: float) -> tuple[str, str]:
    """The area and its upper edge. Each column is a mean or a peak, so they are drawn as steps."""
    area, line, x = "", "", 0
    heights = (
        None if column is None else round(100 - _place(column, top), 1) for column in columns
    )
    for is_blank, stretch in groupby(heights, lambda height: height is None):
        start, levels = x, [(y, len(list(same))) for y, same in groupby(stretch)]
        x += sum(width for _, width in levels)
        if not is_blank:
            edge = "".join(f"V{y:g}h{width}" for y, width in levels)
            area += f"M{start} 100{edge}V100z"
            line += f"M{start} {levels[0][0]:g}{edge}"
    return area, line
