"""For how long each job has done no work, on a CPU or on a GPU."""

from collections.abc import Sequence
from typing import NamedTuple

from agent.collectors.interface import Collector, Context, Fields
from agent.config import Config
from agent.jobs.snapshot import JobsSnapshot
from agent.records import JobRecord, Record, StepRecord
from agent.runs.figures import IDLE_CPUS

# An idle job may stir for a moment, as when the signal at its time limit makes it free its memory.
MIN_STIR_SECONDS = 1.0
MAX_STIR_SECONDS = 60.0
STIR_SHARE = 0.01  # of the time that it has been idle


class _Mark(NamedTuple):
    age: float  # without any suspension
    work_seconds: float  # of its CPUs and its GPUs
    idle_seconds: float = 0.0
    stir_seconds: float = 0.0  # its recent work, beyond what an idle job may do


class IdlenessCollector(Collector):
    name = "idleness"
    follows_jobs = True

    def __init__(self, context: Context, config: Config) -> None:
        super().__init__(context, config)
        self._marks: dict[str, _Mark] = {}  # as of the last tick

    def restore(self, last: JobRecord | StepRecord) -> None:
        if isinstance(last, JobRecord) and (mark := _mark_of(last, None)):
            self._marks[last.job_key] = mark._replace(idle_seconds=last.idle_seconds or 0.0)

    def end_tick(self, jobs: JobsSnapshot) -> Sequence[Record]:
        earlier = ((job, self._marks.get(job.job_key)) for job in jobs.job_samples)
        marks = ((job.job_key, _mark_of(job, last) or last) for job, last in earlier)
        self._marks = {key: mark for key, mark in marks if mark}
        return ()

    def job_fields(self, record: JobRecord | StepRecord) -> Fields:
        last = self._marks.get(record.job_key) if isinstance(record, JobRecord) else None
        mark = _mark_of(record, last) if last and isinstance(record, JobRecord) else None
        return {"idle_seconds": round(mark.idle_seconds, 1)} if mark else {}


def _mark_of(job: JobRecord, last: _Mark | None) -> _Mark | None:
    """None if it is not known what it has done, as when it has GPUs that cannot be read."""
    if job.cpu_seconds is None or job.read_time is None:
        return None
    if (job.gpus or job.gpu_use) and job.gpu_seconds is None:
        return None
    start = job.start_time or job.boot_time or 0
    age = job.read_time - start - (job.suspended_seconds or 0)
    work = job.cpu_seconds + (job.gpu_seconds or 0)
    if last is None:
        return _Mark(age, work)
    seconds, worked = max(0.0, age - last.age), work - last.work_seconds
    excess = worked - IDLE_CPUS * seconds
    stir = max(0.0, last.stir_seconds + excess)
    if stir > min(MAX_STIR_SECONDS, MIN_STIR_SECONDS + STIR_SHARE * last.idle_seconds):
        return _Mark(age, work)
    return _Mark(age, work, last.idle_seconds + seconds * (excess <= 0), stir)
