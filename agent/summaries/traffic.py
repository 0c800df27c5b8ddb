"""The kinds of I/O that a job's chart can show, and their rates between its timeline's points."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from agent.formats.words import amount, rate
from agent.records import Run
from agent.summaries.io import MIN_BYTES_A_SECOND

MIN_DRAWN_CALLS_A_SECOND = 50


class _Count(NamedTuple):
    time: float
    seconds: float  # for how long it has been counted
    total: float


class TrafficKind(NamedTuple):
    label: str
    title: str
    counter: str | None  # a field of a point's `node_io`, or None for the job's own
    form: Callable[[float], str] = rate
    least: float = MIN_BYTES_A_SECOND  # it is drawn only if it ever comes to this, for each node

    def rates(self, run: Run) -> Iterator[tuple[float, float, float]]:
        """The start, the end and the rate of each period."""
        counts = list(_of_node(run, self.counter) if self.counter else _own(run))
        began = [_Count(first.time - first.seconds, 0, 0) for first in counts[:1]]
        for before, after in pairwise(began + counts):
            if (seconds := after.seconds - before.seconds) > 0:
                yield before.time, after.time, max(0, after.total - before.total) / seconds


TRAFFIC = (
    TrafficKind("Own disks B/s", "Its own I/O on local disks", None),
    TrafficKind(
        "Node's files B/s",
        "The whole node's NFS, and Lustre if it tells its bytes",
        "storage_bytes",
    ),
    TrafficKind(
        "Node's file calls/s",
        "The whole node's calls a second to NFS and Lustre",
        "storage_operations",
        amount,
        MIN_DRAWN_CALLS_A_SECOND,
    ),
    TrafficKind("Node's network B/s", "The whole node's networks", "network_bytes"),
)


def _own(run: Run) -> Iterator[_Count]:
    start = run.job.start_time
    for point in run.timeline:
        if point.io_bytes is not None and start is not None:
            yield _Count(point.time, point.time - start, point.io_bytes)


def _of_node(run: Run, counter: str) -> Iterator[_Count]:
    seconds = "network_seconds" if counter == "network_bytes" else "storage_seconds"
    for point in run.timeline:
        if point.node_io and (total := getattr(point.node_io, counter)) is not None:
            yield _Count(point.time, getattr(point.node_io, seconds), total)
