"""Sums what jobs held and used, from records that may come in any order and more than once.

The records go to a temporary SQLite database, so that memory does not grow with their number.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from typing import Annotated, Literal

from msgspec import Meta, Struct

from agent.errors import AgentError
from agent.formats.units import MIB
from agent.runs.efficiency import active_seconds, cpus_busy, wall_seconds
from agent.runs.log_reader import time_of
from agent.runs.run import MAX_FIGURE, rank

Grouping = Literal["user", "account", "partition"]

_LINES_AT_ONCE = 100_000
_HOUR = 3600
_GIB = 1024 * MIB

_Amount = Annotated[float, Meta(ge=0, le=MAX_FIGURE)] | None


class JobLine(Struct, kw_only=True, gc=False):
    """The fields of a job's record that are needed here."""

    event: str
    job: str
    job_key: str
    host: str | None = None
    timestamp: str | None = None
    uid: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    start_time: _Amount = None
    read_time: _Amount = None
    end_time: _Amount = None
    wall_seconds: _Amount = None
    suspended_seconds: _Amount = None
    cpus: _Amount = None
    millicpus: _Amount = None
    cpu_seconds: _Amount = None
    cpu_efficiency_percent: _Amount = None
    mem_allocated_bytes: _Amount = None
    mem_needed_peak_bytes: _Amount = None
    gpus: _Amount = None
    gpu_seconds: _Amount = None
    gpu_seen_seconds: _Amount = None
    complete: bool = False

    @property
    def exact_cpus(self) -> float | None:
        return self.millicpus / 1000 if self.millicpus else self.cpus


class Group(Struct, frozen=True):
    """Each sum is over the runs that have that figure, and None if none has."""

    name: str | None
    jobs: int
    runs: int  # one for each node of a job, and again after a requeue
    runs_unfinished: int
    runs_unmeasured: int  # those that lack their CPUs, their time or their use
    runs_unlimited: int  # those with a known need of memory, and no known limit
    cpu_hours_allocated: float | None
    cpu_hours_used: float | None
    cpu_hours_unused: float | None
    cpu_efficiency_percent: float | None
    mem_gib_hours_allocated: float | None
    mem_gib_hours_used: float | None
    mem_efficiency_percent: float | None
    gpu_hours_allocated: float | None
    gpu_hours_used: float | None
    gpu_hours_unused: float | None = None
    gpu_efficiency_percent: float | None = None
    runs_gpus_unmeasured: int = 0  # those that held GPUs, and have no figure for their use


_TABLE = """
    CREATE TABLE lines (
        job_key, host, rank, is_end, is_recent, job, name, uid,
        cpu_held, cpu_used, cpu_busy, mem_held, mem_used, gpu_held, gpu_used, gpu_busy
    )
"""
# Beside max(), SQLite takes the other columns from the row that has the maximum.
# `a + 0 * b` is `a` where `b` is known too, so that a share is of the runs that have both.
_SUMS = """
    SELECT known_as(name, uid) AS group_name,
        count(DISTINCT job) AS jobs,
        count(*) AS runs,
        sum(NOT has_ended) AS runs_unfinished,
        sum(cpu_held + cpu_busy IS NULL) AS runs_unmeasured,
        sum(mem_held IS NULL AND mem_used IS NOT NULL) AS runs_unlimited,
        round(sum(cpu_held), 6) AS cpu_hours_allocated,
        round(sum(cpu_used), 6) AS cpu_hours_used,
        round(sum(max(0, cpu_held - cpu_busy)), 6) AS cpu_hours_unused,
        round(100 * sum(cpu_busy + 0 * cpu_held) / sum(cpu_held + 0 * cpu_busy), 1)
            AS cpu_efficiency_percent,
        round(sum(mem_held), 6) AS mem_gib_hours_allocated,
        round(sum(mem_used), 6) AS mem_gib_hours_used,
        round(100 * sum(mem_used + 0 * mem_held) / sum(mem_held + 0 * mem_used), 1)
            AS mem_efficiency_percent,
        round(sum(gpu_held), 6) AS gpu_hours_allocated,
        round(coalesce(sum(gpu_used), CASE WHEN sum(gpu_held) = 0 THEN 0.0 END), 6)
            AS gpu_hours_used,
        round(sum(gpu_held - gpu_busy), 6) AS gpu_hours_unused,
        round(100 * sum(gpu_busy) / sum(gpu_held + 0 * gpu_busy), 1) AS gpu_efficiency_percent,
        count(CASE WHEN gpu_held > 0 AND gpu_busy IS NULL THEN 1 END) AS runs_gpus_unmeasured
    FROM (
        SELECT *, max(rank), sum(is_end) > 0 AS has_ended FROM lines
        GROUP BY job_key, host HAVING sum(is_recent) > 0
    )
    WHERE has_ended OR NOT ? GROUP BY group_name ORDER BY cpu_hours_unused DESC, group_name
"""


