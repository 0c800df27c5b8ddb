"""A root that remembers what was read of it, less what is private, to make a snapshot."""

import re

from agent.node.root import Root

# Entries whose being there tells something, though nothing in them is read.
_TELLING = re.compile(r"node[0-9]+|physfn|driver|[0-9a-fA-F]{4,8}:[0-9a-fA-F:.]+")
_OF_PROCESS = re.compile(r"proc/[0-9]+/(\w+)")
_STEPD_TITLE = re.compile(rb"slurmstepd: \[[0-9]+\.[\w+]*")


class RecordingRoot(Root):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.files: dict[str, bytes] = {}
        self.directories: set[str] = set()

    def content(self, path: str, *, head: bool = False) -> bytes:
        data = super().content(path, head=head)
        if (kept := _without_private(path, data)) is not None:
            self.files[path] = kept
        return data

    def names(self, path: str, *, directories: bool = False) -> list[str]:
        names = super().names(path, directories=directories)
        if not directories:
            self.directories.update(f"{path}/{name}" for name in names if _TELLING.fullmatch(name))
        return names

    def identity(self, path: str) -> int | None:
        identity = super().identity(path)
        if identity is not None:
            self.directories.add(path.rstrip("/"))
        return identity


def _without_private(path: str, data: bytes) -> bytes | None:
    """Of a process, only its uid and whether it is slurmstepd; of the mounts, only `/proc`."""
    if path == "etc/passwd":
        return None
    if path == "proc/mounts":
        return _lines(rb"\S+ /proc proc .*", data)
    if path == "etc/slurm/slurm.conf":
        return _lines(rb"(?i)\s*(ClusterName|TaskPlugin)\b.*", data)
    if path == "proc/stat":
        return _lines(rb"cpu .*", data)
    if not (of_process := _OF_PROCESS.fullmatch(path)):
        return data
    if of_process[1] == "status":
        return _lines(rb"Name:\s*slurmstepd|Uid:.*", data)
    title = _STEPD_TITLE.match(data)
    return title[0] + b"]" if title else None


def _lines(pattern: bytes, data: bytes) -> bytes:
    return b"".join(line + b"\n" for line in data.splitlines() if re.fullmatch(pattern, line))
