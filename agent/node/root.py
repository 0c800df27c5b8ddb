"""The only door to the node's files."""

import errno
import fcntl
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from agent.errors import MissingError, SourceError, UsageError, cause
from agent.formats.units import KIB, MIB

MAX_FILE_BYTES = MIB

T = TypeVar("T")

# A cgroup that is removed mid-read gives ENODEV, and a process that exits gives ESRCH.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ENODEV, errno.ESRCH)
_CHUNK = 64 * KIB
_FS_IOC_GETVERSION = 0x80087601


class Root:
    """A directory that holds a node's `sys/` and `proc/`; paths are relative to it.

    Any root but ``/`` is untrusted: a link that leads out of it, a FIFO and a device are refused
    before they are opened. The methods that read raise `SourceError`, or `MissingError` if the
    path does not exist.
    """

    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)
        self.is_real = self.path == "/"
        self.descriptors = 0  # how many files `keep` may hold open
        self._kept = 0
        self._prefix = os.path.join(self.path, "")

    def exists(self) -> bool:
        return self.is_real or os.path.isdir(self.path)

    def require_node(self) -> None:
        """Raise `UsageError` unless this looks like a node."""
        if not self.exists():
            raise UsageError(
                f"{self.path}: {'not a' if os.path.exists(self.path) else 'no such'} directory"
            )
        signs = ("proc/meminfo", "sys/devices/system/cpu")
        if not any(os.path.lexists(self.full(sign)) for sign in signs):
            raise UsageError(
                f"{self.path} is not a node's root: it has neither {' nor '.join(signs)}"
            )

    def unrecorded(self) -> "Root":
        """The same root, for files that `node-agent snapshot` must not save whole."""
        return Root(self.path)

    def full(self, path: str) -> str:
        """The absolute path on this machine."""
        return self._prefix + path

    def read(
        self,
        path: str,
        parse: Callable[[str], T],
        *,
        head: bool = False,
        limit: int = MAX_FILE_BYTES,
    ) -> T:
        """Parse a file of at most `limit` bytes, or with `head` only its first 64 KiB."""
        return self._parsed(path, self.content(path, head=head, limit=limit), parse, limit)

    def content(
        self, path: str, *, head: bool = False, tail: bool = False, limit: int = MAX_FILE_BYTES
    ) -> bytes:
        use = _head if head else _tail if tail else partial(_whole, limit)
        return self._use(path, stat.S_IFREG, use)

    def tail(self, path: str) -> str:
        """The last MiB of a log."""
        return self._parsed(path, self.content(path, tail=True), str, MAX_FILE_BYTES)

    def optional(self, path: str, parse: Callable[[str], T]) -> T | None:
        """As `read`, but None if the file is not there."""
        try:
            return self.read(path, parse)
        except MissingError:
            return None

    def if_readable(self, path: str, parse: Callable[[str], T], *, head: bool = False) -> T | None:
        """As `read`, but None if the file is missing, denied or garbled."""
        try:
            return self.read(path, parse, head=head)
        except SourceError:
            return None

    def keep(self, path: str) -> int | None:
        """A descriptor from which to read a file again and again; None if none can be spared."""
        if self._kept >= self.descriptors:
            return None
        descriptor = self._use(path, stat.S_IFREG, os.dup)
        self._kept += 1
        return descriptor

    def keep_process(self, pid: int) -> int | None:
        """A pidfd, which is readable once the process has exited; None if none can be had."""
        if self._kept >= self.descriptors or not hasattr(os, "pidfd_open"):
            return None
        try:
            descriptor = os.pidfd_open(pid)
        except (OSError, OverflowError):
            return None
        self._kept += 1
        return descriptor

    def release(self, descriptor: int) -> None:
        os.close(descriptor)
        self._kept -= 1

    def has(self, path: str) -> bool:
        """A quick look for a file that was missing. It does not say that the file can be read."""
        return os.access(self._prefix + path, os.F_OK)

    def may_read(self, path: str) -> bool:
        return os.access(self._prefix + path, os.R_OK)

    def is_roots_alone(self, path: str) -> bool:
        """Whether no other user may read a file."""
        status = self._use(path, stat.S_IFREG, os.fstat)
        return status.st_uid == 0 and not status.st_mode & (stat.S_IRGRP | stat.S_IROTH)

    def modified(self, path: str) -> float:
        """When a file was last written, in seconds since the epoch."""
        return self._use(path, stat.S_IFREG, os.fstat).st_mtime

    def owner(self, path: str) -> int:
        """The uid of a directory."""
        return self._use(path, stat.S_IFDIR, os.fstat).st_uid

    def names(self, path: str, *, directories: bool = False) -> list[str]:
        """The sorted entries of a directory, or only its own subdirectories; none if it is gone."""
        try:
            return sorted(self._use(path, stat.S_IFDIR, _children if directories else os.listdir))
        except MissingError:
            return []

    def first_names(self, path: str, limit: int) -> list[str]:
        """So many entries of a directory, in its own order. The rest cost nothing."""
        return self._use(path, stat.S_IFDIR, partial(_first_names, limit))

    def identity(self, path: str) -> int | None:
        """A number that differs once a directory is removed and made again; None if it is gone."""
        try:
            return self._use(path, stat.S_IFDIR, _identity)
        except MissingError:
            return None

    def size(self, path: str) -> int | None:
        """Of a file or a directory, which need not be readable; None if it is gone or hidden."""
        try:
            return os.stat(self.full(path)).st_size
        except OSError:
            return None

    def stamp(self, path: str) -> object:
        """A value that changes when a file or a directory is replaced, grows, or loses an entry."""
        try:
            status = os.stat(self.full(path))
        except OSError as error:
            return error.errno
        return status.st_dev, status.st_ino, status.st_ctime_ns, status.st_size

    def _parsed(self, path: str, data: bytes, parse: Callable[[str], T], limit: int) -> T:
        try:
            if len(data) > limit:
                raise ValueError(f"larger than the limit of {limit // MIB} MiB")
            # Some kernels end a sysfs file with a NUL.
            return parse(data.rstrip(b"\0").decode("utf-8-sig", errors="replace"))
        except ValueError as error:
            raise SourceError(f"{self.full(path)}: {error}") from None

    def _use(self, path: str, kind: int, use: Callable[[int], T]) -> T:
        try:
            descriptor = self._open(path, kind)
            try:
                return use(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            failure = MissingError if error.errno in _GONE else SourceError
            raise failure(f"{self.full(path)}: {cause(error)}") from None

    def _open(self, path: str, kind: int) -> int:
        flags = os.O_RDONLY | (os.O_DIRECTORY if kind == stat.S_IFDIR else os.O_NONBLOCK)
        if self.is_real:
            return os.open(self.full(path), flags)
        # O_PATH pins the file without opening it, so that what is checked is what is read.
        pinned = os.open(self.full(path), os.O_PATH)
        try:
            handle = f"/proc/self/fd/{pinned}"
            if not (os.readlink(handle) + "/").startswith(self._prefix):
                raise SourceError(f"{self.full(path)}: a link leads out of the root")
            if kind == stat.S_IFREG and not stat.S_ISREG(os.fstat(pinned).st_mode):
                raise SourceError(f"{self.full(path)}: not a regular file")
            return os.open(handle, flags)
        finally:
            os.close(pinned)


def _head(descriptor: int) -> bytes:
    return os.read(descriptor, _CHUNK)


def _tail(descriptor: int) -> bytes:
    start = max(0, os.fstat(descriptor).st_size - MAX_FILE_BYTES)
    return os.pread(descriptor, MAX_FILE_BYTES, start)


def _whole(limit: int, descriptor: int) -> bytes:
    chunks = []
    while limit >= 0 and (more := os.read(descriptor, _CHUNK)):
        chunks.append(more)
        limit -= len(more)
    return b"".join(chunks)


def _children(descriptor: int) -> list[str]:
    with os.scandir(descriptor) as entries:
        return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]


def _first_names(limit: int, descriptor: int) -> list[str]:
    with os.scandir(descriptor) as entries:
        return [entry.name for entry in islice(entries, limit)]


def _identity(descriptor: int) -> int:
    # cgroupfs and tmpfs count their inodes up; a disk reuses them, with a new generation.
    generation = bytes(8)
    with suppress(OSError):
        generation = fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, generation)
    return int.from_bytes(generation, "little") << 64 | os.fstat(descriptor).st_ino
