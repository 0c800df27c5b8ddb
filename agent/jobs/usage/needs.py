"""The one definition of needed memory: what the kernel cannot take from a job at no cost.

That is its heaps, its shared memory, the kernel's own, and the file pages that it locks, maps or
reads again and again. A page is charged to the cgroup that first read it, so the mapped pages that
someone else cached show only in the job's processes. docs/jobs.md explains it to users.
"""

from msgspec import Struct
from msgspec.structs import replace

from agent.cgroups.memory_stat import MemoryKinds
from agent.node.meminfo import PageCache
from agent.runs.figures import highest

# A job may live off any cached file, its own or others', if for these shares of its life it was
# rereading, or may have been.
MIN_REREADING_SHARE = 0.1
MIN_POSSIBLE_REREADING_SHARE = 0.5
MAX_NEW_CACHE_SHARE = 0.1  # a cache that grows faster is still being filled, however slowly


class FileUse(Struct, frozen=True, kw_only=True, gc=False):
    """How the processes of a step or a job used files, at their latest census."""

    at: float = 0.0
    largest_mapped: int = 0  # by one process
    total_mapped: int | None = 0  # counting a page once for each; None if some were not seen
    is_rereading: bool = False
    may_be_rereading: bool = False  # also true where new pages explain only a part of its reading
    new_cache: int = 0  # by how much its cache has grown of late
    page_cache: PageCache = PageCache()


def together(one: FileUse, other: FileUse) -> FileUse:
    """That of two steps of a job."""
    later, totals = other if other.at > one.at else one, (one.total_mapped, other.total_mapped)
    return replace(
        later,
        largest_mapped=max(one.largest_mapped, other.largest_mapped),
        total_mapped=None if None in totals else sum(filter(None, totals)),
        is_rereading=one.is_rereading or other.is_rereading,
        may_be_rereading=one.may_be_rereading or other.may_be_rereading,
        new_cache=one.new_cache + other.new_cache,
    )


class Needs(Struct, frozen=True, kw_only=True, gc=False):
    """What the readings of one cgroup say of its needed memory, in bytes."""

    latest: int | None = None
    peak: int | None = None
    anon_peak: int | None = None  # of its heaps and its shared memory alone
    peak_by_faults: int | None = None  # the most that it can have reached between two readings
    peak_unwritten: int = 0
    peak_with_cache: int = 0  # of the readings at which it may have been rereading
    earlier_bound: int = 0  # as an earlier run of the agent left it
    files: FileUse = FileUse()
    reread: int = 0  # of its own cache, at the census of `files`
    foreign: int = 0  # what it surely mapped of others' cache, at that census
    foreign_mapped: int | None = None  # the most of others' cache that it can ever have mapped
    foreign_cached: int | None = None  # the most that others had cached while it may have reread
    faulted: int = 0
    read_at: float | None = None
    seconds: float = 0.0
    rereading_seconds: float = 0.0
    possible_rereading_seconds: float = 0.0

    @property
    def bound(self) -> int | None:
        """The most that it can have needed of what was charged to it.

        A writer needs room for what storage has not taken yet, or the kernel makes it wait.
        """
        if self.peak_by_faults is None:
            return None
        with_cache = self.peak_with_cache if self._may_live_off_cache else 0
        return max(self.peak_by_faults + self.peak_unwritten, with_cache, self.earlier_bound)

    @property
    def uncharged(self) -> int | None:
        """The most that it can have used of cached files that were charged to other cgroups."""
        cached = self.foreign_cached if self._may_live_off_cache else None
        return highest(self.foreign_mapped, cached)

    @property
    def _may_live_off_cache(self) -> bool:
        return (
            self.rereading_seconds >= MIN_REREADING_SHARE * self.seconds
            or self.possible_rereading_seconds >= MIN_POSSIBLE_REREADING_SHARE * self.seconds
        )

    def add(self, kinds: MemoryKinds | None, files: FileUse | None, now: float) -> "Needs":
        if kinds is None or kinds.anon is None or kinds.shared is None:
            return self
        known = self if files is None or files == self.files else self._after_census(kinds, files)
        # With no heap there is no task, and what is still cached is needed by no one.
        own = kinds.anon + kinds.shared
        needed = own and own + kinds.kernel + known._file_pages(kinds)
        by_faults = None
        if kinds.faulted is not None:
            grown = (self.latest or 0) + kinds.faulted - self.faulted
            by_faults = max(self.peak_by_faults or 0, needed, grown)
        may_reread = known.files.may_be_rereading
        with_cache = own + kinds.kernel + (kinds.cache or 0) if may_reread else 0
        elapsed = 0 if self.read_at is None else now - self.read_at
        may_have_reread = may_reread or self.files.may_be_rereading  # its step may have ended since
        return replace(
            known,
            latest=needed,
            peak=highest(self.peak, needed or None),
            anon_peak=highest(self.anon_peak, own or None),
            peak_by_faults=by_faults,
            peak_unwritten=max(self.peak_unwritten, kinds.unwritten),
            peak_with_cache=max(self.peak_with_cache, with_cache),
            faulted=kinds.faulted or 0,
            read_at=now,
            seconds=self.seconds + elapsed,
            rereading_seconds=self.rereading_seconds + elapsed * known.files.is_rereading,
            possible_rereading_seconds=self.possible_rereading_seconds + elapsed * may_have_reread,
        )

    def _after_census(self, kinds: MemoryKinds, files: FileUse) -> "Needs":
        cached, mapped = files.page_cache
        cache = kinds.cache or 0
        charged = min(kinds.mapped, cache)
        most = min(
            (each for each in (files.total_mapped, mapped) if each is not None), default=None
        )
        others = cached - cache if files.may_be_rereading and cached else 0
        is_reread = files.is_rereading and files.new_cache < MAX_NEW_CACHE_SHARE * cache
        return replace(
            self,
            files=files,
            reread=cache if is_reread else 0,
            foreign=max(0, files.largest_mapped - charged),
            foreign_mapped=highest(self.foreign_mapped, most and max(0, most - charged)),
            foreign_cached=highest(self.foreign_cached, max(0, others) or None),
        )

    def _file_pages(self, kinds: MemoryKinds) -> int:
        """The kinds overlap, so the greatest counts, and not their sum."""
        cache, largest = kinds.cache or 0, self.files.largest_mapped
        charged = min(kinds.mapped, cache)
        # `mapped` includes the shared memory that is mapped, which is counted already.
        mapped = max(kinds.mapped - (kinds.shared or 0), min(largest, charged))
        own = max(mapped, kinds.locked + kinds.active, self.reread)
        return min(cache, own) + min(self.foreign, max(0, largest - charged))
