"""The lines of `/proc/meminfo` that the agent needs. No other line can fail it."""

import re
from typing import NamedTuple

from agent.errors import quoted
from agent.formats.units import KIB
from agent.node.root import Root

_LINE = re.compile(r"^[ \t]*(MemTotal|MemAvailable)[ \t]*:(.*)", re.MULTILINE | re.IGNORECASE)
_CACHE = re.compile(r"^(Cached|Mapped|Shmem): *([0-9]{1,15}) kB", re.MULTILINE)
_CORRUPTED = re.compile(r"\nHardwareCorrupted: *([0-9]{1,15}) kB")
_KIBIBYTES = re.compile(r"([0-9]{1,15})[ \t]*kB", re.IGNORECASE)


class Meminfo(NamedTuple):
    total_kb: int
    available_kb: int | None


class PageCache(NamedTuple):
    """The node's cached files, in bytes."""

    cached: int | None = None
    mapped: int | None = None


def parse_meminfo(text: str) -> Meminfo:
    values: dict[str, str] = {}
    for line in _LINE.finditer(text):
        values[line[1].lower()] = line[2].strip()
        if len(values) == 2:  # they are among the first three of some fifty
            break
    if "memtotal" not in values:
        raise ValueError("has no MemTotal line")
    if not (total := _kibibytes(values["memtotal"])):
        raise ValueError(f"MemTotal: expected a size in kB, found {quoted(values['memtotal'])}")
    return Meminfo(total, _kibibytes(values.get("memavailable", "")))


def _kibibytes(value: str) -> int | None:
    match = _KIBIBYTES.fullmatch(value)
    return int(match[1]) if match else None


def meminfo(root: Root) -> Meminfo:
    return root.read("proc/meminfo", parse_meminfo)


def corrupted_kb(root: Root) -> int | None:
    """The memory that the kernel has retired after errors; None if it keeps no such count."""
    match = root.read("proc/meminfo", _CORRUPTED.search)
    return int(match[1]) if match else None


def _parse_page_cache(text: str) -> PageCache:
    sizes = {key: int(kibibytes) * KIB for key, kibibytes in _CACHE.findall(text)}
    cached = max(0, sizes["Cached"] - sizes.get("Shmem", 0)) if "Cached" in sizes else None
    return PageCache(cached, sizes.get("Mapped"))


def page_cache(root: Root) -> PageCache:
    return root.read("proc/meminfo", _parse_page_cache)
