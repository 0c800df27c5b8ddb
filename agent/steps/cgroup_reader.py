"""Reads one cgroup's files: by name, or on a tick through descriptors that stay open.

Reading an open file again costs a sixth of opening it. `make bench` measures this.
"""

from array import array
from collections.abc import Iterable
from os import pread
from typing import TypeVar

from agent.errors import MissingError, SourceError
from agent.node.root import Root
from agent.steps.cgroup_files import Figure, File
from agent.steps.mounts import Mounts

T = TypeVar("T")

_CLOSED = -1


class CgroupReader:
    """A file that is missing gives no figure. One that is broken also leaves its `problem`."""

    __slots__ = ("_descriptors", "mounts", "path", "problem", "root")

    def __init__(self, root: Root, mounts: Mounts, path: str) -> None:
        self.root = root
        self.mounts = mounts
        self.path = path
        self.problem: str | None = None
        self._descriptors = array("i", [_CLOSED] * len(File.all))

    def read(self, figure: Figure[T], below: str = "") -> T | None:
        return self.reread(figure, None, below)[0]

    def reread(self, figure: Figure[T], old: T | None, below: str = "") -> tuple[T | None, bool]:
        """The figure, or `old` if its file has gone; and whether the file is broken."""
        for path, file in self._places(figure, below):
            try:
                return self.root.read(path, file.parse, head=True), False
            except MissingError:
                continue
            except SourceError as error:
                if not figure.may_refuse:
                    self.problem = self.problem or str(error)
                return None, True
        return old, False

    def read_kept(self, figure: Figure[T]) -> T | None:
        """Only the usual case is handled here. Whatever fails is left to `read`."""
        for file in figure.files:
            if (descriptor := self._descriptors[file.index]) != _CLOSED:
                try:
                    if len(data := pread(descriptor, file.size, 0)) < file.size:
                        return file.parse(data.decode())
                except (OSError, ValueError):
                    break
        return self.read(figure) if self._reopen(figure) else None

    def kept_text(self, figures: Iterable[Figure[object]]) -> bytes | None:
        """What the files hold, to compare with the last time; None if that cannot be told."""
        parts = []
        is_whole = True
        for figure in figures:
            if (text := self._kept_bytes(figure)) is None:
                is_whole &= not self._reopen(figure)
            parts.append(b"missing" if text is None else text)
        return b"\0".join(parts) if is_whole else None

    def release(self, figures: Iterable[Figure[object]]) -> None:
        for file in (file for figure in figures for file in figure.files):
            if (descriptor := self._descriptors[file.index]) != _CLOSED:
                self._descriptors[file.index] = _CLOSED
                self.root.release(descriptor)

    def _kept_bytes(self, figure: Figure[object]) -> bytes | None:
        for file in figure.files:
            if (descriptor := self._descriptors[file.index]) != _CLOSED:
                try:
                    if len(data := pread(descriptor, file.size, 0)) < file.size:
                        return data
                except OSError:
                    break
        return None

    def _reopen(self, figure: Figure[object]) -> bool:
        """Keep the figure's file, if a descriptor can be spared. False if it has no file."""
        self.release([figure])
        for path, file in self._places(figure):
            try:
                descriptor = self.root.keep(path)
            except MissingError:
                continue
            except SourceError:
                return True
            if descriptor is not None:
                self._descriptors[file.index] = descriptor
            return True
        return False

    def _places(self, figure: Figure[T], below: str = "") -> list[tuple[str, File[T]]]:
        return [
            (f"{self.mounts[file.hierarchy]}/{self.path}{below}/{file.name}", file)
            for file in figure.files
            if file.hierarchy in self.mounts
        ]
