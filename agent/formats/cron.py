"""Cron expressions, as crontab(5) describes them, in the C library's local time.

cronsim finds the times. APScheduler's own reader is not cron: it counts weekdays from Monday,
wants both the day and the weekday to match, and needs a named time zone.
"""

import re
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from agent.errors import quoted

_MAX_LENGTH = 4096
_FIELDS = {"minute": "0-59", "hour": "0-23", "day": "1-31", "month": "1-12", "weekday": "0-7"}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMES = {"month": _MONTHS, "weekday": ("mon", "tue", "wed", "thu", "fri", "sat")}  # from 1
_SYNTAX = re.compile(r"[0-9*,/-]+")  # crontab's; cronsim would also take L, LW and #
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_MAX_REPEAT = timedelta(hours=2)  # of local time, when daylight saving ends
_MAX_TIMES_TRIED = 500  # daylight saving can skip every time that an expression names


class Cron(NamedTuple):
    expression: str  # five fields, in numbers

    def next_after(self, moment: float) -> float | None:
        """The first matching minute after `moment`, both in seconds since the epoch."""
        # cronsim is given no time zone, because the C library reads TZ rules that zoneinfo cannot.
        local_times = CronSim(self.expression, datetime.fromtimestamp(moment) - _MAX_REPEAT)
        later: list[float] = []
        for local in islice(local_times, _MAX_TIMES_TRIED):
            moments = _moments_of(local)
            later += (each for each in moments if each > moment)
            if moments and moments[0] > moment:
                break
        return min(later, default=None)


def parse_cron(text: str) -> Cron:
    """The times of a five-field expression such as ``*/5 8-18 * * mon-fri``."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"longer than the limit of {_MAX_LENGTH:,} characters")
    words = _NICKNAMES.get(text.strip().lower(), text.lower()).split()
    if len(words) != len(_FIELDS):
        raise ValueError(f"expected five fields ({' '.join(_FIELDS)}), found {quoted(text)}")
    fields = {field: _in_numbers(field, word) for field, word in zip(_FIELDS, words, strict=True)}
    for field, word in zip(_FIELDS, words, strict=True):
        if not (_SYNTAX.fullmatch(fields[field]) and _is_valid({field: fields[field]})):
            raise ValueError(
                f"expected the {field} as numbers or rising ranges within {_FIELDS[field]}, "
                f"found {quoted(word)}"
            )
    if not _is_valid({"day": fields["day"], "month": fields["month"]}):  # such as 30 February
        if fields["weekday"].startswith("*"):
            raise ValueError(f"{quoted(text)} names a day that never comes")
        fields["day"] = "*"  # either the day or the weekday may match, so the weekday decides
    return Cron(" ".join(fields.values()))


def _in_numbers(field: str, word: str) -> str:
    """Rewrites ``sat-sun``, which cronsim refuses, and ``5-5/2``, which it can misread."""
    for number, name in enumerate(_NAMES.get(field, ()), start=1):
        word = re.sub(rf"\b{name}\b", str(number), word)
    if field == "weekday":  # Sunday is both 0 and 7
        word = re.sub(r"(?<=[1-7])-sun\b", "-7", word).replace("sun", "0")
    return re.sub(r"(?<![^,])0*([0-9]+)-0*\1/[1-9][0-9]*", r"\1", word)


def _is_valid(fields: dict[str, str]) -> bool:
    """Whether cronsim takes these fields, with ``*`` for the others."""
    try:
        CronSim(" ".join(fields.get(field, "*") for field in _FIELDS), datetime.min)
    except CronSimError:
        return False
    return True


def _moments_of(local: datetime) -> list[float]:
    """When the clock shows this time: twice if daylight saving repeats it, never if it skips it."""
    moments = (local.replace(fold=fold).timestamp() for fold in (0, 1))
    return [moment for moment in moments if datetime.fromtimestamp(moment) == local]
