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
from agent.runtime.files import write_atomically

_SAMPLE_BYTES = KIB


class Checkpoint(Struct, frozen=True, kw_only=True):
    """Identifies the file by content: rotation changes its name, and NFS inodes are not stable."""

    version: Literal[1]
    offset: Annotated[int, Meta(ge=0, le=2**62)]
    line: Annotated[int, Meta(ge=1)]
    fingerprint: str  # of the file's first bytes, and of those just before `offset`
    modified_ns: int  # the file's mtime, used when no file matches the fingerprint

    def matches(self, file: BinaryIO) -> bool:
        return self.offset > 0 and _fingerprint(file, self.offset) == self.fingerprint


def checkpoint_in(file: BinaryIO, offset: int, line: int) -> Checkpoint:
    return Checkpoint(
        version=1,
        offset=offset,
        line=line,
        fingerprint=_fingerprint(file, offset),
        modified_ns=os.fstat(file.fileno()).st_mtime_ns,
    )


def load(path: str) -> Checkpoint | None:
    """None if there is none yet. Raises `SourceError`."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            return msgspec.json.decode(file.read(64 * KIB), type=Checkpoint)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SourceError(f"{path}: {cause(error)}") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise SourceError(f"{path}: {error}; remove it to read the file from its start") from None


def save(path: str, checkpoint: Checkpoint) -> None:
    """Raises `SourceError`."""
    try:
        write_atomically(path, msgspec.json.encode(checkpoint) + b"\n")
    except OSError as error:
        raise SourceError(f"cannot write {path}: {cause(error)}") from None


def _fingerprint(file: BinaryIO, offset: int) -> str:
    size = min(offset, _SAMPLE_BYTES)
    samples = (os.pread(file.fileno(), size, start) for start in (0, offset - size))
    return digest(b"".join(samples), 16)
