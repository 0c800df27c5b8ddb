"""Reads a table of figures from one cgroup: by name, or through descriptors that stay open.

Reading an open file again costs a fraction of opening it.
"""

import errno
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from agent.cgroups.files import File, Table
from agent.cgroups.mounts import Mounts
from agent.errors import MissingError, SourceError
from agent.formats.units import KIB
from agent.node.root import Root

_USUAL_SIZE = 8 * KIB  # a longer file is read by name

# The value of each figure whose file exists, and the error of each that is unreadable.
Values = tuple[dict[str, Any], dict[str, str]]


class _OpenFile(Struct, gc=False):
    figure: str
    descriptor: int
    parse: Callable[[str], object]
    content: bytes | None = None  # when it was last read


class TableReader:
    def __init__(self, root: Root, mounts: Mounts, path: str, table: Table) -> None:
        self._root = root
        self._mounts = mounts
        self._path = path
        self._table = table
        self._open: list[_OpenFile] = []
        self._values: dict[str, Any] = {}  # of the open files
        self._missing: list[str] = []  # the paths at which the other figures may appear
        self._unopened = list(table)

    def read(self) -> Values:
        """Open, read and close each file, in the table's order."""
        self.close()
        return self._read_by_name(self._table)

    def poll(self) -> Values:
        """Read each file through its descriptor, and look for those that were missing.

        Whatever goes wrong with an open file is left to a read by name, which can say why.
        """
        if self._missing and any(map(self._root.has, self._missing)):
            self.close()
        if self._unopened:
            self._unopened = [name for name in self._unopened if not self._keep_open(name)]
        for file in self._open:
            try:
                if (content := os.pread(file.descriptor, _USUAL_SIZE, 0)) != file.content:
                    if len(content) == _USUAL_SIZE:
                        raise ValueError("there may be more")
                    self._values[file.figure] = file.parse(content.decode("ascii"))
                    file.content = content
            except OSError as error:
                if error.errno != errno.EOPNOTSUPP:  # as the pressure files give under psi=0
                    self._release(file)
            except ValueError:
                self._release(file)
        if not self._unopened:
            return self._values, {}
        values, errors = self._read_by_name(self._unopened)
        return self._values | values, errors

    def close(self) -> None:
        for file in self._open:
            self._root.release(file.descriptor)
        self._open, self._values, self._missing, self._unopened = [], {}, [], list(self._table)

    def _keep_open(self, name: str) -> bool:
        """Returns false if the figure has to be read by name."""
        files = self._files_of(name)
        for path, file in files:
            try:
                if (descriptor := self._root.keep(path)) is None:
                    return False
            except MissingError:
                continue
            except SourceError:
                return False
            self._open.append(_OpenFile(name, descriptor, file.parse))
            return True
        self._missing += (path for path, _ in files)
        return True

    def _release(self, file: _OpenFile) -> None:
        self._root.release(file.descriptor)
        self._open = [each for each in self._open if each is not file]
        self._values.pop(file.figure, None)
        self._unopened.append(file.figure)

    def _read_by_name(self, names: Iterable[str]) -> Values:
        values: dict[str, Any] = {}
        errors = {}
        for name in names:
            try:
                for path, file in self._files_of(name):
                    with suppress(MissingError):
                        values[name] = self._root.read(path, file.parse, head=True)
                        break
            except SourceError as error:
                values[name] = None
                if not self._table[name].may_refuse:
                    errors[name] = str(error)
        return values, errors

    def _files_of(self, name: str) -> list[tuple[str, File]]:
        return [
            (f"{self._mounts[file.hierarchy]}/{self._path}/{file.name}", file)
            for file in self._table[name].files
            if file.hierarchy in self._mounts
        ]
