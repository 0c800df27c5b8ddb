"""What a cgroup has read from and written to the node's disks, by cgroup v2's `io.stat`."""

import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct

from agent.errors import SourceError, quoted
from agent.node.root import Root

_LOOP_MAJOR = "7"
_DEVICE = re.compile(r"\b([0-9]{1,4}:[0-9]{1,7}) rbytes=([0-9]{1,18}) wbytes=([0-9]{1,18})\b")


class DiskBytes(Struct, frozen=True, gc=False):
    read: int = 0
    written: int = 0


def parse_io_stat(text: str) -> dict[str, DiskBytes]:
    """By each device's number. A device with no I/O has no line, or one with no figures."""
    if not re.match(r"\s*(\Z|[0-9]+:[0-9]+\s)", text):
        raise ValueError(f"expected a device's number, found {quoted(text.strip())}")
    found = _DEVICE.findall(text)
    return {device: DiskBytes(int(read), int(written)) for device, read, written in found}


class Disks:
    """A volume of LVM or RAID, or a loop device, passes its I/O on, and both devices count it."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._is_disk: dict[str, bool] = {}

    def total(self, by_device: Mapping[str, DiskBytes]) -> DiskBytes:
        for device in by_device.keys() - self._is_disk.keys():
            self._is_disk[device] = device.partition(":")[0] != _LOOP_MAJOR
            with suppress(SourceError):
                self._is_disk[device] &= not self._root.names(f"sys/dev/block/{device}/slaves")
        own = [moved for device, moved in by_device.items() if self._is_disk[device]]
        return DiskBytes(sum(each.read for each in own), sum(each.written for each in own))
