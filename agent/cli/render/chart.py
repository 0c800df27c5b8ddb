"""The chart of a job's CPUs, I/O, memory and GPUs over its life, summed over its nodes."""

import math
from collections.abc import Iterator, Sequence

from rich.text import Text

from agent.cli.encoding import as_printed
from agent.formats.words import duration
from agent.records import Run
from agent.summaries.course import Series, course_of

HEIGHT = 3
MARGIN = 15  # for the labels

_BLOCKS = " ▁▂▃▄▅▆▇█"
_COLOURS = {"CPUs": "cyan", "Memory": "magenta", "GPUs": "green"}


def chart(runs: Sequence[Run], width: int) -> list[Text]:
    """The chart's lines, scaled to what the job was given; none if it was read too seldom."""
    if not (course := course_of(runs, count := width - MARGIN)):
        return []
    axis = f"{'0':>{MARGIN + 1}}{duration(course.seconds):>{count - 1}}"
    return [*(line for each in course.series for line in _bars(each)), Text(axis, style="dim")]


def _bars(series: Series) -> Iterator[Text]:
    """The rows of one figure. Any reading shows, so a blank column had no reading."""
    label, _, columns, given, form = series
    words = [*label.split(), *[""] * HEIGHT]
    top = given if given and series.highest <= 1.1 * given else series.highest or 1
    eighths = [0 if c is None else max(1, math.floor(8 * HEIGHT * c / top + 0.5)) for c in columns]
    for row in reversed(range(HEIGHT)):
        is_top = row == HEIGHT - 1
        scale = form(top).removesuffix("/s") if is_top else "0" if row == 0 else ""
        bars = "".join(_BLOCKS[max(0, min(8, each - 8 * row))] for each in eighths)
        axis = f"{scale:>{MARGIN - 9}} {'│' if not scale else '┤'}"
        name = f"{words[HEIGHT - 1 - row]:<7}"
        yield Text.assemble(
            (name, "bold"),
            (as_printed(axis), "dim"),
            (as_printed(bars), _COLOURS.get(label, "yellow")),
        )
