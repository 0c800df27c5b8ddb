"""One cgroup, and its limits and counters as frozen records."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from agent.cgroups.disks import Disks
from agent.cgroups.files import (
    COMMON_HUGE_PAGES,
    COUNTERS,
    LIMITS,
    TOTALS,
    Counters,
    Limits,
    Table,
    huge_pages_table,
    parse_oom_kills,
)
from agent.cgroups.mounts import UNIFIED, Mounts
from agent.cgroups.table_reader import TableReader
from agent.errors import SourceError
from agent.node.root import Root


class Cgroup:
    """One cgroup, in however many hierarchies hold it. Reading it never raises `SourceError`.

    With `keep_open`, a method leaves the files open for the next such call. Without, it opens each
    by name, and closes those that were open: an event may mean that they were removed.
    """

    def __init__(self, root: Root, mounts: Mounts, path: str, limits: Table = LIMITS) -> None:
        self.root = root
        self.mounts = mounts
        self.path = path
        self._limits = self.reader_of(limits)
        self._counters = self.reader_of(COUNTERS)
        self._totals = self.reader_of(TOTALS)
        self._huge_pages: TableReader | None = None
        self._disks = Disks(root)

    def reader_of(self, table: Table) -> TableReader:
        return TableReader(self.root, self.mounts, self.path, table)

    def identity(self) -> int | None:
        """The `Root.identity` of its directory, in the first hierarchy that has it."""
        with suppress(SourceError):
            found = (self.root.identity(f"{mount}/{self.path}") for mount in self.mounts.values())
            return next((identity for identity in found if identity is not None), None)
        return None

    def owner(self) -> int | None:
        """The uid that its directory was given to: one that is neither root nor its parent's."""
        for directory in (f"{mount}/{self.path}" for mount in self.mounts.values()):
            with suppress(SourceError):
                uid = self.root.owner(directory)
                if uid not in (0, self.root.owner(directory.rpartition("/")[0])):
                    return uid
        return None

    def read_limits(self, before: Limits, *, keep_open: bool = False) -> Limits:
        """A limit stays as it was `before` if its file is missing, as it is during a removal."""
        values, errors = self._limits.poll() if keep_open else self._limits.read()
        error = next(iter(errors.values())) if errors else None
        return replace(before, **values, unreadable=frozenset(errors), error=error)

    def read_counters(self, *, keep_open: bool = False) -> Counters:
        below = self._oom_kills_below() if "memory" in self.mounts else {}
        values, errors = self._counters.poll() if keep_open else self._counters.read()
        mem_huge = None
        if huge_pages := self._find_huge_pages(only_common=keep_open):
            sizes, errors_of_sizes = huge_pages.poll() if keep_open else huge_pages.read()
            mem_huge = sum(sizes.values()) if sizes and not errors_of_sizes else None
            errors = errors | errors_of_sizes
        error = next(iter(errors.values())) if errors else None
        values = self._with_disks_summed(values)
        return Counters(**values, mem_huge=mem_huge, oom_kills_below=below, error=error)

    def read_totals(self) -> Counters:
        """Only the `TOTALS`. Their files stay open until `close`, to make the next call quick."""
        return Counters(**self._with_disks_summed(self._totals.poll()[0]))

    def close(self) -> None:
        for reader in filter(None, (self._limits, self._counters, self._totals, self._huge_pages)):
            reader.close()

    def _with_disks_summed(self, values: dict[str, Any]) -> dict[str, Any]:
        by_device = values.get("io")
        return values if by_device is None else values | {"io": self._disks.total(by_device)}

    @cached_property
    def _common_huge_pages(self) -> str:
        hierarchy = "hugetlb" if "hugetlb" in self.mounts else UNIFIED
        mount = self.mounts.get(hierarchy)
        return f"{mount}/{self.path}/{COMMON_HUGE_PAGES[hierarchy]}" if mount else ""

    def _find_huge_pages(self, *, only_common: bool) -> TableReader | None:
        """The hugetlb files appear with their controller. A tick looks only for the 2 MB one."""
        common = self._common_huge_pages
        if common and not self._huge_pages and (not only_common or self.root.has(common)):
            with suppress(SourceError):
                if table := huge_pages_table(self.root.names(common.rpartition("/")[0])):
                    self._huge_pages = self.reader_of(table)
        return self._huge_pages

    def _oom_kills_below(self) -> dict[int, int]:
        kills: dict[int, int] = {}
        directory = f"{self.mounts['memory']}/{self.path}"
        with suppress(SourceError):
            for name in self.root.names(directory, directories=True):
                child = f"{directory}/{name}"
                with suppress(SourceError):
                    count = self.root.read(f"{child}/memory.oom_control", parse_oom_kills)
                    if count and (identity := self.root.identity(child)) is not None:
                        kills[identity] = count
        return kills
