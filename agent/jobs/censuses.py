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
STARTUP_SYSTEM_SECONDS = 1.0  # for launching a step and loading its program
MIN_SYSTEM_SHARE_OF_WORK = 0.05
MIN_SYSTEM_SHARE_OF_TIME = 0.02
MAX_NEW_BYTES_PER_SYSTEM_SECOND = 16 * MIB
# Reading or writing a file once brings in more than this. Between the two, a step may do both.
MIN_STREAMED_BYTES_PER_SYSTEM_SECOND = 128 * MIB
MIN_REFAULTED_SHARE = 0.1  # of its cache; a cache that is too small shows in this way


class _Mark(NamedTuple):
    """The counters that tell whether a step reads the same files again and again."""

    at: float
    cpu_seconds: float
    system_seconds: float
    new_bytes: int
    refaulted_bytes: int
    cache_bytes: int


class Censuses(Struct, frozen=True, kw_only=True):
    files: FileUse | None = None
    threads: Threads = Threads()
    tasks: int | None = None
    program_copies: int | None = None
    largest: Footprint | None = None  # the process with the highest peak
    marks: tuple[_Mark, ...] = ()  # the last three

    def is_due(self, began_at: float | None, now: float) -> bool:
        age = float("inf") if began_at is None else now - began_at
        if self.files is None:
            return age >= MIN_AGE_SECONDS
        return now - self.files.at >= min(AGE_SHARE * age, MAX_INTERVAL_SECONDS)

    def add(self, census: Census, usage: Usage, now: float) -> "Censuses":
        """`usage` was read just after the census."""
        marks, latest = self.marks, _mark(census, usage, now)
        if latest and (not marks or now - marks[-1].at >= MIN_SPAN_SECONDS):
            marks = (*marks[-2:], latest)
        new_cache = latest.cache_bytes - marks[0].cache_bytes if latest else 0
        threads = self.threads
        if usage.cpu_seconds is not None:
            threads = threads.add(census.thread_seconds, usage.cpu_seconds, now)
        sized = (each for each in (self.largest, census.largest) if each and each.peak_bytes)
        return Censuses(
            files=FileUse(
                at=now,
                largest_mapped=max(census.mapped_bytes, default=0),
                total_mapped=sum(census.mapped_bytes) if census.has_seen_all else None,
                is_rereading=_is_rereading(marks, MAX_NEW_BYTES_PER_SYSTEM_SECOND),
                may_be_rereading=_is_rereading(marks, MIN_STREAMED_BYTES_PER_SYSTEM_SECOND),
                new_cache=max(0, new_cache),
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
    cache, system_seconds = kinds.cache or 0, census.system_seconds or 0
    new_bytes = cache + (kinds.shared or 0) + kinds.reclaimed + (kinds.faulted or 0)
    return _Mark(now, usage.cpu_seconds, system_seconds, new_bytes, kinds.refaulted, cache)


def _is_rereading(marks: tuple[_Mark, ...], max_new_bytes_per_system_second: int) -> bool:
    """Between the last two marks."""
    if len(marks) < 2:
        return False
    before, after = marks[-2:]
    span, worked, system, _, refaulted, _ = (b - a for a, b in zip(before, after, strict=True))
    if len(marks) == 2:
        system -= STARTUP_SYSTEM_SECONDS
    new_bytes = abs(after.new_bytes - marks[0].new_bytes)
    is_in_kernel = system >= max(MIN_SYSTEM_SHARE_OF_WORK * worked, MIN_SYSTEM_SHARE_OF_TIME * span)
    hits_cache = is_in_kernel and new_bytes < max_new_bytes_per_system_second * system
    return hits_cache or refaulted > MIN_REFAULTED_SHARE * after.cache_bytes > 0
