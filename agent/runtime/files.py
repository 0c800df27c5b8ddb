"""I/O on ordinary local files, as opposed to the node's files that are read through `Root`."""

import gzip
import os
import tempfile
import zlib
from collections.abc import Iterator
from io import BufferedReader

from agent.formats.units import KIB

_GZIP = b"\x1f\x8b"


def unzipped(raw: BufferedReader) -> Iterator[bytes]:
    """A plain or gzipped stream's bytes, in chunks. Raises `OSError` and `ValueError`."""
    stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
    size = 0
    try:
        while chunk := stream.read1(64 * KIB):
            size += len(chunk)
            yield chunk
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"damaged gzip data after {size} bytes: {error}") from None


def write_atomically(path: str, data: bytes) -> None:
    """Replace a file atomically. The new file has mode 0644. Raises `OSError`."""
    descriptor, temporary = tempfile.mkstemp(prefix=".", dir=os.path.dirname(path) or ".")
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, 0o644)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
