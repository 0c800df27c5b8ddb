"""Asks Slurm's controller what the cgroups do not say, as seldom as will do."""

import asyncio
import math
import os
import re
import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

from agent.config.settings import ControllerSettings
from agent.errors import SourceError, message_of
from agent.runtime.programs import output_of
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool
from agent.steps import scontrol
from agent.steps.model import Job, Step

RETRY_SECONDS = 300.0  # after a call for a job got no answer

_BURST_SECONDS = 30  # this many seconds' worth of calls may come at once
_HAS_ENDED = re.compile(r"Job step \S+ not found|Invalid job id")


class Controller:
    """One call at a time, jobs before steps, each for something that is still running."""

    def __init__(
        self, settings: ControllerSettings, sources: Sources, host: Callable[[], str | None]
    ) -> None:
        self.settings = settings
        self._sources = sources
        self._host = host
        self._pool = ThreadPool()
        self._waiting: dict[Job | Step, Step] = {}  # each question, and a step that wants it asked
        self._asking: Job | Step | None = None
        self._not_before: WeakKeyDictionary[Job | Step, float] = WeakKeyDictionary()
        self._worker: asyncio.Task[None] | None = None
        self._spent_until = 0.0

    def configure(self, settings: ControllerSettings) -> None:
        """New settings may mend what failed, so that is asked again."""
        if settings != self.settings:
            self.settings = settings
            for subject in list(self._not_before):
                if subject.problem or self._not_before[subject] < math.inf:
                    subject.problem = None
                    del self._not_before[subject]
            self._waiting.clear()
            self._sources.report("controller", None)

    def expects(self, step: Step) -> bool:
        """Queue whatever is still to be asked about `step`. Whether an answer is on its way."""
        job = step.job
        if not self.settings.enabled or job.scheduler != "slurm" or job.is_sluid:
            return False
        subjects: list[Job | Step] = [job, step] if _lacks_figures(step) else [job]
        now = time.monotonic()
        for subject in subjects:
            if self._not_before.get(subject, now) <= now and subject is not self._asking:
                self._waiting[subject] = step
        if self._waiting and (self._worker is None or self._worker.done()):
            self._worker = asyncio.create_task(self._work())
        return any(each is self._asking or each in self._waiting for each in subjects)

    def forget(self, step: Step) -> None:
        """Drop the questions of a step that has ended. Its job's other steps will ask again."""
        for subject in (step.job, step):
            if self._waiting.get(subject) is step:
                del self._waiting[subject]

    async def _work(self) -> None:
        while self._waiting and self.settings.enabled:
            await asyncio.sleep(self._delay())
            if not self._waiting:
                break
            self._asking = subject = min(self._waiting, key=lambda each: isinstance(each, Step))
            del self._waiting[subject]
            self._not_before[subject] = math.inf
            try:
                await self._ask(subject)
            finally:
                self._asking = None

    async def _ask(self, subject: Job | Step) -> None:
        try:
            if isinstance(subject, Job):
                await self._ask_job(subject)
            else:
                subject.controller = scontrol.parse_step(await self._show("step", subject.name))
        except ValueError as error:
            subject.problem = message_of(f"{self.settings.scontrol}: {error}")
        except SourceError as error:
            if not _HAS_ENDED.search(str(error)):
                self._sources.report("controller", str(error))
                if isinstance(subject, Job):
                    self._not_before[subject] = time.monotonic() + RETRY_SECONDS
                return
        self._sources.report("controller", None)

    async def _ask_job(self, job: Job) -> None:
        text = await self._show("job", job.id)
        if array_id := scontrol.task_in_listing(text, job.id):
            await asyncio.sleep(self._delay())
            text = await self._show("job", array_id)
        node = self.settings.node_name or job.node_name or (self._host() or "").partition(".")[0]
        try:
            job.controller = scontrol.parse_job(text, job.id, node)
        except scontrol.NotHereError:
            reason = f"Slurm has this node's jobs on no node named {node}; set controller.node_name"
            raise SourceError(reason) from None

    async def _show(self, kind: str, name: str) -> str:
        self._spent_until = max(self._spent_until, time.monotonic()) + self._spacing()
        details = ["--details"] if kind == "job" else []
        output = await output_of(
            [self.settings.scontrol, *details, "show", kind, name],
            env=os.environ,
            timeout=self.settings.timeout,
            pool=self._pool,
        )
        return output.decode(errors="replace")

    def _spacing(self) -> float:
        return 60 / self.settings.calls_per_minute

    def _delay(self) -> float:
        credit = max(0.0, _BURST_SECONDS - self._spacing())
        return max(0.0, self._spent_until - credit - time.monotonic())


def _lacks_figures(step: Step) -> bool:
    """Batch, extern and interactive steps have no figures but their job's."""
    given = step.allocation()
    stronger = ("declared", "step", "job")
    return (step.id or "").isdigit() and not (
        given.cpus_source in stronger and given.mem_source in stronger
    )
