"""The Lustre client's counters: its metadata calls, and its bytes where those can be read."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from agent.collectors.io.traffic import IoSource, Traffic
from agent.errors import SourceError, printable, quoted
from agent.runs.figures import total

PROC = "proc/fs/lustre"
DEBUGFS = "sys/kernel/debug/lustre"  # which has the bytes from Lustre 2.12, and is root's alone

_METADATA_CLIENT = re.compile(r"(.+)-MDT[0-9a-f]{4}-mdc-[0-9a-f]+")
_MOUNT = re.compile(r"(.+)-[0-9a-f]+")
# A name and a count, and perhaps the least, the most and the sum.
_COUNTER = re.compile(
    r"^(\w+) +([0-9]{1,18}) samples \[\w+\](?: [0-9]+ [0-9]+ ([0-9]{1,18})\b)?", re.MULTILINE
)


def _counters(text: str) -> list[tuple[str, str, str]]:
    """A counter that is still 0 has no line."""
    if not text.startswith("snapshot_time"):
        raise ValueError(f"expected snapshot_time, found {quoted(text)}")
    return _COUNTER.findall(text)


def parse_calls(md_stats: str) -> int:
    return sum(int(count) for _, count, _ in _counters(md_stats))


def parse_bytes(stats: str) -> tuple[int, int]:
    """What programs have read and written, from the cache or not."""
    sums = {name: int(summed or 0) for name, _, summed in _counters(stats)}
    return sums.get("read_bytes", 0), sums.get("write_bytes", 0)


class Lustre(IoSource):
    name = "lustre"
    sign = PROC
    is_storage = True

    def find(self) -> bool:
        return self.root.has(PROC)

    def read(self) -> dict[str, Traffic]:
        """A file system has a client for each of its metadata targets, in each of its mounts."""
        calls, moved = defaultdict(list), defaultdict(list)
        for name, path in self._directories(f"{PROC}/mdc", _METADATA_CLIENT):
            calls[name].append(self.root.if_readable(f"{path}/md_stats", parse_calls))
        for place in (PROC, DEBUGFS):
            with suppress(SourceError):
                for name, path in self._directories(f"{place}/llite", _MOUNT):
                    if pair := self.root.if_readable(f"{path}/stats", parse_bytes):
                        moved[name].append(pair)
        return {name: _together(name, moved[name], calls[name]) for name in calls | moved}

    def _directories(self, path: str, pattern: re.Pattern[str]) -> Iterator[tuple[str, str]]:
        for entry in self.root.names(path):
            if match := pattern.fullmatch(entry):
                yield printable(match[1]), f"{path}/{entry}"


def _together(name: str, moved: list[tuple[int, int]], calls: list[int | None]) -> Traffic:
    read, written = map(sum, zip(*moved, strict=True)) if moved else (None, None)
    return Traffic(name, read, written, total(calls) if calls else None)
