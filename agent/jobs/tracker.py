"""The one entry to the live jobs and steps. Observations go in, and records come out.

It has no event loop. Its caller runs a round, `update`, whenever there is something to observe and
whenever `wakeup` has come. A line that falls due in one round is written in a later one. That is
because the filesystem is always ahead of inotify's queue: only after the queue has been read again
is everything known that happened before the change.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from agent.jobs import views
from agent.jobs.capacity import Capacity
from agent.jobs.discovery.observations import Observation, Tick
from agent.jobs.identity.answers import MAX_WAIT_SECONDS
from agent.jobs.identity.lookups import Inquiries, Lookups
from agent.jobs.job import Job, Step, job_of
from agent.jobs.lifecycle.index import Index
from agent.jobs.lifecycle.restart import absent_job
from agent.jobs.lifecycle.saved_records import SavedRecords
from agent.jobs.lifecycle.state import Line, Phase, Removed, Signal
from agent.jobs.lifecycle.timers import PendingLine
from agent.jobs.lifecycle.transitions import Transitions
from agent.jobs.snapshot import JobsSnapshot, LiveJob
from agent.jobs.usage import meter, records
from agent.jobs.usage.sampler import ExtraFields, Moment, Sampler
from agent.jobs.usage.totals import Totals
from agent.records import JobRecord, JobSample, StepRecord, StepSample, UseRecord
from agent.runs.unseen_end import close_step
from agent.runtime.sources import Sources

U = TypeVar("U", bound=Job | Step)

MAX_OUTCOME_WAIT_SECONDS = 60.0  # how long a job's end waits to be told how the job ended


class Round(NamedTuple):
    lines: list[UseRecord]  # the starts and ends to write
    to_store: list[JobSample]  # with figures that a restarted agent could not read again


class Tracker:
    """`epoch` gives the time of day at which `clock` read 0."""

    def __init__(
        self,
        inquiries: Inquiries,
        extra: ExtraFields,
        sources: Sources,
        clock: Callable[[], float],
        max_wait_seconds: float = MAX_WAIT_SECONDS,
        epoch: Callable[[], float] = lambda: time.time() - time.monotonic(),
    ) -> None:
        self._sources = sources
        self._clock = clock
        self._epoch = epoch
        self._max_wait = max_wait_seconds
        self._max_outcome_wait = MAX_OUTCOME_WAIT_SECONDS
        self._index = Index()
        self._lookups = Lookups(inquiries)
        self._transitions = Transitions(self._index, self._lookups, sources, clock)
        self._saved = SavedRecords()
        self._sampler = Sampler(extra, clock)
        self._totals = Totals()
        self._can_read_cgroups = True

    @property
    def wakeup(self) -> float | None:
        """When the next round is needed, even if there is nothing to observe."""
        return self._transitions.wakeup

    @property
    def descriptor(self) -> int | None:
        """A round is also needed when this is readable."""
        return self._transitions.descriptor

    def remember(
        self,
        running: Iterable[JobRecord | StepRecord],
        unseen_ends: Iterable[JobRecord | StepRecord] = (),
    ) -> None:
        """Take what the agent's previous run left: the last record of each job and step that was
        running, and the ends that it did not see. Those that are gone end after the next scan.
        """
        self._saved.add(running)
        for end in unseen_ends:
            self._saved.add_unseen_end(end)
        for unit in self._index.units():
            last = self._saved.take_running(unit) if unit.life.written else None
            if last and unit.life.written is Line.START:
                self._sampler.resume(unit, last, self._epoch())

    def read_exits(self) -> None:
        """Each round must begin with this, even before the observations are gathered."""
        self._transitions.read_exits()

    def update(self, observations: Sequence[Observation], node: Capacity) -> Round:
        transitions, now, moment = self._transitions, self._clock(), self._moment(node)
        due = {unit: line for unit, line in transitions.pending.items() if line.retry_at <= now}
        transitions.begin_round()
        for observation in observations:
            with self._sources.isolate("tracker"):
                transitions.observe(observation)
        for job in transitions.changed_jobs():
            job.learn(slot=job.reported.slot._replace(node_cpus=node.cpus))
        transitions.pass_time(now)
        for job in dict.fromkeys(map(job_of, due)):
            transitions.resolve_id(job)
        continued = [self._take_over(*pair, moment) for pair in transitions.match_declarations()]
        transitions.follow_steps(seen_live=all(each.seen_live for each in observations))
        for job in filter(self._sampler.has_just_lost_cgroup, transitions.changed_jobs()):
            with self._sources.isolate(job.source):
                self._sampler.renew(job, moment)
                continued.append(job)
        samples = [each for each in map(self._sampler.latest, continued) if type(each) is JobSample]
        lines: list[UseRecord] = []
        for tick in (each for each in observations if isinstance(each, Tick)):
            self._can_read_cgroups = tick.can_read_cgroups
            lines += self._end_absent() if tick.has_seen_all and self._saved else ()
        for unit, line in sorted(due.items(), key=lambda item: isinstance(item[0], Job)):
            if self._is_ready(unit, line):
                lines += self._write(unit, moment)
        transitions.end_round()
        return Round(lines, samples)

    def stop(self, node: Capacity) -> Round:
        """Returns the starts and ends that were being held back."""
        self._transitions.signal_waiting(Signal.AGENT_STOPS)
        self._max_wait = self._max_outcome_wait = 0
        lines = self.update((), node).lines
        while self._transitions.pending:
            for line in self._transitions.pending.values():
                line.retry_at = self._clock()
            lines += self.update((), node).lines
        self._transitions.close()
        return Round(lines, [])

    def sample(self, node: Capacity) -> None:
        """Read every running job and step, and then make their samples."""
        running, moment = list(self._running()), self._moment(node)
        jobs = self._each(self._read_limits, [job for job, _ in running])
        steps = [step for _, own in running for step in own if step.life.phase is not Phase.ENDED]
        steps, jobs = self._each(self._read_step, steps), self._each(self._read_job, jobs)
        units: list[Job | Step] = [*steps, *jobs]
        units = self._each(lambda unit: self._renew(unit, moment), units)
        errors = {unit.source: error for unit in units if (error := unit.error)}
        for unit in units if errors or self._sources.failures else ():
            self._sources.report(unit.source, errors.get(unit.source))  # two can share a name

    def read_afresh(
        self, job_keys: Collection[str], node: Capacity
    ) -> list[JobSample | StepSample]:
        """Samples of these jobs and their steps as of now. The tracker keeps nothing of them."""
        moment, samples = self._moment(node), list[JobSample | StepSample]()
        for job in (job for job, _ in self._running() if job.key in job_keys):
            self._lookups.ask_name(copy := job.copy())
            for step in copy.steps:
                self._lookups.ask_name(step)
            samples += self._sampler.read_copy(job, copy, moment)
        return samples

    def snapshot(self) -> JobsSnapshot:
        running = views.in_order(self._running())
        return JobsSnapshot(
            jobs=views.of_jobs(running, self._sampler.latest),
            steps=views.of_steps(running, self._sampler.latest),
            step_count=sum(len(steps) for _, steps in running),
            allocations=views.allocations(self._index.jobs()),
            ending=frozenset(job.key for job, _ in running if job.life.phase is Phase.ENDED),
            counts=self._totals.counts,
            cpu=self._totals.cpu,
        )

    def live_jobs(self) -> list[LiveJob]:
        jobs = self._index.jobs()
        return [views.live_job(j) for j in jobs if j.life.written is not Line.END or j.steps]

    def starting(self) -> set[PendingLine]:
        """The starts that are due, and are not yet written."""
        return {line for line in self._transitions.pending.values() if line.line is Line.START}

    def count_hidden_jobs(self) -> int:
        return sum(any(map(views.has_hidden_processes, steps)) for _, steps in self._running())

    def _moment(self, node: Capacity) -> Moment:
        return Moment(node, epoch := self._epoch(), round(epoch, 1))

    def _running(self) -> Iterator[views.Running]:
        """The jobs that have started, less those with a cgroup while none can be read."""
        for job in self._index.jobs():
            if job.life.written is Line.START and (self._can_read_cgroups or not job.cgroup):
                yield job, views.running_steps(job)

    def _each(self, action: Callable[[U], None], units: list[U]) -> list[U]:
        """Returns those for which it worked. A failure costs only that job's or step's sample."""
        done = []
        for unit in units:
            try:
                action(unit)
                done.append(unit)
            except Exception as error:
                self._sampler.drop_sample(unit)
                self._sources.fail(unit.source, error)
        return done

    def _read_limits(self, job: Job) -> None:
        meter.read_limits(job, keep_open=True)
        self._lookups.ask_controller(job)

    def _read_step(self, step: Step) -> None:
        meter.read_step(step, now := self._clock(), may_take_census=True, keep_open=True)
        meter.discard_early_readings(step)
        self._lookups.about_running_step(step, now)

    def _read_job(self, job: Job) -> None:
        meter.read_job(job, self._clock(), keep_open=True)

    def _renew(self, unit: Job | Step, moment: Moment) -> None:
        self._lookups.ask_name(unit)
        sample = self._sampler.renew(unit, moment, is_tick=True)
        self._totals.add(unit, is_exact=sample.cpu_seconds is not None)

    def _take_over(self, holder: Job | Step, successor: Job | Step, moment: Moment) -> Job | Step:
        with self._sources.isolate(successor.source):
            self._ask(successor)
            if holder.cgroup:
                self._totals.add(holder, is_exact=holder.life.complete)
            self._sampler.take_over(holder, successor, moment)
            self._totals.begin(successor)
        return successor

    def _end_absent(self) -> Iterator[UseRecord]:
        """End those that went while the agent was down. A job's end waits for its outcome."""
        for last in self._saved.take_absent(self._index.units()):
            if isinstance(last, StepRecord):
                self._totals.count("steps_ended")
                self._saved.add_unseen_end(end := close_step(last))
                yield end
            else:
                self._transitions.advance(absent_job(last, self._clock()), Removed(seen_live=False))

    def _ask(self, unit: Job | Step) -> float | None:
        if isinstance(unit, Step):
            return self._lookups.about_step(unit, self._clock())
        return None if unit.origin.was_absent else self._lookups.about_job(unit)

    def _is_ready(self, unit: Job | Step, line: PendingLine) -> bool:
        """Whether to write the line now. If not, it is given the time of its next try."""
        pending = self._transitions.pending
        if pending.get(unit) is not line:
            return False
        steps = unit.steps if isinstance(unit, Job) else ()
        if waits := [pending[step].retry_at for step in steps if step in pending]:
            line.retry_at = min(waits)  # its start goes with its first step's, and its end is last
            return False
        pause, max_wait = None, self._max_wait
        with self._sources.isolate(unit.source):
            has_settled = unit.life.phase is Phase.RUNNING and not unit.life.has_had_tasks
            if isinstance(unit, Step) and has_settled and line.first_tried_at is None:
                meter.read_limits(unit.job)  # they are written by now, and decide what to ask
                meter.read_step(unit, self._clock())
            pause = self._ask(unit)
            is_jobs_end = isinstance(unit, Job) and line.line is Line.END
            if is_jobs_end and (more := self._lookups.about_outcome(job_of(unit))):
                pause, max_wait = more, self._max_outcome_wait
        return pause is None or not line.postpone(pause, max_wait, self._clock())

    def _write(self, unit: Job | Step, moment: Moment) -> Iterator[UseRecord]:
        """Make the line that is due. The life moves on even if that fails."""
        if isinstance(unit, Step) and unit.job.life.due is Line.START:
            yield from self._write(unit.job, moment)
        is_start, record = unit.life.due is Line.START, None
        self._transitions.advance(unit, Signal.LINE_WRITTEN)
        kind = "steps" if isinstance(unit, Step) else "jobs"
        self._totals.count(f"{kind}_started" if is_start else f"{kind}_ended")
        with self._sources.isolate(unit.source):
            record = self._start(unit, moment) if is_start else self._end(unit, moment)
        if not is_start:
            self._sources.forget(unit.source)
        yield from filter(None, [record])

    def _start(self, unit: Job | Step, moment: Moment) -> UseRecord:
        if isinstance(unit, Job):
            self._lookups.about_job(unit)
        record = self._sampler.start(unit, self._saved.take(unit), moment)
        self._totals.begin(unit)
        return record

    def _end(self, unit: Job | Step, moment: Moment) -> UseRecord:
        record: JobRecord | StepRecord
        if isinstance(unit, Job) and unit.origin.was_absent:
            record = records.ended_while_absent(unit)
        else:
            self._totals.add(unit, is_exact=unit.cgroup_owner.life.complete)
            record = self._sampler.end(unit, moment)
        self._saved.add_unseen_end(record)
        return record
