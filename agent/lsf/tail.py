"""Reads `lsb.acct` from a checkpoint onwards, across any rotations. Every call can block."""

import glob
import os
import re
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from agent.errors import MissingError, SourceError, cause
from agent.formats.units import KIB
from agent.formats.words import counted
from agent.lsf.checkpoint import Checkpoint, checkpoint_in
from agent.lsf.framing import Framer, Piece
from agent.lsf.gaps import Gap

_BATCH_BYTES = 128 * KIB


class Batch(NamedTuple):
    path: str
    pieces: list[Piece]
    checkpoint: Checkpoint
    gap: Gap | None = None  # before the first piece


class _Generation(NamedTuple):
    """The live file, whose `number` is 0, or an archive. A higher number is older."""

    name: str
    number: int
    inode: int
    modified_ns: int


def next_batch(path: str, since: Checkpoint | None) -> Batch | None:
    """The next records after `since`; None if there are no new ones, and no gap.

    Raises `SourceError`. While LSF is renaming the files, a `MissingError` or a gap may not last.
    """
    try:
        path = os.path.realpath(path) if os.path.islink(path) else path
        if since is None:
            return _first_batch(path)
        if os.path.exists(path):
            with open(path, "rb") as file:
                if since.matches(file):
                    return _read(path, file, since)
        before = _generations(path)
        batch = _after_rotation(path, before, since)
        if _identities(_generations(path)) != _identities(before):
            raise MissingError(f"{path}: it or an archive was renamed while it was being read")
        return batch
    except OSError as error:
        kind = MissingError if isinstance(error, FileNotFoundError) else SourceError
        raise kind(f"{error.filename or path}: {cause(error)}") from None


def _first_batch(path: str) -> Batch:
    with open(path, "rb") as file:
        batch = _read(path, file) or Batch(path, [], checkpoint_in(file, 0, 1))
    if archives := len(_generations(path)) - 1 + len(_compressed(path)):
        reason = f"with no checkpoint, {counted(archives, 'archive')} of {path} went unread"
        return batch._replace(gap=Gap("first_run", reason))
    return batch


def _after_rotation(path: str, generations: list[_Generation], since: Checkpoint) -> Batch | None:
    for place, generation in reversed(list(enumerate(generations))):
        with open(generation.name, "rb") as file:
            if since.matches(file):
                # LSF may keep writing to a renamed file until it starts the next file.
                if (batch := _read(generation.name, file, since)) or generation.name == path:
                    return batch
                newer = _onwards(path, generations[place + 1 :], since, after=generation)
                return newer and (_read(generation.name, file, since, is_final=True) or newer)
    # The checkpointed file was truncated, deleted or empty: choose the unread files by mtime.
    unread = [
        each for each in generations if each.modified_ns > since.modified_ns or each.name == path
    ]
    if since.offset > 0:
        reason = f"{path} was truncated or replaced, or its archive was deleted or compressed"
        return _first_of(path, unread, since)._replace(gap=Gap("position_lost", reason))
    # An empty file that has become an archive has pushed the older archives up by one.
    has_rotated = unread and unread[0].name != path
    older = generations[: generations.index(unread[0])] if has_rotated else []
    return _onwards(path, unread, since, after=older[-1] if older else None)


def _onwards(
    path: str, unread: list[_Generation], since: Checkpoint, after: _Generation | None
) -> Batch | None:
    """The first records in `unread`, and the gap if an archive is missing on the way to them."""
    batch = _first_of(path, unread, since)
    reached = next((each.number for each in unread if each.name == batch.path), 0)
    passed = [each for each in (after, *unread) if each and each.number >= reached]
    reasons = [
        *(
            f"{name} was compressed before it was read"
            for name, modified_ns in _compressed(path).items()  # compression keeps the mtime
            if since.modified_ns < modified_ns <= batch.checkpoint.modified_ns
        ),
        *(
            f"{counted(missing, 'archive')} between {older.name} and {newer.name} cannot be found"
            for older, newer in pairwise(passed)
            if (missing := older.number - newer.number - 1) > 0
        ),
    ]
    if reasons:
        return batch._replace(gap=Gap("archive_missing", " and ".join(reasons)))
    return batch if batch.checkpoint.offset else None


def _first_of(path: str, unread: list[_Generation], since: Checkpoint) -> Batch:
    """The first records in `unread`; if it has none, no records at the start of the live file."""
    for archive in (each.name for each in unread if each.name != path):
        with open(archive, "rb") as file:
            if batch := _read(archive, file, is_final=True):
                return batch
    with open(path, "rb") as file:
        start = checkpoint_in(file, 0, 1)
        # An archive that was written after the live file was made must not then count as unread.
        start = replace(start, modified_ns=max(start.modified_ns, since.modified_ns))
        return _read(path, file) or Batch(path, [], start)


def _read(
    name: str, file: BinaryIO, since: Checkpoint | None = None, *, is_final: bool = False
) -> Batch | None:
    """Reads a batch. A half-written record is left, unless the file `is_final`."""
    offset, line = (since.offset, since.line) if since else (0, 1)
    framer, pieces = Framer(offset, line), list[Piece]()
    file.seek(offset)
    while framer.offset == offset and (chunk := file.read(_BATCH_BYTES)):
        pieces += framer.feed(chunk)
    if framer.offset == offset and is_final:
        pieces += framer.finish()
    if framer.offset == offset:
        return None
    return Batch(name, pieces, checkpoint_in(file, framer.offset, framer.line))


def _generations(path: str) -> list[_Generation]:
    """The file and its archives, oldest first."""
    directory, base = os.path.split(path)
    generations = []
    for name in os.listdir(directory or "."):
        match = re.fullmatch(rf"{re.escape(base)}(?:\.([0-9]+))?", name)
        if match and os.path.exists(file := path + name.removeprefix(base)):
            status = os.stat(file)
            number = int(match[1] or 0)
            generations.append(_Generation(file, number, status.st_ino, status.st_mtime_ns))
    return sorted(generations, key=lambda each: (each.number, each.name), reverse=True)


def _identities(generations: list[_Generation]) -> list[tuple[str, int]]:
    return [(each.name, each.inode) for each in generations]


def _compressed(path: str) -> dict[str, int]:
    """The mtime of each archive such as ``lsb.acct.2.gz``."""
    names = filter(os.path.isfile, sorted(glob.glob(f"{glob.escape(path)}.[0-9]*.*")))
    return {name: os.stat(name).st_mtime_ns for name in names}
