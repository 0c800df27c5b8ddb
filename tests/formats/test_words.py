import pytest

from agent.formats.words import duration, size


@pytest.mark.parametrize(
    ("count", "words"),
    [(0, "0"), (1023, "1023"), (2**20 - 1, "1M"), (3 * 2**29, "1.5G"), (200 * 2**20, "200M")],
)
def test_a_size_is_rounded_in_the_unit_that_suits_it(count, words):
    assert size(count) == words


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0.44, "0.4s"), (59.97, "1m00s"), (725, "12m05s"), (3599.6, "1h00m"), (273600, "3d04h")],
)
def test_a_duration_is_rounded_to_at_most_two_units(seconds, words):
    assert duration(seconds) == words
