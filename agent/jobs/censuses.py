"""When a step's processes are looked at, and what those censuses add up to."""

from typing import NamedTuple

from msgspec import Struct

from agent.cgroups.census import Census
from agent.cgroups.files import Usage
from agent.formats.units import MIB
from agent.jobs.needs import FileUse
from agent.jobs.threads import Threads
from agent.node.processes import Footprint
from agent.runs.figures import highest

# A census is due when the step has grown older by a tenth, or else after the longest interval.
MIN_AGE_SECONDS = 0.2
AGE_SHARE = 0.1
MAX_INTERVAL_SECONDS = 300.0

# No counter shows a read that hits the cache. What shows is time in the kernel, while hardly any
# new page comes in. Pages that came in just before may still be being mapped or freed.
MIN_SPAN_SECONDS = 4.0
MIN_SYSTEM_SHARE_OF_WORK = 0.05
MIN_SYSTEM_SHARE_OF_TIME = 0.02
MAX_NEW_BYTES_PER_SYSTEM_SECOND = 16 * MIB
MIN_REFAULTED_SHARE = 0.1  # of its cache; a cache that is too small shows in this way


class _Mark(NamedTuple):
    """The counters that tell whether a step reads the same files again and again."""

    at: float
    cpu_seconds: float
    system_seconds: float
    new_bytes: int
    refaulted_bytes: int


class Censuses(Struct, frozen=True, kw_only=True):
    files: FileUse | None = None
    threads: Threads = Threads()
    tasks: int | None = None
    program_copies: int | None = None
    largest: Footprint | None = None  # the process with the highest peak
    marks: tuple[_Mark, ...] = ()  # the last two

    def is_due(self, began_at: float | None, now: float) -> bool:
        age = float("inf") if began_at is None else now - began_at
        if self.files is None:
            return age >= MIN_AGE_SECONDS
        return now - self.files.at >= min(AGE_SHARE * age, MAX_INTERVAL_SECONDS)

    def add(self, census: Census, usage: Usage, now: float) -> "Censuses":
        """`usage` was read just after the census."""
        marks, is_rereading = self.marks, bool(self.files and self.files.is_rereading)
        latest = _mark(census, usage, now)
        if latest and (not marks or now - marks[-1].at >= MIN_SPAN_SECONDS):
            cache = usage.mem_kinds.cache if usage.mem_kinds else None
            is_rereading = bool(marks) and _is_rereading(marks, latest, cache or 0)
            marks = (*marks[-1:], latest)
        threads = self.threads
        if usage.cpu_seconds is not None:
            threads = threads.add(census.thread_seconds, usage.cpu_seconds, now)
        sized = (each for each in (self.largest, census.largest) if each and each.peak_bytes)
        return Censuses(
            files=FileUse(
                at=now,
                largest_mapped=max(census.mapped_bytes, default=0),
                total_mapped=sum(census.mapped_bytes) if census.has_seen_all else None,
                is_rereading=is_rereading,
                page_cache=census.page_cache,
            ),
            threads=threads,
            tasks=highest(self.tasks, census.tasks),
            program_copies=highest(self.program_copies, census.program_copies),
            largest=max(sized, key=lambda each: each.peak_bytes, default=None),
            marks=marks,
        )


def _mark(census: Census, usage: Usage, now: float) -> _Mark | None:
    if not (kinds := usage.mem_kinds) or usage.cpu_seconds is None:
        return None
    new_bytes = (kinds.cache or 0) + (kinds.shared or 0) + kinds.reclaimed + (kinds.faulted or 0)
    return _Mark(now, usage.cpu_seconds, census.system_seconds or 0, new_bytes, kinds.refaulted)


def _is_rereading(marks: tuple[_Mark, ...], now: _Mark, cache_bytes: int) -> bool:
    span, worked, system, _, refaulted = (b - a for a, b in zip(marks[-1], now, strict=True))
    new_bytes = abs(now.new_bytes - marks[0].new_bytes)
    is_in_kernel = system >= max(MIN_SYSTEM_SHARE_OF_WORK * worked, MIN_SYSTEM_SHARE_OF_TIME * span)
    hits_cache = is_in_kernel and new_bytes < MAX_NEW_BYTES_PER_SYSTEM_SECOND * system
    return hits_cache or refaulted > MIN_REFAULTED_SHARE * cache_bytes > 0
