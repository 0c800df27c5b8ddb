"""The files of a cgroup, in v1 and v2, and how to read each."""

import re
from collections.abc import Callable
from typing import ClassVar, Generic, TypeVar

from agent.errors import quoted
from agent.node.cpus import parse_cpu_list
from agent.steps.grants import NO_LIMIT
from agent.steps.mounts import UNIFIED

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_NUMBER = re.compile(r"\s*([0-9]{1,20})\s*")
_PRESSURE = re.compile(r"^some avg10=([0-9]{1,3}(?:\.[0-9]+)?)\s", re.MULTILINE)


class File(Generic[T_co]):
    all: ClassVar[list["File[object]"]] = []

    def __init__(self, hierarchy: str, name: str, parse: Callable[[str], T_co]) -> None:
        self.hierarchy = hierarchy
        self.name = name
        self.parse = parse
        self.index = len(File.all)
        # More than it usually holds. Python's own allocator, the quicker one, serves the smaller.
        self.size = 8192 if name.startswith(("memory.stat", "cpuset.")) else 448
        File.all.append(self)


class Figure(Generic[T_co]):
    """One figure, read from the first of its files that is there."""

    def __init__(self, *files: File[T_co], may_refuse: bool = False) -> None:
        self.files = files
        self.may_refuse = may_refuse  # a kernel can have the file and not read it, as with psi=0


MemoryKinds = tuple[int | None, int | None, int | None]  # anonymous, shared, cache


def parse_number(text: str) -> int:
    digits = text.strip()
    if not (digits.isdigit() and digits.isascii() and len(digits) <= 20):
        raise ValueError(f"expected a number, found {quoted(digits)}")
    return int(digits)


def parse_limit(text: str) -> int:
    """v2 writes "no limit" as ``max``, and v1 as 2**63 or 2**64, less up to a page."""
    return NO_LIMIT if text.strip().lower() in ("max", "-1") else min(parse_number(text), NO_LIMIT)


def parse_pressure(text: str) -> float:
    """The percentage of the last ten seconds in which some task was kept waiting."""
    if not (match := _PRESSURE.search(text)):
        raise ValueError(f"expected a line 'some avg10=...', found {quoted(text.strip())}")
    return float(match[1])


def parse_pids(text: str) -> list[int]:
    """The first few processes. The kernel writes 0 for one in another namespace."""
    return [int(pid) for pid in text.split(maxsplit=8)[:8] if _NUMBER.fullmatch(pid) and int(pid)]


def _keyed(key: str) -> Callable[[str], int | None]:
    """A reader of one line of a file of keys and numbers. Older kernels lack some keys."""
    search = re.compile(rf"\n{key} (?:([0-9]{{1,20}})\r?$|(.*))", re.MULTILINE).search

    def parse(text: str) -> int | None:
        if match := search("\n" + text):
            return int(match[1]) if match[1] else parse_number(match[2])
        return None

    return parse


def _memory_kinds(anon: str, shared: str, file_backed: str) -> Callable[[str], MemoryKinds]:
    read_anon, read_shared, read_file_backed = _keyed(anon), _keyed(shared), _keyed(file_backed)

    def parse(text: str) -> MemoryKinds:
        anon, shared, file_backed = read_anon(text), read_shared(text), read_file_backed(text)
        if shared is None or file_backed is None:
            return anon, shared, None
        # The kernel counts shared memory among the files' pages too.
        return anon, shared, max(0, file_backed - shared)

    return parse


_usage_usec = _keyed("usage_usec")


def _parse_cpu_stat(text: str) -> float:
    if (microseconds := _usage_usec(text)) is None:
        raise ValueError("has no usage_usec line")
    return microseconds / 1e6


def _parse_cpuacct(text: str) -> float:
    return parse_number(text) / 1e9


def _either(controller: str, v1: str, v2: str, parse: Callable[[str], T]) -> Figure[T]:
    return Figure(File(controller, v1, parse), File(UNIFIED, v2, parse))


CPUSET = _either("cpuset", "cpuset.cpus", "cpuset.cpus", parse_cpu_list)
EFFECTIVE_CPUS = _either("cpuset", "cpuset.effective_cpus", "cpuset.cpus.effective", parse_cpu_list)
HARD_LIMIT = _either("memory", "memory.limit_in_bytes", "memory.max", parse_limit)
SOFT_LIMIT = _either("memory", "memory.soft_limit_in_bytes", "memory.high", parse_limit)
MEMORY_USED = _either("memory", "memory.usage_in_bytes", "memory.current", parse_number)
MEMORY_PEAK = _either("memory", "memory.max_usage_in_bytes", "memory.peak", parse_number)
OOM_KILLS = _either("memory", "memory.oom_control", "memory.events", _keyed("oom_kill"))
MEMORY_KINDS = Figure(
    File("memory", "memory.stat", _memory_kinds("total_rss", "total_shmem", "total_cache")),
    File(UNIFIED, "memory.stat", _memory_kinds("anon", "shmem", "file")),
)
CPU_SECONDS = Figure(
    File("cpuacct", "cpuacct.usage", _parse_cpuacct),
    File(UNIFIED, "cpu.stat", _parse_cpu_stat),
)
CPU_PRESSURE = Figure(File(UNIFIED, "cpu.pressure", parse_pressure), may_refuse=True)
MEMORY_PRESSURE = Figure(File(UNIFIED, "memory.pressure", parse_pressure), may_refuse=True)
POPULATED = Figure(File(UNIFIED, "cgroup.events", _keyed("populated")))

OF_GRANT = (CPUSET, HARD_LIMIT, SOFT_LIMIT)
OF_LIMITS = (*OF_GRANT, EFFECTIVE_CPUS)
OF_USAGE = (
    CPU_SECONDS,
    CPU_PRESSURE,
    MEMORY_USED,
    MEMORY_KINDS,
    MEMORY_PEAK,
    MEMORY_PRESSURE,
    OOM_KILLS,
)
