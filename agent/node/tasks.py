"""The files of one process or thread that anyone may read: `stat`, `schedstat` and `status`.

The parsers take bytes, since a reading of a large job calls them thousands of times.
"""

import os
import re
from typing import NamedTuple

from agent.formats.units import KIB
from agent.node.cpus import TICKS_A_SECOND, parse_cpu_list

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_MAX_NAME_BYTES = 64

_STAT = re.compile(
    rb"\) (\S) (\d{1,10}) \S+ \S+ (\S+) (?:\S+ ){6}(\d{1,15}) (\d{1,15}) (?:\S+ ){4}(\d{1,6})"
    rb" \S+ (\d{1,15}) \S+ (\d{1,10})\b"
)
_SCHEDSTAT = re.compile(rb"[1-9]\d{0,19} (\d{1,20})\b")
# No name is long enough to pass for this line.
_ALLOWED = re.compile(rb"Cpus_allowed_list:[ \t]*([\d,-]+)")
_MEMORY = re.compile(rb"^(VmHWM|RssFile|RssShmem):[ \t]*(\d{1,11})\b", re.MULTILINE)


class Stat(NamedTuple):
    """A process's has the CPU time of all its threads, ended ones too, but not its children's."""

    state: bytes
    parent: int
    has_terminal: bool
    cpu_seconds: float
    threads: int
    start: float  # in seconds since the boot
    resident_bytes: int


class Memory(NamedTuple):
    peak_bytes: int
    shared_bytes: int  # the resident pages of files and of shared memory


def parse_stat(data: bytes) -> Stat:
    """The name, in brackets, can have brackets, spaces and line ends of its own."""
    if not (match := _STAT.match(data, data.rfind(b")"))):
        raise ValueError("expected 24 fields or more")
    state, parent, terminal, user, system, threads, start, pages = match.groups()
    return Stat(
        state,
        int(parent),
        terminal != b"0",
        (int(user) + int(system)) / TICKS_A_SECOND,
        int(threads) or 1,
        int(start) / TICKS_A_SECOND,
        int(pages) * _PAGE_BYTES,
    )


def parse_name(stat: bytes) -> str:
    name = stat.rpartition(b")")[0].partition(b"(")[2]
    return name[:_MAX_NAME_BYTES].decode(errors="replace")


def parse_wait_seconds(schedstat: bytes) -> float | None:
    """A thread's time on the run queue. None where the kernel counts nothing, and writes zeros."""
    match = _SCHEDSTAT.match(schedstat)
    return int(match[1]) / 1e9 if match else None


def parse_allowed_cpus(status: bytes) -> frozenset[int] | None:
    match = _ALLOWED.search(status)
    return parse_cpu_list(match[1].decode()) if match else None


def parse_memory(status: bytes) -> Memory:
    sizes = {key: int(kibibytes) * KIB for key, kibibytes in _MEMORY.findall(status)}
    return Memory(sizes.get(b"VmHWM", 0), sizes.get(b"RssFile", 0) + sizes.get(b"RssShmem", 0))
