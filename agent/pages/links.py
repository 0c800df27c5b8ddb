"""The addresses of pages, and of the rows before and after those on one."""

from typing import NamedTuple
from urllib.parse import urlencode

NAVIGATION = ("jobs", "usage", "nodes")
ROWS_A_PAGE = 50


class Pager(NamedTuple):
    first: int  # the place of the first row that is shown, from 0
    shown: int
    earlier: str | None  # the addresses of the neighboring pages
    later: str | None
    total: int | None = None


def address(page: str, **parameters: object) -> str:
    """Every page lies in one directory and every link is relative, so any prefix will do."""
    given = {name: value for name, value in parameters.items() if value not in (None, "", 0)}
    return f"{page}?{urlencode(given, safe=':')}" if given else page


def pager_of(page: str, asked: dict[str, str], first: int, shown: int, total: int) -> Pager:
    has_more = first + shown < total
    return open_pager(page, asked, first, shown, has_more=has_more)._replace(total=total)


def open_pager(
    page: str, asked: dict[str, str], first: int, shown: int, *, has_more: bool
) -> Pager:
    """For rows that have not been counted."""

    def skipping(rows: int) -> str:
        return address(page, **{**asked, "skip": max(0, rows)})

    earlier = skipping(first - ROWS_A_PAGE) if first else None
    return Pager(first, shown, earlier, skipping(first + shown) if has_more else None)
