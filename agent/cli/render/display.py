"""Human-readable tables. Markup and control characters in untrusted names are never interpreted."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from agent.cli.encoding import as_printed
from agent.errors import printable
from agent.formats.words import UNKNOWN

Cell = str | Text

_GAP = 2
_USUAL_NAME_WIDTH = 12  # a name keeps this much, even at the cost of another column
_MIN_NAME_WIDTH = 8


class Heading(NamedTuple):
    title: str
    left: bool = False
    is_name: bool = False  # in a window, its cells may be cut short
    spare: int = 0  # where the window is too narrow, the highest is left out first, and 0 never


def window_width() -> int:
    """The width of the terminal or $COLUMNS, or in a pipe, 80."""
    return shutil.get_terminal_size().columns


def console(width: int | None = None) -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=width)


def show(*parts: RenderableType) -> None:
    """Prints each part. Text is wrapped, but not in a pipe, where it may be searched."""
    for part in parts:
        screen = console(
            getattr(part, "width", None) or (window_width() if _is_window() else 100_000)
        )
        with screen.capture() as captured:
            screen.print(part, overflow="fold")
        for line in captured.get().splitlines():
            print(line.rstrip(" "))


def text(value: object, style: str = "") -> Text:
    return Text(UNKNOWN if value is None else as_printed(printable(str(value))), style=style)


class Grid:
    """A table with fixed widths. rich's own takes a second for each 2,000 rows."""

    def __init__(
        self, headings: Sequence[Heading], rows: list[list[Text]], widths: dict[int, int]
    ) -> None:
        self.width = _total(widths)
        self.rows = [[cut(row[index], width) for index, width in widths.items()] for row in rows]
        self._columns = [(headings[index], width) for index, width in widths.items()]

    def __rich_console__(self, screen: Console, _: ConsoleOptions) -> RenderResult:
        yield from self._line(screen, [Text(heading.title, "bold") for heading, _ in self._columns])
        yield Segment(as_printed("─") * self.width + "\n")
        for row in self.rows:
            yield from self._line(screen, row)

    def _line(self, screen: Console, cells: Sequence[Text]) -> Iterator[Segment]:
        plain = ""
        for place, (cell, (heading, width)) in enumerate(zip(cells, self._columns, strict=True)):
            fill = " " * (width - cell.cell_len)
            plain += " " * _GAP * bool(place) + fill * (not heading.left)
            if cell.style or cell.spans:
                yield Segment(plain)
                yield from Segment.apply_style(
                    cell.render(screen), screen.get_style(cell.style or "none")
                )
                plain = ""
            else:
                plain += cell.plain
            plain += fill * heading.left
        yield Segment(f"{plain}\n")


def table(headings: Sequence[Heading], rows: Iterable[Sequence[Cell]]) -> Grid:
    cells = [list(map(_cell, row)) for row in rows]
    natural = [
        max(len(heading.title), *(row[index].cell_len for row in cells), 0)
        for index, heading in enumerate(headings)
    ]
    return Grid(headings, cells, _fitted(headings, natural, window_width()))


def facts(rows: Iterable[tuple[str, Cell]]) -> Table:
    """Labels, each with its value beside it."""
    grid = Table.grid(padding=(0, _GAP))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        grid.add_row(label, _cell(value))
    return grid


def cut(cell: Text, width: int) -> Text:
    """Cuts a cell to `width`, with a plus at its end as ps marks a name."""
    if cell.cell_len <= width:
        return cell
    shorter = cell.copy()
    shorter.truncate(width - 1, overflow="crop")
    return shorter.append("+")


def _fitted(headings: Sequence[Heading], natural: Sequence[int], room: int) -> dict[int, int]:
    """The width of each column that is shown, by its index."""
    names = [index for index, heading in enumerate(headings) if heading.is_name and _is_window()]
    widths = dict(enumerate(natural))
    widths |= {
        index: min(natural[index], max(_USUAL_NAME_WIDTH, len(headings[index].title)))
        for index in names
    }
    spare = [index for index, heading in enumerate(headings) if heading.spare]
    left_out = {index: widths.pop(index) for index in spare}
    for index in sorted(spare, key=lambda index: headings[index].spare):
        if _total(widths) + _GAP + left_out[index] <= room:
            widths[index] = left_out[index]
    for index in names:
        least = max(min(natural[index], _MIN_NAME_WIDTH), len(headings[index].title))
        widths[index] = max(least, min(natural[index], widths[index] + room - _total(widths)))
    return dict(sorted(widths.items()))


def _is_window() -> bool:
    return sys.stdout.isatty() or "COLUMNS" in os.environ


def _total(widths: dict[int, int]) -> int:
    return sum(widths.values()) + _GAP * (len(widths) - 1)


def _cell(value: Cell) -> Text:
    return value if isinstance(value, Text) else text(value)
