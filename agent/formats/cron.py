"""Cron expressions, read as cron reads them.

APScheduler's own reader counts weekdays from Monday, wants both kinds of day to match, and needs
a named time zone. This one follows crontab(5), and the C library's idea of local time.
"""

import re
import time
from dataclasses import dataclass

from agent.errors import quoted

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_DAYS_IN_MONTH = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_FIELDS: tuple[tuple[str, int, int, tuple[str, ...]], ...] = (
    ("minute", 0, 59, ()),
    ("hour", 0, 23, ()),
    ("day", 1, 31, ()),
    ("month", 1, 12, _MONTHS),
    ("weekday", 0, 7, _WEEKDAYS),
)
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_ITEM = re.compile(r"(?:\*|(\w{1,3})(?:-(\w{1,3}))?)(?:/([1-9][0-9]?))?", re.ASCII)


@dataclass(frozen=True)
class Cron:
    minutes: frozenset[int]
    hours: frozenset[int]
    days: frozenset[int]
    months: frozenset[int]
    weekdays: frozenset[int]  # 0 is Sunday
    either_day: bool  # both day and weekday were restricted, so one match is enough

    def next_after(self, moment: float) -> int:
        """The first matching minute after `moment`, both in seconds since the epoch."""
        candidate = (int(moment) // 60 + 1) * 60
        while True:
            local = time.localtime(candidate)
            if local.tm_hour not in self.hours or not self._falls_on(local):
                candidate += (60 - local.tm_min) * 60
            elif local.tm_min not in self.minutes:
                candidate += 60
            else:
                return candidate

    def _falls_on(self, local: time.struct_time) -> bool:
        matches = (local.tm_mday in self.days, (local.tm_wday + 1) % 7 in self.weekdays)
        return local.tm_mon in self.months and (any(matches) if self.either_day else all(matches))


def parse_cron(text: str) -> Cron:
    """The times of a five-field expression such as ``*/5 8-18 * * mon-fri``."""
    fields = _NICKNAMES.get(text.strip().lower(), text.lower()).split()
    if len(fields) != len(_FIELDS):
        raise ValueError(
            f"expected five fields (minute hour day month weekday), found {quoted(text)}"
        )
    minutes, hours, days, months, weekdays = (
        frozenset(value for item in field.split(",") for value in _values(item, *rule))
        for field, rule in zip(fields, _FIELDS, strict=True)
    )
    either_day = not fields[2].startswith("*") and not fields[4].startswith("*")
    if not either_day and all(min(days) > _DAYS_IN_MONTH[month - 1] for month in months):
        raise ValueError(f"{quoted(text)} names a day that never comes")
    return Cron(minutes, hours, days, months, frozenset(day % 7 for day in weekdays), either_day)


def _values(item: str, field: str, low: int, high: int, names: tuple[str, ...]) -> range:
    def number(word: str) -> int:
        return low + names.index(word) if word in names else int(word) if word.isdigit() else -1

    if match := _ITEM.fullmatch(item):
        start, end, step = match.groups()
        first = number(start) if start else low
        last = number(end) if end else first if start and not step else high
        if end == "sun" and first > 0:
            last = 7
        if low <= last < first <= high:
            raise ValueError(f"the {field}s {quoted(item)} run backwards; write two ranges")
        if low <= first <= last <= high:
            return range(first, last + 1, int(step or 1))
    raise ValueError(f"the {field} must be from {low} to {high}, found {quoted(item)}")
