import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.formats.cron import parse_cron

FRIDAY = datetime.fromisoformat("2026-12-25T13:07+00:00").timestamp()


@pytest.fixture
def zone(monkeypatch):
    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield set_zone
    monkeypatch.undo()
    time.tzset()


def next_times(expression, count=1, after=FRIDAY):
    times = []
    for _ in range(count):
        after = parse_cron(expression).next_after(after)
        times.append(time.strftime("%a %Y-%m-%d %H:%M", time.gmtime(after)))
    return times


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("*/5 * * * *", "Fri 2026-12-25 13:10"),
        ("7 13 * * *", "Sat 2026-12-26 13:07"),
        ("0 3 * * 0", "Sun 2026-12-27 03:00"),
        ("0 3 * * 7", "Sun 2026-12-27 03:00"),
        ("0 3 * * 1", "Mon 2026-12-28 03:00"),
        ("0 3 * * MON-fri", "Mon 2026-12-28 03:00"),
        ("0 3 * * sat-sun", "Sat 2026-12-26 03:00"),
        ("0 0 29 feb *", "Tue 2028-02-29 00:00"),
        ("@daily", "Sat 2026-12-26 00:00"),
        ("0 3 * * sun-sun", "Sun 2026-12-27 03:00"),
        ("0 3 * * 0-sun/2", "Sun 2026-12-27 03:00"),
        ("0 3 * * mon-01/2", "Mon 2026-12-28 03:00"),
        ("5-5/2 * * * *", "Fri 2026-12-25 14:05"),
        ("5/2 * * * *", "Fri 2026-12-25 13:09"),
        ("0 0 30 2 mon", "Mon 2027-02-01 00:00"),
    ],
)
def test_times_are_crons(zone, expression, expected):
    zone("UTC0")
    assert next_times(expression) == [expected]


def test_a_day_and_a_weekday_each_suffice(zone):
    zone("UTC0")
    assert next_times("0 0 1 * 1", 2) == ["Mon 2026-12-28 00:00", "Fri 2027-01-01 00:00"]


def test_local_time_follows_a_posix_rule(zone):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    assert next_times("0 12 1 1,7 *", 2) == ["Fri 2027-01-01 11:00", "Thu 2027-07-01 10:00"]


def test_a_time_that_daylight_saving_skips_never_runs_and_a_repeated_one_runs_twice(zone):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    assert next_times("30 2 28 3 *") == ["Tue 2028-03-28 00:30"]
    times = [each[-5:] for each in next_times("15,45 2 31 10 *", 4)]
    assert times == ["00:15", "00:45", "01:15", "01:45"]
    assert parse_cron("30 2 25-31 3 */7").next_after(FRIDAY) is None


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("* * * *", "five fields"),
        ("60 * * * *", "minute"),
        ("* * * * 8", "weekday"),
        ("*/0 * * * *", "minute"),
        ("* 5-2 * * *", "hour"),
        ("0 0 30 2 *", "never comes"),
        ("0 0 32 * mon", "the day"),
        ("0 0 L * *", "the day"),
        ("jan * * * *", "minute"),
        ("0 * * * * *", "five fields"),
    ],
)
def test_a_bad_expression_names_its_field(expression, reason):
    with pytest.raises(ValueError, match=reason):
        parse_cron(expression)


@given(st.sets(st.integers(0, 59), min_size=1), st.integers(0, 23), st.integers(0, 7))
def test_the_next_time_is_later_and_matches(minutes, hour, weekday):
    moment = parse_cron(f"{','.join(map(str, minutes))} {hour} * * {weekday}").next_after(FRIDAY)
    local = time.localtime(moment)
    assert moment > FRIDAY
    assert local.tm_min in minutes
    assert (local.tm_hour, int(time.strftime("%w", local))) == (hour, weekday % 7)
