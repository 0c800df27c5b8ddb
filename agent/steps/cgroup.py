"""One job's or step's cgroup, in however many hierarchies hold it."""

import time
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from agent.errors import SourceError
from agent.node.root import Root
from agent.steps import cgroup_files as files
from agent.steps.cgroup_reader import CgroupReader
from agent.steps.grants import NO_LIMIT, SILENT, Grant
from agent.steps.mounts import Mounts

_MOST_CGROUPS_SEARCHED = 16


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


_NO_LIMITS_READ = Limits()


class Cgroup:
    __slots__ = (
        "_cpuset",
        "_hard",
        "_keeps_limits",
        "_limits_text",
        "_of_limits",
        "_soft",
        "limits",
        "limits_read_at",
        "reader",
    )

    def __init__(self, root: Root, mounts: Mounts, path: str, *, has_tasks: bool = True) -> None:
        """One without tasks of its own, such as a Slurm job's, has no use for effective CPUs."""
        self.reader = CgroupReader(root, mounts, path)
        self.limits = _NO_LIMITS_READ
        self.limits_read_at = 0.0
        self._of_limits = files.OF_LIMITS if has_tasks else files.OF_GRANT
        self._keeps_limits = False
        self._limits_text: bytes | None = None
        self._cpuset: frozenset[int] | None = None
        self._hard: int | None = None
        self._soft: int | None = None

    def close(self) -> None:
        """Let go of the files that ticks have kept open."""
        self.release_limits()
        self.reader.release(files.OF_USAGE)

    def read_limits(self, text: bytes | None = None) -> None:
        """Update `limits`. A limit outlives its file, which goes a moment before the step does.

        `text` is what the files held just before, if that is known.
        """
        self._limits_text = text
        reader = self.reader
        reader.problem = None
        self._cpuset, cpuset_is_broken = reader.reread(files.CPUSET, self._cpuset)
        self._hard, hard_is_broken = reader.reread(files.HARD_LIMIT, self._hard)
        self._soft, soft_is_broken = reader.reread(files.SOFT_LIMIT, self._soft)
        has_tasks = files.EFFECTIVE_CPUS in self._of_limits
        effective = reader.read(files.EFFECTIVE_CPUS) if has_tasks else None
        limit = min((each for each in (self._hard, self._soft) if each is not None), default=None)
        limits = Limits(
            grant=Grant(
                cpus=len(self._cpuset) if self._cpuset else None,
                cpuset=self._cpuset or None,
                mem_bytes=None if limit == NO_LIMIT else limit,
            ),
            unlimited=self._hard == limit == NO_LIMIT,
            effective_cpus=len(effective) if effective else self.limits.effective_cpus,
            may_hide_cpus=cpuset_is_broken,
            may_hide_memory=hard_is_broken or soft_is_broken,
        )
        if limits != self.limits:  # each tick compares it, and the same object is quicker
            self.limits = limits
        self.limits_read_at = time.monotonic()

    def check_limits(self) -> None:
        """As `read_limits`, but it keeps their files open, and reads on only if they differ."""
        self._keeps_limits = True
        text = self.reader.kept_text(self._of_limits)
        if text is None or text != self._limits_text or self.reader.problem:
            self.read_limits(text)

    def release_limits(self) -> None:
        if self._keeps_limits:
            self._keeps_limits = False
            self.reader.release(files.OF_LIMITS)

    def read_usage(self, *, keep: bool = False) -> Usage:
        read = self.reader.read_kept if keep else self.reader.read
        anon, shared, cache = read(files.MEMORY_KINDS) or (None, None, None)
        used, peak, kills = read(files.MEMORY_USED), read(files.MEMORY_PEAK), read(files.OOM_KILLS)
        if kills is not None and "memory" in self.reader.mounts:
            kills += self._kills_of_tasks()
        mem_pressure, cpu_pressure = read(files.MEMORY_PRESSURE), read(files.CPU_PRESSURE)
        # Last, so that having it shows that the cgroup was there throughout.
        cpu_seconds = read(files.CPU_SECONDS)
        return Usage(
            cpu_seconds, cpu_pressure, used, anon, shared, cache, peak, mem_pressure, kills
        )

    def populated(self) -> bool | None:
        """Whether any task is inside; None where the kernel does not say."""
        count = self.reader.read(files.POPULATED)
        return None if count is None else count > 0

    def pids(self) -> Iterator[int]:
        """A few of the processes in this cgroup and those below it."""
        root, path = self.reader.root, self.reader.path
        for mount in dict.fromkeys(self.reader.mounts.values()):
            for directory in islice(self._walk(f"{mount}/{path}"), _MOST_CGROUPS_SEARCHED):
                try:
                    yield from root.read(f"{directory}/cgroup.procs", files.parse_pids, head=True)
                except SourceError:
                    continue

    def _kills_of_tasks(self) -> int:
        """v1 counts a kill only in the victim's own cgroup, which under Slurm is its task's."""
        tasks = self._children(f"{self.reader.mounts['memory']}/{self.reader.path}")
        of_tasks = [self.reader.read(files.OOM_KILLS, below=f"/{task}") for task in tasks]
        return sum(filter(None, of_tasks))

    def _walk(self, top: str) -> Iterator[str]:
        directories = [top]
        for directory in directories:
            yield directory
            directories += (f"{directory}/{name}" for name in self._children(directory))

    def _children(self, directory: str) -> list[str]:
        try:
            return self.reader.root.names(directory, directories=True)
        except SourceError:
            return []
