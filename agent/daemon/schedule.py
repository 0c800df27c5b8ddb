"""The daemon's timetable: APScheduler, kept on course when the clock is set."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger

from agent.formats.cron import Cron

_SMALLEST_JUMP = 0.1
_JOB_DEFAULTS = {
    "misfire_grace_time": None,  # APScheduler would drop a run that is a second late
    "max_instances": sys.maxsize,  # `Schedule.run` prevents overlap, of unscheduled runs too
}

Work = Callable[[], Awaitable[None]]


class Aligned(NamedTuple):
    """Each multiple of `seconds` on the clock, which is the same moment on every node."""

    seconds: float

    def next_after(self, moment: float) -> float:
        moment += 1e-3  # a due time may have been rounded down
        return (moment // self.seconds + 1) * self.seconds


class Schedule:
    """A late run still happens. One that comes due during the previous run is skipped."""

    def __init__(self) -> None:
        # Naming the zone keeps APScheduler from reading TZ, most forms of which it cannot.
        self._scheduler = _SteadyScheduler(timezone=timezone.utc, job_defaults=_JOB_DEFAULTS)
        self._runs: dict[str, asyncio.Future[None]] = {}
        self._again: set[str] = set()
        self._scheduler.start()

    def set(self, name: str, work: Work, when: float | Cron | Aligned) -> None:
        """Run `work` every so many seconds from now, or at certain times of the clock."""
        self._scheduler.follow_clock()  # or an earlier jump would move this job too
        trigger = _ClockTrigger(when) if isinstance(when, Cron | Aligned) else _Interval(when)
        self._scheduler.add_job(self._fire, trigger, [name, work], id=name, replace_existing=True)

    def run(self, name: str, work: Work, *, afresh: bool = False) -> asyncio.Future[None]:
        """Start `work` now, unless it is running. Then, with `afresh`, run it again after that."""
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

    async def _fire(self, name: str, work: Work) -> None:
        """This is a coroutine so that APScheduler runs it on the event loop, not in a thread."""
        if self._scheduler.get_job(name):  # `stop` may have come since it was due
            self.run(name, work)

    async def _work(self, name: str, work: Work) -> None:
        await work()
        while name in self._again:
            self._again.remove(name)
            await work()


class _SteadyScheduler(AsyncIOScheduler):
    """APScheduler sleeps by the monotonic clock, but its due times are the wall clock's.

    With the clock set back an hour, it would sleep for an hour. So at each waking, the due times
    are moved as far as the wall clock has jumped.
    """

    _clock_offset: float | None = None

    def wakeup(self) -> None:
        self.follow_clock()
        super().wakeup()
        # That only queued the work for the loop's next turn, and the clock may be set in between.
        asyncio.get_running_loop().call_soon(self.follow_clock)

    def follow_clock(self) -> None:
        offset = time.time() - time.monotonic()
        jump = 0.0 if self._clock_offset is None else offset - self._clock_offset
        self._clock_offset = offset
        for job in self.get_jobs() if abs(jump) > _SMALLEST_JUMP else ():
            if isinstance(job.trigger, _Interval):
                job.modify(next_run_time=job.trigger.moved(job.next_run_time, jump))
            else:
                job.reschedule(job.trigger)


class _Interval(IntervalTrigger):
    """APScheduler would list every run that a jump of the clock has passed over, however many."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds=seconds, timezone=timezone.utc)
        self._period = timedelta(seconds=seconds)

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        if previous_fire_time:
            previous_fire_time += (now - previous_fire_time) // self._period * self._period
        due: datetime = super().get_next_fire_time(previous_fire_time, now)
        return due

    def moved(self, due: datetime, jump: float) -> datetime:
        """`due` after a jump. A due time that was set since the jump must not move twice."""
        return min(due + timedelta(seconds=jump), datetime.now(timezone.utc) + self._period)


class _ClockTrigger(BaseTrigger):
    def __init__(self, times: Cron | Aligned) -> None:
        self._times = times

    def get_next_fire_time(
        self, previous_fire_time: datetime | None, now: datetime
    ) -> datetime | None:
        due = self._times.next_after(max(now, previous_fire_time or now).timestamp())
        return None if due is None else datetime.fromtimestamp(due, timezone.utc)
