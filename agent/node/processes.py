"""What `/proc` says of one process. Its environment is never read: its owner controls that."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from agent.errors import SourceError
from agent.formats.units import KIB
from agent.node.cpus import TICKS_A_SECOND
from agent.node.root import Root

STANDARD_STREAMS = 3

_FOOTPRINT = re.compile(r"^(VmHWM|RssFile|Threads):[ \t]*([0-9]{1,15})\b", re.MULTILINE)


class Footprint(NamedTuple):
    name: str
    mapped_bytes: int  # the resident pages of the files that it maps, whoever was charged for them
    peak_bytes: int
    threads: int


class Process(NamedTuple):
    name: str
    uid: int
    parent: int | None


def process(root: Root, pid: int) -> Process | None:
    """The name, real user and parent of a process; None if it is gone or hidden."""
    return root.if_readable(f"proc/{pid}/status", _parse_status, head=True)


def _parse_status(text: str) -> Process:
    name = re.search(r"^Name:[ \t]*(\S*)", text, re.MULTILINE)
    if not (uid := re.search(r"^Uid:\s*([0-9]{1,10})\b", text, re.MULTILINE)):
        raise ValueError("has no Uid line")
    parent = re.search(r"^PPid:\s*([0-9]{1,10})\b", text, re.MULTILINE)
    return Process(name[1] if name else "", int(uid[1]), int(parent[1]) if parent else None)


def footprint(root: Root, pid: int) -> Footprint | None:
    """None if the process is gone or hidden."""
    return root.if_readable(f"proc/{pid}/status", _parse_footprint, head=True)


def _parse_footprint(text: str) -> Footprint:
    """A process that has exited, and is not yet reaped, has no lines on memory."""
    name = re.search(r"^Name:[ \t]*(.{0,64})", text, re.MULTILINE)
    figures = {key: int(value) for key, value in _FOOTPRINT.findall(text)}
    mapped, peak = (figures.get(key, 0) * KIB for key in ("RssFile", "VmHWM"))
    return Footprint(name[1] if name else "", mapped, peak, figures.get("Threads", 1))


def thread_seconds(root: Root, pid: int, threads: int, limit: int) -> dict[int, float]:
    """The CPU time of each of the first `limit` of a process's `threads`, by id."""
    seconds = {}
    with suppress(SourceError):
        ids = root.first_names(f"proc/{pid}/task", limit) if threads > 1 else [str(pid)]
        for thread in filter(str.isdecimal, ids[:limit]):
            with suppress(SourceError):
                path = f"proc/{pid}/task/{thread}/stat"
                seconds[int(thread)] = root.read(path, _parse_cpu_seconds, head=True)
    return seconds


def _parse_cpu_seconds(text: str) -> float:
    times = re.match(r"(?: \S+){11} ([0-9]{1,20}) ([0-9]{1,20})\b", text.rpartition(")")[2])
    if not times:
        raise ValueError("has no CPU times")
    return (int(times[1]) + int(times[2])) / TICKS_A_SECOND


def has_no_file_open(root: Root, pid: int) -> bool:
    """Beside its standard streams. False if that is unknown, as before Linux 6.2.

    Only its owner may list a process's descriptors, but their count is the size of the directory.
    """
    return 0 < (root.size(f"proc/{pid}/fd") or 0) <= STANDARD_STREAMS


def state(root: Root, pid: int) -> str | None:
    """The kernel's letter, such as ``T`` for stopped; None if the process is gone or hidden."""
    stat = root.if_readable(f"proc/{pid}/stat", str, head=True)
    return stat and stat.rpartition(")")[2].strip()[:1]


def earliest_start(root: Root, pids: Iterable[int]) -> float | None:
    """When the oldest of these processes began, in seconds since the epoch."""
    starts = [seconds for pid in pids if (seconds := start(root, pid)) is not None]
    booted = boot_time(root) if starts else None
    return None if booted is None else booted + min(starts)


def boot_time(root: Root) -> int | None:
    return root.if_readable("proc/stat", _parse_boot_time)


def start(root: Root, pid: int) -> float | None:
    """When a process began, in seconds since the boot; None if it is gone or hidden."""
    return root.if_readable(f"proc/{pid}/stat", _parse_start, head=True)


def _parse_start(text: str) -> float:
    """The name, in brackets, can have brackets and spaces of its own."""
    if not (match := re.match(r"(?: \S+){19} ([0-9]{1,20})\b", text.rpartition(")")[2])):
        raise ValueError("has no start time")
    return int(match[1]) / TICKS_A_SECOND


def _parse_boot_time(text: str) -> int:
    if not (match := re.search(r"^btime ([0-9]{1,20})\b", text, re.MULTILINE)):
        raise ValueError("has no btime line")
    return int(match[1])


def cgroups(root: Root, pid: int) -> tuple[str, ...]:
    """A process's path below the mount of each hierarchy; none if it is gone or hidden."""
    return root.if_readable(f"proc/{pid}/cgroup", _parse_cgroups, head=True) or ()


def _parse_cgroups(text: str) -> tuple[str, ...]:
    paths = re.findall(r"^[0-9]+:[^:\n]*:/([^\r\n]{0,4096})", text, re.MULTILINE)
    return tuple(dict.fromkeys(paths))


def title(root: Root, pid: int) -> str | None:
    """What `ps` shows for a process. Blocks for as long as the process's memory is locked."""
    line = root.if_readable(f"proc/{pid}/cmdline", str, head=True)
    return line and line.replace("\0", " ").strip()


def arguments(root: Root, pid: int) -> list[str] | None:
    """Those after the program's name; None if they cannot be read. Blocks as `title` does."""
    line = root.if_readable(f"proc/{pid}/cmdline", str, head=True) or ""
    return line.split("\0")[1:] or None
