"""A job's counters over its life, in a bounded number of points."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from agent.records import JobRecord, NodeIo, NodeIoPoint, Point, UseRecord
from agent.runs.clock import jump_between
from agent.runs.figures import highest, total

MAX_POINTS = 120


class Timeline:
    """One point for each period, which doubles as the job grows old.

    Points may come in any order, and again: the result is the same.
    """

    def __init__(self) -> None:
        self._period = 1 / 16  # in seconds
        self._points: dict[int, Point] = {}
        self._boot_time: float | None = None  # by the clock of the points

    @property
    def points(self) -> tuple[Point, ...]:
        return tuple(self._points[period] for period in sorted(self._points))

    def add_reading(self, record: JobRecord) -> None:
        self.follow_clock(record)
        if record.read_time is not None:
            self.add([_point_of(record, record.read_time)])

    def follow_clock(self, record: UseRecord) -> None:
        """Give the points their times by the clock of this record."""
        if jump := jump_between(self._boot_time, record.boot_time):
            points, self._points = self.points, {}
            self.add(replace(point, time=round(point.time + jump, 3)) for point in points)
        self._boot_time = record.boot_time or self._boot_time

    def add(self, points: Iterable[Point]) -> None:
        for point in points:
            period = int(point.time // self._period)
            other = self._points.get(period)
            self._points[period] = _merged(other, point) if other else point
        if len(self._points) > MAX_POINTS:
            finer, self._points = self._points, {}
            self._period *= 2
            self.add(finer.values())


def points_around(points: Sequence[Point], times: Iterable[float]) -> list[Point]:
    """The last point up to each time, and the first after it."""
    places = (bisect_right(points, time, key=lambda point: point.time) for time in times)
    return [point for at in places for point in points[max(0, at - 1) : at + 1]]


def _point_of(job: JobRecord, time: float) -> Point:
    needed = job.mem_needed_bytes
    if needed is None:  # a stored line may have only these
        needed = total((job.mem_anon_bytes, job.mem_shared_bytes))
    return Point(
        time,
        job.cpu_seconds,
        needed,
        job.gpu_seconds,
        job.gpu_seen_seconds,
        job.suspended_seconds or None,
        job.energy_joules,
        total((job.io_read_bytes, job.io_write_bytes)),
        _totals(job.node_io) if job.node_io else None,
    )


def _totals(io: NodeIo) -> NodeIoPoint:
    return NodeIoPoint(*(getattr(io, name) for name in NodeIoPoint.__struct_fields__))


def _merged(one: Point, other: Point) -> Point:
    later = max(
        one,
        other,
        key=lambda point: (point.time, point.cpu_seconds or 0, point.gpu_seen_seconds or 0),
    )
    needed = highest(one.mem_needed_bytes, other.mem_needed_bytes)
    return replace(later, mem_needed_bytes=needed)
