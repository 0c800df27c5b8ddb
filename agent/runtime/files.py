"""I/O on ordinary local files, as opposed to the node's files that are read through `Root`."""

import os
import tempfile
from collections.abc import Iterator
from io import BufferedReader
from typing import cast

from agent.formats.units import KIB


def unzipped(raw: BufferedReader) -> Iterator[bytes]:
    """The bytes of a plain, gzip, xz, bzip2 or zstd stream, in chunks. Raises `ValueError`."""
    from xopen import xopen  # imported lazily, to keep it out of the daemon's memory

    size = 0
    try:
        with xopen(raw, "rb", threads=0) as stream:
            while chunk := cast(BufferedReader, stream).read1(64 * KIB):
                size += len(chunk)
                yield chunk
            if stream is not raw and raw.read(1):  # xz and bzip2 stop at whatever follows them
                raise ValueError("there is more after the compressed data")
    except Exception as error:  # each format's library has errors of its own
        raise ValueError(f"damaged or unreadable after {size} bytes: {error}") from None


def write_atomically(path: str, data: bytes, mode: int = 0o644) -> None:
    """Raises `OSError`."""
    descriptor, temporary = tempfile.mkstemp(prefix=".", dir=os.path.dirname(path) or ".")
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
