"""One job whose processes are read: when its next reading is due, and its record's fields."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from agent.collectors.processes.programs import with_remainder
from agent.collectors.processes.reading import MAX_THREADS, Reading, read_job
from agent.collectors.processes.summary import Summary
from agent.collectors.processes.victims import Victims
from agent.jobs.snapshot import LiveStep
from agent.node.root import Root
from agent.records import JobEnded, JobRecord, JobSample

# While a job has a new step, it is read whenever that has grown older by a quarter.
MIN_PAUSE_SECONDS = 1.0
AGE_SHARE = 0.25
MAX_FIRST_THREADS = 256  # in a reading whose cost is not known beforehand
# A job counts as sampled while its reading is late or partial, and if it was at so many ticks.
LATE_INTERVALS = 2
MIN_SHORT_SHARE = 0.05


class Result(NamedTuple):
    summary: Summary
    reading: Reading
    cpu_seconds: float
    max_threads: int


class WatchedJob:
    def __init__(self, root: Root, last: JobRecord | None = None) -> None:
        self.steps: Sequence[LiveStep] = ()
        self.newest_step_at = -math.inf
        self.cost = 0.0  # the CPU time that its next reading should take
        self.is_being_read = False
        self._root = root
        self._summary = Summary.of_record(last, _when_read(last)) if last else Summary()
        self._victims = Victims(root, last)
        self._unread_since = self._sampled_at = time.monotonic()
        self._read_at = -math.inf
        self._is_suspended = False
        self._is_hidden = False
        self._is_partial = self._is_late = False
        self._ticks = self._short_ticks = int(bool(last and last.process_detail == "sampled"))

    @property
    def _is_sampled(self) -> bool:
        return (
            self._is_partial or self._is_late or self._short_ticks > MIN_SHORT_SHARE * self._ticks
        )

    def wanted_pause(self, interval: float, *, is_tight: bool) -> float:
        """One late reading says more than many early ones, since it covers a process's life."""
        if self._victims.needs_reading:
            return 0.0
        if is_tight:
            return interval
        age = self._read_at - self.newest_step_at if self._read_at > -math.inf else 0
        return min(interval, max(MIN_PAUSE_SECONDS, AGE_SHARE * age))

    def due_at(self, pause: float) -> float:
        """A new step is given a moment to start its program."""
        if self._read_at == -math.inf:
            return self.newest_step_at + pause
        due = self._read_at + pause
        return due if due > self.newest_step_at else self.newest_step_at + min(pause, 1.0)

    def add_sample(self, sample: JobSample, interval: float) -> None:
        self._is_suspended, self._sampled_at = bool(sample.suspended), time.monotonic()
        self._victims.add_sample(sample)
        if not self.steps:
            self._unread_since = self._sampled_at
        waited = self._sampled_at - self._unread_since
        self._is_late = waited > LATE_INTERVALS * max(interval, MIN_PAUSE_SECONDS)
        self._ticks += 1
        self._short_ticks += self._is_late or self._is_partial

    def read(self, *, is_on_budget: bool) -> Result:
        """This alone runs on a thread. It leaves the rest to `take`."""
        began, before, self.is_being_read = time.thread_time(), self._summary, True
        max_threads = MAX_FIRST_THREADS if is_on_budget and not self.cost else MAX_THREADS
        try:
            reading = read_job(self._root, self.steps, before.last or Reading(0, None), max_threads)
            after = before.add(reading, is_suspended=self._is_suspended)
            return Result(after, reading, time.thread_time() - began, max_threads)
        finally:
            self.is_being_read = False

    def take(self, result: Result) -> None:
        reading = result.reading
        self._unread_since = reading.at
        self._is_partial = (
            reading.is_partial and bool(reading.processes) and result.max_threads == MAX_THREADS
        )
        self._is_hidden = reading.is_hidden or (self._is_hidden and not reading.processes)
        self._summary, self._read_at = result.summary, reading.at
        self.cost = result.cpu_seconds / max(reading.share, result.max_threads / MAX_THREADS)
        self._victims.add_reading(reading, is_after_sample=reading.at > self._sampled_at)

    def put_off(self) -> None:
        """After a reading that failed."""
        self._read_at = time.monotonic()

    def fields(self, record: JobRecord) -> dict[str, Any]:
        summary = self._summary
        if not summary.shown_programs:
            detail = "hidden" if self._is_hidden else "sampled" if self._is_sampled else None
            return {"process_detail": detail} if detail else {}
        return {
            "program": summary.shown_programs[0].name,
            "programs": with_remainder(summary.shown_programs, record.cpu_seconds),
            "thread_use": summary.shown_uses,
            "oom_victims": self._victims.of(record, has_ended=isinstance(record, JobEnded)),
            "interactive": summary.is_interactive,
            "process_detail": "sampled" if self._is_sampled or self._is_hidden else "full",
        }

    def close(self) -> None:
        self._victims.close()


def _when_read(record: JobRecord) -> float:
    """By the monotonic clock."""
    return time.monotonic() - max(0.0, time.time() - (record.read_time or math.inf))
