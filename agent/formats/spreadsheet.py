"""CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from decimal import Decimal
from io import StringIO

from agent.errors import printable


def as_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """All text is quoted, since some spreadsheets also split at a semicolon."""
    text = StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in rows)
    return f"{','.join(headings)}\n{text.getvalue()}"


def _cell(value: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would take for a formula."""
    if isinstance(value, str):
        text = printable(value)
        return text if text[:1].isalnum() or text[:1] == "_" else f"'{text}"
    return Decimal(repr(value)) if isinstance(value, float) else value
