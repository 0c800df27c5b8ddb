"""The one entry to the live jobs and steps. Observations go in, and records come out.

It has no event loop. Its caller runs a round, `update`, whenever there is something to observe and
whenever `wakeup` has come. A line that falls due in one round is written in a later one. That is
because the filesystem is always ahead of inotify's queue: only after the queue has been read again
is everything known that happened before the change.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from agent.jobs import snapshot_parts
from agent.jobs.capacity import Capacity
from agent.jobs.discovery.observations import Observation, ScanEnded
from agent.jobs.identity.answers import MAX_WAIT_SECONDS
from agent.jobs.identity.lookups import Inquiries, Lookups
from agent.jobs.job import Job, Step, job_of
from agent.jobs.lifecycle.declarations import Handover
from agent.jobs.lifecycle.index import Index
from agent.jobs.lifecycle.restart import absent_job
from agent.jobs.lifecycle.saved_records import SavedRecords
from agent.jobs.lifecycle.state import Line, Phase, Removed, Signal
from agent.jobs.lifecycle.timers import PendingLine
from agent.jobs.lifecycle.transitions import Transitions
from agent.jobs.snapshot import JobsSnapshot, LiveJob
from agent.jobs.usage import meter, records
from agent.jobs.usage.sampler import ExtraFields, Moment, Sampler
from agent.jobs.usage.tick import Tick
from agent.jobs.usage.totals import Totals
from agent.records import JobRecord, JobSample, StepRecord, StepSample, UseRecord
from agent.runs.unseen_end import close_step
from agent.runtime.sources import Sources

MAX_OUTCOME_WAIT_SECONDS = 60.0  # how long a job's end waits to be told how the job ended


class RoundResult(NamedTuple):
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
        for tracked in self._index.all():
            last = self._saved.take_running(tracked) if tracked.life.written else None
            if last and tracked.life.written is Line.START:
                self._sampler.resume(tracked, last, self._epoch())

    def read_exits(self) -> None:
        """Each round must begin with this, even before the observations are gathered."""
        self._transitions.read_exits()

    def update(self, observations: Sequence[Observation], node: Capacity) -> RoundResult:
        transitions, now, moment = self._transitions, self._clock(), self._moment(node)
        due = {each: line for each, line in transitions.pending.items() if line.retry_at <= now}
        transitions.begin_round()
        for observation in observations:
            with self._sources.isolate("tracker"):
                transitions.observe(observation)
        for job in transitions.changed_jobs():
            job.learn(slot=job.reported.slot._replace(node_cpus=node.cpus))
        transitions.pass_time(now)
        for job in dict.fromkeys(map(job_of, due)):
            transitions.resolve_id(job)
        continued = [self._take_over(each, moment) for each in transitions.match_declarations()]
        transitions.follow_steps()
        for job in filter(self._sampler.has_just_lost_cgroup, transitions.changed_jobs()):
            with self._sources.isolate(job.source):
                self._sampler.make_sample(job, moment)
                continued.append(job)
        samples = [each for each in map(self._sampler.latest, continued) if type(each) is JobSample]
        lines: list[UseRecord] = []
        for scan in (each for each in observations if isinstance(each, ScanEnded)):
            self._can_read_cgroups = scan.can_read_cgroups
            lines += self._end_absent() if scan.has_seen_all and self._saved else ()
        for tracked, line in sorted(due.items(), key=lambda pair: isinstance(pair[0], Job)):
            if self._is_ready(tracked, line):
                lines += self._write(tracked, moment)
        transitions.end_round()
        return RoundResult(lines, samples)

    def stop(self, node: Capacity) -> RoundResult:
        """Returns the starts and ends that were being held back."""
        self._transitions.signal_waiting(Signal.AGENT_STOPS)
        self._max_wait = self._max_outcome_wait = 0
        lines = self.update((), node).lines
        while self._transitions.pending:
            for line in self._transitions.pending.values():
                line.retry_at = self._clock()
            lines += self.update((), node).lines
        self._transitions.close()
        return RoundResult(lines, [])

    def sample(self, node: Capacity) -> None:
        """Read every running job and step, and then make their samples."""
        tick = Tick(self._lookups, self._sampler, self._totals, self._sources, self._clock)
        tick.run(list(self._running()), self._moment(node))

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
        running = snapshot_parts.in_order(self._running())
        return JobsSnapshot(
            jobs=snapshot_parts.of_jobs(running, self._sampler.latest),
            steps=snapshot_parts.of_steps(running, self._sampler.latest),
            step_count=sum(len(steps) for _, steps in running),
            allocations=snapshot_parts.allocations(self._index.jobs()),
            ending=frozenset(job.key for job, _ in running if job.life.phase is Phase.ENDED),
            counts=self._totals.counts,
            cpu=self._totals.cpu,
        )

    def live_jobs(self) -> list[LiveJob]:
        return snapshot_parts.live_jobs(list(self._index.jobs()))

    def starting(self) -> set[PendingLine]:
        """The starts that are due, and are not yet written."""
        return {line for line in self._transitions.pending.values() if line.line is Line.START}

    def count_hidden_jobs(self) -> int:
        return sum(
            any(map(snapshot_parts.has_hidden_processes, steps)) for _, steps in self._running()
        )

    def _moment(self, node: Capacity) -> Moment:
        return Moment(node, epoch := self._epoch(), round(epoch, 1))

    def _running(self) -> Iterator[snapshot_parts.Running]:
        """The jobs that have started, less those with a cgroup while none can be read."""
        for job in self._index.jobs():
            if job.life.written is Line.START and (self._can_read_cgroups or not job.cgroup):
                yield job, snapshot_parts.running_steps(job)

    def _take_over(self, handover: Handover, moment: Moment) -> Job | Step:
        holder, successor, _ = handover
        with self._sources.isolate(successor.source):
            self._ask(successor)
            if holder.cgroup:
                self._totals.add(holder, is_exact=holder.life.complete)
            self._sampler.take_over(holder, successor, moment)
            self._totals.begin(successor)
        return successor

    def _end_absent(self) -> Iterator[UseRecord]:
        """End those that went while the agent was down. A job's end waits for its outcome."""
        for last in self._saved.take_absent(self._index.all()):
            if isinstance(last, StepRecord):
                self._totals.count("steps_ended")
                self._saved.add_unseen_end(end := close_step(last))
                yield end
            else:
                self._transitions.advance(absent_job(last, self._clock()), Removed(seen_live=False))

    def _ask(self, tracked: Job | Step) -> float | None:
        if isinstance(tracked, Step):
            return self._lookups.look_up_step(tracked, self._clock())
        return None if tracked.origin.was_absent else self._lookups.look_up_job(tracked)

    def _is_ready(self, tracked: Job | Step, line: PendingLine) -> bool:
        """Whether to write the line now. If not, it is given the time of its next try."""
        pending = self._transitions.pending
        if pending.get(tracked) is not line:
            return False
        steps = tracked.steps if isinstance(tracked, Job) else ()
        if waits := [pending[step].retry_at for step in steps if step in pending]:
            line.retry_at = min(waits)  # its start goes with its first step's, and its end is last
            return False
        pause, max_wait = None, self._max_wait
        with self._sources.isolate(tracked.source):
            has_settled = tracked.life.phase is Phase.RUNNING and not tracked.life.has_had_tasks
            if isinstance(tracked, Step) and has_settled and line.first_tried_at is None:
                meter.read_limits(tracked.job)  # they are written by now, and decide what to ask
                meter.read_step(tracked, self._clock())
            pause = self._ask(tracked)
            is_jobs_end = isinstance(tracked, Job) and line.line is Line.END
            if is_jobs_end and (more := self._lookups.look_up_outcome(job_of(tracked))):
                pause, max_wait = more, self._max_outcome_wait
        return pause is None or not line.postpone(pause, max_wait, self._clock())

    def _write(self, tracked: Job | Step, moment: Moment) -> Iterator[UseRecord]:
        """Make the line that is due. The life moves on even if that fails."""
        if isinstance(tracked, Step) and tracked.job.life.due is Line.START:
            yield from self._write(tracked.job, moment)
        is_start, record = tracked.life.due is Line.START, None
        self._transitions.advance(tracked, Signal.LINE_WRITTEN)
        kind = "steps" if isinstance(tracked, Step) else "jobs"
        self._totals.count(f"{kind}_started" if is_start else f"{kind}_ended")
        with self._sources.isolate(tracked.source):
            record = self._start(tracked, moment) if is_start else self._end(tracked, moment)
        if not is_start:
            self._sources.forget(tracked.source)
        yield from filter(None, [record])

    def _start(self, tracked: Job | Step, moment: Moment) -> UseRecord:
        if isinstance(tracked, Job):
            self._lookups.look_up_job(tracked)
        record = self._sampler.start(tracked, self._saved.take(tracked), moment)
        self._totals.begin(tracked)
        return record

    def _end(self, tracked: Job | Step, moment: Moment) -> UseRecord:
        record: JobRecord | StepRecord
        if isinstance(tracked, Job) and tracked.origin.was_absent:
            record = records.ended_while_absent(tracked)
        else:
            self._totals.add(tracked, is_exact=tracked.measured_by.life.complete)
            record = self._sampler.end(tracked, moment)
        self._saved.add_unseen_end(record)
        return record
