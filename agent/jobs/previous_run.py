"""Finds the earlier record of a job or a step: one from before a restart, or an unseen end."""

from collections.abc import Iterable

from agent.formats.digest import digest
from agent.jobs.lifecycle import Phase
from agent.jobs.model import Job, Step, job_of
from agent.jobs.origins import Origin
from agent.records import JobRecord, StepRecord
from agent.runs.run import key_of

MAX_UNSEEN_ENDS = 1000


class PreviousRun:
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

    def take(self, unit: Job | Step) -> Origin:
        """For one that is starting. It gets the key under which it carries on."""
        if last := self.take_running(unit):
            return Origin(last)
        unit.key, end = self._after_unseen_ends(unit)
        return Origin(earlier_end=end)

    def take_running(self, unit: Job | Step) -> JobRecord | StepRecord | None:
        if (key := self._running_key(unit)) is None:
            return None
        unit.key = key
        return self._running.pop(key)

    def take_absent(self, present: Iterable[Job | Step]) -> list[JobRecord | StepRecord]:
        """Those that have ended meanwhile, given all that are on the node now."""
        keys = {key for unit in present for key in (*unit.keys, self._running_key(unit))}
        return [self._running.pop(key) for key in list(self._running) if key not in keys]

    def _running_key(self, unit: Job | Step) -> str | None:
        keys = (*unit.keys, self._after_unseen_ends(unit)[0])
        if key := next((key for key in keys if key in self._running), None):
            return key
        return next((key for key, last in self._running.items() if _declares(unit, last)), None)

    def _after_unseen_ends(self, unit: Job | Step) -> tuple[str, JobRecord | StepRecord | None]:
        """Its next key, and the last of those ends."""
        key, end = unit.key, None
        while key in self._unseen_ends and unit.measured.life.phase is Phase.RUNNING:
            key, end = digest(key.encode(), 8), self._unseen_ends[key]
        return key, end


def _declares(unit: Job | Step, last: JobRecord | StepRecord) -> bool:
    """A file with no `instance` gives a new key whenever it is written again. It is of the same
    job or step if that was seen to be running after the file was last written.
    """
    if unit.declared_time is None or last.job != job_of(unit).id:
        return False
    if isinstance(last, StepRecord) != isinstance(unit, Step):
        return False
    if isinstance(last, StepRecord) and last.step != unit.id:
        return False
    owner = unit.declared and unit.declared.uid
    if owner is not None and last.uid not in (None, str(owner)):
        return False
    if unit.cgroup and last.scheduler not in (job_of(unit).scheduler.name, "declared"):
        return False
    return round(unit.declared_time, 3) <= (last.read_time or last.start_time or 0)
