"""Makes the records of jobs and steps as they start, are sampled and end."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeVar

from msgspec.structs import asdict

from agent.cgroups.files import Counters
from agent.jobs.capacity import Capacity
from agent.jobs.job import Job, Step
from agent.jobs.lifecycle import restart
from agent.jobs.lifecycle.restart import EarlierRecord
from agent.jobs.lifecycle.state import Phase
from agent.jobs.usage import meter, records
from agent.jobs.usage.description import Description, describe, inputs_of
from agent.jobs.usage.readings import CpuReading
from agent.records import (
    JobEnded,
    JobRecord,
    JobSample,
    JobStarted,
    StepEnded,
    StepRecord,
    StepSample,
    StepStarted,
    UseRecord,
)

R = TypeVar("R", bound=JobRecord | StepRecord)


class ExtraFields(Protocol):
    """The fields of jobs and steps that come from elsewhere than their cgroups."""

    def add_fields(self, record: R) -> R: ...

    def restore(self, last: JobRecord | StepRecord) -> None: ...


class Moment(NamedTuple):
    """What all the records that are made together have in common."""

    node: Capacity
    epoch: float  # the time of day at which the tracker's clock read 0
    boot_time: float  # the same, as records give it


@dataclass(slots=True)
class _SampleState:
    description: Description | None = None
    sample: JobSample | StepSample | None = None  # None if the last try failed
    cpu_at_tick: CpuReading | None = None
    job_record: JobRecord | None = None  # the last one, whatever has failed since
    had_directory: bool = False


class Sampler:
    def __init__(self, extra: ExtraFields, clock: Callable[[], float]) -> None:
        self._extra = extra
        self._clock = clock
        self._latest: dict[Job | Step, _SampleState] = defaultdict(_SampleState)

    def latest(self, tracked: Job | Step) -> JobSample | StepSample | None:
        return self._latest[tracked].sample if tracked in self._latest else None

    def start(
        self, tracked: Job | Step, earlier: EarlierRecord, moment: Moment
    ) -> JobStarted | StepStarted:
        if earlier.last:
            self._extra.restore(earlier.last)
        self._begin(tracked, earlier, moment)
        known = tracked.measured_by.readings.known
        fields = asdict(self._record(tracked, known, moment, self._latest[tracked]))
        kind = JobStarted if isinstance(tracked, Job) else StepStarted
        already_running = tracked.measured_by.life.already_running
        return self._extra.add_fields(kind(**fields, already_running=already_running))

    def end(self, tracked: Job | Step, moment: Moment) -> JobEnded | StepEnded:
        latest = self._latest.pop(tracked, None) or _SampleState()
        meter.finish(tracked)
        last = self._record(tracked, tracked.measured_by.readings.known, moment, latest)
        assert latest.description
        record = records.ended(tracked, last, latest.description, moment.epoch)
        return self._extra.add_fields(record)

    def take_over(self, holder: Job | Step, successor: Job | Step, moment: Moment) -> None:
        """`successor` has a cgroup, and carries on from the last record of `holder`."""
        latest, last = self._latest.pop(holder, None) or _SampleState(), holder.origin.remembered
        if not (isinstance(holder, Job) and isinstance(successor, Job)):
            restart.inherit_start(successor, holder)
            self._begin(successor, EarlierRecord(last), moment)
            return
        if holder.cgroup:
            holder.cgroup.close()
        is_remembered = isinstance(last, JobRecord) and restart.is_of_cgroup(last, successor)
        if holder.cgroup or not is_remembered:
            last = self._sample(holder, latest, moment)
        self._begin(successor, EarlierRecord(last), moment)
        restart.inherit_cgroup_key(successor, holder)

    def resume(self, tracked: Job | Step, last: JobRecord | StepRecord, epoch: float) -> None:
        """For one that had started by the time that the history could be read."""
        self._extra.restore(last)
        self._resume(tracked, EarlierRecord(last), epoch)

    def has_just_lost_cgroup(self, job: Job) -> bool:
        """Whether a declared job's cgroup has gone since its last sample."""
        is_between_cgroups = job.declaration.subject is not None and not job.has_directory
        return is_between_cgroups and job in self._latest and self._latest[job].had_directory

    def make_sample(
        self, tracked: Job | Step, moment: Moment, *, is_tick: bool = False
    ) -> UseRecord:
        """Make its sample from its readings. A tick begins a new period for its use of CPUs."""
        latest = self._latest[tracked]
        latest.sample = sample = self._sample(tracked, latest, moment)
        if isinstance(sample, JobSample):
            latest.job_record, latest.had_directory = sample, tracked.has_directory
        if is_tick:
            latest.cpu_at_tick = tracked.measured_by.readings.cpu
        return sample

    def drop_sample(self, tracked: Job | Step) -> None:
        self._latest[tracked].sample = None

    def read_copy(self, job: Job, copy: Job, moment: Moment) -> Iterator[JobSample | StepSample]:
        """Fresh samples of a job and its running steps. Only `copy` changes."""
        now = self._clock()
        meter.read_limits(copy, keep_open=True)
        for step, step_copy in zip(job.steps, copy.steps, strict=True):
            if step in self._latest and step.life.phase is not Phase.ENDED:
                meter.read_step(step_copy, now, keep_open=True)
                yield self._sample(step_copy, replace(self._latest[step]), moment)
        meter.read_job(copy, now, keep_open=True)
        yield self._sample(copy, replace(self._latest[job]), moment)

    def _begin(self, tracked: Job | Step, earlier: EarlierRecord, moment: Moment) -> None:
        """Take its first sample."""
        step, now = tracked.measured_by, self._clock()
        if isinstance(step, Step) and step.life.phase is not Phase.ENDED:
            meter.read_limits(step.job)
            meter.read_step(step, now, may_take_census=True)
            meter.discard_early_readings(step)
        if isinstance(tracked, Job):
            meter.read_limits(tracked)
            meter.read_job(tracked, now)
        self._resume(tracked, earlier, moment.epoch)
        restart.find_start(tracked, moment.epoch)
        self.make_sample(tracked, moment)

    def _resume(self, tracked: Job | Step, earlier: EarlierRecord, epoch: float) -> None:
        restart.resume(tracked, earlier, epoch, self._clock())
        if isinstance(earlier.last, JobRecord):
            self._latest[tracked].job_record = earlier.last

    def _sample(
        self, tracked: Job | Step, latest: _SampleState, moment: Moment
    ) -> JobSample | StepSample:
        tracked.sampled_at, readings = self._clock(), tracked.measured_by.readings
        is_gone = not tracked.has_directory and isinstance(tracked, Job)
        counters = readings.known if is_gone else readings.latest
        return self._extra.add_fields(self._record(tracked, counters, moment, latest))

    def _record(
        self, tracked: Job | Step, counters: Counters, moment: Moment, latest: _SampleState
    ) -> JobSample | StepSample:
        inputs = inputs_of(tracked, *moment)
        if latest.description is None or inputs != latest.description.inputs:
            latest.description = describe(inputs)
        record = records.sample(
            tracked, latest.description, counters, latest.cpu_at_tick, moment.epoch
        )
        if isinstance(tracked, Job) and isinstance(record, JobSample):
            return records.with_job_fields(record, tracked, latest.job_record)
        return record
