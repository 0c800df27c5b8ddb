"""Puts questions to a scheduler's controller, as seldom as will do."""

import asyncio
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from agent.config.settings import ControllerSettings
from agent.errors import message_of
from agent.jobs.lifecycle import Line
from agent.jobs.model import Answer, Job, Step
from agent.runtime.programs import output_of
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool
from agent.schedulers.grant import Grant
from agent.schedulers.scheduler import Question

RETRY_SECONDS = 300.0  # after a call for a job has failed

_BURST_SECONDS = 30  # this many seconds' worth of calls may come at once


class _Outcome(NamedTuple):
    answer: Answer[Grant]
    ask_again_at: float = math.inf


_NEVER_ASKED = _Outcome(Answer(), -math.inf)


class Controller:
    """One call at a time, jobs before steps, and none for a job or a step that has ended."""

    def __init__(
        self, settings: ControllerSettings, sources: Sources, host: Callable[[], str | None]
    ) -> None:
        self._settings = settings
        self._sources = sources
        self._host = host
        self._pool = ThreadPool()
        self._outcomes: WeakKeyDictionary[Job | Step, _Outcome] = WeakKeyDictionary()
        self._waiting: dict[Job | Step, None] = {}
        self._asking: Job | Step | None = None
        self._worker: asyncio.Task[None] | None = None
        self._spent_until = 0.0  # when the calls so far would end, if spaced evenly

    def configure(self, settings: ControllerSettings) -> None:
        """New settings may mend what failed, so those questions are asked again."""
        if settings != self._settings:
            self._settings = settings
            for unit in [unit for unit, each in self._outcomes.items() if not each.answer.value]:
                del self._outcomes[unit]
            self._waiting.clear()
            self._sources.report("controller", None)

    def grant(self, unit: Job | Step) -> Answer[Grant]:
        outcome = self._outcomes.get(unit, _NEVER_ASKED)
        if unit is self._asking:
            return Answer(is_awaited=True)
        if not self._settings.enabled or time.monotonic() < outcome.ask_again_at:
            return outcome.answer
        self._waiting[unit] = None
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return Answer(is_awaited=True)

    async def _work(self) -> None:
        while self._waiting:
            await asyncio.sleep(self._delay())
            self._waiting = {u: None for u in self._waiting if u.life.written is not Line.END}
            if unit := min(self._waiting, key=lambda each: isinstance(each, Step), default=None):
                del self._waiting[unit]
                self._asking = unit
                self._outcomes[unit] = await self._ask(unit)
                self._asking = None

    async def _ask(self, unit: Job | Step) -> _Outcome:
        job, step = (unit.job, unit.id) if isinstance(unit, Step) else (unit, None)
        node = self._settings.node_name or job.node_name or (self._host() or "").partition(".")[0]
        ask = job.scheduler.ask_controller
        assert ask
        with self._sources.collect("controller"):
            try:
                return _Outcome(
                    Answer(await ask(Question(job.id, step, node), self._settings, self._run))
                )
            except ValueError as error:
                return _Outcome(Answer(error=message_of(error)))
        return _Outcome(Answer(), time.monotonic() + RETRY_SECONDS if unit is job else math.inf)

    async def _run(self, argv: Sequence[str]) -> str:
        await asyncio.sleep(self._delay())  # one question can take several calls
        self._spent_until = max(self._spent_until, time.monotonic()) + self._spacing()
        timeout = self._settings.timeout
        output = await output_of(argv, env=os.environ, timeout=timeout, pool=self._pool)
        return output.decode(errors="replace")

    def _spacing(self) -> float:
        return 60 / self._settings.calls_per_minute

    def _delay(self) -> float:
        credit = max(0.0, _BURST_SECONDS - self._spacing())
        return max(0.0, self._spent_until - credit - time.monotonic())
