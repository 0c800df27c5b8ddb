"""The kernel's sets of CPUs, and the time that they have all spent."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from agent.errors import quoted
from agent.node.root import Root

MAX_CPUS = 65536  # eight times the most that Linux can be built for
ONLINE = "sys/devices/system/cpu/online"

TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_CPU_TIMES = re.compile(r"^cpu([0-9]{1,5})((?: [0-9]{1,20}\b){4,8})", re.MULTILINE)
_MASK = re.compile(r"[0-9a-fA-F]{1,8}(,[0-9a-fA-F]{8})*")


class CpuTimes(NamedTuple):
    busy: int
    total: int


@lru_cache(maxsize=256)  # most steps have their job's list, and so share one set
def parse_cpu_list(text: str) -> frozenset[int]:
    """The CPUs of a kernel list such as ``0-3,8``."""
    cpus: list[int] = []
    for item in text.split(",") if text.strip() else ():
        match = _RANGE.fullmatch(item.strip())
        if not match or (first := int(match[1])) > (last := int(match[2] or first)):
            raise ValueError(f"expected a CPU list such as 0-3,8, found {quoted(text.strip())}")
        if max(last, len(cpus) + last - first) >= MAX_CPUS:
            raise ValueError(f"lists CPUs beyond the limit of {MAX_CPUS}")
        cpus += range(first, last + 1)
    return frozenset(cpus)


def format_cpu_list(cpus: Iterable[int]) -> str:
    """The kernel's way to write a set of CPUs."""
    runs = (
        [cpu for _, cpu in run]
        for _, run in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def parse_cpu_mask(text: str) -> frozenset[int]:
    """The CPUs of a kernel mask: 32-bit words in hex, the highest first."""
    mask = text.strip()
    if len(mask) > MAX_CPUS // 32 * 9 or not _MASK.fullmatch(mask):
        raise ValueError(f"expected a CPU mask such as 00ff,00000000, found {quoted(mask)}")
    bits = f"{int(mask.replace(',', ''), 16):b}"
    return frozenset(cpu for cpu, bit in enumerate(reversed(bits)) if bit == "1")


def online_cpus(root: Root) -> frozenset[int]:
    return root.read(ONLINE, _parse_online)


def _parse_online(text: str) -> frozenset[int]:
    if not (cpus := parse_cpu_list(text)):
        raise ValueError("lists no CPUs")
    return cpus


def cpu_times(root: Root) -> CpuTimes:
    return root.read("proc/stat", _parse_stat, head=True)


def _parse_stat(text: str) -> CpuTimes:
    # The ninth and tenth columns, guests' time, are already part of the first two.
    if not (match := re.match(r"\s*cpu((?:[ \t]+[0-9]{1,20}\b){4,8})", text)):
        raise ValueError(f"line 1: expected 'cpu' and its times, found {quoted(text)}")
    return _times_of(match[1])


def _times_of(columns: str) -> CpuTimes:
    times = list(map(int, columns.split()))
    idle_and_iowait = sum(times[3:5])
    return CpuTimes(sum(times) - idle_and_iowait, sum(times))


def times_by_cpu(root: Root) -> dict[int, CpuTimes]:
    """Empty if the file is unreadable."""
    lines = root.if_readable("proc/stat", _CPU_TIMES.findall) or ()
    return {int(cpu): _times_of(columns) for cpu, columns in lines}


def busy_seconds(before: CpuTimes, after: CpuTimes, seconds: float) -> float:
    """Of one CPU, between two readings so far apart. It includes interrupts and steal time.

    Busy time is counted in timer ticks, of which a virtual machine can lose most. Idle time is
    measured, so a CPU that has worked is taken to have been busy for all the rest.
    """
    busy = (after.busy - before.busy) / TICKS_A_SECOND
    idle = (after.total - before.total) / TICKS_A_SECOND - busy
    return max(busy, seconds - idle) if busy > 0 else 0.0


def busy_percent(before: CpuTimes | None, after: CpuTimes | None) -> float | None:
    """How busy the CPUs were between two readings."""
    if before is None or after is None or after.total <= before.total or after.busy < before.busy:
        return None
    # The kernel's iowait can run backwards, which would make this more than all.
    return round(min(100.0, 100 * (after.busy - before.busy) / (after.total - before.total)), 1)
