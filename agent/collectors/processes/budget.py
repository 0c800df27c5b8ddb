"""The CPU time that readings of processes may take, and each job's share of it."""

import math
from collections.abc import Iterable

MEASURED_SHARE = 0.8  # the rest is left for the event loop's wakeups, which are not measured
SHARED_OUT = 0.8  # the rest is left for new jobs, whose cost is not known yet

# Amounts of budget, each as the time in which so much accrues:
FIRST = 15.0  # is there at the start
TIGHT = 10.0  # with less, young jobs get no extra readings
RESERVE = 60.0  # is kept from the large jobs, so that none of their readings holds up the small
MAX_SAVED = 600.0  # can be saved, for when many jobs begin together

SPENDING_SECONDS = 60.0  # the time over which the savings above the reserve are shared out


class Budget:
    def __init__(self, percent: float, now: float) -> None:
        self.percent = percent  # of one CPU
        self._saved, self._at = FIRST * self._rate, now

    @property
    def _rate(self) -> float:
        return MEASURED_SHARE * self.percent / 100

    def left(self, now: float, above: float = 0.0) -> float:
        """In CPU-seconds. It is below 0 after a reading that took more than was left."""
        saved = min(MAX_SAVED * self._rate, self._saved + (now - self._at) * self._rate)
        return saved - above * self._rate

    def spend(self, cpu_seconds: float, now: float) -> None:
        self._saved, self._at = self.left(now) - cpu_seconds, now

    def ready_at(self, now: float, above: float = 0.0) -> float:
        """Now if anything is left, or else when there will be a second's worth."""
        left = self.left(now, above)
        return now if left > 0 else now + 1 - left / self._rate

    def largest_share(self, demands: Iterable[float], now: float) -> float:
        """The most that one job gets, in CPUs. Small jobs get all they ask; the large ones share
        the rest equally.
        """
        rest = SHARED_OUT * self._rate + max(0.0, self.left(now, RESERVE)) / SPENDING_SECONDS
        waiting = sorted(demands, reverse=True)
        while waiting and waiting[-1] * len(waiting) <= rest:
            rest -= waiting.pop()
        return rest / len(waiting) if waiting else math.inf
