"""Puts questions to a scheduler's controller, as seldom as will do."""

import asyncio
import math
import os
import random
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from agent.config.settings import ControllerSettings
from agent.errors import SourceError, message_of
from agent.jobs import allocation
from agent.jobs.lifecycle import Line
from agent.jobs.model import Answer, Job, Step, job_of
from agent.jobs.tracker import PATIENCE_SECONDS
from agent.monitor import call_budget
from agent.node.root import Root
from agent.runtime.programs import output_of
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool
from agent.schedulers.grant import Grant, Outcome
from agent.schedulers.questions import Question, Reply, UnknownJobError

T = TypeVar("T")

RETRY_SECONDS = 300.0  # after a call for a job has failed

# All the nodes of a job have the same questions at the same moment. So each node waits for a random
# part of a window: a short one at first, and then one that grows with the number of nodes.
FIRST_WINDOW_SECONDS = 0.5
WINDOW_SECONDS_PER_NODE = 0.05
LONGEST_WINDOW_SECONDS = 300.0

# Before each call about how a job ended. The first is enough unless an Epilog is slow.
OUTCOME_PAUSES = (1.0, 4.0, 10.0, 30.0)

_BURST_SECONDS = 30  # this many seconds' worth of calls may come at once


@dataclass
class _Inquiry:
    due: float | None  # the time of the next call; None once there is no more to ask
    reply: Reply | None = None
    error: str | None = None
    has_failed: bool = False
    delay: float = 0.0  # of a job: this node's wait before each later call about it or its steps
    pauses: list[float] | None = None  # of a job that has ended: those of the calls still allowed
    calls_left: int | None = None  # under `enabled: auto`
    paused: float = 0.0  # likewise: for how long the next call waits after the job's end

    def pause_for_outcome(self) -> float | None:
        """None if there is no reason to ask how the job ended, or to ask again."""
        reply, pauses = self.reply, self.pauses
        if not (pauses and reply and reply.asks_outcome) or reply.outcome or self.has_failed:
            return None
        # A job that is still running may be so only on other nodes, or in its next step.
        is_early = len(pauses) > len(OUTCOME_PAUSES) - 2
        return pauses.pop(0) if reply.is_ending or is_early else None


