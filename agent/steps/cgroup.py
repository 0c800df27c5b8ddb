"""One job's or step's cgroup, in however many hierarchies hold it."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from agent.errors import MissingError, SourceError
from agent.node.root import Root
from agent.steps import cgroup_files as files
from agent.steps.grants import NO_LIMIT, SILENT, Grant
from agent.steps.mounts import Mounts

T = TypeVar("T")

_MOST_CGROUPS_SEARCHED = 16


class Usage(NamedTuple):
    cpu_seconds: float | None = None
    cpu_pressure: float | None = None
    mem_used: int | None = None
    mem_anon: int | None = None
    mem_shared: int | None = None
    mem_cache: int | None = None
    mem_peak: int | None = None
    mem_pressure: float | None = None
    oom_kills: int | None = None


class Cgroup:
    """A file that is missing gives no figure. One that is broken also leaves its `problem`."""

    def __init__(self, root: Root, mounts: Mounts, path: str) -> None:
        self.path = path
        self.grant = SILENT
        self.unlimited = False
        # Where `grant` is silent, it may yet have a limit of its own, which could not be read.
        self.may_hide_cpus = self.may_hide_memory = False
        self.effective_cpus: int | None = None
        self.problem: str | None = None
        self._root = root
        self._mounts = mounts
        self._cpuset: frozenset[int] | None = None
        self._hard: int | None = None
        self._soft: int | None = None

    def read_limits(self) -> None:
        """Update `grant`. A limit outlives its file, which goes a moment before the step does."""
        self.problem = None
        self._cpuset, self.may_hide_cpus = self._reread(files.CPUSET, self._cpuset)
        self._hard, hard_is_broken = self._reread(files.HARD_LIMIT, self._hard)
        self._soft, soft_is_broken = self._reread(files.SOFT_LIMIT, self._soft)
        self.may_hide_memory = hard_is_broken or soft_is_broken
        limit = min((each for each in (self._hard, self._soft) if each is not None), default=None)
        self.unlimited = self._hard == limit == NO_LIMIT
        self.grant = Grant(
            cpus=len(self._cpuset) if self._cpuset else None,
            cpuset=self._cpuset or None,
            mem_bytes=None if limit == NO_LIMIT else limit,
        )

    def read_usage(self) -> Usage:
        if effective := self._read(files.EFFECTIVE_CPUS):
            self.effective_cpus = len(effective)
        kinds = self._read(files.MEMORY_KINDS) or files.MemoryKinds(None, None, None)
        return Usage(
            mem_used=self._read(files.MEMORY_USED),
            mem_anon=kinds.anon,
            mem_shared=kinds.shared,
            mem_cache=kinds.cache,
            mem_peak=self._read(files.MEMORY_PEAK),
            oom_kills=self._oom_kills(),
            mem_pressure=self._read(files.MEMORY_PRESSURE, optional=True),
            cpu_pressure=self._read(files.CPU_PRESSURE, optional=True),
            # Last, so that having it shows that the cgroup was there throughout.
            cpu_seconds=self._read(files.CPU_SECONDS),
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

    def _oom_kills(self) -> int | None:
        kills = self._read(files.OOM_KILLS)
        if kills is None or "memory" not in self._mounts:
            return kills
        # v1 counts a kill only in the victim's own cgroup, which under Slurm is its task's.
        tasks = self._children(f"{self._mounts['memory']}/{self.path}")
        of_tasks = [self._read(files.OOM_KILLS, below=f"/{task}") for task in tasks]
        return kills + sum(filter(None, of_tasks))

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

    def _reread(self, figure: tuple[files.File[T], ...], old: T | None) -> tuple[T | None, bool]:
        """The figure, or `old` if its file has gone; and whether the file is broken."""
        try:
            new = self._first_of(figure)
        except SourceError as error:
            self.problem = self.problem or str(error)
            return None, True
        return old if new is None else new, False

    def _read(
        self, figure: tuple[files.File[T], ...], *, below: str = "", optional: bool = False
    ) -> T | None:
        """With `optional`, a kernel may have the file and refuse to read it, as with `psi=0`."""
        try:
            return self._first_of(figure, below)
        except SourceError as error:
            if not optional:
                self.problem = self.problem or str(error)
            return None

    def _first_of(self, figure: tuple[files.File[T], ...], below: str = "") -> T | None:
        for file in figure:
            if mount := self._mounts.get(file.hierarchy):
                try:
                    path = f"{mount}/{self.path}{below}/{file.name}"
                    return self._root.read(path, file.parse, head=True)
                except MissingError:
                    continue
        return None
