"""A job's CPU time and memory over its life, in a bounded number of points."""

from collections.abc import Sequence

from agent.jobs.readings import highest
from agent.records import JobRecord, Point

MOST_POINTS = 120


def point_of(record: JobRecord) -> Point | None:
    """None if the job's cgroup has not been read."""
    if record.read_time is None:
        return None
    anon, shared = record.mem_anon_bytes, record.mem_shared_bytes
    needed = None if anon is None or shared is None else anon + shared
    return Point(record.read_time, record.cpu_seconds, needed)


def with_point(timeline: Sequence[Point], point: Point | None) -> tuple[Point, ...]:
    """Points may come in any order, and again. Past the limit, the closest ones are merged."""
    points = list(timeline)
    if point and all(each.time != point.time for each in points):
        points = sorted([*points, point], key=lambda each: each.time)
    if len(points) > MOST_POINTS:
        inner = range(1, len(points) - 1)
        index = min(inner, key=lambda i: points[i + 1].time - points[i - 1].time)
        dropped, after = points.pop(index), points[index]
        needed = highest(dropped.mem_needed_bytes, after.mem_needed_bytes)
        points[index] = Point(after.time, after.cpu_seconds, needed)
    return tuple(points)
