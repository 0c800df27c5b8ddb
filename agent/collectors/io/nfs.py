"""The NFS client's counters. Reading them asks no server, so a hung mount does not block it."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from agent.collectors.io.traffic import IoSource, Traffic
from agent.errors import printable
from agent.formats.units import MIB

MOUNTSTATS = "proc/self/mountstats"
MOUNTINFO = "proc/self/mountinfo"
MAX_BYTES = 32 * MIB  # an NFS 4.2 mount takes about 4 KiB

_HEADING = re.compile(r"(?:device )?(\S+) mounted on (\S+) with fstype nfs4? statvers=")
_MOUNT = re.compile(r"^([0-9]+) ([0-9]+) ([0-9:]+) \S+ (\S+) .* - (nfs4?|autofs) ", re.MULTILINE)
# The third pair is what went to and from the server, and so leaves out what was cached.
_BYTES = re.compile(r"\tbytes:\t(?:[0-9]+ ){4}([0-9]{1,18}) ([0-9]{1,18})\b")
# Of an operation that was ever called: the calls, six other counts, and their milliseconds in all.
_OPERATION = re.compile(r": ([1-9][0-9]{0,17})(?: [0-9]+){6} ([0-9]{1,18})\b")
_ESCAPE = re.compile(r"\\(0[0-7]{2}|134)")


class Mount(NamedTuple):
    export: str
    point: str  # as the kernel escapes it


class Place(NamedTuple):
    superblock: str
    # An automount goes by its automounter's directory: its own comes and goes, and may be a user's.
    directory: str


def parse_mountstats(text: str) -> dict[Mount, str]:
    """The text of each NFS mount. The kernel escapes line ends in names."""
    headings = ((_HEADING.match(part), part) for part in text.split("\ndevice "))
    return {Mount(found[1], found[2]): part for found, part in headings if found}


def parse_mountinfo(text: str) -> dict[str, Place]:
    """That of each NFS mount point."""
    mounts = _MOUNT.findall(text)
    automounters = {number: point for number, _, _, point, kind in mounts if kind == "autofs"}
    return {
        point: Place(device, automounters.get(parent, point))
        for _, parent, device, point, kind in mounts
        if kind != "autofs"
    }


def parse_traffic(name: str, text: str) -> Traffic:
    moved, start = _BYTES.search(text), text.find("\tper-op statistics")
    read, written = (int(moved[1]), int(moved[2])) if moved else (None, None)
    if start < 0:
        return Traffic(name, read, written)
    calls = milliseconds = 0
    for count, took in _OPERATION.findall(text, start):
        calls += int(count)
        milliseconds += int(took)
    return Traffic(name, read, written, calls, milliseconds)


def name_of(points: list[str]) -> str:
    """That of mounts with the same counters, such as ``/home`` for ``/home/a`` and ``/home/b``."""
    common = os.path.commonpath(points) if all(map(os.path.isabs, points)) else "/"
    escaped = min(points, key=len) if common == "/" else common
    return printable(_ESCAPE.sub(lambda match: chr(int(match[1], 8)), escaped))[:256]


class Nfs(IoSource):
    name = "nfs"
    sign = "proc/fs/nfsfs"
    is_storage = True

    _mounts: tuple[Mount, ...] = ()
    _distinct: Mapping[str, tuple[str, Mount]] = {}  # a name and a mount, for each set of counters

    def find(self) -> bool:
        """Once the client is loaded, an automount may come at any time."""
        return self.root.has(MOUNTSTATS) and (self.root.has(self.sign) or bool(self.read()))

    def read(self) -> dict[str, Traffic]:
        texts = self.root.read(MOUNTSTATS, parse_mountstats, limit=MAX_BYTES)
        if (mounts := tuple(texts)) != self._mounts:
            self._distinct, self._mounts = self._tell_apart(mounts), mounts
        return {key: parse_traffic(name, texts[at]) for key, (name, at) in self._distinct.items()}

    def _tell_apart(self, mounts: tuple[Mount, ...]) -> dict[str, tuple[str, Mount]]:
        """All the mounts of one file system of a server share a superblock, and its counters."""
        places: dict[str, Place] = {}
        if self.root.has(MOUNTINFO):
            places = self.root.read(MOUNTINFO, parse_mountinfo, limit=MAX_BYTES)
        first, directories = dict[str, Mount](), defaultdict(list)
        for mount in mounts:
            superblock, directory = places.get(mount.point) or mount
            first.setdefault(superblock, mount)
            directories[superblock].append(directory)
        return {key: (name_of(directories[key]), mount) for key, mount in first.items()}
