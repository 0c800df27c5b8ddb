"""Figures and tables for people. Whatever a node or a user named is shown as text, never obeyed."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from agent.errors import printable

UNKNOWN = "-"

Cell = str | Text


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def show(*parts: RenderableType) -> None:
    """Print tables at their natural width: a wrapped line is better than a figure cut short."""
    console = _Console(markup=False, highlight=False, emoji=False, width=100_000)
    for part in parts:
        console.print(part)


def text(value: object, style: str = "") -> Text:
    return Text(UNKNOWN if value is None else printable(str(value)), style=style)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], *, left: Iterable[int]) -> Table:
    """Columns are set to the right, as figures are, but for those numbered in `left`."""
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


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.0f}"


def counted(count: int | None, noun: str) -> str:
    """``1 socket``, ``2 sockets`` or ``unknown sockets``."""
    return f"{'unknown' if count is None else count} {noun}{'' if count == 1 else 's'}"


def percent(value: float | None, clamped: bool | None = False) -> str:
    return UNKNOWN if value is None else f"{'*' if clamped else ''}{value:.0f}%"


def size(size_bytes: float | None) -> str:
    """As Slurm writes sizes: ``512M``, ``1.5G``."""
    if size_bytes is None:
        return UNKNOWN
    for unit in ("", "K", "M", "G", "T", "P"):  # noqa: B007
        if size_bytes < 1023.5:
            break
        size_bytes /= 1024
    return f"{size_bytes:.{1 if size_bytes < 99.95 else 0}f}".removesuffix(".0") + unit


def duration(seconds: float | None) -> str:
    """The two largest units: ``0.4s``, ``12m05s``, ``3d04h``."""
    if seconds is None:
        return UNKNOWN
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    hours, days = minutes // 60, minutes // 1440
    if days:
        return f"{days}d{hours % 24:02}h"
    return f"{hours}h{minutes % 60:02}m" if hours else f"{minutes}m{rest:02}s"


def _cell(value: Cell) -> Text:
    return value if isinstance(value, Text) else text(value)
