"""The times and periods that people ask about. A parser raises `ValueError`."""

import re
from contextlib import suppress

from agent.errors import quoted
from agent.formats.units import parse_duration

_EARLIEST_TIME = 1e8  # 1973; in epoch seconds, an earlier time could pass for a date
_MAX_SECONDS_AHEAD = 367 * 86400

_MONTH = r"([0-9]{4})[-/.]([0-9]{1,2})"
_DATE = re.compile(
    rf"(?:{_MONTH}(?:[-/.]([0-9]{{1,2}}))?|([0-9]{{4}})([0-9]{{2}})([0-9]{{2}}))(?:[T ](.+))?"
)


def parse_time(text: str, now: float) -> float:
    """The time of ``7d`` ago, of ``2026-12-01`` or ``2026-12-01T08:00``, or of epoch seconds."""
    typed = text.strip()
    if re.fullmatch(r"[0-9.]+ ?M", typed):
        raise ValueError(f"{quoted(text)} could be minutes or months; write it as 30min or 90d")
    time = _date(typed.upper())
    if re.fullmatch(r"[0-9]{9,10}(\.[0-9]*)?", typed):
        time = float(typed)
    elif time is None and (typed[-1:].isalpha() or _is_whole_hours(typed)):
        with suppress(ValueError):
            time = now - parse_duration(typed)
    if time is None:
        raise ValueError(
            f"expected a duration with its unit, of up to 366d, such as 2h or 7d, "
            f"or a date such as 2026-12-01, found {quoted(text)}"
        )
    if time > now + _MAX_SECONDS_AHEAD:
        raise ValueError(f"{quoted(text)} is in the future, by more than a year")
    return max(_EARLIEST_TIME, time)


def parse_month(text: str) -> tuple[float, float]:
    """The start of ``2026-12``, and that of the next month, in local time."""
    if match := re.fullmatch(_MONTH, text.strip()):
        year, month = map(int, match.groups())
        start, end = _date(f"{year}-{month}"), _date(f"{year + month // 12}-{month % 12 + 1}")
        if start is not None and end is not None:
            return max(_EARLIEST_TIME, start), max(_EARLIEST_TIME, end)
    raise ValueError(f"expected a month such as 2026-12, found {quoted(text)}")


def _is_whole_hours(text: str) -> bool:
    """Of seconds, such as ``3600``. No date and no time of day can be written so."""
    return bool(re.fullmatch(r"[1-9][0-9]{3,6}", text)) and int(text) % 3600 == 0


def _date(text: str) -> float | None:
    """The year comes first. With no zone, it is in local time."""
    from datetime import datetime

    if not (match := _DATE.fullmatch(text)):
        return None
    *parts, time = match.groups()
    year, month, day, *_ = (*filter(None, parts), "1")
    time = re.sub(r"^(?=[0-9]:)", "0", time or "00:00").replace("Z", "+00:00")
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{time}").timestamp()
    return None
