"""Human-readable tables. Markup and control characters in untrusted names are never interpreted."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from agent.cli.encoding import as_printed
from agent.errors import printable
from agent.formats.words import UNKNOWN

Cell = str | Text


def console(*, fit: bool) -> Console:
    """Without `fit`, tables keep their full width, so rows wrap and nothing is truncated."""
    return Console(markup=False, highlight=False, emoji=False, width=None if fit else 100_000)


def show(*parts: RenderableType, fit: bool = False) -> None:
    screen = console(fit=fit)
    with screen.capture() as captured:
        for part in parts:
            screen.print(part)
    for line in captured.get().splitlines():
        print(line.rstrip(" "))


def text(value: object, style: str = "") -> Text:
    return Text(UNKNOWN if value is None else as_printed(printable(str(value))), style=style)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], *, left: Iterable[int]) -> Table:
    """Columns are right-aligned, except those whose index is in `left`."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    to_the_left = set(left)
    for number, heading in enumerate(headings):
        grid.add_column(heading, justify="left" if number in to_the_left else "right", no_wrap=True)
    for row in rows:
        grid.add_row(*map(_cell, row))
    return grid


def facts(rows: Iterable[tuple[str, Cell]]) -> Text:
    """Labels, each with its value beside it."""
    listed = list(rows)
    width = max(len(label) for label, _ in listed) + 2
    return Text("\n").join(
        Text.assemble((label.ljust(width), "bold"), _cell(value)) for label, value in listed
    )


def _cell(value: Cell) -> Text:
    return value if isinstance(value, Text) else text(value)
