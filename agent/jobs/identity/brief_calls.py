"""The calls that the controller gets under `controller.enabled: auto`.

One node of a job asks, at most twice: once when the job is a minute old, and once after its end.
"""

import asyncio
import time
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from agent.jobs.identity.answers import Answer, More
from agent.jobs.identity.caller import Caller
from agent.jobs.job import Job
from agent.jobs.lifecycle.state import Line
from agent.records import JobRecord
from agent.runtime.sources import Sources
from agent.schedulers.questions import Reply, UnknownJobError
from agent.schedulers.reported import Outcome, ReportedAllocation

CALLS_PER_JOB = 2
MIN_JOB_SECONDS = 60.0

# The controller tells how a job ended only once the Epilog of each of its nodes is over.
END_PAUSE_SECONDS = 5.0
EPILOG_PAUSE_SECONDS = 15.0
MAX_PAUSE_SECONDS = 45.0
LONGER_PAUSE_LASTS_SECONDS = 86400.0


@dataclass
class _Inquiry:
    calls_left: int
    reply: Reply | None = None
    while_running: asyncio.Task[None] | None = None
    after_end: asyncio.Task[None] | None = None


class EndPause:
    """How long after a job's end to ask about it. It is longer after a call that came too early."""

    def __init__(self) -> None:
        self._longer, self._until = 0.0, 0.0

    def seconds(self, now: float, *, has_epilog: bool) -> float:
        usual = EPILOG_PAUSE_SECONDS if has_epilog else END_PAUSE_SECONDS
        return max(usual, self._longer if now < self._until else 0)

    def was_too_short(self, seconds: float, now: float) -> None:
        self._longer = min(MAX_PAUSE_SECONDS, 3 * seconds)
        self._until = now + LONGER_PAUSE_LASTS_SECONDS


class BriefCalls:
    """No line but a job's end waits for an answer."""

    def __init__(self, caller: Caller, sources: Sources) -> None:
        self._caller = caller
        self._sources = sources
        self._inquiries: WeakKeyDictionary[Job, _Inquiry] = WeakKeyDictionary()
        self._turn = asyncio.Lock()
        self._pause = EndPause()

    def allocation(self, job: Job) -> Answer[ReportedAllocation]:
        if not (inquiry := self._inquiry(job)):
            return Answer()
        is_running = job.life.due is not Line.END
        if is_running and inquiry.calls_left > 1 and not inquiry.while_running:
            inquiry.while_running = asyncio.create_task(self._ask(job, inquiry))
        return Answer(inquiry.reply.reported if inquiry.reply else None)

    def outcome(self, job: Job) -> Answer[Outcome]:
        if not (inquiry := self._inquiry(job)):
            return Answer()
        inquiry.after_end = inquiry.after_end or asyncio.create_task(
            self._ask_outcome(job, inquiry)
        )
        outcome = inquiry.reply.outcome if inquiry.reply else None
        return Answer(outcome, More.NO if inquiry.after_end.done() else More.SOON)

    def _inquiry(self, job: Job) -> _Inquiry | None:
        if job not in self._inquiries and self._is_on and (calls := _calls_for(job)):
            self._inquiries[job] = _Inquiry(calls)
        return self._inquiries.get(job)

    @property
    def _is_on(self) -> bool:
        return self._caller.settings.enabled == "auto"

    async def _ask_outcome(self, job: Job, inquiry: _Inquiry) -> None:
        if inquiry.while_running:
            await inquiry.while_running
        with self._sources.isolate("controller"):
            if not (inquiry.calls_left and await self._caller.has_program()):
                return
            has_epilog = job.scheduler.has_epilog(await self._caller.files(job))
            while inquiry.calls_left and not (inquiry.reply and inquiry.reply.outcome):
                pause = self._pause.seconds(time.monotonic(), has_epilog=has_epilog)
                await asyncio.sleep(0 if job.origin.was_absent else pause)
                await self._ask(job, inquiry)
                if inquiry.reply and inquiry.reply.is_ending and not job.origin.was_absent:
                    self._pause.was_too_short(pause, time.monotonic())

    async def _ask(self, job: Job, inquiry: _Inquiry) -> None:
        """Spend one call. A node without the program has no failure to report."""
        inquiry.calls_left -= 1
        async with self._turn:
            await asyncio.sleep(max(0.0, self._caller.free_at - time.monotonic()))
            with self._sources.isolate("controller"):
                is_wanted = self._is_on and job.life.written is not Line.END
                if is_wanted and await self._caller.has_program():
                    await self._take_reply(job, inquiry)

    async def _take_reply(self, job: Job, inquiry: _Inquiry) -> None:
        try:
            inquiry.reply = await self._caller.ask(job, inquiry.reply, is_brief=True)
        except ValueError:
            return  # its name poses as a line of the answer, which costs only its own details
        except UnknownJobError:
            if job.has_directory:
                raise
            return
        self._sources.report("controller", None)


def _calls_for(job: Job) -> int:
    """How many calls this node may make about `job`, if it has made none since the agent began."""
    last = job.origin.remembered
    if job.origin.was_absent:
        has_asked = isinstance(last, JobRecord) and (last.cpus_per_task or last.array_id)
        return 1 if has_asked else 0
    start = job.life.found_at  # Slurm counts the launch too
    start = start if job.first_task_at is None else min(start, job.first_task_at)
    age = (job.life.last_task_at or time.monotonic()) - start
    if not job.is_on_first_node or age < MIN_JOB_SECONDS:
        return 0
    age_at_restart = (last.read_time or 0) - (last.start_time or 0) if last else 0
    return CALLS_PER_JOB - (age_at_restart >= MIN_JOB_SECONDS)
