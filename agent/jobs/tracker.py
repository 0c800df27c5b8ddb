"""The owner of the live jobs and steps. Observations go in, and records come out.

It has no event loop. Its caller runs a round, `update`, whenever there is something to observe and
whenever `wakeup` has come. A line that falls due in one round is written in a later one. That is
because the filesystem is always ahead of inotify's queue: only after the queue has been read again
is everything known that happened before the change.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain

from agent.cgroups.polling import Changes, Survey
from agent.gpus.inventory import Inventory
from agent.gpus.messages import Xid
from agent.jobs import asking, view
from agent.jobs.agenda import DueLine
from agent.jobs.capacity import Capacity
from agent.jobs.gpus import attribution
from agent.jobs.ledger import Ledger
from agent.jobs.lifecycle import Line, Phase, Removed, Signal
from agent.jobs.lives import Lives
from agent.jobs.meter import read_limits, read_step
from agent.jobs.model import Inquiries, Job, Step, job_of
from agent.jobs.observations import Observation, Tick
from agent.jobs.roster import Handover, Moved, absent_job
from agent.records import JobRecord, JobSample, StepEnded, StepRecord, UseRecord
from agent.runtime.sources import Sources

PATIENCE_SECONDS = 1.0  # how long a line waits for ids, names and figures that are on their way
OUTCOME_PATIENCE_SECONDS = 60.0  # how long a job's end waits to be told how the job ended


class Tracker:
    """`epoch` gives the time of day at which `clock` read 0.

    Without a `survey`, each tick reads every file.
    """

    def __init__(
        self,
        inquiries: Inquiries,
        sources: Sources,
        clock: Callable[[], float],
        patience: float = PATIENCE_SECONDS,
        epoch: Callable[[], float] = lambda: time.time() - time.monotonic(),
        survey: Survey | None = None,
    ) -> None:
        self._survey = survey
        self._inquiries = inquiries
        self._sources = sources
        self._clock = clock
        self._patience = patience
        self._outcome_patience = OUTCOME_PATIENCE_SECONDS
        self._lives = Lives(inquiries, sources, clock)
        self._roster, self._agenda = self._lives.roster, self._lives.agenda
        self._ledger = Ledger(inquiries, sources, clock, epoch)
        self._gpus = attribution.Attribution()
        self._can_read_cgroups = True
        self._workload: view.Workload | None = None  # until anything changes

    @property
    def wakeup(self) -> float | None:
        """When the next round is needed, even if there is nothing to observe."""
        return self._lives.wakeup

    @property
    def descriptor(self) -> int | None:
        """A round is also needed when this is readable."""
        return self._lives.exits.descriptor

    @property
    def jobs_cpu(self) -> view.JobsCpu:
        return self._ledger.jobs_cpu

    @property
    def needs_gpus(self) -> bool:
        """Whether a job is running that may have a GPU."""
        return attribution.needs_gpus(self._roster.jobs())

    def keep_ended(self, count: int) -> None:
        self._ledger.ended = deque(self._ledger.ended, maxlen=count)
        self._workload = None

    def remember(
        self,
        running: Iterable[JobRecord | StepRecord],
        ended: Iterable[StepEnded] = (),
        unseen_ends: Iterable[JobRecord | StepRecord] = (),
    ) -> None:
        """Take what an earlier run of the agent left: the last record of each job and step that
        was running, the steps that had ended, oldest first, and the ends that it did not see.

        Those that are no longer on the node get their ends after the next scan.
        """
        self._workload = None
        ledger = self._ledger
        ledger.ended = deque([*ended, *ledger.ended], maxlen=ledger.ended.maxlen)
        ledger.memory.add(running)
        for end in unseen_ends:
            ledger.memory.add_unseen_end(end)
        ledger.recall(unit for unit in self._roster.units() if unit.life.written)

    def take_samples_to_store(self) -> list[JobSample]:
        """Those made between ticks, with figures that a restarted agent could not read again."""
        samples, self._ledger.to_store = self._ledger.to_store, []
        return samples

    def read_exits(self) -> None:
        """Each round must begin with this, even before the observations are gathered."""
        self._lives.read_exits()

    def update(self, observations: Sequence[Observation], node: Capacity) -> list[UseRecord]:
        """One round. Returns the starts and ends to write."""
        self._workload = None
        lives, now = self._lives, self._clock()
        earlier, lives.changed = lives.changed, {}
        due = {unit: entry for unit, entry in self._agenda.lines.items() if entry.retry_at <= now}
        lives.follow_exits()
        for observation in observations:
            with self._sources.isolate("tracker"):
                lives.observe(observation)
        for job in map(job_of, lives.changed):
            job.slot = job.slot._replace(node_cpus=node.cpus)
        lives.pass_time(now)
        for job in dict.fromkeys(map(job_of, due)):
            lives.seek_id(job)
        for change in self._roster.match():
            self._apply(change, node)
        lives.follow_steps(seen_live=all(each.seen_live for each in observations))
        for job in dict.fromkeys(map(job_of, lives.changed)):
            self._ledger.sample_if_between_steps(job, node)
        attribution.follow_rests(self._roster.jobs(), now)
        lines: list[UseRecord | None] = []
        for tick in (each for each in observations if isinstance(each, Tick)):
            self._can_read_cgroups = tick.can_read_cgroups
            lines += self._end_absent() if tick.has_seen_all and self._ledger.memory else ()
        for unit, entry in sorted(due.items(), key=lambda item: isinstance(item[0], Job)):
            if self._is_ready(unit, entry):
                lines += self._write(unit, node)
        for unit in earlier.keys() - lives.changed.keys():
            self._roster.drop_if_finished(unit)
        return [line for line in lines if line]

    def stop(self, node: Capacity) -> list[UseRecord]:
        """The starts and ends that were being held back."""
        for unit in list(self._agenda.deadlines):
            self._lives.advance(unit, Signal.AGENT_STOPS)
        self._patience = self._outcome_patience = 0
        lines = self.update((), node)
        while self._agenda.lines:
            for entry in self._agenda.lines.values():
                entry.retry_at = self._clock()
            lines += self.update((), node)
        self._lives.exits.close()
        if self._survey:
            self._survey.close()
        return lines

    def sample(self, node: Capacity, only: Collection[str] | None = None) -> view.Samples:
        """Read every running job and step, or between ticks `only` the jobs with these keys."""
        self._workload = None
        jobs = [job for job in self.jobs() if only is None or job.key in only]
        steps = [
            step
            for step in self.steps()
            if step.life.phase is not Phase.ENDED and (only is None or step.job.key in only)
        ]
        changes = self._changes([*jobs, *steps], node) if only is None else None
        self._ledger.sample(jobs, steps, node, changes)
        return view.Samples(
            [job.sample for job in jobs if job.sample],
            [step.sample for step in steps if step.sample],
        )

    def add_gpu_reading(self, inventory: Inventory) -> attribution.Attributed:
        return self._gpus.add(inventory, list(self._roster.jobs()))

    def lose_gpu_reading(self) -> None:
        attribution.go_stale(self._roster.jobs())

    def blame(self, xid: Xid) -> tuple[str, ...]:
        """The ids of the jobs on that GPU."""
        return self._gpus.blame(xid, self._roster.jobs())

    def starting(self) -> set[Job | Step]:
        """Those whose start is due, and is not yet written."""
        return {unit for unit, entry in self._agenda.lines.items() if entry.line is Line.START}

    def populated(self) -> set[str]:
        """The cgroup of each job that is known to have a task."""
        jobs = (job for job in self._roster.jobs() if any(s.surely_has_task for s in job.steps))
        return {job.cgroup.path for job in jobs if job.cgroup}

    def jobs(self) -> list[Job]:
        """The running jobs, in order. Those with a cgroup are left out while none can be read."""
        jobs = (job for job in self._roster.jobs() if job.life.written is Line.START)
        return view.in_order(job for job in jobs if self._can_read_cgroups or not job.cgroup)

    def steps(self) -> list[Step]:
        """The running steps, likewise."""
        steps = (step for job in self._roster.jobs() for step in view.running_steps(job))
        return view.in_order(step for step in steps if self._can_read_cgroups or not step.cgroup)

    def workload(self) -> view.Workload:
        """The same object for as long as nothing changes."""
        if self._workload is None:
            steps, jobs = self.steps(), self.jobs()
            self._workload = view.Workload(
                steps=view.of_steps(steps),
                step_count=len(steps),
                jobs=view.of_jobs(jobs),
                ending=frozenset(job.key for job in jobs if job.life.due is Line.END),
                held=view.held_by(self._roster.jobs()),
                ended=tuple(self._ledger.ended),
                tally=self._ledger.tally,
            )
        return self._workload

    def _changes(self, units: Iterable[Job | Step], node: Capacity) -> Changes:
        if self._survey:
            cgroups = {unit.cgroup for unit in units if unit.cgroup and unit.has_directory}
            with self._sources.isolate("tracker"):
                return self._survey.changes(cgroups, node.online, self._clock())
        return Changes(written={}, steady=())

    def _apply(self, change: Handover | Moved, node: Capacity) -> None:
        lives = self._lives
        if isinstance(change, Moved):
            lives.changed[change.job] = None
            return
        holder, successor, is_latest = change
        lives.changed[holder] = lives.changed[successor] = None
        if holder.cgroup and not _continues(successor, holder):
            return
        has_started = holder.life.written is Line.START
        if has_started and (successor.life.written or not is_latest):
            lives.advance(holder, Removed(seen_live=False))  # each start has to get its own end
            return
        if holder.cgroup and not has_started:
            return
        lives.advance(holder, Signal.MERGED)
        if has_started:
            lives.advance(successor, Signal.TOOK_OVER)
            successor.key = holder.key
            with self._sources.isolate(successor.source):
                self._ask(successor)
                self._ledger.take_over(holder, successor, node)
        elif not successor.life.written:
            successor.found_with(holder)

    def _end_absent(self) -> Iterator[UseRecord]:
        """A job's end goes on the agenda, since its scheduler may yet tell how it ended."""
        for last in self._ledger.memory.take_absent(self._roster.units()):
            if isinstance(last, StepRecord):
                yield self._ledger.end_absent_step(last)
            else:
                self._lives.advance(absent_job(last, self._clock()), Removed(seen_live=False))

    def _ask(self, unit: Job | Step) -> float | None:
        if isinstance(unit, Job):
            return asking.about_job(unit, self._inquiries)
        return asking.about_step(unit, self._inquiries, self._clock())

    def _is_ready(self, unit: Job | Step, entry: DueLine) -> bool:
        if self._agenda.lines.get(unit) is not entry:
            return False
        if isinstance(unit, Job) and (waits := self._agenda.times_of(unit.steps)):
            entry.retry_at = min(waits)  # its start goes with its first step's, and its end is last
            return False
        pause, patience = None, self._patience
        with self._sources.isolate(unit.source):
            has_settled = unit.life.phase is Phase.RUNNING and not unit.life.has_had_tasks
            if isinstance(unit, Step) and has_settled and entry.first_tried_at is None:
                read_limits(unit.job)  # they are written by now, and decide what must be asked
                read_step(unit, self._clock())
            pause = None if isinstance(unit, Job) and unit.was_absent else self._ask(unit)
            is_jobs_end = isinstance(unit, Job) and entry.line is Line.END
            if is_jobs_end and (more := asking.about_outcome(job_of(unit), self._inquiries)):
                pause, patience = more, self._outcome_patience
        return pause is None or not entry.postpone(pause, patience, self._clock())

    def _write(self, unit: Job | Step, node: Capacity) -> Iterable[UseRecord | None]:
        """The life moves on even if the record cannot be made, which is then reported."""
        job, first = job_of(unit), []
        if unit is not job and job.life.due is Line.START:
            first = list(self._write(job, node))
        is_start = unit.life.due is Line.START
        self._lives.advance(unit, Signal.LINE_WRITTEN)
        return chain(first, [(self._ledger.start if is_start else self._ledger.end)(unit, node)])


def _continues(successor: Job | Step, holder: Job | Step) -> bool:
    """Whether a declared job has lost its cgroup, and `successor` has the one for its next step."""
    if not (isinstance(holder, Job) and isinstance(successor, Job)):
        return False
    return holder.is_between_steps and holder.scheduler is successor.scheduler