class Controller:
    """One call at a time, jobs before steps, and none for a job or a step whose end is written.

    Without `spread` it waits for no window, as suits a command that a person runs on one node.
    """

    def __init__(
        self,
        settings: ControllerSettings,
        root: Root,
        sources: Sources,
        host: Callable[[], str | None],
        gpus: Callable[[], int | None],
        *,
        spread: bool,
    ) -> None:
        self._settings = settings
        self._root = Root(root.path)  # a snapshot's root would save each config file whole
        self._sources = sources
        self._host = host
        self._gpus = gpus
        self._spread = spread
        self._pool, self._file_pool = ThreadPool(), ThreadPool()
        self._end_pause = call_budget.EndPause()
        self._inquiries: WeakKeyDictionary[Job | Step, _Inquiry] = WeakKeyDictionary()
        self._has_news = asyncio.Event()
        self._worker: asyncio.Task[None] | None = None
        self._spent_until = 0.0  # when the calls so far would end, if spaced evenly

    def configure(self, settings: ControllerSettings) -> None:
        """New settings may mend what failed, so those questions are asked again."""
        if settings != self._settings:
            self._settings = settings
            if self._worker:
                self._worker.cancel()
                self._worker = None
            for unit, inquiry in list(self._inquiries.items()):
                is_unfinished = inquiry.due is not None or inquiry.error or not inquiry.reply
                if is_unfinished or (inquiry.calls_left is None) != (settings.enabled is True):
                    del self._inquiries[unit]
            self._sources.report("controller", None)

    def grant(self, unit: Job | Step) -> Answer[Grant]:
        if not (inquiry := self._inquiries.get(unit) or self._open(unit)):
            return Answer()
        if inquiry.calls_left is not None:  # no line waits for this
            return Answer(inquiry.reply.grant if inquiry.reply else None)
        due = self._due(unit)
        return Answer(
            inquiry.reply.grant if inquiry.reply else None,
            is_awaited=due < time.monotonic() + PATIENCE_SECONDS,
            is_pending=due < math.inf and not inquiry.has_failed,
            error=inquiry.error,
        )

    def outcome(self, job: Job) -> Answer[Outcome]:
        """Only one of a job's nodes asks for this, and a call that fails is not repeated."""
        inquiry = self._settings.enabled and (self._inquiries.get(job) or self._open(job))
        if not inquiry:
            return Answer()
        if inquiry.pauses is None:
            inquiry.pauses = list(OUTCOME_PAUSES)
            if inquiry.calls_left is not None:
                inquiry.due = _after(self._pause_for_last_calls(inquiry))
            elif inquiry.due is None or inquiry.has_failed:
                inquiry.due = _after(inquiry.pause_for_outcome())
            self._wake()
        outcome = inquiry.reply.outcome if inquiry.reply else None
        return Answer(outcome, is_awaited=inquiry.due is not None)

    def _open(self, unit: Job | Step) -> _Inquiry | None:
        """None if nothing is to be asked about `unit`, or not yet."""
        now, enabled = time.monotonic(), self._settings.enabled
        if enabled is True:
            wait = self._part_of(FIRST_WINDOW_SECONDS) if isinstance(unit, Job) else 0.0
            inquiry = _Inquiry(now + wait)
        elif enabled and self._spread and isinstance(unit, Job):
            if not (calls := call_budget.calls_for(unit, now)):
                return None
            inquiry = _Inquiry(now if calls > 1 else None, calls_left=calls)  # one is for its end
        else:
            return None
        self._inquiries[unit] = inquiry
        self._wake()
        return inquiry

    def _pause_for_last_calls(self, inquiry: _Inquiry) -> float | None:
        """Under `enabled: auto`, once the job has ended. None if there is no more to ask."""
        reply = inquiry.reply
        if not inquiry.calls_left or (reply and reply.outcome):
            return None
        inquiry.paused = self._end_pause.seconds(has_epilog=bool(reply and reply.has_epilog))
        return inquiry.paused

    def _wake(self) -> None:
        self._has_news.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())

    def _due(self, unit: Job | Step) -> float:
        """A step's call comes after the last of its job's."""
        due, of_job = self._inquiries[unit].due, self._inquiries.get(job_of(unit))
        if due is None or of_job is None or _is_over(unit):
            return math.inf
        return due if isinstance(unit, Job) else max(due + of_job.delay, of_job.due or due)

    async def _work(self) -> None:
        while (due := min(map(self._due, list(self._inquiries)), default=math.inf)) < math.inf:
            now = time.monotonic()
            credit = max(0.0, _BURST_SECONDS - self._spacing())
            if (wait := max(due, self._spent_until - credit) - now) > 0:
                self._has_news.clear()
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._has_news.wait(), wait)
            else:
                ready = [unit for unit in self._inquiries if self._due(unit) <= now]
                unit = min(ready, key=lambda unit: isinstance(unit, Step))
                is_brief = self._inquiries[unit].calls_left is not None
                await (self._ask_briefly(job_of(unit)) if is_brief else self._ask(unit))

    async def _ask_briefly(self, job: Job) -> None:
        """Spend one of the calls of `enabled: auto`. A node without the program has none."""
        inquiry, has_program = self._inquiries[job], False
        with self._sources.isolate("controller"):
            if has_program := bool(
                await self._on_disk(partial(shutil.which, self._settings.scontrol))
            ):
                await self._take_brief_reply(job, inquiry)
        inquiry.calls_left = (inquiry.calls_left or 1) - 1 if has_program else 0
        has_ended = inquiry.pauses is not None
        inquiry.due = _after(self._pause_for_last_calls(inquiry) if has_ended else None)

    async def _take_brief_reply(self, job: Job, inquiry: _Inquiry) -> None:
        ask, paused = job.scheduler.ask_controller, inquiry.paused
        assert ask
        try:
            inquiry.reply = await ask(
                self._question(job, await self._files(job)), self._settings, self._run
            )
        except ValueError:
            return  # its name poses as a line of the answer, which costs only its own details
        except UnknownJobError:
            if job.has_directory:
                raise
            return
        self._sources.report("controller", None)
        if paused:
            self._end_pause.learn(paused, was_too_early=inquiry.reply.is_ending)

    async def _ask(self, unit: Job | Step) -> None:
        job, inquiry = job_of(unit), self._inquiries[unit]
        ask, again_in = job.scheduler.ask_controller, RETRY_SECONDS if unit is job else None
        assert ask
        has_failed = True
        with self._sources.isolate("controller"):
            try:
                question = self._question(unit, await self._files(job) if unit is job else {})
                inquiry.reply = reply = await ask(question, self._settings, self._run)
            except ValueError as error:
                inquiry.error, again_in = message_of(error), None
            except UnknownJobError:
                if job.has_directory:
                    raise
            else:
                has_failed = False
                window = min(LONGEST_WINDOW_SECONDS, (reply.nodes - 1) * WINDOW_SECONDS_PER_NODE)
                inquiry.delay = self._part_of(window)
                again_in = inquiry.delay if reply.ask_again_as else None
                if not reply.ask_again_as:
                    self._sources.report("controller", None)
        inquiry.has_failed = has_failed
        if inquiry.pauses is not None and (has_failed or again_in is None):
            again_in = inquiry.pause_for_outcome()
        inquiry.due = _after(again_in)

    async def _files(self, job: Job) -> Mapping[str, str]:
        """The scheduler's config only adds to an answer, so a call is made without it too."""
        with suppress(SourceError):
            return await self._on_disk(lambda: job.scheduler.checks.read_files(self._root))
        return {}

    async def _on_disk(self, function: Callable[[], T]) -> T:
        return await self._file_pool.within(self._settings.timeout, self._root.path, function)

    def _question(self, unit: Job | Step, files: Mapping[str, str]) -> Question:
        job = job_of(unit)
        inquiry = self._inquiries[job]
        is_brief = inquiry.calls_left is not None
        return Question(
            job=job.id,
            step=unit.id if isinstance(unit, Step) else None,
            node=self._settings.node_name or job.node_name or (self._host() or "").split(".")[0],
            earlier=inquiry.reply,
            needs_size=not allocation.is_constrained(job.limits),
            needs_gpus=job.declared is None or job.declared.gpu_ids is None,
            node_gpus=self._gpus(),
            is_late=job.was_absent or (is_brief and inquiry.pauses is not None),
            is_brief=is_brief,
            alias=job.told("array_id") or job.told("het_id"),
            files=files,
            is_alone=not self._spread,
        )

    async def _run(self, argv: Sequence[str]) -> str:
        self._spent_until = max(self._spent_until, time.monotonic()) + self._spacing()
        timeout = self._settings.timeout
        output = await output_of(argv, env=os.environ, timeout=timeout, pool=self._pool)
        return output.decode(errors="replace")

    def _part_of(self, window: float) -> float:
        return random.uniform(0, window) if self._spread else 0.0

    def _spacing(self) -> float:
        return 60 / self._settings.calls_per_minute


def _after(pause: float | None) -> float | None:
    return None if pause is None else time.monotonic() + pause


def _is_over(unit: Job | Step) -> bool:
    """A job's end can be written while those of its steps still wait for its figures."""
    steps = unit.steps if isinstance(unit, Job) else ()
    return all(each.life.written is Line.END for each in (unit, *steps))
