"""The syntax that Slurm's configuration files share: comments, continued lines and `Include`."""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from agent.errors import SourceError, cause, quoted
from agent.formats import hostlist
from agent.formats.units import MIB

MAX_BYTES = 16 * MIB
MAX_FILES = 1024
MAX_INCLUDE_DEPTH = 16

_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r"include\s+(.+)", re.IGNORECASE)
_PAIR = re.compile(r'\s*([A-Za-z][\w.]*)\s*[-+*/]?=(?:\s*"([^"]*)"|\s+(?=\w+\s*=)|\s*(\S*))')


class Line(NamedTuple):
    location: str
    pairs: dict[str, str]  # in order, with the keys in lower case

    def error(self, reason: object) -> SourceError:
        return SourceError(f"{self.location}: {reason}")

    def hosts(self, key: str) -> list[str]:
        try:
            return hostlist.expand(self.pairs.get(key, ""))
        except ValueError as error:
            raise self.error(error) from None


def text_of(path: str) -> str:
    """Raises `SourceError`."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SourceError(f"{path}: {cause(error)}") from None
    if len(text) > MAX_BYTES:
        raise SourceError(f"{path}: larger than the limit of {MAX_BYTES // MIB} MiB")
    return text


def lines_of(path: str) -> Iterator[Line]:
    """Each line of settings, with `Include` lines expanded in place. Raises `SourceError`."""
    cluster, files = "", 0

    def read(file: str, content: str, depth: int) -> Iterator[Line]:
        nonlocal cluster, files
        for number, text in logical_lines(content):
            line = Line(f"{file}: line {number}", {})
            if include := _INCLUDE.fullmatch(text):
                name = include[1].strip('"').replace("%c", cluster).replace("\0", "")
                name = os.path.join(os.path.dirname(path), name)
                for each in sorted(glob.glob(name)) if "*" in name else [name]:
                    if depth >= MAX_INCLUDE_DEPTH or (files := files + 1) > MAX_FILES:
                        raise line.error("too many Includes; does a file include itself?")
                    try:
                        included = text_of(each)
                    except SourceError as error:
                        raise line.error(f"cannot include {error}") from None
                    yield from read(each, included, depth + 1)
                continue
            try:
                line.pairs.update(pairs_of(text))
            except ValueError as error:
                raise line.error(error) from None
            cluster = line.pairs.get("clustername", cluster).lower()
            yield line

    return read(path, text_of(path), 0)


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each non-empty line, with comments removed and continuations joined, and its line number."""
    parts: list[str] = []
    for number, physical in enumerate([*text.split("\n"), ""], 1):
        part = _COMMENT.sub("", physical).replace("\\#", "#").rstrip()
        parts.append(part.removesuffix("\\"))
        if not part.endswith("\\"):
            if line := "".join(parts).strip():
                yield number - len(parts) + 1, line
            parts = []


def pairs_of(line: str) -> dict[str, str]:
    """Raises `ValueError`."""
    pairs, position = {}, 0
    while position < len(line):
        if not (pair := _PAIR.match(line, position)):
            raise ValueError(f"expected Key=Value, found {quoted(line[position:].strip())}")
        pairs[pair[1].lower()] = pair[2] or pair[3] or ""
        position = pair.end()
    return pairs
