"""The schedule's traps. The wall clock is moved only as this process sees it."""

import asyncio
import datetime
import time

import pytest
from apscheduler.schedulers import base

from agent.daemon import schedule
from agent.daemon.schedule import Aligned, Schedule
from agent.formats.cron import parse_cron

DAY = 86400


@pytest.fixture
def move_clock(monkeypatch):
    real_time, offset = time.time, [0.0]

    class Moved(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.datetime.fromtimestamp(time.time(), tz)

    monkeypatch.setattr(time, "time", lambda: real_time() + offset[0])
    for module in (base, schedule):
        monkeypatch.setattr(module, "datetime", Moved)
    return lambda seconds: offset.__setitem__(0, offset[0] + seconds)


def runs_of(when, count, at_each=lambda run: None):
    """The wall times of the first runs."""

    async def scenario():
        times, timetable = asyncio.Queue(), Schedule()

        async def work():
            times.put_nowait(time.time())

        timetable.set("work", work, when)
        runs = []
        while len(runs) < count:
            runs.append(await times.get())
            at_each(len(runs))
        timetable.stop()
        return runs

    return asyncio.run(asyncio.wait_for(scenario(), 30))


@pytest.mark.parametrize("jump", [-3600, 3000 * DAY])
def test_runs_go_on_when_the_clock_is_set(move_clock, jump):
    runs = runs_of(0.02, 6, lambda run: run == 2 and move_clock(jump))
    assert runs[-1] - runs[0] == pytest.approx(jump, abs=30)


def test_a_late_run_is_not_dropped(move_clock, caplog):
    async def scenario():
        timetable, runs = Schedule(), asyncio.Queue()
        move_clock(DAY - 1 - time.time() % DAY)
        timetable.set("work", lambda: runs.put("late"), Aligned(DAY))  # the next is a day away
        time.sleep(2.4)  # holds up the loop for longer than APScheduler's second of grace
        run = await runs.get()
        timetable.stop()
        return run

    assert asyncio.run(asyncio.wait_for(scenario(), 30)) == "late"
    assert caplog.records == []


def test_cron_runs_on_its_minute(move_clock):
    move_clock(57 - time.time() % 60)
    (run,) = runs_of(parse_cron("* * * * *"), 1)
    assert run % 60 < 30


def test_a_run_that_is_still_going_is_not_piled_upon():
    async def scenario():
        timetable, started, beats = Schedule(), [], asyncio.Queue()

        async def stuck():
            started.append(1)
            await asyncio.Future()

        timetable.set("stuck", stuck, 0.01)
        timetable.set("beat", lambda: beats.put(1), 0.02)
        for _ in range(5):
            await beats.get()
        timetable.stop()
        return len(started)

    assert asyncio.run(asyncio.wait_for(scenario(), 30)) == 1


def test_a_job_that_is_set_after_a_jump_is_not_moved_by_it(move_clock):
    async def scenario():
        timetable, runs = Schedule(), asyncio.Queue()
        timetable.set("work", lambda: runs.put(1), 3600)
        await asyncio.sleep(0)
        move_clock(3600)
        timetable.set("work", lambda: runs.put(2), 0.02)
        run = await runs.get()
        timetable.stop()
        return run

    assert asyncio.run(asyncio.wait_for(scenario(), 30)) == 2
