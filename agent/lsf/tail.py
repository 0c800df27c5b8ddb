"""Reads `lsb.acct` from a checkpoint onwards, across any rotations. Every call can block."""

import glob
import os
import re
from typing import BinaryIO, NamedTuple

from agent.errors import SourceError, cause
from agent.formats.units import KIB
from agent.lsf.checkpoint import Checkpoint, checkpoint_in
from agent.lsf.framing import Framer, Piece

_BATCH_BYTES = 128 * KIB


class Batch(NamedTuple):
    path: str
    pieces: list[Piece]
    checkpoint: Checkpoint
    follows_gap: bool = False  # a file was not found or was skipped, so jobs may be missing


def next_batch(path: str, since: Checkpoint | None) -> Batch | None:
    """The next records after `since`; None if there are no new ones. Raises `SourceError`."""
    try:
        path = os.path.realpath(path) if os.path.islink(path) else path
        if since is None:
            with open(path, "rb") as file:
                return _read(path, file) or Batch(path, [], checkpoint_in(file, 0, 1))
        if os.path.exists(path):
            with open(path, "rb") as file:
                if since.matches(file):
                    return _read(path, file, since)
        before = _generations(path)
        batch = _after_rotation(path, before, since)
        if batch and _skips_compressed(path, since, batch.checkpoint):
            batch = batch._replace(follows_gap=True)
        return batch if _generations(path).keys() == before.keys() else None  # else mid-rotation
    except OSError as error:
        raise SourceError(f"{error.filename or path}: {cause(error)}") from None


def _after_rotation(
    path: str, generations: dict[tuple[str, int], int], since: Checkpoint
) -> Batch | None:
    names = [name for name, _ in generations]
    for name in reversed(names):
        with open(name, "rb") as file:
            if since.matches(file):
                # LSF may keep writing to a renamed file until it starts the next file.
                if batch := _read(name, file, since):
                    return batch
                newer = _first_of(names[names.index(name) + 1 :], path)
                return newer and (_read(name, file, since, is_final=True) or newer)
    # The checkpointed file was truncated, deleted or empty: choose the unread files by mtime.
    unread = [
        name for (name, _), time in generations.items() if time > since.modified_ns or name == path
    ]
    batch = _first_of(unread, path)
    return batch and batch._replace(follows_gap=since.offset > 0)


def _skips_compressed(path: str, since: Checkpoint, to: Checkpoint) -> bool:
    """Whether a compressed archive was skipped, judged by mtime, which compression preserves."""
    archives = filter(os.path.isfile, glob.glob(f"{glob.escape(path)}.[0-9]*.*"))
    return any(since.modified_ns < os.stat(name).st_mtime_ns <= to.modified_ns for name in archives)


def _first_of(names: list[str], live: str) -> Batch | None:
    for name in names:
        with open(name, "rb") as file:
            if batch := _read(name, file, is_final=name != live):
                return batch
    return None


def _read(
    name: str, file: BinaryIO, since: Checkpoint | None = None, *, is_final: bool = False
) -> Batch | None:
    """A half-written record is left unread, unless `is_final` says that the file cannot grow."""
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


def _generations(path: str) -> dict[tuple[str, int], int]:
    """The file and its archives, oldest first: a map of each (name, inode) to its mtime."""
    directory, base = os.path.split(path)
    matches = (
        re.fullmatch(rf"{re.escape(base)}(?:\.([0-9]+))?", name)
        for name in os.listdir(directory or ".")
    )
    newest_first = sorted(filter(None, matches), key=lambda match: int(match[1] or -1))
    listed = (os.path.join(directory, match[0]) for match in reversed(newest_first))
    if not (names := list(filter(os.path.exists, listed))):
        os.stat(path)  # raises the OSError to report
    return {(name, (status := os.stat(name)).st_ino): status.st_mtime_ns for name in names}
