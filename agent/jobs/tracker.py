"""The owner of the live jobs and steps. Observations go in, and records come out.

It has no event loop. Its caller runs a round, `update`, whenever there is something to observe and
whenever `wakeup` has come. A line that falls due in one round is written in a later one. That is
because the filesystem is always ahead of inotify's queue: only after the queue has been read again
is everything known that happened before the change.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from agent.cgroups.files import LIMITS
from agent.cgroups.tasks import is_populated
from agent.errors import SourceError
from agent.jobs import allocation, lifecycle, records, view
from agent.jobs import observations as seen
from agent.jobs.capacity import Capacity
from agent.jobs.lifecycle import Line, Phase, Read, Removed, Signal
from agent.jobs.model import Answer, Inquiries, Job, Step
from agent.jobs.observations import Observation
from agent.jobs.owner import examine_tasks
from agent.jobs.readings import Readings
from agent.jobs.roster import Handover, Roster
from agent.records import StepEnded, StepRecord, StepSample
from agent.runtime.sources import Sources
from agent.schedulers.grant import UNKNOWN

PATIENCE_SECONDS = 1.0  # how long a line waits for ids, names and figures that are on their way

_TASK_POLL_SECONDS = 0.004  # the task of `srun true` has its owner's uid for about this long
_ANSWER_POLL_SECONDS = 0.1


@dataclass(eq=False)
class _Hold:
    """A line that is due."""

    line: Line
    retry_at: float
    first_tried_at: float | None = None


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
        self._holds: dict[Job | Step, _Hold] = {}
        self._deadlines: dict[Job | Step, float] = {}
        self._changed: dict[Job | Step, None] = {}  # in the current or latest round
        self._ended: deque[StepEnded] = deque(maxlen=0)
        self._tally: Counter[str] = Counter()
        self._can_read_cgroups = True

    @property
    def wakeup(self) -> float | None:
        """When the next round is needed, even if there is nothing to observe."""
        times = (*self._deadlines.values(), *(hold.retry_at for hold in self._holds.values()))
        return self._clock() if self._changed else min(times, default=None)

    def keep_ended(self, count: int) -> None:
        self._ended = deque(self._ended, maxlen=count)

    def update(self, observations: Sequence[Observation], node: Capacity) -> list[StepRecord]:
        """One round. Returns the starts and ends to write."""
        earlier, self._changed = self._changed, {}
        now = self._clock()
        due = {unit: hold for unit, hold in self._holds.items() if hold.retry_at <= now}
        for observation in observations:
            with self._sources.isolate("tracker"):
                self._observe(observation)
        for unit in [unit for unit, deadline in self._deadlines.items() if deadline <= now]:
            self._advance(unit, Signal.TIME_PASSED)
        for job in dict.fromkeys(map(_job_of, due)):
            self._seek_id(job)
        for handover in self._roster.match():
            self._hand_over(handover)
        for job in dict.fromkeys(map(_job_of, self._changed)):
            self._follow_steps(job, seen_live=all(each.seen_live for each in observations))
        lines = [
            self._write(unit, node) for unit, hold in due.items() if self._is_ready(unit, hold)
        ]
        for unit in earlier.keys() - self._changed.keys():
            self._roster.drop_if_finished(unit)
        return [line for line in lines if line]

    def stop(self, node: Capacity) -> list[StepRecord]:
        """The starts and ends that were being held back."""
        for unit in list(self._deadlines):
            self._advance(unit, Signal.AGENT_STOPS)
        self._patience = 0
        lines = []
        while self._holds:
            for hold in self._holds.values():
                hold.retry_at = self._clock()
            lines += self.update((), node)
        return lines

    def sample(self, node: Capacity) -> list[StepSample]:
        """Read every running step again."""
        steps = [step for step in self.steps() if step.life.phase is not Phase.ENDED]
        jobs_read: set[Job] = set()
        failed = set()
        for step in steps:
            step.sample, is_sound = None, False
            with self._sources.isolate(step.source):
                self._read(step, keep_open=True, with_job=step.job not in jobs_read)
                jobs_read.add(step.job)
                self._inquire(step)
                step.sample = records.sample(step, node)
                step.readings = step.readings.sampled()
                self._tally_kills(step)
                if error := step.error:
                    raise SourceError(error)
                is_sound = True
            if not is_sound:
                failed.add(step.source)
        for source in {step.source for step in steps} - failed:  # two steps can have one name
            self._sources.report(source, None)
        return [step.sample for step in steps if step.sample]

    def starting(self) -> set[Job | Step]:
        """Those whose start is due, and is not yet written."""
        return {unit for unit, hold in self._holds.items() if hold.line is Line.START}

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
                self._look(step, observation)
            case seen.Changed(path, key, tasks_moved):
                step = roster.step_at(path)
                if step.life.is_settling:
                    step.key = key
                self._look(step, observation)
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
                for unit in list(self._deadlines):
                    self._advance(unit, Signal.TICK)

    def _advance(self, unit: Job | Step, event: lifecycle.Event) -> None:
        life = lifecycle.advance(unit.life, event, self._clock())
        if life == unit.life:
            return
        unit.life, self._changed[unit] = life, None
        if life.deadline is None:
            self._deadlines.pop(unit, None)
        else:
            self._deadlines[unit] = life.deadline
        if life.due is None:
            self._holds.pop(unit, None)
        elif unit not in self._holds or self._holds[unit].line is not life.due:
            self._holds[unit] = _Hold(life.due, retry_at=self._clock())

    def _look(self, step: Step, observation: Observation) -> None:
        if step.cgroup is None or step.life.phase is Phase.ENDED:
            return
        populated = None
        with self._sources.isolate(step.source):
            populated = is_populated(step.cgroup)  # first, so that "empty" vouches for the counters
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
            is_unborn = unit.life.phase is Phase.PENDING and not unit.readings.known.cpu_seconds
            if unit.cgroup and is_unborn:
                # Any reading came before its tasks did, and perhaps before its limits.
                unit.readings = Readings()
                unit.limits = replace(unit.limits, unreadable=frozenset(LIMITS))
            self._advance(unit, removed)

    def _follow_steps(self, job: Job, *, seen_live: bool) -> None:
        """A job starts with its first step, and lives while it has a cgroup or is declared."""
        if job.declared_as or any(step.life.phase is not Phase.PENDING for step in job.steps):
            self._advance(job, Read(populated=True, seen_live=seen_live))
        is_held = job.has_directory or job.declared_as
        if not is_held and all(step.life.phase is Phase.ENDED for step in job.steps):
            self._advance(job, Removed(seen_live=seen_live))

    def _hand_over(self, handover: Handover) -> None:
        holder, heir, is_latest = handover
        self._changed[holder] = self._changed[heir] = None
        if holder.cgroup:
            return
        if holder.life.written is Line.START and (heir.life.written or not is_latest):
            self._advance(holder, Removed(seen_live=False))  # each start has to get its own end
            return
        if holder.life.written is Line.START:
            self._advance(heir, Signal.TOOK_OVER)
            if isinstance(heir, Step) and isinstance(holder, Step):
                heir.key, heir.sample = holder.key, holder.sample
        self._advance(holder, Signal.MERGED)

    def _seek_id(self, job: Job) -> None:
        if job.is_alias:
            answer = self._inquiries.job_id(job)
            job.awaits_id = answer.is_awaited
            if answer.value:
                for step in job.steps:
                    self._sources.forget(step.source)
                self._roster.rename(job, answer.value)

    def _inquire(self, step: Step) -> float | None:
        """Ask for what is unknown. Returns the longest useful pause, if more is to be learned."""
        job, answers = step.job, []
        if job.scheduler.ask_controller and not job.is_alias:
            job.controller = self._inquiries.grant(job)
            answers.append(job.controller.is_awaited)
            if step.kind.has_own_allocation and allocation.lacks_own_figures(step):
                step.controller = self._inquiries.grant(step)
                answers.append(step.controller.is_awaited)
        if (uid := allocation.of_step(step).uid) is None:
            uid, step.has_run_as_root, may_change = examine_tasks(step, self._clock())
            job.uid = uid
            if may_change:
                return _TASK_POLL_SECONDS
        name: Answer[str] = Answer() if uid is None else self._inquiries.user_name(uid)
        step.user = name.value
        return _ANSWER_POLL_SECONDS if any((job.awaits_id, name.is_awaited, *answers)) else None

    def _is_ready(self, unit: Job | Step, hold: _Hold) -> bool:
        if self._holds.get(unit) is not hold:
            return False
        if isinstance(unit, Job):
            return True
        now, pause = self._clock(), None
        if hold.first_tried_at is None:
            hold.first_tried_at = now
        with self._sources.isolate(unit.source):
            pause = self._inquire(unit)
        waited = now - hold.first_tried_at
        if pause is None or waited >= self._patience:
            return True
        hold.retry_at = now + min(pause, max(0.001, waited / 4))
        return False

    def _write(self, unit: Job | Step, node: Capacity) -> StepRecord | None:
        """The life moves on even if the record cannot be made, which is then reported."""
        is_start, record = unit.life.due is Line.START, None
        self._advance(unit, Signal.LINE_WRITTEN)
        kind = "steps" if isinstance(unit, Step) else "jobs"
        self._tally[f"{kind}_{'started' if is_start else 'ended'}"] += 1
        if isinstance(unit, Step):
            with self._sources.isolate(unit.source):
                record = self._start(unit, node) if is_start else self._finish(unit, node)
            if not is_start:
                self._sources.forget(unit.source)
        return record

    def _start(self, step: Step, node: Capacity) -> StepRecord:
        if step.life.phase is not Phase.ENDED:
            self._read(step)
        if step.life.already_running:
            step.kills_tallied = step.readings.known.oom_kills or 0
        step.sample = records.sample(step, node)
        return records.started(step, node)

    def _finish(self, step: Step, node: Capacity) -> StepRecord:
        for unit in (step,) if view.running_steps(step.job) else (step, step.job):
            if unit.cgroup:
                unit.cgroup.close()
        self._tally_kills(step)
        self._ended.append(record := records.ended(step, node))
        return record

    def _tally_kills(self, step: Step) -> None:
        kills = step.readings.known.oom_kills or 0
        self._tally["oom_kills"] += kills - step.kills_tallied
        step.kills_tallied = kills


def _job_of(unit: Job | Step) -> Job:
    return unit.job if isinstance(unit, Step) else unit
