"""Whether a step reads the same files again and again.

No counter shows a read that hits the cache. What shows is time in the kernel, while hardly any new
page comes in. Other system calls look the same, unless their threads have no file open.
"""

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from msgspec import Struct

from agent.cgroups.census import Census
from agent.cgroups.files import Counters
from agent.formats.units import MIB

MIN_SPAN_SECONDS = 4.0
STARTUP_SECONDS = 1.0  # of CPU time, for launching a step or a process and loading its program
MIN_SYSTEM_SHARE_OF_WORK = 0.05
MIN_SYSTEM_SHARE_OF_TIME = 0.02
# From here on it counts with no file open too, since standard input can be one.
HEAVY_SYSTEM_SHARE_OF_WORK = 0.2
MAX_NEW_BYTES_PER_SYSTEM_SECOND = 16 * MIB
# Reading or writing a file once brings in more than this. Between the two, a step may do both.
MIN_STREAMED_BYTES_PER_SYSTEM_SECOND = 128 * MIB
MIN_REFAULTED_SHARE = 0.1  # of its cache; a cache that is too small shows in this way


class _Mark(NamedTuple):
    at: float
    cpu_seconds: float
    fileless_seconds: float
    system_seconds: float
    new_bytes: int
    refaulted_bytes: int
    cache_bytes: int


class Rereading(Struct, frozen=True, kw_only=True):
    """A verdict on the time between the last two marks, or on all of a young step's life."""

    marks: tuple[_Mark, ...] = ()  # the last three that are a span apart
    latest: _Mark | None = None
    threads_with_files: frozenset[int] = frozenset()  # those ever seen with one, that still run
    fileless_seconds: float = 0.0  # the CPU time of all other threads that were seen

    @property
    def is_likely(self) -> bool:
        return not self._is_young and self._shows(MAX_NEW_BYTES_PER_SYSTEM_SECOND)

    @property
    def is_possible(self) -> bool:
        return self._shows(MIN_STREAMED_BYTES_PER_SYSTEM_SECOND)

    @property
    def new_cache(self) -> int:
        """By how much its cache has grown of late."""
        return max(0, self.latest.cache_bytes - self.marks[0].cache_bytes) if self.latest else 0

    @property
    def _is_young(self) -> bool:
        """A slow launch cannot be told from rereading."""
        return len(self.marks) < 3

    def add(
        self, census: Census, usage: Counters, seconds_before: Mapping[int, float], now: float
    ) -> "Rereading":
        """`seconds_before` has each thread's CPU time at the census before."""
        with_files, fileless_seconds = set(), self.fileless_seconds
        for id_, seconds in chain.from_iterable(task.items() for task in census.thread_seconds):
            if id_ in census.fileless_threads and id_ not in self.threads_with_files:
                fileless_seconds += max(0.0, seconds - seconds_before.get(id_, 0))
            elif seconds >= STARTUP_SECONDS:
                with_files.add(id_)
        marks, latest = self.marks, _mark(census, usage, fileless_seconds, now)
        if latest and (not marks or now - marks[-1].at >= MIN_SPAN_SECONDS):
            marks = (*marks[-2:], latest)
        return Rereading(
            marks=marks,
            latest=latest or self.latest,
            threads_with_files=frozenset(with_files),
            fileless_seconds=fileless_seconds,
        )

    def _shows(self, max_new_bytes_per_system_second: int) -> bool:
        if not self.latest:
            return False
        before, after = (self.marks[0], self.latest) if self._is_young else self.marks[-2:]
        gains = (b - a for a, b in zip(before, after, strict=True))
        span, worked, fileless, reading, _, refaulted, _ = gains
        if refaulted > MIN_REFAULTED_SHARE * after.cache_bytes > 0:
            return True
        if self._is_young:
            reading -= STARTUP_SECONDS
        if reading < HEAVY_SYSTEM_SHARE_OF_WORK * worked:
            reading = min(reading, worked - fileless)
        if reading < max(MIN_SYSTEM_SHARE_OF_WORK * worked, MIN_SYSTEM_SHARE_OF_TIME * span):
            return False
        # Pages that came in just before may still be being mapped or freed.
        new_bytes = abs(after.new_bytes - self.marks[0].new_bytes)
        return new_bytes < max_new_bytes_per_system_second * reading


def _mark(census: Census, usage: Counters, fileless_seconds: float, now: float) -> _Mark | None:
    if not (kinds := usage.mem_kinds) or usage.cpu_seconds is None:
        return None
    cache = kinds.cache or 0
    return _Mark(
        at=now,
        cpu_seconds=usage.cpu_seconds,
        fileless_seconds=fileless_seconds,
        system_seconds=census.system_seconds or 0,
        new_bytes=cache + (kinds.shared or 0) + kinds.reclaimed + (kinds.faulted or 0),
        refaulted_bytes=kinds.refaulted,
        cache_bytes=cache,
    )
