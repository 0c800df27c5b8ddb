from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.formats.units import parse_count, parse_duration, parse_retention, parse_size


@pytest.mark.parametrize(
    ("text", "mebibytes"),
    [
        ("512", 512),
        ("8G", 8192),
        ("8gb", 8192),
        ("1.5 GiB", 1536),
        ("1K", 1),
        ("2T", 2**21),
        ("0", 0),
    ],
)
def test_sizes_are_slurms(text, mebibytes):
    assert parse_size(text) == mebibytes


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0.5", 0.5), ("30s", 30), ("5M", 300), ("250ms", 0.25), ("2h", 7200), (".5d", 43200)],
)
def test_a_duration_is_in_seconds_unless_it_has_a_unit(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("parse", [parse_count, parse_size, parse_duration])
@pytest.mark.parametrize(
    "text", ["", "-1", "nan", "inf", "1e3", "1_0", "٣", "5x", "9" * 5000, "12:30"]
)
def test_anything_else_is_refused_in_few_words(parse, text):
    with pytest.raises(ValueError, match=r"^expected .{10,120}$"):
        parse(text)


@given(st.text("0123456789. smhdKGib-"))
def test_an_accepted_duration_can_be_scheduled(text):
    with suppress(ValueError):
        assert 0.01 <= parse_duration(text) <= 366 * 86400


@pytest.mark.parametrize("text", ["90", "1.5", "3650", "6M", "6 m"])
def test_a_retention_that_could_be_of_days_or_months_is_refused(text):
    with pytest.raises(ValueError, match=f"'{text}' could be (seconds or days|minutes or months)"):
        parse_retention(text)


@pytest.mark.parametrize(
    ("text", "days"), [("90d", 90), ("90 Days", 90), ("4w", 28), ("2592000.0", 30), ("720min", 0.5)]
)
def test_any_other_retention_is_taken(text, days):
    assert parse_retention(text) == days * 86400
