"""Reads the files that the cluster commands are given, within limits of size and of names."""

from collections.abc import Iterator

from agent.errors import SourceError, cause
from agent.formats import hostlist
from agent.formats.slurm_syntax import Line
from agent.formats.units import MIB

MAX_BYTES = 16 * MIB


def text_of(path: str) -> str:
    """Reads a file's text. Raises `SourceError`."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SourceError(f"{path}: {cause(error)}") from None
    if len(text) > MAX_BYTES:
        raise SourceError(f"{path}: larger than the limit of {MAX_BYTES // MIB} MiB")
    return text


class NameQuota:
    """Limits the names of a whole file, since a short line can stand for a million of them.

    The methods raise `SourceError`.
    """

    def __init__(self, limit: int = hostlist.MAX_HOSTS) -> None:
        self._limit = self._left = limit

    def spend(self, line: Line, names: int) -> None:
        self._left -= names
        if self._left < 0:
            raise line.error(f"the file is over the limit of {self._limit:,} names in all")

    def expand(self, line: Line, key: str) -> Iterator[str]:
        """The names in the hostlist that `line` has under `key`."""
        expression = line.pairs.get(key, "")
        try:
            self.spend(line, hostlist.count(expression))
        except ValueError as error:
            raise line.error(error) from None
        return hostlist.hosts_of(expression)
