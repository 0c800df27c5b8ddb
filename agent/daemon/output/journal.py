"""Keeps the samples within what the journal's readers take.

rsyslog's imjournal passes 20,000 lines in ten minutes, of all services together, and drops the
rest. So the samples give way, and those of steps before those of jobs.
"""

import os
from contextlib import suppress
from typing import Literal

WINDOW_SECONDS = 600.0

_BURST = 1 / 4  # of the window's lines, so no window has over 1.5 times its share and one tick

Samples = Literal["jobs", "steps"]


def is_journal(descriptor: int) -> bool:
    with suppress(OSError):
        status = os.fstat(descriptor)
        return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
    return False


class LineBudget:
    """Every line is paid for, but only samples are ever left out."""

    def __init__(self, now: float) -> None:
        self._spent = 0.0  # the lines that have not been earned yet
        self._at = now

    def spend(self, lines: int) -> None:
        self._spent += lines

    def allows(self, samples: Samples, lines_in_window: int, now: float) -> bool:
        """`lines_in_window` is 0 for no limit."""
        earned = (now - self._at) / WINDOW_SECONDS * lines_in_window
        self._spent, self._at = min(max(0.0, self._spent - earned), lines_in_window), now
        burst = _BURST * lines_in_window
        return not lines_in_window or self._spent < (2 * burst if samples == "jobs" else burst)
