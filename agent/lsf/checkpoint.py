"""How far the accounting file has been read.

Sites keep this file across upgrades, so later releases must read every version of its format.
"""

import os
from typing import Annotated, BinaryIO, Literal

import msgspec
from msgspec import Meta, Struct

from agent.errors import SourceError, cause
from agent.formats.digest import digest
from agent.formats.units import KIB
from agent.lsf.gaps import RecentGaps
from agent.runtime.files import write_atomically

MAX_BYTES = 64 * KIB

_SAMPLE_BYTES = KIB
_Number = Annotated[int, Meta(ge=0, le=2**62)]


class Checkpoint(Struct, frozen=True, kw_only=True):
    """Identifies the file by content: rotation changes its name, and NFS inodes are not stable."""

    version: Literal[1]
    offset: _Number
    line: Annotated[int, Meta(ge=1, le=2**62)]
    fingerprint: str  # of the file's first bytes, and of those just before `offset`
    modified_ns: int  # the file's mtime, used when no file matches the fingerprint
    end_time: _Number | None = None  # of the last job that was read
    gaps: RecentGaps | None = None

    def matches(self, file: BinaryIO) -> bool:
        return self.offset > 0 and _fingerprint(file, self.offset) == self.fingerprint


def checkpoint_in(file: BinaryIO, offset: int, line: int) -> Checkpoint:
    status = os.fstat(file.fileno())
    # No fingerprint finds a file of which nothing was read, so it must count as modified since.
    is_all_unread = offset == 0 and status.st_size > 0
    return Checkpoint(
        version=1,
        offset=offset,
        line=line,
        fingerprint=_fingerprint(file, offset),
        modified_ns=status.st_mtime_ns - is_all_unread,
    )


def load(path: str) -> Checkpoint | None:
    """Reads the checkpoint, or gives None if there is none. Raises `SourceError`."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"larger than the limit of {MAX_BYTES // KIB} KiB")
        return msgspec.json.decode(data.decode("utf-8-sig"), type=Checkpoint)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SourceError(f"{path}: {cause(error)}") from None
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{path}: {error}; remove it to read the file from its start") from None


def save(path: str, checkpoint: Checkpoint) -> None:
    """Writes the checkpoint atomically. Raises `SourceError`."""
    try:
        write_atomically(path, msgspec.json.encode(checkpoint) + b"\n")
        if not os.path.exists(_marker(path)):
            write_atomically(_marker(path), b"")
    except OSError as error:
        raise SourceError(f"cannot write {path}: {cause(error)}") from None


def has_existed(path: str) -> bool:
    """Whether there has ever been a checkpoint here, which tells a lost one from a first run."""
    return os.path.exists(path) or os.path.exists(_marker(path))


def _marker(path: str) -> str:
    return f"{path}.used"


def _fingerprint(file: BinaryIO, offset: int) -> str:
    size = min(offset, _SAMPLE_BYTES)
    samples = (os.pread(file.fileno(), size, start) for start in (0, offset - size))
    return digest(b"".join(samples), 16)
