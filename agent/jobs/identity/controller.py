"""Puts questions to a scheduler's controller, as seldom as will do."""

import asyncio
import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from agent.config.settings import ControllerSettings
from agent.errors import message_of
from agent.jobs.identity.answers import MAX_WAIT_SECONDS, Answer, More
from agent.jobs.identity.brief_calls import BriefCalls
from agent.jobs.identity.caller import Caller
from agent.jobs.job import Job, Step, job_of
from agent.jobs.lifecycle.state import Line
from agent.runtime.sources import Sources
from agent.schedulers.questions import Reply, UnknownJobError
from agent.schedulers.reported import Outcome, ReportedAllocation

RETRY_SECONDS = 300.0  # after a call for a job has failed

# All the nodes of a job have the same questions at the same moment. So each node waits for a random
# part of a window: a short one at first, and then one that grows with the number of nodes.
FIRST_WINDOW_SECONDS = 0.5
WINDOW_SECONDS_PER_NODE = 0.05
MAX_WINDOW_SECONDS = 300.0

# Before each call about how a job ended. The first is enough unless an Epilog is slow.
OUTCOME_PAUSES = (1.0, 4.0, 10.0, 30.0)


@dataclass
class _Inquiry:
    due: float | None  # the time of the next call; None once there is no more to ask
    reply: Reply | None = None
    error: str | None = None
    has_failed: bool = False
    delay: float = 0.0  # of a job: this node's wait before each later call about it or its steps
    pauses: list[float] | None = None  # of a job that has ended: those of the calls still allowed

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

    That is for `enabled: true`; `BriefCalls` has the default. Without `spread` it waits for no
    window and makes no brief calls, as suits a command that a person runs on one node.
    """

    def __init__(self, caller: Caller, sources: Sources, *, spread: bool) -> None:
        self._caller = caller
        self._sources = sources
        self._spread = spread
        self._brief = BriefCalls(caller, sources)
        self._inquiries: WeakKeyDictionary[Job | Step, _Inquiry] = WeakKeyDictionary()
        self._has_news = asyncio.Event()
        self._worker: asyncio.Task[None] | None = None

    def configure(self, settings: ControllerSettings) -> None:
        """New settings may mend what failed, so those questions are asked again."""
        if settings != self._caller.settings:
            self._caller.settings = settings
            if self._worker:
                self._worker.cancel()
                self._worker = None
            for tracked, inquiry in list(self._inquiries.items()):
                if inquiry.due is not None or inquiry.error or not inquiry.reply:
                    del self._inquiries[tracked]
            self._sources.report("controller", None)

    def allocation(self, tracked: Job | Step) -> Answer[ReportedAllocation]:
        inquiry = self._inquiries.get(tracked)
        if inquiry is None and self._caller.settings.enabled is not True:
            return (
                self._brief.allocation(tracked)
                if self._spread and isinstance(tracked, Job)
                else Answer()
            )
        inquiry = inquiry or self._open(tracked)
        wait, more = self._due(tracked) - time.monotonic(), More.NO
        if wait < math.inf and not inquiry.has_failed:
            more = More.SOON if wait < MAX_WAIT_SECONDS else More.LATER
        return Answer(inquiry.reply.reported if inquiry.reply else None, more, inquiry.error)

    def outcome(self, job: Job) -> Answer[Outcome]:
        """Only one of a job's nodes asks for this, and a call that fails is not repeated."""
        if self._caller.settings.enabled is not True:
            return self._brief.outcome(job) if self._spread else Answer()
        inquiry = self._inquiries.get(job) or self._open(job)
        if inquiry.pauses is None:
            inquiry.pauses = list(OUTCOME_PAUSES)
            if inquiry.due is None or inquiry.has_failed:
                inquiry.due = _after(inquiry.pause_for_outcome())
                self._wake()
        outcome = inquiry.reply.outcome if inquiry.reply else None
        return Answer(outcome, More.NO if inquiry.due is None else More.SOON)

    def _open(self, tracked: Job | Step) -> _Inquiry:
        wait = self._part_of(FIRST_WINDOW_SECONDS) if isinstance(tracked, Job) else 0.0
        inquiry = self._inquiries[tracked] = _Inquiry(due=time.monotonic() + wait)
        self._wake()
        return inquiry

    def _wake(self) -> None:
        self._has_news.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())

    def _due(self, tracked: Job | Step) -> float:
        """A step's call comes after the last of its job's."""
        due, of_job = self._inquiries[tracked].due, self._inquiries.get(job_of(tracked))
        if due is None or of_job is None or _is_over(tracked):
            return math.inf
        return due if isinstance(tracked, Job) else max(due + of_job.delay, of_job.due or due)

    async def _work(self) -> None:
        while (due := min(map(self._due, list(self._inquiries)), default=math.inf)) < math.inf:
            now = time.monotonic()
            if (wait := max(due, self._caller.free_at) - now) > 0:
                self._has_news.clear()
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._has_news.wait(), wait)
            else:
                ready = [tracked for tracked in self._inquiries if self._due(tracked) <= now]
                await self._ask(min(ready, key=lambda tracked: isinstance(tracked, Step)))

    async def _ask(self, tracked: Job | Step) -> None:
        job, inquiry = job_of(tracked), self._inquiries[tracked]
        again_in, earlier = RETRY_SECONDS if tracked is job else None, self._inquiries[job].reply
        has_failed = True
        with self._sources.isolate("controller"):
            try:
                inquiry.reply = reply = await self._caller.ask(
                    tracked, earlier, is_alone=not self._spread
                )
            except ValueError as error:
                inquiry.error, again_in = message_of(error), None
            except UnknownJobError:
                if job.has_directory:
                    raise
            else:
                has_failed = False
                window = min(MAX_WINDOW_SECONDS, (reply.nodes - 1) * WINDOW_SECONDS_PER_NODE)
                inquiry.delay = self._part_of(window)
                again_in = inquiry.delay if reply.ask_again_as else None
                if not reply.ask_again_as:
                    self._sources.report("controller", None)
        inquiry.has_failed = has_failed
        if inquiry.pauses is not None and (has_failed or again_in is None):
            again_in = inquiry.pause_for_outcome()
        inquiry.due = _after(again_in)

    def _part_of(self, window: float) -> float:
        return random.uniform(0, window) if self._spread else 0.0


def _after(pause: float | None) -> float | None:
    return None if pause is None else time.monotonic() + pause


def _is_over(tracked: Job | Step) -> bool:
    """A job's end can be written while those of its steps still wait for its figures."""
    steps = tracked.steps if isinstance(tracked, Job) else ()
    return all(each.life.written is Line.END for each in (tracked, *steps))
