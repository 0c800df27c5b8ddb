"""Moves each job and step through its life cycle, on observations and as time passes."""

from collections.abc import Callable

from agent.cgroups.tasks import NO_TASK, first_task, is_populated
from agent.jobs import asking, finals, lifecycle, meter
from agent.jobs import observations as seen
from agent.jobs.agenda import Agenda
from agent.jobs.exits import Exits
from agent.jobs.lifecycle import Line, Phase, Read, Removed, Signal
from agent.jobs.model import Answer, Inquiries, Job, Step, job_of
from agent.jobs.observations import Observation
from agent.jobs.roster import Roster
from agent.records import Offsets
from agent.runtime.sources import Sources
from agent.schedulers.grant import UNKNOWN
from agent.schedulers.scheduler import Identity

# A step is read at each of these ages, in seconds, so that it has a peak even if no tick finds it.
YOUNG_AGES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
# All but an extern step go on to four minutes, so that a short job is seen well enough for advice.
ADVICE_AGES = tuple(16 * 1.15**power for power in range(1, 20))
# Those readings can wait for the next round. A step's final counters are gone within milliseconds.
MAX_READING_SECONDS_PER_ROUND = 0.005

_FINAL_READING = Read(populated=False, is_whole=True, seen_live=True)


class Lives:
    def __init__(self, inquiries: Inquiries, sources: Sources, clock: Callable[[], float]) -> None:
        self.roster = Roster()
        self.agenda = Agenda()
        self.exits = Exits()
        self.changed: dict[Job | Step, None] = {}  # in the current or latest round
        self._inquiries = inquiries
        self._sources = sources
        self._clock = clock

    @property
    def wakeup(self) -> float | None:
        if self.changed:
            return self._clock()
        times = (self.agenda.next_time, self.exits.next_time)
        return min((time for time in times if time is not None), default=None)

    def observe(self, observation: Observation) -> None:
        roster, timing, now = self.roster, observation.timing, self._clock()
        seen_live = observation.seen_live
        match observation:
            case seen.Found(place, key):
                step = roster.add_cgroup(place, key, timing, now)
                self.seek_id(step.job)
                self._inquiries.srun_options(step)  # a short step's srun is soon gone
                self._read_state(step, seen_live=seen_live)
            case seen.Changed(path, key, tasks_moved, job_key):
                step = roster.step_at(path)
                if step.life.is_settling and not step.life.written:
                    step.key = key
                if job_key:
                    step.job.take_cgroup_key(job_key)
                self._read_state(step, seen_live=seen_live)
                self._plan_owner_check(step, now)
                was_read = step.readings.is_whole or finals.was_read_at_exit(step, now)
                if tasks_moved and not was_read:
                    self.advance(step, Signal.TASKS_MISSED)
            case seen.Gone(path):
                for unit in roster.remove_cgroup(path):
                    self._end(unit, seen_live=seen_live)
            case seen.Missed(place):
                step = roster.add_missed_cgroup(place, seen.random_key(), now)
                self._end(step, seen_live=seen_live)
            case seen.Declared(subject, grant, key, job_key, written_time, shows_all_use):
                unit = roster.declare(subject, grant, (key, job_key), timing, now)
                for each in (unit, job_of(unit)):
                    each.declared_time = each.declared_time or written_time
                if shows_all_use and not (unit.cgroup or unit.life.written):
                    unit.offsets = Offsets()  # it has used nothing so far
                if not unit.cgroup:
                    self.advance(unit, Read(populated=True, seen_live=seen_live))
            case seen.Withdrawn(subject):
                unit = roster.withdraw(subject)
                self.changed[unit] = None
                if not unit.cgroup:
                    self._end(unit, seen_live=seen_live)
                    if isinstance(unit, Job) and not (seen_live or unit.steps):
                        self.advance(unit, Removed(seen_live=False))
                elif isinstance(unit, Job) and unit.life.phase is Phase.EMPTY and seen_live:
                    unit.released_at = now if unit.outlasts_cgroup else None
            case seen.MissedDeclaration(subject):
                keys = seen.random_key(), seen.random_key()
                unit = roster.add_stand_in(subject, UNKNOWN, keys, timing, now)
                self._end(unit, seen_live=seen_live)
            case seen.Tick():
                for job in list(roster.jobs()):
                    self.seek_id(job)
                for unit in list(self.agenda.deadlines):
                    self.advance(unit, Signal.TICK)

    def read_exits(self) -> None:
        """systemd removes a scope so soon after its last task that a whole round comes too late."""
        self.exits.collect()
        for step in self.exits.exited:
            with self._sources.isolate(step.source):
                finals.read_at_exit(step, self._clock())

    def follow_exits(self) -> None:
        for step in self.exits.exited:
            with self._sources.isolate(step.source):
                if finals.confirm_exit(step, self._clock()):
                    self.advance(step, _FINAL_READING)

    def pass_time(self, now: float) -> None:
        for step in self.exits.take(now):
            self._read_state(step, seen_live=True)
        for step in self.agenda.take_readings(now):
            self._read_young(step)
            if self._clock() - now > MAX_READING_SECONDS_PER_ROUND:
                break
        for step in self.agenda.take_owner_checks(now):
            self._seek_owner(step)
        for unit in [unit for unit, time in self.agenda.deadlines.items() if time <= now]:
            self.advance(unit, Signal.TIME_PASSED)

    def advance(self, unit: Job | Step, event: lifecycle.Event) -> None:
        before, now = unit.life, self._clock()
        if (life := lifecycle.advance(before, event, now)) == before:
            return
        unit.life, self.changed[unit] = life, None
        self.agenda.follow(unit, now)
        if isinstance(unit, Step) and unit.cgroup:
            if life.phase is Phase.ENDED:
                self.exits.forget(unit)
                unit.is_populated = False
            elif life.phase is Phase.RUNNING and before.phase is not Phase.RUNNING:
                self._plan_reading(unit)
            elif life.has_had_tasks and not before.has_had_tasks:  # it started without them
                self._plan_reading(unit)
                self.agenda.owner_checks[unit] = now
            elif life.written is not before.written:
                self.agenda.owner_checks[unit] = now

    def follow_steps(self, *, seen_live: bool) -> None:
        """A job starts with its first step, and lives while it has a cgroup or is declared."""
        for job in dict.fromkeys(map(job_of, self.changed)):
            has_begun = any(step.life.phase is not Phase.PENDING for step in job.steps)
            if job.life.phase is Phase.PENDING and (job.declared_as or has_begun):
                self.advance(job, Read(populated=True, seen_live=seen_live))
            if job.cgroup and job.life.phase is not Phase.PENDING:
                self._follow_tasks(job, seen_live=seen_live)
            if not job.has_directory and all(step.life.phase is Phase.ENDED for step in job.steps):
                if seen_live and finals.was_read_without_work(job, self._clock()):
                    self.advance(job, _FINAL_READING)
                if not job.declared_as:
                    self.advance(job, Removed(seen_live=seen_live))

    def seek_id(self, job: Job) -> None:
        if not job.lacks_identity:
            return
        with self._sources.isolate("job_ids"):
            declared = self.roster.id_declared_for(job.id) if job.is_alias else None
            answer = Answer(Identity(declared)) if declared else self._inquiries.identity(job)
            job.awaits_id = answer.is_awaited and job.is_alias
            if not (found := answer.value or _remembered_identity(job)):
                return
            job.pod, job.slot = found.pod, job.slot._replace(cpus=found.cpus)
            job.lacks_identity = not found.is_final
            if job.is_alias:
                for source in (job.source, *(step.source for step in job.steps)):
                    self._sources.forget(source)
                self.roster.rename(job, found.id or job.id)

    def _follow_tasks(self, job: Job, *, seen_live: bool) -> None:
        """A job has tasks for as long as one of its steps may have."""
        populated, is_whole = bool(finals.unfinished_steps(job)), False
        with self._sources.isolate(job.source):
            is_whole = finals.read_if_without_work(job, self._clock())
        self.advance(job, Read(populated=populated, is_whole=is_whole, seen_live=seen_live))

    def _read_state(self, step: Step, *, seen_live: bool) -> None:
        if step.cgroup is None or step.life.phase is Phase.ENDED:
            return
        populated, job = None, step.job
        with self._sources.isolate(step.source):
            # In this order: if the cgroup is empty, the counters that are read next are final.
            populated = self._has_tasks(step)
            was_frozen = step.readings.known.frozen
            meter.read_step(step, self._clock())
            if not step.is_whole_job:
                meter.read_limits(job)
            if bool(was_frozen) != bool(step.readings.known.frozen):
                meter.read_job(job, self._clock())
        step.is_populated = bool(populated)
        cpu_seconds, is_whole = step.readings.latest.cpu_seconds, step.readings.is_whole
        self.advance(
            step,
            Read(
                populated=populated, cpu_seconds=cpu_seconds, is_whole=is_whole, seen_live=seen_live
            ),
        )

    def _has_tasks(self, step: Step) -> bool | None:
        """Also sees to it that the step is read again when they leave."""
        assert step.cgroup
        populated = is_populated(step.cgroup)
        # A supervisor keeps the cgroup until it has read the counters itself. systemd does not.
        if populated is False or (populated and step.has_supervisor):
            return populated
        task = first_task(step.cgroup, has_supervisor=step.has_supervisor)
        if task:
            self.exits.watch(step, task, self._clock(), may_poll=populated is None)
            return True
        if populated is None and task == NO_TASK and step.life.has_had_tasks:
            return False
        return populated

    def _plan_reading(self, step: Step) -> None:
        life, now = step.life, self._clock()
        ages = (
            ()
            if life.already_running
            else YOUNG_AGES + ADVICE_AGES * (not step.kind.is_placeholder)
        )
        times = ((life.first_in or life.found_at) + age for age in ages)
        if time := next((time for time in times if time > now), None):
            self.agenda.readings[step] = time

    def _read_young(self, step: Step) -> None:
        if step.life.phase is Phase.RUNNING:
            self.seek_id(step.job)
            with self._sources.isolate(step.source):
                if not step.life.has_had_tasks and self._has_tasks(step):
                    self.advance(step, Signal.TASKS_FOUND)
                meter.sample_step(step, self._clock())
                meter.read_job(step.job, self._clock())
            self._plan_reading(step)

    def _plan_owner_check(self, step: Step, now: float) -> None:
        """A pod's name and owner come with its first container, which can be minutes after it."""
        if step.is_whole_job and step.life.written is Line.START:
            step.changed_at, self.agenda.owner_checks[step] = now, now

    def _seek_owner(self, step: Step) -> None:
        """On a busy node, a task can take its owner's uid later than its start line can wait."""
        now, job = self._clock(), step.job
        age = now - max(step.life.first_in or step.life.found_at, step.changed_at)
        if age >= YOUNG_AGES[-1] or step.life.written is not Line.START:
            return
        self.seek_id(job)
        pause = None
        if job.uid is None:
            with self._sources.isolate(step.source):
                pause = asking.about_step(step, self._inquiries, now)
        if pause == asking.TASK_POLL_SECONDS:
            self.agenda.owner_checks[step] = now + pause
        elif step.is_whole_job and step.changed_at and (job.is_alias or job.uid is None):
            self.agenda.owner_checks[step] = now + max(YOUNG_AGES[0], age)

    def _end(self, unit: Job | Step, *, seen_live: bool) -> None:
        """A job ends in `follow_steps`, once nothing else keeps it alive."""
        self.changed[unit] = None
        if isinstance(unit, Step):
            meter.discard_early_readings(unit)
            self.advance(unit, Removed(seen_live=seen_live))
            finals.note_end(unit, self._clock())
            if not unit.life.complete and unit.job.life.phase is Phase.EMPTY:
                # Tasks may have run since the job was last read.
                self.advance(unit.job, Read(populated=True, seen_live=seen_live))


def _remembered_identity(job: Job) -> Identity | None:
    """What told of it to an earlier run of the agent, such as a log, may be gone by now."""
    last = job.remembered
    if last and (last.job != job.id or last.pod):
        return Identity(last.job, last.pod, last.cpus)
    return None
