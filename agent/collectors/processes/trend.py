"""A program's memory over its life, in a few points."""

from bisect import bisect_left
from itertools import pairwise

from agent.formats.units import MIB
from agent.records import MemoryTrend

MAX_POINTS = 16
MIN_GROWTH_BYTES = 10 * MIB
MAX_GAP_SHARE = 0.4  # of its life; across a longer gap, one jump would look like steady growth

Points = tuple[tuple[float, int], ...]  # each a time and a size, oldest first


def with_point(points: Points, at: float, size: int) -> Points:
    points = (*points, (at, size))
    if len(points) <= MAX_POINTS:
        return points
    densest = min(range(1, MAX_POINTS), key=lambda i: points[i + 1][0] - points[i - 1][0])
    return points[:densest] + points[densest + 1 :]


def trend_of(points: Points) -> MemoryTrend | None:
    if not points or points[-1][1] - points[0][1] < MIN_GROWTH_BYTES:
        return None
    (start, first), (end, last) = points[0], points[-1]
    seconds = end - start
    if max(b[0] - a[0] for a, b in pairwise(points)) >= MAX_GAP_SHARE * seconds:
        return None
    one, two, three = (_size_at(points, start + seconds * part / 4) for part in (1, 2, 3))
    return MemoryTrend(seconds=round(seconds, 1), bytes=(first, one, two, three, last))


def points_of(trend: MemoryTrend | None, end: float) -> Points:
    """The inverse of `trend_of`, as far as it has one."""
    if trend is None:
        return ()
    return tuple(
        (end - trend.seconds * (4 - part) / 4, size) for part, size in enumerate(trend.bytes)
    )


def _size_at(points: Points, at: float) -> int:
    index = bisect_left(points, (at, 0))
    (before, smaller), (after, larger) = points[index - 1 : index + 1]
    return round(smaller + (larger - smaller) * (at - before) / (after - before))
