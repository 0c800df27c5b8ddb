"""The CPU time that readings of processes may take, and each job's share of it."""

import math
from collections.abc import Iterable

FIRST_SECONDS = 30.0  # the budget of so much time is there at the start
MAX_SAVED_SECONDS = 600.0  # and of so much can be saved, for when many jobs begin together
SPENDING_SECONDS = 60.0  # the time over which savings are shared out
MEASURED_SHARE = 0.9  # the rest is left for the event loop's wakeups, which are not measured
SHARED_OUT = 0.8  # the rest is left for new jobs, whose cost is not known yet


class Budget:
    def __init__(self, percent: float, now: float) -> None:
        self.percent = percent  # of one CPU
        self._saved, self._at = FIRST_SECONDS * self._rate, now

    @property
    def _rate(self) -> float:
        return MEASURED_SHARE * self.percent / 100

    def left(self, now: float) -> float:
        """In CPU-seconds. It is below 0 after a reading that took more than was left."""
        return min(MAX_SAVED_SECONDS * self._rate, self._saved + (now - self._at) * self._rate)

    def spend(self, cpu_seconds: float, now: float) -> None:
        self._saved, self._at = self.left(now) - cpu_seconds, now

    def ready_at(self, now: float) -> float:
        """When it has a second's worth again."""
        return now + max(0.0, 1 - self.left(now) / self._rate)

    def largest_share(self, demands: Iterable[float], now: float) -> float:
        """The most that one job gets, in CPUs. Small jobs get all they ask; the large ones share
        the rest equally.
        """
        rest = SHARED_OUT * self._rate + max(0.0, self.left(now)) / SPENDING_SECONDS
        waiting = sorted(demands, reverse=True)
        while waiting and waiting[-1] * len(waiting) <= rest:
            rest -= waiting.pop()
        return rest / len(waiting) if waiting else math.inf
