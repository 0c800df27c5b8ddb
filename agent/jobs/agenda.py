"""What the tracker has to come back to, and when: deadlines, and lines that are due."""

from dataclasses import dataclass

from agent.jobs.lifecycle import Line
from agent.jobs.model import Job, Step


@dataclass(eq=False)
class DueLine:
    line: Line
    retry_at: float
    first_tried_at: float | None = None

    def postpone(self, longest_pause: float, patience: float, now: float) -> bool:
        """Try again soon, and later less often. Returns False if it has waited long enough."""
        if self.first_tried_at is None:
            self.first_tried_at = now
        waited = now - self.first_tried_at
        self.retry_at = now + min(longest_pause, max(0.001, waited / 4))
        return waited < patience


class Agenda:
    def __init__(self) -> None:
        self.deadlines: dict[Job | Step, float] = {}
        self.lines: dict[Job | Step, DueLine] = {}

    @property
    def next_time(self) -> float | None:
        retries = (due.retry_at for due in self.lines.values())
        return min((*self.deadlines.values(), *retries), default=None)

    def follow(self, unit: Job | Step, now: float) -> None:
        """Call this whenever the life of `unit` has changed."""
        life = unit.life
        if life.deadline is None:
            self.deadlines.pop(unit, None)
        else:
            self.deadlines[unit] = life.deadline
        if life.due is None:
            self.lines.pop(unit, None)
        elif unit not in self.lines or self.lines[unit].line is not life.due:
            self.lines[unit] = DueLine(life.due, retry_at=now)
