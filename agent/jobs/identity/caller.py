"""Makes one call to a scheduler's controller, and keeps the node's calls to their rate."""

import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from agent.config.settings import ControllerSettings
from agent.errors import SourceError
from agent.jobs.identity import allocation
from agent.jobs.job import Job, Step, job_of
from agent.node.root import Root
from agent.runtime.programs import output_of
from agent.runtime.threads import ThreadPool
from agent.schedulers.questions import Question, Reply

T = TypeVar("T")

_BURST_SECONDS = 30  # this many seconds' worth of calls may come at once


class Caller:
    def __init__(
        self,
        settings: ControllerSettings,
        root: Root,
        host: Callable[[], str | None],
        gpus: Callable[[], int | None],
    ) -> None:
        self.settings = settings
        self._root = root.unrecorded()
        self._host = host
        self._gpus = gpus
        self._pool, self._file_pool = ThreadPool(), ThreadPool()
        self._spent_until = 0.0  # when the calls so far would end, if spaced evenly

    @property
    def free_at(self) -> float:
        """When the rate allows the next call."""
        return self._spent_until - max(0.0, _BURST_SECONDS - self._spacing)

    @property
    def _spacing(self) -> float:
        return 60 / self.settings.calls_per_minute

    async def has_program(self) -> bool:
        return bool(await self._on_disk(partial(shutil.which, self.settings.scontrol)))

    async def files(self, job: Job) -> Mapping[str, str]:
        """The scheduler's config only adds to an answer, so a call is made without it too."""
        with suppress(SourceError):
            return await self._on_disk(partial(job.scheduler.checks.read_files, self._root))
        return {}

    async def ask(
        self,
        tracked: Job | Step,
        earlier: Reply | None,
        *,
        is_brief: bool = False,
        is_alone: bool = False,
    ) -> Reply:
        """It raises what `AskController` does."""
        job = job_of(tracked)
        declared, host = job.reported.declared, self._host() or ""
        assert job.scheduler.ask_controller
        question = Question(
            job=job.id,
            step=tracked.id if isinstance(tracked, Step) else None,
            node=self.settings.node_name or job.identity.node_name or host.split(".")[0],
            earlier=earlier,
            needs_size=not allocation.is_constrained(job.reported.limits),
            needs_gpus=declared is None or declared.gpu_ids is None,
            node_gpus=self._gpus(),
            is_late=job.origin.was_absent,
            array_or_het_id=job.first_reported("array_id") or job.first_reported("het_id"),
            files=await self.files(job) if tracked is job else {},
            is_brief=is_brief,
            is_alone=is_alone,
        )
        return await job.scheduler.ask_controller(question, self.settings, self._run)

    async def _run(self, argv: Sequence[str]) -> str:
        self._spent_until = max(self._spent_until, time.monotonic()) + self._spacing
        timeout = self.settings.timeout
        output = await output_of(argv, env=os.environ, timeout=timeout, pool=self._pool)
        return output.decode(errors="replace")

    async def _on_disk(self, function: Callable[[], T]) -> T:
        return await self._file_pool.within(self.settings.timeout, self._root.path, function)
