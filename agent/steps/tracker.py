"""Follows each step from its start line to its closing one."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from agent.config import Config
from agent.node.root import Root
from agent.node.sources import Sources
from agent.records import Emit, StepEnded, StepSample
from agent.steps import figures
from agent.steps.controller import Controller
from agent.steps.finder import Finder
from agent.steps.grants import Allocation, choose
from agent.steps.model import Job, Step
from agent.steps.naming import Naming

PATIENCE_SECONDS = 1.0  # how long a start or an end is held for ids and names on their way

_ASK_TASKS_EVERY = 0.004  # `srun true` is its user's for about this long


@dataclass
class Tally:
    """Counts since the agent started."""

    started: int = 0
    ended: int = 0
    oom_kills: int = 0


class Tracker:
    """The steps of a node. With `watch`, each gets exactly one start and one end through `emit`."""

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
        self.finder = Finder(
            root, config.steps, sources, watch=watch, on_found=self._found, on_declared=self._touch
        )
        self._sources = sources
        self._emit: Emit = emit if watch else lambda record: None
        self._naming = Naming(root)
        self._controller = Controller(config.controller, sources, host)
        self._followers: dict[Step, asyncio.Task[None]] = {}
        self._held: dict[Step, asyncio.Future[None]] = {}  # done once the step is announced
        self._source_names: dict[Step, str] = {}
        self._patience = PATIENCE_SECONDS
        if not watch and config.controller.enabled:
            self._patience += config.controller.timeout  # there is no later sample to tell it in

    def configure(self, config: Config) -> None:
        self.finder.configure(config.steps)
        self._controller.configure(config.controller)
        self.ended = deque(self.ended, maxlen=config.steps.keep_ended)

    async def sample(self) -> list[StepSample]:
        """Find every step, and read each afresh."""
        known = set(self._held)
        self.finder.scan()
        for step in self._held:
            self._look(step)
            step.life.hurry()
        # Let the steps that this scan found be announced, so that its tick has them.
        found = [step for step in self._held.keys() - known if step.life.begun.done()]
        if found:
            await asyncio.wait([self._held[step] for step in found])

        steps = [step for step in self.steps() if not step.life.over.done()]
        for job in {step.job for step in steps}:
            job.look(keep=True)
        is_told = self.finder.timely and not self.finder.was_thorough  # of tasks, by inotify
        records = [self._sample(step, is_told=is_told) for step in steps]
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
        for step, follower in list(self._followers.items()):
            follower.cancel()
            if step.life.begun.done() and step not in self._running:
                self._start(step)
            if step.life.is_leaving and step in self._running:
                self._end(step)

    def _sample(self, step: Step, *, is_told: bool) -> StepSample:
        if is_told:
            step.sample()
        else:
            self._look(step)
        last = self._running[step]
        if last.record.job != step.job.id:
            self._in_order = None
        if (
            step.job.is_sluid
            or not step.job.uid
            or self._in_order is None
            or self._controller.settings.enabled
        ):
            self._enquire(step)
        sample = self._running[step] = figures.sample(
            step, self.node, self._naming.user(step), last
        )
        step.cpu_sampled = step.cpu_read
        self._count_kills(step)
        if (trouble := step.trouble()) or self._sources.private:
            self._sources.report(self._source_names[step], trouble, private=True)
        return sample.record

    def _found(self, step: Step) -> None:
        self._held[step] = asyncio.get_running_loop().create_future()
        self._followers[step] = asyncio.create_task(self._follow(step))

    async def _follow(self, step: Step) -> None:
        try:
            self._naming.seek_job_id(step)
            await asyncio.shield(step.life.begun)
            await self._learn(step)
            if not step.life.over.done():
                step.job.look()
                self._look(step)
            self._start(step)
            await asyncio.shield(step.life.over)
            await self._learn(step)
            self._end(step)
        except Exception:  # a fault of our own must cost only this step, and be heard of
            logging.getLogger(__name__).exception("lost track of step %s", step.name)
            self._forget(step)

    async def _learn(self, step: Step) -> None:
        """Wait, but not for long, until all that can be told of who runs `step` is known."""
        began = time.monotonic()
        while (waited := time.monotonic() - began) < self._patience:
            if self._naming.seek_owner(step):
                await asyncio.sleep(_ASK_TASKS_EVERY)
            elif self._enquire(step):
                await asyncio.sleep(max(0.001, min(waited / 4, 0.1)))
            else:
                return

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
        if step.cgroup and not step.life.over.done():
            step.look(timely=self.finder.timely)

    def _start(self, step: Step) -> None:
        self.finder.apply_declarations(step)
        twin = self.finder.take_declared_twin(step)
        is_announced = twin in self._running
        if twin:
            step.key = twin.key
            self._followers[twin].cancel()
            self._forget(twin)
        user = self._naming.user(step)
        self._running[step] = figures.sample(step, self.node, user)
        self._in_order = None
        self._steps_of[step.job] += 1
        self._source_names[step] = f"step {step.name}"
        self._held.pop(step).set_result(None)
        self._touch()
        if step.life.already_running:
            step.kills_counted = step.known.oom_kills or 0
        if not is_announced:
            self.tally.started += 1
            self._emit(figures.started(step, self.node, user))

    def _end(self, step: Step) -> None:
        record = figures.ended(step, self.node, self._naming.user(step))
        self.ended.append(record)
        self.tally.ended += 1
        self._count_kills(step)
        self._forget(step)
        self._emit(record)

    def _count_kills(self, step: Step) -> None:
        kills = step.known.oom_kills or 0
        self.tally.oom_kills += kills - step.kills_counted
        step.kills_counted = kills

    def _forget(self, step: Step) -> None:
        self._followers.pop(step, None)
        self._controller.forget(step)
        if held := self._held.pop(step, None):
            held.set_result(None)
        if self._running.pop(step, None):
            self._sources.forget(self._source_names.pop(step))
            self._in_order = None
            self._steps_of[step.job] -= 1
            if step.cgroup:
                step.cgroup.close()
            if not self._steps_of[step.job]:
                del self._steps_of[step.job]
                if step.job.cgroup:
                    step.job.cgroup.close()
        self._touch()

    def _touch(self) -> None:
        self.changes += 1
