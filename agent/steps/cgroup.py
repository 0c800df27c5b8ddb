"""One job's or step's cgroup, in however many hierarchies hold it."""

from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

from msgspec import Struct

from agent.errors import MissingError, SourceError
from agent.node.root import Root
from agent.steps import cgroup_files as files
from agent.steps.cgroup_files import Figure
from agent.steps.grants import NO_LIMIT, SILENT, Grant
from agent.steps.kept_files import KeptFiles
from agent.steps.mounts import Mounts

T = TypeVar("T")

_MOST_CGROUPS_SEARCHED = 16
_OF_LIMITS = (files.CPUSET, files.EFFECTIVE_CPUS, files.HARD_LIMIT, files.SOFT_LIMIT)


class Usage(Struct, frozen=True, gc=False):
    cpu_seconds: float | None = None
    cpu_pressure: float | None = None
    mem_used: int | None = None
    mem_anon: int | None = None
    mem_shared: int | None = None
    mem_cache: int | None = None
    mem_peak: int | None = None
    mem_pressure: float | None = None
    oom_kills: int | None = None


class Limits(Struct, frozen=True, gc=False):
    grant: Grant = SILENT
    unlimited: bool = False
    effective_cpus: int | None = None
    # Where `grant` is silent, there may yet be a limit, which could not be read.
    may_hide_cpus: bool = False
    may_hide_memory: bool = False


class Cgroup:
    """A file that is missing gives no figure. One that is broken also leaves its `problem`.

    A tick reads with `keep`, through descriptors that stay open until `close`.
    """

    __slots__ = (
        "_cpuset",
        "_hard",
        "_kept",
        "_limits_text",
        "_mounts",
        "_root",
        "_soft",
        "limits",
        "path",
        "problem",
    )

    def __init__(self, root: Root, mounts: Mounts, path: str) -> None:
        self.path = path
        self.limits = _NO_LIMITS_READ
        self.problem: str | None = None
        self._root = root
        self._mounts = mounts
        self._kept: KeptFiles | None = None
        self._limits_text: bytes | None = None
        self._cpuset: frozenset[int] | None = None
        self._hard: int | None = None
        self._soft: int | None = None

    def close(self) -> None:
        if self._kept:
            self._kept.close()
        self._kept = self._limits_text = None

    def read_limits(self, *, keep: bool = False) -> None:
        """Update `limits`. A limit outlives its file, which goes a moment before the step does."""
        text = kept.text_of(_OF_LIMITS) if keep and (kept := self._kept_files()) else None
        if text is not None and text == self._limits_text and self.problem is None:
            return
        self._limits_text, self.problem = text, None
        self._cpuset, cpuset_is_broken = self._reread(files.CPUSET, self._cpuset)
        self._hard, hard_is_broken = self._reread(files.HARD_LIMIT, self._hard)
        self._soft, soft_is_broken = self._reread(files.SOFT_LIMIT, self._soft)
        limit = min((each for each in (self._hard, self._soft) if each is not None), default=None)
        self.limits = Limits(
            grant=Grant(
                cpus=len(self._cpuset) if self._cpuset else None,
                cpuset=self._cpuset or None,
                mem_bytes=None if limit == NO_LIMIT else limit,
            ),
            unlimited=self._hard == limit == NO_LIMIT,
            effective_cpus=len(self._read(files.EFFECTIVE_CPUS) or ())
            or self.limits.effective_cpus,
            may_hide_cpus=cpuset_is_broken,
            may_hide_memory=hard_is_broken or soft_is_broken,
        )

    def read_usage(self, *, keep: bool = False) -> Usage:
        read = kept.read if keep and (kept := self._kept_files()) else self._read
        anon, shared, cache = read(files.MEMORY_KINDS) or (None, None, None)
        used, peak, kills = read(files.MEMORY_USED), read(files.MEMORY_PEAK), read(files.OOM_KILLS)
        if kills is not None and "memory" in self._mounts:
            kills += self._kills_of_tasks()
        mem_pressure, cpu_pressure = read(files.MEMORY_PRESSURE), read(files.CPU_PRESSURE)
        # Last, so that having it shows that the cgroup was there throughout.
        cpu_seconds = read(files.CPU_SECONDS)
        return Usage(
            cpu_seconds, cpu_pressure, used, anon, shared, cache, peak, mem_pressure, kills
        )

    def populated(self) -> bool | None:
        """Whether any task is inside; None where the kernel does not say."""
        count = self._read(files.POPULATED)
        return None if count is None else count > 0

    def pids(self) -> Iterator[int]:
        """A few of the processes in this cgroup and those below it."""
        for mount in dict.fromkeys(self._mounts.values()):
            for directory in islice(self._walk(f"{mount}/{self.path}"), _MOST_CGROUPS_SEARCHED):
                try:
                    yield from self._root.read(
                        f"{directory}/cgroup.procs", files.parse_pids, head=True
                    )
                except SourceError:
                    continue

    def _kept_files(self) -> KeptFiles | None:
        if self._kept is None and self._root.spare_descriptors > 0:
            self._kept = KeptFiles(self._root, self._places, self._read)
        return self._kept

    def _kills_of_tasks(self) -> int:
        """v1 counts a kill only in the victim's own cgroup, which under Slurm is its task's."""
        tasks = self._children(f"{self._mounts['memory']}/{self.path}")
        of_tasks = [self._read(files.OOM_KILLS, below=f"/{task}") for task in tasks]
        return sum(filter(None, of_tasks))

    def _walk(self, top: str) -> Iterator[str]:
        directories = [top]
        for directory in directories:
            yield directory
            directories += (f"{directory}/{name}" for name in self._children(directory))

    def _children(self, directory: str) -> list[str]:
        try:
            return self._root.names(directory, directories=True)
        except SourceError:
            return []

    def _reread(self, figure: Figure[T], old: T | None) -> tuple[T | None, bool]:
        """The figure, or `old` if its file has gone; and whether the file is broken."""
        try:
            new = self._first_of(figure)
        except SourceError as error:
            self.problem = self.problem or str(error)
            return None, True
        return old if new is None else new, False

    def _read(self, figure: Figure[T], *, below: str = "") -> T | None:
        try:
            return self._first_of(figure, below)
        except SourceError as error:
            if not figure.may_refuse:
                self.problem = self.problem or str(error)
            return None

    def _first_of(self, figure: Figure[T], below: str = "") -> T | None:
        for path, file in self._places(figure, below):
            try:
                return self._root.read(path, file.parse, head=True)
            except MissingError:
                continue
        return None

    def _places(self, figure: Figure[T], below: str = "") -> list[tuple[str, files.File[T]]]:
        return [
            (f"{self._mounts[file.hierarchy]}/{self.path}{below}/{file.name}", file)
            for file in figure.files
            if file.hierarchy in self._mounts
        ]


_NO_LIMITS_READ = Limits()
