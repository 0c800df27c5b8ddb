"""Writes whole lines to standard output or a file. Every call here can block."""

import os
import select
import stat
from contextlib import suppress

from agent.errors import UsageError, cause

_STDOUT = 1


class Destination:
    """Standard output, or a file that is reopened when it has been rotated away."""

    def __init__(self, path: str | None) -> None:
        self.name = path or "standard output"
        self._path = path
        self._unfinished = b""  # the rest of a partly written line that could not be truncated
        try:
            self._descriptor = _STDOUT if path is None else _open(path)
            self._status = os.fstat(self._descriptor)
        except OSError as error:
            raise UsageError(f"output.file: cannot open {self.name}: {cause(error)}") from None

    def close(self) -> None:
        if self._path is not None:
            _close(self._descriptor)

    def write(self, lines: list[bytes]) -> int:
        """Write one or more of `lines`; return how many. Raises `OSError` if none was written."""
        self._follow_rotation()
        while self._unfinished:
            self._unfinished = self._unfinished[self._write(self._unfinished) :]
        is_file = stat.S_ISREG(self._status.st_mode)
        data = b"".join(lines if is_file else _one_atomic_write(lines))
        written = self._write(data)
        whole = data.count(b"\n", 0, written)
        cut = written - (data.rfind(b"\n", 0, written) + 1)  # bytes written of a partial line
        if cut and not (is_file and self._truncate_partial_line(cut)):
            self._unfinished = lines[whole][cut:]
            return whole + 1
        if not whole:
            raise OSError("there is no room for a whole line")
        return whole

    def _write(self, data: bytes) -> int:
        while True:
            try:
                return os.write(self._descriptor, data)
            except BlockingIOError:
                poller = select.poll()
                poller.register(self._descriptor, select.POLLOUT)
                poller.poll()

    def _truncate_partial_line(self, size: int) -> bool:
        """Remove the start of a line that a full disk cut short."""
        try:
            os.ftruncate(self._descriptor, os.lseek(self._descriptor, -size, os.SEEK_CUR))
        except OSError:
            os.lseek(self._descriptor, 0, os.SEEK_END)
            return False
        return True

    def _follow_rotation(self) -> None:
        if self._path is None:
            return
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self._path), self._status):
                return
        rotated, self._descriptor = self._descriptor, _open(self._path)
        self._status, self._unfinished = os.fstat(self._descriptor), b""
        _close(rotated)


def _open(path: str) -> int:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o640)
    # A crash can leave half a line, which must not spoil the next one too.
    with suppress(OSError):
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            with open(path, "rb") as stream:
                if os.pread(stream.fileno(), 1, status.st_size - 1) != b"\n":
                    os.write(descriptor, b"\n")
    return descriptor


def _close(descriptor: int) -> None:
    with suppress(OSError):  # NFS can report a full disk here; the descriptor is still closed
        os.close(descriptor)


def _one_atomic_write(lines: list[bytes]) -> list[bytes]:
    """The lines that fit in PIPE_BUF (at least one), so that exiting in a stall cuts no line."""
    size = 0
    for count, line in enumerate(lines):
        if count and (size + len(line)) > select.PIPE_BUF:
            return lines[:count]
        size += len(line)
    return lines
