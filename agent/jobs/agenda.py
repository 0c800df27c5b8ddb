"""What the tracker has to come back to, and when: deadlines, readings, and lines that are due."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from agent.jobs.lifecycle import Line, Phase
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
        self.readings: dict[Step, float] = {}  # of young steps
        self.owner_checks: dict[Step, float] = {}

    @property
    def next_time(self) -> float | None:
        retries = (due.retry_at for due in self.lines.values())
        visits = (*self.readings.values(), *self.owner_checks.values())
        return min((*self.deadlines.values(), *retries, *visits), default=None)

    def times_of(self, steps: Iterable[Step]) -> list[float]:
        """When each of the lines that these steps have due is next tried."""
        return [self.lines[step].retry_at for step in steps if step in self.lines]

    def take_readings(self, now: float) -> Iterator[Step]:
        return _take(self.readings, now)

    def take_owner_checks(self, now: float) -> Iterator[Step]:
        return _take(self.owner_checks, now)

    def follow(self, unit: Job | Step, now: float) -> None:
        """Call this whenever the life of `unit` has changed."""
        life = unit.life
        if isinstance(unit, Step) and life.phase is Phase.ENDED:
            self.readings.pop(unit, None)
        if life.deadline is None:
            self.deadlines.pop(unit, None)
        else:
            self.deadlines[unit] = life.deadline
        if life.due is None:
            self.lines.pop(unit, None)
        elif unit not in self.lines or self.lines[unit].line is not life.due:
            self.lines[unit] = DueLine(life.due, retry_at=now)


def _take(times: dict[Step, float], now: float) -> Iterator[Step]:
    """The steps that are due. Each stays in `times` until the caller has come to it."""
    for step in [step for step, time in times.items() if time <= now]:
        del times[step]
        yield step
