"""The running steps, each with its latest record: from its start line to its closing one."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from agent.config import Config
from agent.node.root import Root
from agent.records import Emit, StepEnded, StepSample, discard
from agent.runtime.sources import Sources
from agent.steps import figures
from agent.steps.announcer import Announcer
from agent.steps.controller import Controller
from agent.steps.finder import Finder
from agent.steps.grants import Allocation, choose
from agent.steps.model import Job, Step
from agent.steps.naming import Naming
from agent.steps.sampling import read_steps

PATIENCE_SECONDS = 1.0  # how long a start or an end is held for ids and names on their way

_ASK_TASKS_EVERY = 0.004  # `srun true` is its user's for about this long


@dataclass
class Tally:
    """Counts since the agent started."""

    started: int = 0
    ended: int = 0
    oom_kills: int = 0


class Tracker:
    """The steps of a node. With `watch`, each gets exactly one start and one end through `emit`.

    It is its announcer's `Audience`: only that calls `pause_for`, `start`, `end` and `forget`.
    """

    def __init__(
        self,
        root: Root,
        config: Config,
        sources: Sources,
        emit: Emit,
        *,
        watch: bool,
        host: Callable[[], str | None],
    ) -> None:
        self.node = figures.Capacity()
        self._running: dict[Step, figures.Sample] = {}  # the announced steps
        self._in_order: list[Step] | None = None
        self._steps_of: Counter[Job] = Counter()
        self.ended: deque[StepEnded] = deque(maxlen=config.steps.keep_ended)
        self.tally = Tally()
        self.changes = 0  # counts up whenever the steps or the jobs' allocations may differ
        self._announcer = Announcer(self)
        self.finder = Finder(
            root,
            config.steps,
            sources,
            watch=watch,
            on_found=self._found,
            on_turn=self._announcer.turned,
            on_declared=self._touch,
        )
        self._root = root
        self._sources = sources
        self._emit: Emit = emit if watch else discard
        self._naming = Naming(root)
        self._controller = Controller(config.controller, sources, host)
        self._troubled: dict[Step, str] = {}  # those that have failed, each with its source's name
        self._last_online: frozenset[int] | None = None
        self._patience = PATIENCE_SECONDS
        if not watch and config.controller.enabled:
            self._patience += config.controller.timeout  # there is no later sample to tell it in

    def configure(self, config: Config) -> None:
        self.finder.configure(config.steps)
        self._controller.configure(config.controller)
        self.ended = deque(self.ended, maxlen=config.steps.keep_ended)

    async def sample(self) -> list[StepSample]:
        """Find every step, and read each afresh."""
        held = self._announcer.held
        known = set(held)
        self.finder.scan()
        for step in held:
            self._look(step)
            step.life.hurry()
        await self._announcer.started(held.keys() - known)  # so that this tick has what it found

        steps = [step for step in self.steps() if not step.life.is_over]
        self._read(steps)
        records = [self._record(step) for step in steps]
        self._touch()
        return records

    def steps(self) -> list[Step]:
        """The running steps that can be read, by job and step."""
        if self._in_order is None:
            self._in_order = sorted(self._running, key=Step.rank)
        if self.finder.is_blind:
            return [step for step in self._in_order if not step.cgroup]
        return self._in_order

    def latest(self) -> list[StepSample]:
        """The newest record of each running step."""
        return [self._running[step].record for step in self.steps()]

    def jobs(self) -> list[Allocation]:
        """What each job on the node holds."""
        held = [job.allocation() for job in self._steps_of if job.cgroup]
        declared = self.finder.declared_jobs()
        if not declared and len(held) == len(self._steps_of):
            return held
        counted = {job.id for job in self._steps_of if job.cgroup}
        held += (choose([("declared_job", declared[job])]) for job in declared.keys() - counted)
        counted |= declared.keys()
        # Steps may overlap, so of a job that is only declared steps, just a lone one tells.
        others = {step.job: step for step in self._running if step.job.id not in counted}
        return held + [
            (step if self._steps_of[job] == 1 else job).allocation() for job, step in others.items()
        ]

    def close(self) -> None:
        """Stop, writing the starts and ends that were being held."""
        self.finder.close()
        self._announcer.flush()

    def pause_for(self, step: Step, waited: float) -> float | None:
        if waited >= self._patience:
            return None
        if self._naming.seek_owner(step):
            return _ASK_TASKS_EVERY
        return max(0.001, min(waited / 4, 0.1)) if self._enquire(step) else None

    def start(self, step: Step) -> None:
        if not step.life.is_over:
            step.job.look()
            self._look(step)
        self.finder.apply_declarations(step)
        twin = self.finder.take_declared_twin(step)
        is_announced = twin in self._running
        if twin:
            step.key = twin.key
            self._announcer.remove(twin)
            self.forget(twin)
        user = self._naming.user(step)
        self._running[step] = figures.sample(step, self.node, user)
        self._in_order = None
        self._steps_of[step.job] += 1
        self._touch()
        if step.life.already_running:
            step.kills_counted = step.known.oom_kills or 0
        if not is_announced:
            self.tally.started += 1
            self._emit(figures.started(step, self.node, user))

    def end(self, step: Step) -> None:
        record = figures.ended(step, self.node, self._naming.user(step))
        self.ended.append(record)
        self.tally.ended += 1
        self._count_kills(step)
        self.forget(step)
        self._emit(record)

    def forget(self, step: Step) -> None:
        self._controller.forget(step)
        if source := self._troubled.pop(step, None):
            self._sources.forget(source)
        if self._running.pop(step, None):
            self._in_order = None
            self._steps_of[step.job] -= 1
            if step.cgroup:
                step.cgroup.close()
            if not self._steps_of[step.job]:
                del self._steps_of[step.job]
                if step.job.cgroup:
                    step.job.cgroup.close()
        self._touch()

    def _read(self, steps: list[Step]) -> None:
        """Everything by name, where inotify may have missed tasks or the cpusets may have moved."""
        is_usual = self.finder.timely and not self.finder.was_thorough
        if is_usual and self.node.online == self._last_online:
            read_steps(steps, self._root.descriptors)
        else:
            for job in {step.job for step in steps}:
                job.look()
            for step in steps:
                self._look(step)
        self._last_online = self.node.online

    def _record(self, step: Step) -> StepSample:
        last, job = self._running[step], step.job
        is_renamed = last.record.job != job.id  # from its SLUID
        if is_renamed:
            self._in_order = None
        if is_renamed or job.is_sluid or not job.uid or self._controller.settings.enabled:
            self._enquire(step)
        user = self._naming.user(step)
        sample = self._running[step] = figures.sample(step, self.node, user, last)
        step.cpu_sampled = step.cpu_read
        self._count_kills(step)
        if (trouble := step.trouble()) or step in self._troubled:
            source = self._troubled.setdefault(step, f"step {step.name}")
            self._sources.report(source, trouble, private=True)
        return sample.record

    def _found(self, step: Step) -> None:
        self._announcer.add(step)
        self._naming.seek_job_id(step)

    def _enquire(self, step: Step) -> bool:
        """Ask for whatever is still unknown. Whether an answer is on its way."""
        self.finder.apply_declarations(step)
        self._naming.seek_owner(step)
        awaited = (
            self._naming.seek_job_id(step) is not None,
            self._naming.expects_name(step),
            self._controller.expects(step),
        )
        return any(awaited)

    def _look(self, step: Step) -> None:
        if step.cgroup and not step.life.is_over:
            step.look(timely=self.finder.timely)

    def _count_kills(self, step: Step) -> None:
        kills = step.known.oom_kills or 0
        self.tally.oom_kills += kills - step.kills_counted
        step.kills_counted = kills

    def _touch(self) -> None:
        self.changes += 1
