"""The owner of the live jobs and steps. Observations go in, and records come out.

It has no event loop. Its caller runs a round, `update`, whenever there is something to observe and
whenever `wakeup` has come. A line that falls due in one round is written in a later one. That is
because the filesystem is always ahead of inotify's queue: only after the queue has been read again
is everything known that happened before the change.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from agent.cgroups.files import LIMITS
from agent.cgroups.tasks import is_populated
from agent.errors import SourceError
from agent.jobs import allocation, lifecycle, records, view
from agent.jobs import observations as seen
from agent.jobs.agenda import Agenda, DueLine
from agent.jobs.capacity import Capacity
from agent.jobs.lifecycle import Line, Phase, Read, Removed, Signal
from agent.jobs.model import Answer, Inquiries, Job, Step, job_of
from agent.jobs.observations import Observation
from agent.jobs.owner import examine_tasks
from agent.jobs.readings import Readings
from agent.jobs.roster import Handover, Moved, Roster
from agent.records import StepEnded, StepRecord, StepSample
from agent.runtime.sources import Sources
from agent.schedulers.grant import UNKNOWN

PATIENCE_SECONDS = 1.0  # how long a line waits for ids, names and figures that are on their way

_TASK_POLL_SECONDS = 0.004  # the task of `srun true` has its owner's uid for about this long
_ANSWER_POLL_SECONDS = 0.1


class Tracker:
    def __init__(
        self,
        inquiries: Inquiries,
        sources: Sources,
        clock: Callable[[], float],
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        self._inquiries = inquiries
        self._sources = sources
        self._clock = clock
        self._patience = patience
        self._roster = Roster()
        self._agenda = Agenda()
        self._changed: dict[Job | Step, None] = {}  # in the current or latest round
        self._ended: deque[StepEnded] = deque(maxlen=0)
        self._tally: Counter[str] = Counter()
        self._can_read_cgroups = True

    @property
    def wakeup(self) -> float | None:
        """When the next round is needed, even if there is nothing to observe."""
        return self._clock() if self._changed else self._agenda.next_time

    def keep_ended(self, count: int) -> None:
        self._ended = deque(self._ended, maxlen=count)

    def update(self, observations: Sequence[Observation], node: Capacity) -> list[StepRecord]:
        """One round. Returns the starts and ends to write."""
        earlier, self._changed = self._changed, {}
        now = self._clock()
        due = {unit: entry for unit, entry in self._agenda.lines.items() if entry.retry_at <= now}
        for observation in observations:
            with self._sources.isolate("tracker"):
                self._observe(observation)
        for unit in [unit for unit, time in self._agenda.deadlines.items() if time <= now]:
            self._advance(unit, Signal.TIME_PASSED)
        for job in dict.fromkeys(map(job_of, due)):
            self._seek_id(job)
        for change in self._roster.match():
            self._apply(change, node)
        for job in dict.fromkeys(map(job_of, self._changed)):
            self._follow_steps(job, seen_live=all(each.seen_live for each in observations))
        lines = [
            self._write(unit, node) for unit, entry in due.items() if self._is_ready(unit, entry)
        ]
        for unit in earlier.keys() - self._changed.keys():
            self._roster.drop_if_finished(unit)
        return [line for line in lines if line]

    def stop(self, node: Capacity) -> list[StepRecord]:
        """The starts and ends that were being held back."""
        for unit in list(self._agenda.deadlines):
            self._advance(unit, Signal.AGENT_STOPS)
        self._patience = 0
        lines = []
        while self._agenda.lines:
            for entry in self._agenda.lines.values():
                entry.retry_at = self._clock()
            lines += self.update((), node)
        return lines

    def sample(self, node: Capacity) -> list[StepSample]:
        """Read every running step again."""
        steps = [step for step in self.steps() if step.life.phase is not Phase.ENDED]
        jobs_read: set[Job] = set()
        failed = set()
        for step in steps:
            step.sample, succeeded = None, False
            with self._sources.isolate(step.source):
                self._read(step, keep_open=True, with_job=step.job not in jobs_read)
                jobs_read.add(step.job)
                _discard_early_readings(step)
                self._inquire(step)
                step.sample = records.sample(step, node)
                step.readings = step.readings.sampled()
                self._tally_kills(step)
                if error := step.error:
                    raise SourceError(error)
                succeeded = True
            if not succeeded:
                failed.add(step.source)
        for source in {step.source for step in steps} - failed:  # two steps can have one name
            self._sources.report(source, None)
        return [step.sample for step in steps if step.sample]

    def starting(self) -> set[Job | Step]:
        """Those whose start is due, and is not yet written."""
        return {unit for unit, entry in self._agenda.lines.items() if entry.line is Line.START}

    def steps(self) -> list[Step]:
        """The running steps, in order. Those with a cgroup are left out while none can be read."""
        steps = (step for job in self._roster.jobs() for step in view.running_steps(job))
        return view.in_order(step for step in steps if self._can_read_cgroups or not step.cgroup)

    def workload(self) -> view.Workload:
        steps = self.steps()
        return view.Workload(
            steps=view.of_steps(steps),
            step_count=len(steps),
            jobs=view.of_jobs(self._roster.jobs()),
            ended=tuple(self._ended),
            tally=view.Tally(**self._tally),
        )

    def _observe(self, observation: Observation) -> None:
        roster, timing, now = self._roster, observation.timing, self._clock()
        removed = Removed(seen_live=observation.seen_live)
        match observation:
            case seen.Found(place, key):
                step = roster.add_cgroup(place, key, timing, now)
                self._seek_id(step.job)
                self._read_state(step, observation)
            case seen.Changed(path, key, tasks_moved):
                step = roster.step_at(path)
                if step.life.is_settling and not step.life.written:
                    step.key = key
                self._read_state(step, observation)
                if tasks_moved and step.readings.latest.cpu_seconds is None:
                    self._advance(step, Signal.TASKS_MISSED)
            case seen.Gone(path):
                for unit in roster.remove_cgroup(path):
                    self._end(unit, removed)
            case seen.Missed(place):
                self._end(roster.add_missed_cgroup(place, seen.random_key(), now), removed)
            case seen.Declared(subject, grant, key):
                unit = roster.declare(subject, grant, key, timing, now)
                if not unit.cgroup:
                    self._advance(unit, Read(populated=True, seen_live=observation.seen_live))
            case seen.Withdrawn(subject):
                unit = roster.withdraw(subject)
                self._changed[unit] = None
                if not unit.cgroup:
                    self._end(unit, removed)
            case seen.MissedDeclaration(subject):
                unit = roster.add_stand_in(subject, UNKNOWN, seen.random_key(), timing, now)
                self._end(unit, removed)
            case seen.Tick(can_read_cgroups):
                self._can_read_cgroups = can_read_cgroups
                for job in list(roster.jobs()):
                    self._seek_id(job)
                for unit in list(self._agenda.deadlines):
                    self._advance(unit, Signal.TICK)

    def _advance(self, unit: Job | Step, event: lifecycle.Event) -> None:
        life = lifecycle.advance(unit.life, event, self._clock())
        if life != unit.life:
            unit.life, self._changed[unit] = life, None
            self._agenda.follow(unit, self._clock())

    def _read_state(self, step: Step, observation: Observation) -> None:
        if step.cgroup is None or step.life.phase is Phase.ENDED:
            return
        populated = None
        with self._sources.isolate(step.source):
            # In this order: if the cgroup is empty, the counters that are read next are final.
            populated = is_populated(step.cgroup)
            self._read(step)
        cpu_seconds, seen_live = step.readings.latest.cpu_seconds, observation.seen_live
        self._advance(step, Read(populated=populated, cpu_seconds=cpu_seconds, seen_live=seen_live))

    def _read(self, step: Step, *, keep_open: bool = False, with_job: bool = True) -> None:
        job = step.job
        if job.cgroup and job.has_directory and with_job:
            job.limits = job.cgroup.read_limits(job.limits, keep_open=keep_open)
        if step.cgroup and step.has_directory:
            if step.is_whole_job:
                step.limits = job.limits
            else:
                step.limits = step.cgroup.read_limits(step.limits, keep_open=keep_open)
            usage = step.cgroup.read_usage(keep_open=keep_open)
            step.readings = step.readings.add(usage, self._clock())

    def _end(self, unit: Job | Step, removed: Removed) -> None:
        """A job ends in `_follow_steps`, once nothing else keeps it alive."""
        self._changed[unit] = None
        if isinstance(unit, Step):
            _discard_early_readings(unit)
            self._advance(unit, removed)

    def _follow_steps(self, job: Job, *, seen_live: bool) -> None:
        """A job starts with its first step, and lives while it has a cgroup or is declared."""
        if job.declared_as or any(step.life.phase is not Phase.PENDING for step in job.steps):
            self._advance(job, Read(populated=True, seen_live=seen_live))
        is_held = job.has_directory or job.declared_as
        if not is_held and all(step.life.phase is Phase.ENDED for step in job.steps):
            self._advance(job, Removed(seen_live=seen_live))

    def _apply(self, change: Handover | Moved, node: Capacity) -> None:
        if isinstance(change, Moved):
            self._changed[change.job] = None
            return
        holder, successor, is_latest = change
        self._changed[holder] = self._changed[successor] = None
        if holder.cgroup:
            return
        has_started = holder.life.written is Line.START
        if has_started and (successor.life.written or not is_latest):
            self._advance(holder, Removed(seen_live=False))  # each start has to get its own end
            return
        self._advance(holder, Signal.MERGED)
        if has_started:
            self._advance(successor, Signal.TOOK_OVER)
            if isinstance(successor, Step) and isinstance(holder, Step):
                successor.key = holder.key
                with self._sources.isolate(successor.source):
                    self._inquire(successor)
                    self._take_first_sample(successor, node)

    def _seek_id(self, job: Job) -> None:
        if not job.is_alias:
            return
        with self._sources.isolate("job_ids"):
            answer = self._inquiries.job_id(job)
            job.awaits_id = answer.is_awaited
            if answer.value:
                for step in job.steps:
                    self._sources.forget(step.source)
                self._roster.rename(job, answer.value)

    def _inquire(self, step: Step) -> float | None:
        """Ask for what is unknown. Returns the longest useful pause, if more is to be learned."""
        job = step.job
        has_controller = job.scheduler.ask_controller is not None and not job.is_alias
        if has_controller:
            job.controller = self._inquiries.grant(job)
        given = allocation.of_step(step)
        asks_for_step = has_controller and step.kind.has_own_allocation and given.needs_controller
        if asks_for_step:
            step.controller = self._inquiries.grant(step)
        if given.uid is None or job.task_uid == 0:
            uid, step.root_since, may_change = examine_tasks(step, self._clock())
            job.task_uid = job.task_uid if uid is None else uid
            if may_change:
                return _TASK_POLL_SECONDS
            given = allocation.of_step(step)
        name: Answer[str] = Answer() if given.uid is None else self._inquiries.user_name(given.uid)
        step.user = name.value
        is_awaited = name.is_awaited or job.awaits_id or job.controller.is_awaited
        is_awaited = is_awaited or (asks_for_step and step.controller.is_awaited)
        return _ANSWER_POLL_SECONDS if is_awaited else None

    def _is_ready(self, unit: Job | Step, entry: DueLine) -> bool:
        if self._agenda.lines.get(unit) is not entry:
            return False
        if isinstance(unit, Job):
            return True
        pause = None
        with self._sources.isolate(unit.source):
            has_settled = unit.life.phase is Phase.RUNNING and not unit.life.has_had_tasks
            if has_settled and entry.first_tried_at is None:
                self._read(unit)  # its limits are written by now, and decide what must be asked
            pause = self._inquire(unit)
        return pause is None or not entry.postpone(pause, self._patience, self._clock())

    def _write(self, unit: Job | Step, node: Capacity) -> StepRecord | None:
        """The life moves on even if the record cannot be made, which is then reported."""
        is_start, record = unit.life.due is Line.START, None
        self._advance(unit, Signal.LINE_WRITTEN)
        kind = "steps" if isinstance(unit, Step) else "jobs"
        self._tally[f"{kind}_{'started' if is_start else 'ended'}"] += 1
        if not is_start:
            _close_files(unit)
        if isinstance(unit, Step):
            with self._sources.isolate(unit.source):
                record = self._start(unit, node) if is_start else self._finish(unit, node)
            if not is_start:
                self._sources.forget(unit.source)
        return record

    def _start(self, step: Step, node: Capacity) -> StepRecord:
        self._take_first_sample(step, node)
        return records.started(step, node)

    def _finish(self, step: Step, node: Capacity) -> StepRecord:
        self._tally_kills(step)
        self._ended.append(record := records.ended(step, node))
        return record

    def _take_first_sample(self, step: Step, node: Capacity) -> None:
        if step.life.phase is not Phase.ENDED:
            self._read(step)
            _discard_early_readings(step)
        if step.life.already_running:
            step.kills_tallied = step.readings.known.oom_kills or 0
        step.sample = records.sample(step, node)

    def _tally_kills(self, step: Step) -> None:
        kills = step.readings.known.oom_kills or 0
        self._tally["oom_kills"] += kills - step.kills_tallied
        step.kills_tallied = kills


def _close_files(unit: Job | Step) -> None:
    """A job's files are kept open only while it has steps to sample."""
    job = job_of(unit)
    is_sampled = any(step.life.written is Line.START for step in job.steps)
    for cgroup in filter(None, (unit.cgroup, None if is_sampled else job.cgroup)):
        cgroup.close()


def _discard_early_readings(step: Step) -> None:
    """A reading from before a step's tasks came says nothing, and may predate its limits too."""
    if step.cgroup and step.life.phase is Phase.PENDING and not step.readings.known.cpu_seconds:
        step.readings = Readings()
        step.limits = replace(step.limits, unreadable=frozenset(LIMITS))
