import time
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.formats.times import parse_month, parse_time

NOW = 1.8e9
DECEMBER = datetime(2026, 12, 1).timestamp()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2h", NOW - 7200),
        ("30m", NOW - 1800),
        ("2 weeks", NOW - 14 * 86400),
        ("3600", NOW - 3600),
        ("1790000000.5", 1790000000.5),
        ("2026-09-21t14:13:20z", 1.79e9),
        ("2026-12-01 8:30", DECEMBER + 8.5 * 3600),
        *((each, DECEMBER) for each in ("2026-12-01", "20261201", "2026/12/1", " 2026-12 ")),
    ],
)
def test_a_time_is_a_duration_ago_a_date_or_seconds_since_the_epoch(text, expected):
    assert parse_time(text, NOW) == expected


@pytest.mark.parametrize(
    "text",
    ["", "7", "1200", "2026", "202612", "261201", "202612010800", "01/12/2026", "20261301", "400d"],
)
def test_what_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match="expected a duration with its unit"):
        parse_time(text, NOW)


@pytest.mark.parametrize(("text", "cause"), [("6M", "minutes or months"), ("2026120108", "future")])
def test_a_refusal_says_how_else_it_could_be_read(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_time(text, NOW)


@given(st.text("0123456789-/.:T Zdhm+"))
def test_no_text_gives_a_time_before_1973_or_far_ahead(text):
    with suppress(ValueError):
        assert 1e8 <= parse_time(text, NOW) <= NOW + 367 * 86400


def test_each_month_begins_where_the_last_one_ends_whatever_the_daylight_saving():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        months = [parse_month(f"2026-{month}") for month in range(1, 13)] + [parse_month("2027-01")]
    time.tzset()
    assert [end for _, end in months[:-1]] == [start for start, _ in months[1:]]
    assert months[2][1] - months[2][0] == 31 * 86400 - 3600


@pytest.mark.parametrize("text", ["12", "2026-13", "2026-12-01", "December"])
def test_a_month_has_its_year(text):
    with pytest.raises(ValueError, match="expected a month such as 2026-12"):
        parse_month(text)
