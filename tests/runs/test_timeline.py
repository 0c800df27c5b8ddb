from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from agent.records import Point
from agent.runs.timeline import MAX_POINTS, Timeline


def points_of(points):
    timeline = Timeline()
    timeline.add(points)
    return timeline.points


def test_a_month_of_ticks_is_spread_evenly_and_keeps_its_one_spike():
    timeline = Timeline()
    for tick in range(86_400):
        timeline.add([Point(1e9 + 30 * tick, tick, 999 if tick == 1234 else 1)])
    points = timeline.points
    assert MAX_POINTS / 2 <= len(points) <= MAX_POINTS
    gaps = [later.time - earlier.time for earlier, later in pairwise(points[:-1])]
    assert max(gaps) - min(gaps) <= 30
    assert [point.mem_needed_bytes for point in points].count(999) == 1
    assert points[-1].cpu_seconds == 86_399


@given(st.integers(1, 400), st.floats(0.01, 1000), st.randoms(use_true_random=True))
def test_order_and_repeats_make_no_difference(count, interval, chance):
    points = [Point(1e9 + interval * n, n, chance.randrange(1000)) for n in range(count)]
    mixed = chance.sample(points * 2, 2 * count)
    assert points_of(mixed) == points_of(points)
    assert points_of(points_of(points)) == points_of(points)
