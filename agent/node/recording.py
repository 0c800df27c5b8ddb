"""A root that remembers what was read from it, less what is private, for `node-agent snapshot`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from agent.node.root import MAX_FILE_BYTES, Root

# Directory entries that matter by existing, though nothing in them is read.
_MARKERS = re.compile(
    r"node[0-9]+|physfn|driver|[0-9a-fA-F]{4,8}:[0-9a-fA-F:.]+|.*-[0-9a-f]{64}\.log"
)
_PRIVATE = re.compile(r"etc/passwd|proc/[0-9]+/.*")


class Excerpt(NamedTuple):
    """Of the files whose path matches `path`, only the matches of `keep` are saved."""

    path: str
    keep: bytes


_OF_EVERY_NODE = (
    Excerpt("proc/mounts", rb"^\S+ /proc proc .*"),
    # Of NFS alone, and without the mounts' options, which have addresses.
    Excerpt("proc/self/mountstats", rb"^device .* statvers=.*|^\t(?:bytes:|per-op| *[A-Z]\w+: ).*"),
    Excerpt("proc/self/mountinfo", rb"^.* - (?:nfs4?|autofs) "),
    Excerpt("proc/stat", rb"^(?:cpu|btime) .*"),
    # After its name, and up to its size. Only the first thread of a job's process keeps its name.
    Excerpt(r"proc/([0-9]+)/(task/(?!\1/)[0-9]+/)?stat", rb"\)(?: [^\s)]+){20,22}(?=[^)]*\Z)"),
    Excerpt(r"proc/([0-9]+)/task/\1/stat", rb"(?s)\A.*\)(?: [^\s)]+){20,22}"),
    Excerpt("proc/[0-9]+/status", rb"^(?:Uid|RssFile):.*"),
    Excerpt("proc/[0-9]+/task/[0-9]+/status", rb"^(?:Uid|VmHWM|Rss\w+|Cpus_allowed_list):.*"),
    Excerpt("proc/[0-9]+/task/[0-9]+/schedstat", rb"^[0-9 ]+"),
)


class RecordingRoot(Root):
    def __init__(self, path: str, excerpts: Iterable[Excerpt]) -> None:
        super().__init__(path)
        self.files: dict[str, bytes] = {}
        self.directories: set[str] = set()
        self._excerpts = (*excerpts, *_OF_EVERY_NODE)

    def content(
        self, path: str, *, head: bool = False, tail: bool = False, limit: int = MAX_FILE_BYTES
    ) -> bytes:
        data = super().content(path, head=head, tail=tail, limit=limit)
        patterns = [each.keep for each in self._excerpts if re.fullmatch(each.path, path)]
        kept = (match[0] for keep in patterns for match in re.finditer(keep, data, re.MULTILINE))
        if patterns:
            self.files[path] = b"".join(line + b"\n" for line in kept)
        elif not _PRIVATE.fullmatch(path):
            self.files[path] = data
        return data

    def names(self, path: str, *, directories: bool = False) -> list[str]:
        names = super().names(path, directories=directories)
        if not directories:
            marks = names if path.endswith("/slaves") else filter(_MARKERS.fullmatch, names)
            self.directories.update(f"{path}/{name}" for name in marks)
        return names

    def identity(self, path: str) -> int | None:
        identity = super().identity(path)
        if identity is not None:
            self.directories.add(path.rstrip("/"))
        return identity
