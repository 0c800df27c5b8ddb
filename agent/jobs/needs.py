"""The one definition of needed memory: what the kernel cannot take from a job at no cost.

That is its heaps, its shared memory, the kernel's own, and the file pages that it locks, maps or
reads again and again. A page is charged to the cgroup that first read it, so the mapped pages that
someone else cached show only in the job's processes. docs/jobs.md explains it to users.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from agent.cgroups.memory_stat import MemoryKinds
from agent.node.meminfo import PageCache
from agent.runs.figures import highest

MIN_REREADING_SHARE = 0.1  # of its life; from this on, it may live off files that others cached


class FileUse(Struct, frozen=True, kw_only=True, gc=False):
    """How the processes of a step or a job used files, at their latest census."""

    at: float = 0.0
    largest_mapped: int = 0  # by one process
    total_mapped: int | None = 0  # counting a page once for each; None if some were not seen
    is_rereading: bool = False
    page_cache: PageCache = PageCache()


def together(uses: Sequence[FileUse]) -> FileUse:
    """That of a job, from those of its running steps."""
    totals = [use.total_mapped for use in uses]
    return replace(
        max(uses, key=lambda use: use.at, default=FileUse()),
        largest_mapped=max((use.largest_mapped for use in uses), default=0),
        total_mapped=None if None in totals else sum(filter(None, totals)),
        is_rereading=any(use.is_rereading for use in uses),
    )


class Needs(Struct, frozen=True, kw_only=True, gc=False):
    """What the readings of one cgroup say of its needed memory, in bytes."""

    latest: int | None = None
    peak: int | None = None
    bound: int | None = None  # the most that it can have needed between two readings
    files: FileUse = FileUse()
    foreign: int = 0  # what it surely mapped of others' cache, at the census of `files`
    foreign_mapped: int | None = None  # the most of others' cache that it can ever have mapped
    foreign_cached: int | None = None  # the most that others had cached while it was rereading
    faulted: int = 0
    read_at: float | None = None
    seconds: float = 0.0
    rereading_seconds: float = 0.0

    @property
    def uncharged(self) -> int | None:
        """The most that it can have used of cached files that were charged to other cgroups."""
        lives_off_cache = self.rereading_seconds >= MIN_REREADING_SHARE * self.seconds
        return highest(self.foreign_mapped, self.foreign_cached if lives_off_cache else None)

    def add(self, kinds: MemoryKinds | None, files: FileUse | None, now: float) -> "Needs":
        if kinds is None or kinds.anon is None or kinds.shared is None:
            return self
        known = self if files is None or files == self.files else self._after_census(kinds, files)
        # With no heap there is no task, and what is still cached is needed by no one.
        own = kinds.anon + kinds.shared
        needed = own and own + kinds.kernel + known._file_pages(kinds)
        bound = None
        if kinds.faulted is not None:
            grown = (self.latest or 0) + kinds.faulted - self.faulted
            bound = max(self.bound or 0, needed, grown)
        elapsed = 0 if self.read_at is None else now - self.read_at
        return replace(
            known,
            latest=needed,
            peak=highest(self.peak, needed or None),
            bound=bound,
            faulted=kinds.faulted or 0,
            read_at=now,
            seconds=self.seconds + elapsed,
            rereading_seconds=self.rereading_seconds + elapsed * known.files.is_rereading,
        )

    def _after_census(self, kinds: MemoryKinds, files: FileUse) -> "Needs":
        cached, mapped = files.page_cache
        charged = min(kinds.mapped, kinds.cache or 0)
        most = min(
            (each for each in (files.total_mapped, mapped) if each is not None), default=None
        )
        others = cached - (kinds.cache or 0) if files.is_rereading and cached else 0
        return replace(
            self,
            files=files,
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
        own = cache if self.files.is_rereading else max(mapped, kinds.locked + kinds.active)
        return min(cache, own) + min(self.foreign, max(0, largest - charged))
