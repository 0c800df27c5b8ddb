"""Moves each job and step through its life cycle, on observations and as time passes."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from agent.cgroups.tasks import NO_TASK, first_task, is_populated
from agent.jobs.discovery import observations as seen
from agent.jobs.identity.lookups import Lookups
from agent.jobs.job import Job, Step, job_of
from agent.jobs.lifecycle import restart, state
from agent.jobs.lifecycle.declarations import Declarations, Handover, keep_both_keys
from agent.jobs.lifecycle.final_reading import FinalReadings, unfinished_steps
from agent.jobs.lifecycle.index import Index
from agent.jobs.lifecycle.state import Line, Phase, Read, Removed, Signal
from agent.jobs.lifecycle.task_exit import TaskExits
from agent.jobs.lifecycle.timers import PendingLine, Timers
from agent.jobs.usage import meter
from agent.runtime.sources import Sources
from agent.schedulers.reported import UNKNOWN

# A step is read at each of these ages, in seconds, so that it has a peak even if no tick finds it.
YOUNG_AGES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
# All but an extern step go on to four minutes, so that a short job is seen well enough for advice.
ADVICE_AGES = tuple(16 * 1.15**power for power in range(1, 20))
# Those readings can wait for the next round. A step's final counters are gone within milliseconds.
MAX_READING_SECONDS_PER_ROUND = 0.005

_FINAL_READING = Read(populated=False, has_all_counters=True, seen_live=True)


class Transitions:
    def __init__(
        self, index: Index, lookups: Lookups, sources: Sources, clock: Callable[[], float]
    ) -> None:
        self.pending: dict[Job | Step, PendingLine] = {}  # the starts and ends that are due
        self._index = index
        self._lookups = lookups
        self._sources = sources
        self._clock = clock
        self._declarations = Declarations(index)
        self._exits = TaskExits()
        self._final_readings = FinalReadings()
        self._deadlines: dict[Job | Step, float] = {}
        self._young_readings: Timers[Step] = Timers()
        self._changed: dict[Job | Step, None] = {}  # in the current or latest round
        self._changed_before: dict[Job | Step, None] = {}  # in the round before that
        self._seen_late: set[Job] = set()  # in this round, so their changes have no known time

    @property
    def wakeup(self) -> float | None:
        if self._changed:
            return self._clock()
        retries = (pending.retry_at for pending in self.pending.values())
        timers = (
            self._deadlines,
            self._young_readings,
            self._exits.polls,
            self._lookups.owner_checks,
        )
        return min(chain(retries, *(each.values() for each in timers)), default=None)

    @property
    def descriptor(self) -> int | None:
        return self._exits.descriptor

    def changed_jobs(self) -> list[Job]:
        """Those that have changed in this round, or of which a step has."""
        return list(dict.fromkeys(map(job_of, self._changed)))

    def read_exits(self) -> None:
        """Read the steps whose watched task has exited, before systemd removes their scopes."""
        self._exits.collect()
        for step in self._exits.exited:
            with self._sources.isolate(step.source):
                self._final_readings.read_at_exit(step, self._clock())

    def begin_round(self) -> None:
        self._changed_before, self._changed = self._changed, {}
        for step in self._exits.exited:
            with self._sources.isolate(step.source):
                if self._final_readings.confirm_exit(step, self._clock()):
                    self.advance(step, _FINAL_READING)

    def end_round(self) -> None:
        """Forget those that are finished, and to which nothing has happened for a round."""
        for tracked in self._changed_before.keys() - self._changed.keys():
            self._index.drop_if_finished(tracked)
        self._changed_before, self._seen_late = {}, set()

    def observe(self, observation: seen.Observation) -> None:
        concerned = self._apply(observation)
        if not observation.seen_live:
            self._seen_late.update(map(job_of, concerned))

    def pass_time(self, now: float) -> None:
        for step in self._exits.take(now):
            self._read_state(step, seen_live=True)
        for step in self._young_readings.take(now):
            self._read_young(step)
            if self._clock() - now > MAX_READING_SECONDS_PER_ROUND:
                break
        for step in self._lookups.take_owner_checks(now):
            self.resolve_id(step.job)
            with self._sources.isolate(step.source):
                self._lookups.check_owner(step, self._clock())
        for tracked in [tracked for tracked, time in self._deadlines.items() if time <= now]:
            self.advance(tracked, Signal.TIME_PASSED)

    def signal_waiting(self, signal: Signal) -> None:
        """Advance each job and step that waits for a deadline."""
        for tracked in list(self._deadlines):
            self.advance(tracked, signal)

    def advance(self, tracked: Job | Step, event: state.Event) -> None:
        before, now = tracked.life, self._clock()
        if (life := state.advance(before, event, now)) == before:
            return
        tracked.life, self._changed[tracked] = life, None
        self._deadlines.pop(tracked, None)
        if life.deadline is not None:
            self._deadlines[tracked] = life.deadline
        if life.due is None:
            self.pending.pop(tracked, None)
        elif tracked not in self.pending or self.pending[tracked].line is not life.due:
            self.pending[tracked] = PendingLine(life.due, retry_at=now)
        if isinstance(tracked, Step) and tracked.cgroup:
            if life.phase is Phase.ENDED:
                self._young_readings.pop(tracked, None)
                self._exits.forget(tracked)
            elif life.phase is Phase.RUNNING and before.phase is not Phase.RUNNING:
                self._plan_reading(tracked)
            elif life.has_had_tasks and not before.has_had_tasks:  # it started without them
                self._plan_reading(tracked)
                self._lookups.plan_owner_check(tracked, now)
            elif life.written is not before.written:
                self._lookups.plan_owner_check(tracked, now)

    def match_declarations(self) -> Iterator[Handover]:
        """Merge stand-ins into those with a cgroup. Yields each that has its start written."""
        for change in self._declarations.match():
            if isinstance(change, Job):
                self._changed[change] = None
            elif self._hand_over(*change):
                yield change

    def follow_steps(self) -> None:
        """A job starts with its first step, and lives while it has a cgroup or is declared."""
        for job in self.changed_jobs():
            seen_live = job not in self._seen_late
            has_begun = any(step.life.phase is not Phase.PENDING for step in job.steps)
            if job.life.phase is Phase.PENDING and (job.declaration.subject or has_begun):
                self.advance(job, Read(populated=True, seen_live=seen_live))
            if job.cgroup and job.life.phase is not Phase.PENDING:
                self._follow_tasks(job, seen_live=seen_live)
            if not job.has_directory and all(step.life.phase is Phase.ENDED for step in job.steps):
                if seen_live and self._final_readings.is_recent(job, self._clock()):
                    self.advance(job, _FINAL_READING)
                if not job.declaration.subject:
                    self.advance(job, Removed(seen_live=seen_live))

    def resolve_id(self, job: Job) -> None:
        """Give a job that is known by an alias its real id, once that is found."""
        if job.identity.is_final:
            return
        with self._sources.isolate("job_ids"):
            declared = self._declarations.id_of(job.id) if job.identity.is_alias else None
            if real_id := self._lookups.resolve_alias(job, declared):
                for source in (job.source, *(step.source for step in job.steps)):
                    self._sources.forget(source)
                self._index.rename(job, real_id)

    def close(self) -> None:
        self._exits.close()

    def _apply(self, observation: seen.Observation) -> Iterable[Job | Step]:
        """Returns the jobs and steps that the observation concerns."""
        now, seen_live = self._clock(), observation.seen_live
        tracked: Job | Step
        match observation:
            case seen.Found(place, key):
                tracked = self._index.add_cgroup(place, key, observation.timing, now)
                self.resolve_id(tracked.job)
                self._lookups.read_srun_options(tracked)  # a short step's srun is soon gone
                self._read_state(tracked, seen_live=seen_live)
            case seen.Changed(path, key, tasks_moved, job_key):
                tracked = step = self._index.step_at(path)
                self._index.renew_keys(step, key, job_key)
                self._read_state(step, seen_live=seen_live)
                self._lookups.note_event(step, now)
                was_read = step.readings.has_all_counters or self._final_readings.is_recent(
                    step, now
                )
                if tasks_moved and not was_read:
                    self.advance(step, Signal.TASKS_MISSED)
            case seen.Gone(path):
                removed = self._index.remove_cgroup(path)
                for tracked in removed:
                    self._end(tracked, seen_live=seen_live)
                return removed
            case seen.Missed(place):
                tracked = self._index.add_missed_cgroup(place, seen.random_key(), now)
                self._end(tracked, seen_live=seen_live)
            case seen.Declared():
                tracked = self._declarations.declare(observation, now)
                if observation.shows_all_use and not (tracked.cgroup or tracked.life.written):
                    restart.begin_unused(tracked)
                if not tracked.cgroup:
                    self.advance(tracked, Read(populated=True, seen_live=seen_live))
            case seen.Withdrawn(subject):
                tracked = self._declarations.withdraw(subject)
                self._withdraw(tracked, seen_live=seen_live)
            case seen.MissedDeclaration(subject):
                missed = seen.Declared(subject, UNKNOWN, seen.random_key(), seen.random_key())
                tracked = self._declarations.add_stand_in(missed, now)
                self._end(tracked, seen_live=seen_live)
            case seen.ScanEnded():
                for job in [job for job in self._index.jobs() if not job.identity.is_final]:
                    self.resolve_id(job)
                self.signal_waiting(Signal.TICK)
                return self._index.jobs()
        return [tracked]

    def _hand_over(self, holder: Job | Step, successor: Job | Step, is_latest: bool) -> bool:
        """Returns whether `successor` takes over a start that is written."""
        self._changed[holder] = self._changed[successor] = None
        has_started = holder.life.written is Line.START
        if holder.cgroup and not (has_started and _continues(successor, holder)):
            return False
        if has_started and (successor.life.written or not is_latest):
            self.advance(holder, Removed(seen_live=False))  # each start has to get its own end
            return False
        self.advance(holder, Signal.MERGED)
        if has_started:
            self.advance(successor, Signal.TOOK_OVER)
            successor.key = holder.key
        elif not successor.life.written:
            keep_both_keys(successor, holder)
        return has_started

    def _withdraw(self, tracked: Job | Step, *, seen_live: bool) -> None:
        self._changed[tracked] = None
        if not tracked.cgroup:
            self._end(tracked, seen_live=seen_live)
            if isinstance(tracked, Job) and not (seen_live or tracked.steps):
                self.advance(tracked, Removed(seen_live=False))
        elif isinstance(tracked, Job) and tracked.outlasts_cgroup and seen_live:
            self.advance(tracked, Signal.RELEASED)

    def _follow_tasks(self, job: Job, *, seen_live: bool) -> None:
        """A job has tasks for as long as one of its steps may have."""
        populated, has_all = bool(unfinished_steps(job)), False
        with self._sources.isolate(job.source):
            has_all = self._final_readings.read_after_last_step(job, self._clock())
        self.advance(job, Read(populated=populated, has_all_counters=has_all, seen_live=seen_live))

    def _read_state(self, step: Step, *, seen_live: bool) -> None:
        if step.cgroup is None or step.life.phase is Phase.ENDED:
            return
        populated, job = None, step.job
        with self._sources.isolate(step.source):
            # In this order: if the cgroup is empty, the counters that are read next are final.
            populated = self._watch_tasks(step)
            was_frozen = step.readings.known.frozen
            meter.read_step(step, self._clock())
            meter.read_limits(job)
            if bool(was_frozen) != bool(step.readings.known.frozen):
                meter.read_job(job, self._clock())
        read = Read(
            populated=populated,
            cpu_seconds=step.readings.latest.cpu_seconds,
            has_all_counters=step.readings.has_all_counters,
            seen_live=seen_live,
        )
        self.advance(step, read)

    def _watch_tasks(self, step: Step) -> bool | None:
        """Returns whether the step has tasks, and sees to it that it is read when they leave."""
        assert step.cgroup
        populated = is_populated(step.cgroup)
        # slurmstepd keeps the cgroup until it has read the counters itself. systemd does not.
        if populated is False or (populated and step.has_step_daemon):
            return populated
        task = first_task(step.cgroup, has_step_daemon=step.has_step_daemon)
        if task:
            self._exits.watch(step, task, self._clock(), may_poll=populated is None)
            return True
        if populated is None and task == NO_TASK and step.life.has_had_tasks:
            return False
        return populated

    def _plan_reading(self, step: Step) -> None:
        life, now = step.life, self._clock()
        ages = YOUNG_AGES if step.kind.is_extern else YOUNG_AGES + ADVICE_AGES
        times = ((life.first_task_at or life.found_at) + age for age in ages)
        if not life.already_running and (time := next((t for t in times if t > now), None)):
            self._young_readings[step] = time

    def _read_young(self, step: Step) -> None:
        if step.life.phase is Phase.RUNNING:
            self.resolve_id(step.job)
            with self._sources.isolate(step.source):
                if not step.life.has_had_tasks and self._watch_tasks(step):
                    self.advance(step, Signal.TASKS_FOUND)
                meter.read_step(step, self._clock(), may_take_census=True)
                meter.read_job(step.job, self._clock())
            self._plan_reading(step)

    def _end(self, tracked: Job | Step, *, seen_live: bool) -> None:
        """End a step. A job ends in `follow_steps`, once nothing else keeps it alive."""
        self._changed[tracked] = None
        if tracked.cgroup:
            tracked.cgroup.close()
        if isinstance(tracked, Step):
            meter.discard_early_readings(tracked)
            self.advance(tracked, Removed(seen_live=seen_live))
            self._final_readings.note_end(tracked, self._clock())
            if not tracked.life.complete and tracked.job.life.phase is Phase.EMPTY:
                # Tasks may have run since the job was last read.
                self.advance(tracked.job, Read(populated=True, seen_live=seen_live))


def _continues(successor: Job | Step, holder: Job | Step) -> bool:
    """Whether a declared job has lost its cgroup, and `successor` has the one for its next step."""
    if not (isinstance(holder, Job) and isinstance(successor, Job)):
        return False
    return holder.is_between_steps and holder.scheduler is successor.scheduler
