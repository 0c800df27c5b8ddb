"""Makes the records of jobs and steps as they start, are sampled and end, and keeps the counts."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from agent.cgroups.polling import Changes
from agent.errors import SourceError
from agent.jobs import asking, meter, origins, records
from agent.jobs.capacity import Capacity
from agent.jobs.lifecycle import Phase
from agent.jobs.model import Inquiries, Job, Step
from agent.jobs.previous_run import PreviousRun
from agent.jobs.view import JobsCpu, Tally
from agent.records import JobEnded, JobRecord, JobSample, StepEnded, StepRecord, UseRecord
from agent.runs.unseen_end import close_job, close_step
from agent.runtime.sources import Sources


class Ledger:
    def __init__(
        self,
        inquiries: Inquiries,
        sources: Sources,
        clock: Callable[[], float],
        epoch: Callable[[], float],
    ) -> None:
        self.memory = PreviousRun()
        self.ended: deque[StepEnded] = deque(maxlen=0)
        self.jobs_cpu = JobsCpu()
        self.to_store: list[JobSample] = []
        self._inquiries = inquiries
        self._sources = sources
        self._clock = clock
        self._epoch = epoch
        self._tally: Counter[str] = Counter()

    @property
    def tally(self) -> Tally:
        return Tally(**self._tally)

    def start(self, unit: Job | Step, node: Capacity) -> UseRecord | None:
        self._tally["steps_started" if isinstance(unit, Step) else "jobs_started"] += 1
        with self._sources.isolate(unit.source):
            self._take_first_sample(unit, node, self.memory.take(unit))
            return records.started(unit, node, self._epoch())
        return None

    def end(self, unit: Job | Step, node: Capacity) -> UseRecord | None:
        self._tally["steps_ended" if isinstance(unit, Step) else "jobs_ended"] += 1
        meter.close_files(unit)
        record: JobEnded | StepEnded | None = None
        with self._sources.isolate(unit.source):
            if isinstance(unit, Step):
                record = self._end_step(unit, node)
            else:
                record = self._end_job(unit, node)
            self.memory.add_unseen_end(record)
        self._sources.forget(unit.source)
        return record

    def end_absent_step(self, last: StepRecord) -> StepEnded:
        self._tally["steps_ended"] += 1
        self.ended.append(record := close_step(last))
        self.memory.add_unseen_end(record)
        return record

    def take_over(self, holder: Job | Step, successor: Job | Step, node: Capacity) -> None:
        """`successor` has a cgroup, and carries on from the last record of `holder`."""
        epoch = self._epoch()
        holder.sampled_at = self._clock()
        if not (isinstance(holder, Job) and isinstance(successor, Job)):
            successor.began_at, successor.start_time = holder.first_in, holder.start_time
            self._take_first_sample(successor, node, origins.Origin(holder.remembered))
            return
        if holder.cgroup:
            self._tally_cpu(holder, is_exact=holder.life.complete)
            meter.close_files(holder)
        last = holder.remembered
        if holder.cgroup or not (
            isinstance(last, JobRecord) and origins.is_of_cgroup(last, successor)
        ):
            last = records.job_sample(holder, node, epoch)
        self._take_first_sample(successor, node, origins.Origin(last))
        successor.first_cgroup_key = holder.first_cgroup_key or holder.cgroup_key
        if holder.gpus:
            successor.gpus, holder.gpus = holder.gpus, None
        self.to_store += filter(None, [successor.sample])

    def sample_if_between_steps(self, job: Job, node: Capacity) -> None:
        """For a declared job whose cgroup has just gone, and its counters with it."""
        if job.declared_as and not job.has_directory and job.was_sampled_with_cgroup:
            with self._sources.isolate(job.source):
                self.to_store.append(self._renew_sample(job, node, self._epoch()))

    def recall(self, started: Iterable[Job | Step]) -> None:
        """For those that had started by the time that the memory was filled."""
        for unit in started:
            origin = origins.Origin(self.memory.take_running(unit))
            origins.resume(unit, origin, self._epoch(), self._clock())

    def sample(
        self, jobs: Sequence[Job], steps: Sequence[Step], node: Capacity, changes: Changes | None
    ) -> None:
        """Only a tick has `changes`. It begins a new period for the CPUs' and the GPUs' use."""
        epoch, failed = self._epoch(), set()
        for job in jobs:
            with self._sources.isolate(job.source):
                if job.measured is job:
                    meter.read_limits(job, changes)
        units: list[Job | Step] = [*steps, *jobs]
        for unit in units:
            unit.sample, succeeded = None, False
            with self._sources.isolate(unit.source):
                if isinstance(unit, Step):
                    meter.sample_step(unit, self._clock(), changes)
                    self._sample_step(unit, node, epoch)
                else:
                    meter.read_job(unit, self._clock(), changes)
                    self._sample_job(unit, node, epoch)
                if error := unit.error:
                    raise SourceError(error)
                succeeded = True
            if not succeeded:
                failed.add(unit.source)
        for unit in () if changes is None else units:
            unit.readings = unit.readings.sampled()
            if unit.gpus:
                unit.gpus.tick()
        for source in {unit.source for unit in units} - failed:  # two of them can have one name
            self._sources.report(source, None)

    def _take_first_sample(self, unit: Job | Step, node: Capacity, origin: origins.Origin) -> None:
        now, epoch = self._clock(), self._epoch()
        if isinstance(unit, Job):
            asking.about_job(unit, self._inquiries)
            if (measured := unit.measured) is not unit and isinstance(measured, Step):
                self._read_first(measured, now)
            meter.read_limits(unit)
            meter.read_job(unit, now)
        else:
            self._read_first(unit, now)
        origins.resume(unit, origin, epoch, now)
        origins.find_start(unit, epoch)
        unit.sampled_at = now
        known, is_from_before = unit.measured.readings.known, unit.measured.life.already_running
        if isinstance(unit, Job):
            unit.cpu_tallied = (known.cpu_seconds or 0) if is_from_before else unit.cpu_tallied
            self._renew_sample(unit, node, epoch)
        else:
            unit.kills_tallied = (known.oom_kills or 0) if is_from_before else unit.kills_tallied
            unit.sample = records.step_sample(unit, node, epoch)

    def _read_first(self, step: Step, now: float) -> None:
        if step.life.phase is not Phase.ENDED:
            meter.read_limits(step.job)
            meter.sample_step(step, now)
            meter.discard_early_readings(step)

    def _sample_step(self, step: Step, node: Capacity, epoch: float) -> None:
        meter.discard_early_readings(step)
        asking.about_step(step, self._inquiries, self._clock())
        step.sampled_at = self._clock()
        step.sample = records.step_sample(step, node, epoch)
        self._tally_kills(step)

    def _sample_job(self, job: Job, node: Capacity, epoch: float) -> None:
        asking.about_job(job, self._inquiries)
        self._tally_cpu(job, is_exact=self._renew_sample(job, node, epoch).cpu_seconds is not None)

    def _renew_sample(self, job: Job, node: Capacity, epoch: float) -> JobSample:
        job.sampled_at, job.was_sampled_with_cgroup = self._clock(), job.has_directory
        job.sample = job.previous = sample = records.job_sample(job, node, epoch)
        return sample

    def _end_step(self, step: Step, node: Capacity) -> StepEnded:
        self._tally_kills(step)
        meter.discard_readings_of_no_work(step)
        self.ended.append(record := records.step_ended(step, node, self._epoch()))
        return record

    def _end_job(self, job: Job, node: Capacity) -> JobEnded:
        if job.was_absent:
            assert isinstance(job.remembered, JobRecord)
            learned = records.told_fields(job) | records.outcome_fields(job)
            return replace(close_job(job.remembered), **learned)
        self._tally_cpu(job, is_exact=job.measured.life.complete)
        meter.discard_readings_of_no_work(job.measured)
        return records.job_ended(job, node, self._epoch())

    def _tally_kills(self, step: Step) -> None:
        kills = step.readings.known.oom_kills or 0
        self._tally["oom_kills"] += kills - step.kills_tallied
        step.kills_tallied = kills

    def _tally_cpu(self, job: Job, *, is_exact: bool) -> None:
        seconds = job.measured.readings.known.cpu_seconds or 0
        total, gaps = self.jobs_cpu
        self.jobs_cpu = JobsCpu(total + seconds - job.cpu_tallied, gaps + (not is_exact))
        job.cpu_tallied = seconds
