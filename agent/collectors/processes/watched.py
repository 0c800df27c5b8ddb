"""One job whose processes are read: when its next reading is due, and its record's fields."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from agent.collectors.processes.programs import with_remainder
from agent.collectors.processes.reading import Reading, read_job
from agent.collectors.processes.summary import Summary
from agent.collectors.processes.victims import Victims
from agent.jobs.snapshot import LiveStep
from agent.node.root import Root
from agent.records import JobEnded, JobRecord, JobSample

# While a job has a new step, it is read whenever that has grown older by a quarter.
MIN_PAUSE_SECONDS = 1.0
AGE_SHARE = 0.25
LATE_INTERVALS = 2  # a job that is read less often than this counts as sampled


class Result(NamedTuple):
    summary: Summary
    reading: Reading
    cpu_seconds: float


class WatchedJob:
    def __init__(self, root: Root, last: JobRecord | None = None) -> None:
        self.steps: Sequence[LiveStep] = ()
        self.newest_step_at = -math.inf
        self.cost = 0.0  # the CPU time of its last reading
        self.is_being_read = False
        self._root = root
        self._summary = Summary.of_record(last, _when_read(last)) if last else Summary()
        self._victims = Victims(root, last)
        self._found_at = self._sampled_at = time.monotonic()
        self._read_at = -math.inf
        self._is_suspended = False
        self._is_hidden = False
        self._is_sampled = bool(last and last.process_detail == "sampled")

    def wanted_pause(self, interval: float) -> float:
        if self._victims.needs_reading:
            return 0.0
        age = self._read_at - self.newest_step_at if self._read_at > -math.inf else 0
        return min(interval, max(MIN_PAUSE_SECONDS, AGE_SHARE * age))

    def due_at(self, pause: float) -> float:
        """A step is given a moment to start its program."""
        due = self._read_at + pause
        return due if due > self.newest_step_at else self.newest_step_at + min(pause, 1.0)

    def add_sample(self, sample: JobSample) -> None:
        self._is_suspended, self._sampled_at = bool(sample.suspended), time.monotonic()
        self._victims.add_sample(sample)

    def read(self) -> Result:
        """This alone runs on a thread. It leaves the rest to `take`."""
        began, before, self.is_being_read = time.thread_time(), self._summary, True
        try:
            reading = read_job(self._root, self.steps, before.last or Reading(0, None))
            after = before.add(reading, is_suspended=self._is_suspended)
            return Result(after, reading, time.thread_time() - began)
        finally:
            self.is_being_read = False

    def take(self, result: Result, interval: float) -> None:
        reading = result.reading
        waited = reading.at - max(self._read_at, self._found_at)
        is_late = waited > max(LATE_INTERVALS * interval, MIN_PAUSE_SECONDS)
        self._is_sampled |= is_late or (reading.is_partial and bool(reading.processes))
        self._is_hidden = reading.is_hidden or (self._is_hidden and not reading.processes)
        self._summary, self._read_at, self.cost = result.summary, reading.at, result.cpu_seconds
        self._victims.add_reading(reading, is_after_sample=reading.at > self._sampled_at)

    def put_off(self) -> None:
        """After a reading that failed."""
        self._read_at = time.monotonic()

    def fields(self, record: JobRecord) -> dict[str, Any]:
        summary = self._summary
        if not summary.shown_programs:
            return {"process_detail": "hidden"} if self._is_hidden else {}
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
