"""A cgroup's files, kept open: reading one again costs a sixth of opening it. `make bench`."""

from array import array
from collections.abc import Callable, Sequence
from os import pread
from typing import Any, TypeVar

from agent.errors import MissingError, SourceError
from agent.node.root import Root
from agent.steps.cgroup_files import Figure, File

T = TypeVar("T")

_CLOSED = -1
_READ_BYTES = 8192  # memory.stat, the longest, has 2 kB


class KeptFiles:
    """Only the usual case is handled here. Whatever fails is left to `read_afresh`."""

    __slots__ = ("_descriptors", "_parsers", "_places", "_read_afresh", "_root")

    def __init__(
        self,
        root: Root,
        places: Callable[[Figure[Any]], list[tuple[str, File[Any]]]],
        read_afresh: Callable[[Figure[Any]], Any],
    ) -> None:
        self._root = root
        self._places = places
        self._read_afresh = read_afresh
        self._descriptors = array("i", [_CLOSED] * len(Figure.all))
        self._parsers: list[Callable[[str], Any]] = [str] * len(Figure.all)

    def read(self, figure: Figure[T]) -> T | None:
        index = figure.index
        value: T | None
        try:
            value = self._parsers[index](pread(self._descriptors[index], _READ_BYTES, 0).decode())
        except (OSError, ValueError):
            value = self._read_afresh(figure) if self._reopen(figure) else None
        return value

    def text_of(self, figures: Sequence[Figure[object]]) -> bytes | None:
        """What the files hold, to compare with the last time; None if that cannot be told."""
        parts = []
        is_whole = True
        for figure in figures:
            try:
                parts.append(pread(self._descriptors[figure.index], _READ_BYTES, 0))
            except OSError:
                is_whole &= not self._reopen(figure)
                parts.append(b"missing")
        return b"\0".join(parts) if is_whole else None

    def close(self) -> None:
        for figure in Figure.all:
            self._release(figure)

    def _reopen(self, figure: Figure[object]) -> bool:
        """Keep the figure's file open, if a descriptor can be spared. Whether it may be there."""
        self._release(figure)
        for path, file in self._places(figure):
            try:
                descriptor = self._root.keep(path)
            except MissingError:
                continue
            except SourceError:
                return True
            if descriptor is not None:
                self._descriptors[figure.index], self._parsers[figure.index] = (
                    descriptor,
                    file.parse,
                )
            return True
        return False

    def _release(self, figure: Figure[object]) -> None:
        if (descriptor := self._descriptors[figure.index]) != _CLOSED:
            self._descriptors[figure.index] = _CLOSED
            self._root.release(descriptor)
