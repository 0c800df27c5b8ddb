"""When within a tick the node drew its energy, for the jobs that were there for only a part of it.

The meter gives only the tick's total. Two kinds of stretch have a known power: with no job, that of
the last idle tick, and until the jobs change, that of the tick before. The others get what is left.
"""

from dataclasses import dataclass

MIN_PART = 0.1  # of a tick; in less, a small error of the known stretches would outweigh the figure


@dataclass
class Stretches:
    """Those of one tick."""

    idle_watts: float | None = None
    steady_watts: float | None = None  # None if a job came or went in the tick before
    has_changed: bool = False  # whether one has come or gone in this tick
    _idle_seconds: float = 0.0
    _steady_seconds: float = 0.0
    _other_seconds: float = 0.0

    def add(self, seconds: float, *, is_idle: bool) -> None:
        if is_idle:
            self._idle_seconds += seconds
        elif self.steady_watts is not None and not self.has_changed:
            self._steady_seconds += seconds
        else:
            self._other_seconds += seconds

    def joules_in(self, seconds: float, total: float, latest_watts: float | None) -> float | None:
        """The part of `total` that fell in the last `seconds` with jobs, if that can be told."""
        if seconds < MIN_PART * (self._idle_seconds + self._steady_seconds + self._other_seconds):
            return None
        if (watts := latest_watts or self._other_watts(total)) is None:
            return None
        steady = max(0.0, seconds - self._other_seconds)
        return (self.steady_watts or 0) * steady + watts * (seconds - steady)

    def following(self, watts: float | None) -> "Stretches":
        """Those of the next tick, after a mean of `watts` in this one."""
        if watts is None:  # the next figure may be another meter's
            return Stretches()
        if self.has_changed:
            return Stretches(self.idle_watts)
        return Stretches(watts if self._idle_seconds else self.idle_watts, watts)

    def _other_watts(self, total: float) -> float | None:
        left = total - (self.steady_watts or 0) * self._steady_seconds
        seconds = self._other_seconds
        if self.idle_watts is not None:
            left -= self.idle_watts * self._idle_seconds
        elif self._idle_seconds <= MIN_PART * seconds:
            seconds += self._idle_seconds
        else:
            return None
        return left / seconds if left > 0 and seconds else None
