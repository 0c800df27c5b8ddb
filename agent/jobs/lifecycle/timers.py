"""What the tracker has to come back to, and when."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from agent.jobs.job import Job, Step
from agent.jobs.lifecycle.state import Line

U = TypeVar("U", bound=Job | Step)


@dataclass(eq=False)
class PendingLine:
    line: Line
    retry_at: float
    first_tried_at: float | None = None

    def postpone(self, longest_pause: float, max_wait_seconds: float, now: float) -> bool:
        """Try again soon, and later less often. Returns False if it has waited long enough."""
        if self.first_tried_at is None:
            self.first_tried_at = now
        waited = now - self.first_tried_at
        self.retry_at = now + min(longest_pause, max(0.001, waited / 4))
        return waited < max_wait_seconds


class Timers(dict[U, float]):
    """The time at which each of some jobs or steps is next due."""

    def take(self, now: float) -> Iterator[U]:
        """Those that are due. Each keeps its timer until the caller has come to it."""
        for tracked in [tracked for tracked, time in self.items() if time <= now]:
            del self[tracked]
            yield tracked
