"""The daemon's timetable: APScheduler, kept on course when the clock is set."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from apscheduler.executors.base import BaseExecutor
from apscheduler.job import Job
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger

from agent.formats.cron import Cron

_SMALLEST_JUMP = 0.1

Work = Callable[[], Awaitable[None]]


class Aligned(NamedTuple):
    """Each multiple of `seconds` on the clock, which is the same moment on every node."""

    seconds: float

    def next_after(self, moment: float) -> float:
        moment += 1e-3  # a due time may have been rounded down
        return (moment // self.seconds + 1) * self.seconds


class Schedule:
    """A late run still happens, and one that comes due while the last is at work is left out."""

    def __init__(self) -> None:
        # Naming the zone keeps APScheduler from reading TZ, most forms of which it cannot.
        self._scheduler = _SteadyScheduler(timezone=timezone.utc, executors={"default": _AtOnce()})
        self._runs: dict[str, asyncio.Future[None]] = {}
        self._again: set[str] = set()
        self._scheduler.start()

    def set(self, name: str, work: Work, when: float | Cron | Aligned) -> None:
        """Run `work` every so many seconds from now, or at certain times of the clock."""
        self._scheduler.follow_clock()  # or an earlier jump would move this job too
        trigger = (
            _ClockTrigger(when)
            if isinstance(when, Cron | Aligned)
            else IntervalTrigger(seconds=when, timezone=timezone.utc)
        )
        self._scheduler.add_job(self.run, trigger, [name, work], id=name, replace_existing=True)

    def run(self, name: str, work: Work, *, afresh: bool = False) -> asyncio.Future[None]:
        """Start `work` now, unless its last run is still going: then, if `afresh`, after that."""
        if name not in self._runs or self._runs[name].done():
            self._runs[name] = asyncio.ensure_future(self._work(name, work))
        elif afresh:
            self._again.add(name)
        return self._runs[name]

    def stop(self) -> None:
        self._scheduler.remove_all_jobs()  # the scheduler itself stops only at the loop's next turn
        self._scheduler.shutdown(wait=False)
        for run in self._runs.values():
            run.cancel()

    async def _work(self, name: str, work: Work) -> None:
        await work()
        while name in self._again:
            self._again.remove(name)
            await work()


class _SteadyScheduler(AsyncIOScheduler):
    """APScheduler sleeps by the monotonic clock, but its due times are the wall clock's.

    Set back an hour, it would sleep for an hour; set forward, it would list every missed run. So
    at each waking the due times move as far as the wall clock has jumped.
    """

    _clock_offset: float | None = None

    def wakeup(self) -> None:
        self._start_timer(0)

    def follow_clock(self) -> None:
        offset = time.time() - time.monotonic()
        jump = 0.0 if self._clock_offset is None else offset - self._clock_offset
        self._clock_offset = offset
        for job in self.get_jobs() if abs(jump) > _SMALLEST_JUMP else ():
            due = job.next_run_time + timedelta(seconds=jump)
            if isinstance(job.trigger, _ClockTrigger):
                due = job.trigger.get_next_fire_time(None, datetime.now(timezone.utc))
            job.modify(next_run_time=due)

    def _start_timer(self, wait_seconds: float | None) -> None:
        """Its own takes a detour that is meant for other threads, through the loop's pipe."""
        self._stop_timer()
        if wait_seconds is not None:
            self._timeout = asyncio.get_running_loop().call_later(wait_seconds, self._ring)

    def _ring(self) -> None:
        self.follow_clock()
        self._start_timer(self._process_jobs())


class _AtOnce(BaseExecutor):
    """Calls a job on the loop, once however late it is."""

    def submit_job(self, job: Job, run_times: list[datetime]) -> None:
        self._do_submit_job(job, run_times)

    def _do_submit_job(self, job: Job, run_times: list[datetime]) -> None:
        job.func(*job.args)


class _ClockTrigger(BaseTrigger):
    def __init__(self, times: Cron | Aligned) -> None:
        self._times = times

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        after = max(now, previous_fire_time or now)
        return datetime.fromtimestamp(self._times.next_after(after.timestamp()), timezone.utc)
