"""The figures of a cgroup: the files that hold each in v1 and v2, and how to parse them.

To add a figure, add a field to `Counters` or `Limits` and a row to the table beside it.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from agent.cgroups import memory_stat
from agent.cgroups.disks import DiskBytes, parse_io_stat
from agent.cgroups.memory_stat import MemoryKinds
from agent.cgroups.mounts import UNIFIED
from agent.errors import quoted
from agent.node.cpus import parse_cpu_list

NO_LIMIT = 2**62  # as an amount of memory

_NUMBER = re.compile(r"\s*([0-9]{1,20})\s*")
_PRESSURE = re.compile(
    r"^some avg10=([0-9]{1,3}(?:\.[0-9]+)?)\s(?:.*total=([0-9]{1,20}))?", re.MULTILINE
)
_HUGE_PAGES = re.compile(r"hugetlb\.[0-9]+[KMG]B\.(?:current|usage_in_bytes)")


class File(NamedTuple):
    hierarchy: str
    name: str
    parse: Callable[[str], object]


class Figure(NamedTuple):
    """One figure, read from the first of its files that exists."""

    files: tuple[File, ...]
    may_refuse: bool = False  # a kernel can have the file and refuse to read it, as with psi=0


Table = Mapping[str, Figure]  # by the name of the field that each figure fills


class Pressure(Struct, frozen=True, gc=False):
    """The time in which some task had to wait."""

    recent_percent: float  # of the last ten seconds
    total_seconds: float | None


def parse_number(text: str) -> int:
    digits = text.strip()
    if not (digits.isdigit() and digits.isascii() and len(digits) <= 20):
        raise ValueError(f"expected a number, found {quoted(digits)}")
    return int(digits)


def parse_limit(text: str) -> int:
    """v2 writes "no limit" as ``max``, and v1 as 2**63 or 2**64, less up to a page."""
    return NO_LIMIT if text.strip().lower() in ("max", "-1") else min(parse_number(text), NO_LIMIT)


def parse_pressure(text: str) -> Pressure:
    if not (match := _PRESSURE.search(text)):
        raise ValueError(f"expected a line 'some avg10=...', found {quoted(text.strip())}")
    return Pressure(float(match[1]), int(match[2]) / 1e6 if match[2] else None)


def parse_pids(text: str) -> list[int]:
    """The first few processes. v2 writes 0 for a process in another PID namespace."""
    return [int(pid) for pid in text.split(maxsplit=8)[:8] if _NUMBER.fullmatch(pid) and int(pid)]


def parse_all_pids(text: str) -> list[int]:
    return [int(pid) for pid in text.split() if _NUMBER.fullmatch(pid)]


def _keyed(key: str) -> Callable[[str], int | None]:
    """A parser of one line of a file of keys and numbers. Older kernels lack some keys."""
    search = re.compile(rf"\n{key} (?:([0-9]{{1,20}})\r?$|(.*))", re.MULTILINE).search

    def parse(text: str) -> int | None:
        if match := search("\n" + text):
            return int(match[1]) if match[1] else parse_number(match[2])
        return None

    return parse


def _memory_stat(
    keys: Iterable[str], kinds_of: Callable[[Mapping[str, int]], MemoryKinds]
) -> Callable[[str], MemoryKinds]:
    find_all = re.compile(
        rf"\n({'|'.join(keys)}) (?:([0-9]{{1,20}})\r?$|(.*))", re.MULTILINE
    ).findall

    def parse(text: str) -> MemoryKinds:
        found = find_all("\n" + text)
        return kinds_of({key: int(n) if n else parse_number(junk) for key, n, junk in found})

    return parse


parse_populated = _keyed("populated")
parse_oom_kills = _keyed("oom_kill")
_frozen = _keyed("frozen")
_usage_usec = _keyed("usage_usec")
parse_system_usec = _keyed("system_usec")
_parse_v1_memory_stat = _memory_stat(memory_stat.V1_KEYS, memory_stat.of_v1)
_parse_v2_memory_stat = _memory_stat(memory_stat.V2_KEYS, memory_stat.of_v2)


def _parse_frozen(text: str) -> bool | None:
    return None if (frozen := _frozen(text)) is None else frozen > 0


def _parse_freezer_state(text: str) -> bool:
    if (state := text.strip().upper()) not in ("THAWED", "FREEZING", "FROZEN"):
        raise ValueError(f"expected THAWED, FREEZING or FROZEN, found {quoted(text.strip())}")
    return state != "THAWED"


def _parse_cpu_stat(text: str) -> float:
    if (microseconds := _usage_usec(text)) is None:
        raise ValueError("has no usage_usec line")
    return microseconds / 1e6


def _parse_cpuacct(text: str) -> float:
    return parse_number(text) / 1e9


def _parse_quota(text: str) -> int:
    """v2 has the quota and then the period in one file."""
    return parse_limit(text.strip().partition(" ")[0])


def _parse_period(text: str) -> int:
    return parse_number(text.strip().rpartition(" ")[2])


def _either(controller: str, v1: str, v2: str, parse: Callable[[str], object]) -> Figure:
    return Figure((File(controller, v1, parse), File(UNIFIED, v2, parse)))


def _pressure(name: str) -> Figure:
    return Figure((File(UNIFIED, name, parse_pressure),), may_refuse=True)


class Limits(Struct, frozen=True, gc=False):
    """What seldom changes. A figure is None if its file is missing, or is named in `unreadable`."""

    cpuset: frozenset[int] | None = None
    effective_cpus: frozenset[int] | None = None
    hard_memory: int | None = None
    soft_memory: int | None = None
    cpu_weight: int | None = None
    cpu_shares: int | None = None  # v1's weight, on another scale
    cpu_quota: int | None = None  # in microseconds of each period
    cpu_period: int | None = None
    unreadable: frozenset[str] = frozenset()
    error: str | None = None

    @property
    def quota_millicpus(self) -> int | None:
        if not (self.cpu_quota and self.cpu_period) or self.cpu_quota == NO_LIMIT:
            return None
        return max(1, round(1000 * self.cpu_quota / self.cpu_period))


MEMORY_LIMITS: Table = {
    "hard_memory": _either("memory", "memory.limit_in_bytes", "memory.max", parse_limit),
    "soft_memory": _either("memory", "memory.soft_limit_in_bytes", "memory.high", parse_limit),
}
LIMITS: Table = {
    "cpuset": _either("cpuset", "cpuset.cpus", "cpuset.cpus", parse_cpu_list),
    "effective_cpus": _either(
        "cpuset", "cpuset.effective_cpus", "cpuset.cpus.effective", parse_cpu_list
    ),
    **MEMORY_LIMITS,
}
# These are read only for the schedulers that give CPUs by them.
CPU_WEIGHT: Table = {
    "cpu_weight": Figure((File(UNIFIED, "cpu.weight", parse_number),)),
    "cpu_shares": Figure((File("cpu", "cpu.shares", parse_number),)),
}
CPU_QUOTA: Table = {
    "cpu_quota": _either("cpu", "cpu.cfs_quota_us", "cpu.max", _parse_quota),
    "cpu_period": _either("cpu", "cpu.cfs_period_us", "cpu.max", _parse_period),
}


class Counters(Struct, frozen=True, gc=False):
    """The counters at one moment. A figure is None if its file is missing or unreadable."""

    mem_kinds: MemoryKinds | None = None
    mem_used: int | None = None
    mem_peak: int | None = None
    oom_kills: int | None = None
    mem_swap: int | None = None
    mem_huge: int | None = None  # the sum of `huge_pages_table`
    mem_pressure: Pressure | None = None
    cpu_pressure: Pressure | None = None
    io_pressure: Pressure | None = None
    io: DiskBytes | None = None  # the sum of its figure, which is by device
    frozen: bool | None = None
    cpu_seconds: float | None = None
    # v1 counts a kill only in the victim's own cgroup. These are the children's, by identity.
    oom_kills_below: Mapping[int, int] = {}
    error: str | None = None

    @property
    def swap(self) -> int | None:
        return self.mem_kinds.swap if self.mem_swap is None and self.mem_kinds else self.mem_swap

    @property
    def huge(self) -> int | None:
        return self.mem_kinds.huge if self.mem_huge is None and self.mem_kinds else self.mem_huge


COUNTERS: Table = {
    "mem_kinds": Figure(
        (
            File("memory", "memory.stat", _parse_v1_memory_stat),
            File(UNIFIED, "memory.stat", _parse_v2_memory_stat),
        )
    ),
    "mem_used": _either("memory", "memory.usage_in_bytes", "memory.current", parse_number),
    "mem_peak": _either("memory", "memory.max_usage_in_bytes", "memory.peak", parse_number),
    "oom_kills": _either("memory", "memory.oom_control", "memory.events", parse_oom_kills),
    "mem_swap": Figure((File(UNIFIED, "memory.swap.current", parse_number),)),
    "mem_pressure": _pressure("memory.pressure"),
    "cpu_pressure": _pressure("cpu.pressure"),
    "io_pressure": _pressure("io.pressure"),
    "io": Figure((File(UNIFIED, "io.stat", parse_io_stat),)),
    "frozen": Figure(
        (
            File("freezer", "freezer.state", _parse_freezer_state),
            File(UNIFIED, "cgroup.events", _parse_frozen),
        )
    ),
    # Keep this last: having it then shows that the cgroup existed during all the reads.
    "cpu_seconds": Figure(
        (
            File("cpuacct", "cpuacct.usage", _parse_cpuacct),
            File(UNIFIED, "cpu.stat", _parse_cpu_stat),
        )
    ),
}

# Those that add up over a life, for when the cgroup is about to go. The most wanted come first.
_TOTALS = (
    *("oom_kills", "mem_peak", "cpu_seconds"),
    *("cpu_pressure", "mem_pressure", "io_pressure", "io"),
)
TOTALS: Table = {name: COUNTERS[name] for name in _TOTALS}


# Whether a task is in the cgroup or below it. v1 has no such file.
POPULATED: Table = {"populated": Figure((File(UNIFIED, "cgroup.events", parse_populated),))}
# Nearly every processor has this size of huge page, beside sizes of its own.
COMMON_HUGE_PAGES = {UNIFIED: "hugetlb.2MB.current", "hugetlb": "hugetlb.2MB.usage_in_bytes"}


def huge_pages_table(names: Iterable[str]) -> Table:
    """Of a cgroup's files, the counter of each size of huge page."""
    counters = filter(_HUGE_PAGES.fullmatch, names)
    return {name: _either("hugetlb", name, name, parse_number) for name in counters}
