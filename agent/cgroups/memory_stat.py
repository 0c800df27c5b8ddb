"""What a cgroup's `memory.stat` says of the kinds of its memory, on v1 and v2."""

import mmap
from collections.abc import Mapping

from msgspec import Struct

# The name of each counter on v2, and on v1 where it has one.
_NAMES = {
    "anon": "total_rss",
    "file": "total_cache",
    "shmem": "total_shmem",
    "file_mapped": "total_mapped_file",
    "active_file": "total_active_file",
    "inactive_file": "total_inactive_file",
    "file_dirty": "total_dirty",
    "file_writeback": "total_writeback",
    "unevictable": "total_unevictable",
    "workingset_refault_file": "total_workingset_refault_file",
}
_KERNELS_OWN = ("kernel_stack", "pagetables", "slab_unreclaimable")
_HUGE_PAGE_BYTES = mmap.PAGESIZE**2 // 8  # what one page of a page table maps

V1_KEYS = (*_NAMES.values(), "total_swap")
V2_KEYS = (*_NAMES, *_KERNELS_OWN, "hugetlb", "pgfault", "thp_fault_alloc", "pgsteal")


class MemoryKinds(Struct, frozen=True, gc=False):
    """In bytes. Those that are 0 by default only refine the others, and older kernels lack some."""

    anon: int | None = None
    shared: int | None = None
    cache: int | None = None
    swap: int | None = None  # only v1 has it in memory.stat
    huge: int | None = None  # only v2, from Linux 6.13, if mounted with memory_hugetlb_accounting
    kernel: int = 0  # the kernel's own, less the caches that it can drop
    mapped: int = 0  # cached files and shared memory that some process maps
    active: int = 0  # cached files that were used again lately
    locked: int = 0  # cached files that cannot be dropped
    unwritten: int = 0  # cached files that must be written before they can be dropped
    # These count up from the cgroup's creation.
    faulted: int | None = None  # at most this much was touched for the first time; v2 only
    reclaimed: int = 0
    refaulted: int = 0  # read again after it had been dropped


def of_v1(counts: Mapping[str, int]) -> MemoryKinds:
    renamed = {name: counts[old] for name, old in _NAMES.items() if old in counts}
    return _kinds(renamed, swap=counts.get("total_swap"), faulted=None)


def of_v2(counts: Mapping[str, int]) -> MemoryKinds:
    pages, huge_pages = counts.get("pgfault", 0), counts.get("thp_fault_alloc", 0)
    return _kinds(counts, swap=None, faulted=pages * mmap.PAGESIZE + huge_pages * _HUGE_PAGE_BYTES)


def _kinds(counts: Mapping[str, int], swap: int | None, faulted: int | None) -> MemoryKinds:
    get = counts.get
    shared, file_backed = get("shmem"), get("file")
    active, inactive = get("active_file", 0), get("inactive_file", 0)
    # The kernel counts shared memory among the file-backed pages too.
    cache = None if shared is None or file_backed is None else max(0, file_backed - shared)
    # `unevictable` also has locked heaps. A locked file is cached, and on neither list of files.
    on_neither_list = max(0, (cache or 0) - active - inactive)
    # With no clean page left to drop, reclaim parks those that wait for storage on the active list.
    unwritten = get("file_dirty", 0) + get("file_writeback", 0)
    used_again = active if inactive > unwritten else max(0, active - unwritten)
    return MemoryKinds(
        anon=get("anon"),
        shared=shared,
        cache=cache,
        swap=swap,
        huge=get("hugetlb"),
        kernel=get("kernel_stack", 0) + get("pagetables", 0) + get("slab_unreclaimable", 0),
        mapped=get("file_mapped", 0),
        active=used_again,
        locked=min(get("unevictable", 0), on_neither_list),
        unwritten=unwritten,
        faulted=faulted,
        reclaimed=get("pgsteal", 0) * mmap.PAGESIZE,
        refaulted=get("workingset_refault_file", 0) * mmap.PAGESIZE,
    )
