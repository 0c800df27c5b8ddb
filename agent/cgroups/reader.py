"""Reads one cgroup's figures: by name, or on a tick through descriptors that stay open.

Reading an open file again costs about a sixth as much as opening it.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from agent.cgroups.files import (
    LIMITS,
    TOTALS,
    USAGE,
    Figure,
    File,
    Limits,
    Table,
    Usage,
    huge_pages_table,
    parse_oom_kills,
)
from agent.cgroups.mounts import UNIFIED, Mounts
from agent.errors import MissingError, SourceError
from agent.formats.units import KIB
from agent.node.root import Root

_USUAL_SIZE = 8 * KIB  # a longer file is read by name


class Cgroup:
    """One cgroup, in however many hierarchies hold it. Reading it never raises `SourceError`."""

    def __init__(self, root: Root, mounts: Mounts, path: str, limits: Table = LIMITS) -> None:
        self.root = root
        self.mounts = mounts
        self.path = path
        self._limits = limits
        self._open: dict[str, tuple[int, File]] = {}  # by the name of the figure
        self._held: Table = {}  # open until `close`, whatever a tick asks for
        self._huge_pages: Table = {}

    def identity(self) -> int | None:
        """That of its directory in the first hierarchy that has it."""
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

    def read_limits(self, before: Limits) -> Limits:
        """A limit stays as it was `before` if its file is missing, as it is during a removal."""
        values, errors = self._read_table(self._limits, keep_open=False)
        error = next(iter(errors.values()), None)
        return replace(before, **values, unreadable=frozenset(errors), error=error)

    def read_usage(self) -> Usage:
        self._keep_only({})
        below = self._oom_kills_below()
        values, errors = self._read_table(USAGE, keep_open=False)
        self._find_huge_pages()
        sizes, errors_of_sizes = self._read_table(self._huge_pages, keep_open=False)
        return Usage(
            **values,
            mem_huge=sum(sizes.values()) if sizes and not errors_of_sizes else None,
            oom_kills_below=below,
            error=next(iter((errors | errors_of_sizes).values()), None),
        )

    def figures_in(self, usage: Usage) -> Table:
        """The figures whose files the cgroup had at that reading."""
        present = {name: USAGE[name] for name in USAGE if getattr(usage, name) is not None}
        return present if usage.mem_huge is None else {**self._huge_pages, **present}

    def poll_usage(self, before: Usage, table: Table) -> Usage | None:
        """`before` with these figures read again, or None if one cannot be. They stay open."""
        self._keep_only(table)
        below = self._oom_kills_below() if "oom_kills" in table else before.oom_kills_below
        values, errors = self._read_table(table, keep_open=True)
        if errors or len(values) < len(table):
            return None
        if sizes := [values.pop(size) for size in self._huge_pages if size in values]:
            values["mem_huge"] = sum(sizes)
        return replace(before, **values, oom_kills_below=below)

    def read_totals(self) -> Usage:
        """Only the `TOTALS`. Their files stay open until `close`, to make the next call quick."""
        self._held = TOTALS
        return Usage(**self._read_table(TOTALS, keep_open=True)[0])

    def close(self) -> None:
        """Release the descriptors that were kept open."""
        self._release(list(self._open))

    def _keep_only(self, table: Table) -> None:
        self._release(self._open.keys() - table.keys() - self._held.keys())

    def _release(self, names: Iterable[str]) -> None:
        for name in names:
            self.root.release(self._open.pop(name)[0])

    def _read_table(self, table: Table, keep_open: bool) -> tuple[dict[str, Any], dict[str, str]]:
        """The value of each figure whose file exists, and the error of each that is unreadable."""
        values: dict[str, Any] = {}
        errors = {}
        for name, figure in table.items():
            try:
                values[name] = self._read_open(name, figure) if keep_open else self._read(figure)[0]
            except MissingError:
                continue
            except SourceError as error:
                values[name] = None
                if not figure.may_refuse:
                    errors[name] = str(error)
        return values, errors

    def _read_open(self, name: str, figure: Figure) -> object:
        """Whatever goes wrong with the open file is left to a read by name, which can say why."""
        if name in self._open:
            descriptor, file = self._open[name]
            try:
                if len(data := os.pread(descriptor, _USUAL_SIZE, 0)) < _USUAL_SIZE:
                    return file.parse(data.decode())
            except (OSError, ValueError):
                pass
            self._release([name])
        value, file = self._read(figure)
        with suppress(SourceError):
            if (kept := self.root.keep(self._path_of(file))) is not None:
                self._open[name] = kept, file
        return value

    def _read(self, figure: Figure) -> tuple[object, File]:
        for file in figure.files:
            if file.hierarchy in self.mounts:
                with suppress(MissingError):
                    return self.root.read(self._path_of(file), file.parse, head=True), file
        raise MissingError(f"{self.path}: no hierarchy has this figure")

    def _path_of(self, file: File) -> str:
        return f"{self.mounts[file.hierarchy]}/{self.path}/{file.name}"

    def _find_huge_pages(self) -> None:
        hierarchy = "hugetlb" if "hugetlb" in self.mounts else UNIFIED
        if hierarchy in self.mounts and not self._huge_pages:
            with suppress(SourceError):
                names = self.root.names(f"{self.mounts[hierarchy]}/{self.path}")
                self._huge_pages = huge_pages_table(hierarchy, names)

    def _oom_kills_below(self) -> dict[int, int]:
        kills: dict[int, int] = {}
        if "memory" not in self.mounts:
            return kills
        directory = f"{self.mounts['memory']}/{self.path}"
        with suppress(SourceError):
            for name in self.root.names(directory, directories=True):
                child = f"{directory}/{name}"
                with suppress(SourceError):
                    count = self.root.read(f"{child}/memory.oom_control", parse_oom_kills)
                    if count and (identity := self.root.identity(child)) is not None:
                        kills[identity] = count
        return kills
