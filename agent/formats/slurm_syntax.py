"""The syntax that Slurm's `.conf` files share: comments, escapes, continued lines and `Include`.

The caller reads the files, so that they can come from this machine or from under a `Root`.
"""

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from agent.errors import SourceError, quoted
from agent.formats.units import MIB

# Of a file together with all that it includes.
MAX_TOTAL_BYTES = 64 * MIB
MAX_LINES = 250_000
MAX_FILES = 1024
MAX_INCLUDE_DEPTH = 16

MAX_KEYS = 256  # on one line
INFINITE = 2**32 - 1
_MAX_PATH = 4096

# Returns the text of the file at a path, or raises `SourceError`.
Load = Callable[[str], str]

_PHYSICAL_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_INCLUDE = re.compile(r"include\s+(?![\s=])(.+)", re.IGNORECASE)
_PAIR = re.compile(r'\s*([A-Za-z0-9_.]+)\s*[-+*/]?=\s*(?:"([^"]*)"(?!\S)|(\S*))')
_TIME = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,9})(?::([0-9]{1,9}))?(?::([0-9]{1,9}))?")
_NUMBER = re.compile(r"\+?(?:0x([0-9a-f]{1,16})|(0[0-7]{0,22})|([1-9][0-9]{0,19}))(k?)")


class Line(NamedTuple):
    file: str
    number: int
    pairs: dict[str, str]  # in order, with the keys in lower case

    def error(self, reason: object) -> SourceError:
        return SourceError(f"{self.file}: line {self.number}: {reason}")

    def integer(self, key: str, default: int) -> int:
        """Slurm reads numbers as C does, so `010` is 8 and `0x10` is 16; `1k` is 1,024."""
        if (text := self.pairs.get(key)) is None:
            return default
        if text.lower() in ("infinite", "unlimited"):
            return INFINITE
        if match := _NUMBER.fullmatch(text.lower()):
            hexadecimal, octal, decimal, kilo = match.groups()
            base = 16 if hexadecimal else 8 if octal else 10
            value = int(hexadecimal or octal or decimal, base) * (1024 if kilo else 1)
            if value <= INFINITE:
                return value
        raise self.error(f"{key}: expected a number from 0 to {INFINITE}, found {quoted(text)}")


def is_true(value: str) -> bool:
    return value.lower() in ("yes", "true", "up", "1")


def lines_of(path: str, load: Load, *, skip_wildcards: bool = False) -> Iterator[Line]:
    """Each line of settings, with `Include` lines expanded in place. Raises `SourceError`.

    Slurm never expands a wildcard. It refuses the line, or under `GLOB_SILENCE` skips it.
    """
    cluster, files, size, lines = "", 0, 0, 0

    def read(file: str, content: str, depth: int) -> Iterator[Line]:
        nonlocal cluster, size, lines
        if "\0" in content:
            raise SourceError(f"{file}: has a NUL byte; save it as ASCII or UTF-8 text")
        if (size := size + len(content)) > MAX_TOTAL_BYTES:
            limit = f"{MAX_TOTAL_BYTES // MIB} MiB"
            raise SourceError(f"{path}: with its Includes, larger than the limit of {limit}")
        for number, text in logical_lines(content):
            line = Line(file, number, {})
            if (lines := lines + 1) > MAX_LINES:
                raise line.error(f"over the limit of {MAX_LINES:,} lines of settings")
            if match := _INCLUDE.fullmatch(text):
                yield from include(line, match[1].strip('"'), depth + 1)
                continue
            try:
                line.pairs.update(pairs_of(text))
            except ValueError as error:
                raise line.error(error) from None
            cluster = line.pairs.get("clustername", cluster)
            yield line

    def include(line: Line, name: str, depth: int) -> Iterator[Line]:
        nonlocal files
        if "*" in name:
            if skip_wildcards:
                return
            raise line.error(f"cannot include {quoted(name)}: Slurm does not expand wildcards")
        if "%c" in name and not cluster:
            raise line.error(f"cannot include {quoted(name)}: %c needs an earlier ClusterName")
        if len(name) + name.count("%c") * len(cluster) > _MAX_PATH:
            raise line.error(f"cannot include {quoted(name)}: the path is too long")
        if depth > MAX_INCLUDE_DEPTH or (files := files + 1) > MAX_FILES:
            raise line.error("too many Includes; does a file include itself?")
        file = os.path.join(os.path.dirname(path), name.replace("%c", cluster.lower()))
        try:
            content = load(file)
        except SourceError as error:
            raise line.error(f"cannot include {error}") from None
        yield from read(file, content, depth)

    return read(path, load(path), 0)


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each non-empty line and its number, with comments and escapes gone and its parts joined."""
    parts: list[str] = []
    first = 1
    for number, match in enumerate(_PHYSICAL_LINE.finditer(text), 1):
        # With the escaped characters masked, a # starts a comment and a last \ continues the line.
        masked = match[1].replace("\\\\", "..").replace("\\#", "..").partition("#")[0].rstrip()
        is_continued = masked.endswith("\\")
        if part := match[1][: len(masked) - is_continued]:
            parts.append(part)
        if not is_continued:
            if line := _unescaped("".join(parts)).strip():
                yield first, line
            parts, first = [], number + 1


def escaped(line: str) -> str:
    """The text of which `line` is the logical line."""
    return line.replace("\\", "\\\\").replace("#", "\\#")


def _unescaped(text: str) -> str:
    return text.replace("\\\\", "\n").replace("\\", "").replace("\n", "\\")


def pairs_of(line: str) -> dict[str, str]:
    """The keys and values of a line. Raises `ValueError`."""
    pairs, position = {}, 0
    while position < len(line):
        if not (pair := _PAIR.match(line, position)):
            raise ValueError(f"expected Key=Value, found {quoted(line[position:].strip())}")
        pairs[pair[1].lower()] = pair[2] or pair[3] or ""
        if len(pairs) > MAX_KEYS:
            raise ValueError(f"over the limit of {MAX_KEYS} keys on a line")
        position = pair.end()
    return pairs


def parse_time(text: str) -> int | None:
    """The seconds of ``30``, ``30:00``, ``0:30:00`` or ``1-12``; None for ``UNLIMITED`` or junk."""
    if not (match := _TIME.fullmatch(text)):
        return None
    days, *parts = (int(part or 0) for part in match.groups())
    hours, minutes, seconds = parts if match[1] or match[4] else (0, *parts[:2])
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def time_limit(seconds: int | None) -> int | None:
    """The limit, or None for none, for which the backfill scheduler gives a job a year."""
    return seconds if seconds and seconds < 365 * 86400 else None


def format_time(minutes: int) -> str:
    """As `--time` takes it: ``0:30:00`` or ``1-12:00:00``."""
    days, hours = divmod(minutes // 60, 24)
    return (f"{days}-{hours:02}" if days else str(hours)) + f":{minutes % 60:02}:00"
