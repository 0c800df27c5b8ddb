"""Finds the earlier record of a job or a step: one from before a restart, or an unseen end."""

from collections.abc import Iterable

from agent.formats.digest import digest
from agent.jobs.job import Job, Step, job_of
from agent.jobs.lifecycle.restart import EarlierRecord
from agent.jobs.lifecycle.state import Phase
from agent.records import JobRecord, StepRecord
from agent.runs.run import key_of

MAX_UNSEEN_ENDS = 1000


class SavedRecords:
    """What was running when the agent last ran, and what it has lost sight of.

    A job can get an end and yet go on, as when a reload turns its scheduler off. If it is found
    again, the rest of it is a new run, with a key that follows from the old one.
    """

    def __init__(self) -> None:
        self._running: dict[str, JobRecord | StepRecord] = {}
        self._unseen_ends: dict[str, JobRecord | StepRecord] = {}

    def __bool__(self) -> bool:
        return bool(self._running)

    def add(self, running: Iterable[JobRecord | StepRecord]) -> None:
        self._running |= {key_of(record): record for record in running}

    def add_unseen_end(self, end: JobRecord | StepRecord) -> None:
        """An end that was seen is ignored."""
        if getattr(end, "end_time", None) is None:
            self._unseen_ends[key_of(end)] = end
            if len(self._unseen_ends) > MAX_UNSEEN_ENDS:
                del self._unseen_ends[next(iter(self._unseen_ends))]

    def take(self, tracked: Job | Step) -> EarlierRecord:
        """Find a starting job's or step's earlier record, and set its key to match."""
        if last := self.take_running(tracked):
            return EarlierRecord(last)
        tracked.key, end = self._after_unseen_ends(tracked)
        return EarlierRecord(end=end)

    def take_running(self, tracked: Job | Step) -> JobRecord | StepRecord | None:
        if (key := self._running_key(tracked)) is None:
            return None
        tracked.key = key
        return self._running.pop(key)

    def take_absent(self, present: Iterable[Job | Step]) -> list[JobRecord | StepRecord]:
        """Those that have ended meanwhile, given all that are on the node now."""
        keys = {
            key
            for tracked in present
            for key in (tracked.key, tracked.declaration.other_key, self._running_key(tracked))
        }
        return [self._running.pop(key) for key in list(self._running) if key not in keys]

    def _running_key(self, tracked: Job | Step) -> str | None:
        keys = (tracked.key, tracked.declaration.other_key, self._after_unseen_ends(tracked)[0])
        if key := next((key for key in keys if key and key in self._running), None):
            return key
        return next((key for key, last in self._running.items() if _declares(tracked, last)), None)

    def _after_unseen_ends(self, tracked: Job | Step) -> tuple[str, JobRecord | StepRecord | None]:
        """Its next key, and the last of those ends."""
        key, end = tracked.key, None
        while key in self._unseen_ends and tracked.measured_by.life.phase is Phase.RUNNING:
            key, end = digest(key.encode(), 8), self._unseen_ends[key]
        return key, end


def _declares(tracked: Job | Step, last: JobRecord | StepRecord) -> bool:
    """Whether the record is of `tracked`, and from after its declaration was last written.

    A file with no `instance` gives a new key whenever it is written again.
    """
    written_time = tracked.declaration.written_time
    if written_time is None or last.job != job_of(tracked).id:
        return False
    if isinstance(last, StepRecord) != isinstance(tracked, Step):
        return False
    if isinstance(last, StepRecord) and last.step != tracked.id:
        return False
    owner = tracked.reported.declared and tracked.reported.declared.uid
    if owner is not None and last.uid not in (None, str(owner)):
        return False
    if tracked.cgroup and last.scheduler not in (job_of(tracked).scheduler.name, "declared"):
        return False
    return round(written_time, 3) <= (last.read_time or last.start_time or 0)