def usage_of(
    lines: Iterable[JobLine], by: Grouping, since: float | None = None, *, only_ended: bool = False
) -> list[Group]:
    """The most unused CPU-hours first. A run counts whole if it lasted until `since` or later."""
    names: dict[str | None, str] = {}  # by uid: a name can be missing from a short job's lines
    remaining = iter(lines)
    try:
        with closing(sqlite3.connect("")) as db:
            db.execute(_TABLE)
            while batch := _without_outdated_samples(islice(remaining, _LINES_AT_ONCE)):
                names |= {line.uid: line.user for line in batch if line.user and line.uid}
                rows = (_row(line, by, since) for line in batch)
                db.executemany(f"INSERT INTO lines VALUES ({', '.join('?' * 16)})", rows)
            db.create_function("known_as", 2, lambda name, uid: name or names.get(uid, uid))
            db.row_factory = sqlite3.Row
            sums = map(dict, db.execute(_SUMS, [only_ended]))
            return [Group(name=row.pop("group_name"), **row) for row in sums]
    except sqlite3.OperationalError as error:
        raise AgentError(f"cannot use a temporary file: {error}; set TMPDIR") from None


def _without_outdated_samples(lines: Iterable[JobLine]) -> list[JobLine]:
    ends: list[JobLine] = []
    latest: dict[tuple[str, str | None], JobLine] = {}
    for line in lines:
        if line.event == "job_ended":
            ends.append(line)
            continue
        line.read_time = line.read_time or time_of(line.timestamp)
        key = line.job_key, line.host
        if (line.read_time or 0) >= (latest.setdefault(key, line).read_time or 0):
            latest[key] = line
    for end in ends:
        if end.end_time and end.wall_seconds is not None and end.user:  # a sample adds nothing
            latest.pop((end.job_key, end.host), None)
    return [*ends, *latest.values()]


def _row(line: JobLine, by: Grouping, since: float | None) -> tuple[object, ...]:
    is_end, last_seen = line.event == "job_ended", line.end_time or line.read_time
    place = rank(
        is_end=is_end, complete=line.complete, wall=line.wall_seconds, read_time=line.read_time
    )
    # A suspended job gives up its CPUs, and keeps its memory and its GPUs.
    seconds, active = wall_seconds(line), active_seconds(line)
    held, busy = _hours(line.exact_cpus, active), _hours(cpus_busy(line), active)
    used, needed = _hours(1, line.cpu_seconds), line.mem_needed_peak_bytes
    is_recent = True
    if since is not None:
        noticed = time_of(line.timestamp) if is_end and not line.end_time else None
        is_recent = (noticed or last_seen or 0) >= since
    return (
        *(line.job_key, line.host, place, is_end, is_recent, line.job),
        *(getattr(line, by), line.uid if by == "user" else None),
        *(held, used, busy),
        *(_hours(line.mem_allocated_bytes, seconds, _GIB), _hours(needed, seconds, _GIB)),
        *_gpu_hours(line, seconds),
    )


def _gpu_hours(line: JobLine, seconds: float | None) -> tuple[float | None, ...]:
    """Held, used as far as was seen, and used if the rest of its life was like what was seen."""
    held, seen = _hours(line.gpus, seconds), _hours(line.gpus, line.gpu_seen_seconds)
    used = _hours(1, line.gpu_seconds)
    return held, used, held * min(1, used / seen) if held and seen and used is not None else None


def _hours(amount: float | None, seconds: float | None, unit: int = 1) -> float | None:
    return None if amount is None or seconds is None else amount / unit * seconds / _HOUR
