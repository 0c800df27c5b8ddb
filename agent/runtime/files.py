"""I/O on ordinary local files, as opposed to the node's files that are read through `Root`."""

import os
import tempfile
from collections.abc import Iterator
from io import BufferedIOBase, BufferedReader

from agent.formats.units import KIB


class _Source(BufferedIOBase):
    """A stream that knows whether it has been read to its end."""

    def __init__(self, raw: BufferedReader) -> None:
        self.has_ended = False
        self.peek = raw.peek
        self._raw = raw

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        data = self._raw.read1(-1 if size is None else size)
        self.has_ended = not data
        return data

    read1 = read


def input_name(path: str) -> str:
    """What messages call a file that was given as an argument."""
    return "standard input" if path == "-" else path


def unzipped(raw: BufferedReader) -> Iterator[bytes]:
    """The bytes of a plain, gzip, xz, bzip2 or zstd stream, in chunks. Raises `ValueError`."""
    from xopen import xopen  # imported lazily, to keep it out of the daemon's memory

    size = 0
    try:
        with xopen(source := _Source(raw), "rb", threads=0) as stream:  # type: ignore[call-overload]
            while chunk := stream.read1(64 * KIB):
                size += len(chunk)
                yield chunk
            if not source.has_ended:  # xz and bzip2 stop at whatever follows them, with no error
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
