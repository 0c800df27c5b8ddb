"""Writes whole lines to standard output or a file. Every call here can block."""

import os
import select
import stat
import time
from contextlib import suppress

from agent.errors import UsageError, cause
from agent.runtime.room import (
    ATOMIC_BYTES,
    is_ready,
    pipe_has_room,
    recheck_pauses,
    socket_has_room,
)

STDOUT = 1
_MAX_WAIT_SECONDS = 0.1  # how long one call waits for a stalled reader


class Destination:
    """Standard output, or a file that is reopened when it has been rotated away."""

    def __init__(self, path: str | None) -> None:
        self.name = path or "standard output"
        self._path = path
        # A line that was partly written and could not be taken back, and what is left of it.
        self._begun = b""
        self._rest = memoryview(b"")
        try:
            self._open()
        except OSError as error:
            raise UsageError(f"output.file: cannot open {self.name}: {cause(error)}") from None
        except UnicodeEncodeError as error:
            raise UsageError(f"output.file: cannot open {self.name}: {error}") from None

    def close(self) -> None:
        if self._path is not None:
            _close(self._descriptor)

    def write(self, lines: list[bytes]) -> int:
        """Write the first of `lines`, as many as fit; return how many. Raises `OSError`.

        With a stalled reader that is 0, after a moment, so that the caller can give up between
        lines. Only a line that is too long for the kernel's buffer waits for its reader.
        """
        self._follow_rotation()
        if self._rest:
            return self._finish(lines)
        is_file = stat.S_ISREG(self._status.st_mode)
        data = b"".join(lines if is_file else _one_atomic_write(lines))
        if not (is_file or self._wait_for_room(len(data))):
            return 0
        written = self._write(data)
        whole = data.count(b"\n", 0, written)
        cut = written - (data.rfind(b"\n", 0, written) + 1)  # bytes written of a partial line
        if cut and not (is_file and self._truncate_partial_line(cut)):
            self._begun, self._rest = lines[whole], memoryview(lines[whole])[cut:]
            return whole or self._finish(lines)
        if not whole:
            raise OSError("there is no room for a whole line")
        return whole

    def _open(self) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
        self._descriptor = STDOUT if self._path is None else os.open(self._path, flags, 0o640)
        self._status = os.fstat(self._descriptor)
        # A crash can leave half a line, which must not spoil the next one too.
        self._begun = b""
        self._rest = memoryview(b"\n" if self._ends_in_half_a_line() else b"")

    def _ends_in_half_a_line(self) -> bool:
        if stat.S_ISREG(self._status.st_mode) and self._status.st_size:
            with suppress(OSError), open(f"/proc/self/fd/{self._descriptor}", "rb") as stream:
                return os.pread(stream.fileno(), 1, self._status.st_size - 1) != b"\n"
        return False

    def _finish(self, lines: list[bytes]) -> int:
        """Complete the line that was begun. It counts as written only now."""
        while self._rest:
            self._rest = self._rest[self._write(self._rest) :]
        return int(lines[0] is self._begun)

    def _wait_for_room(self, size: int) -> bool:
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        pauses = recheck_pauses()
        while not self._has_room(size):
            if time.monotonic() > deadline:
                return False
            time.sleep(next(pauses))
        return is_ready(self._descriptor, select.POLLOUT, _MAX_WAIT_SECONDS)

    def _has_room(self, size: int) -> bool:
        if stat.S_ISSOCK(self._status.st_mode):
            return socket_has_room(self._descriptor, size)
        return not stat.S_ISFIFO(self._status.st_mode) or pipe_has_room(self._descriptor, size)

    def _write(self, data: bytes | memoryview) -> int:
        while True:
            try:
                return os.write(self._descriptor, data)
            except BlockingIOError:
                is_ready(self._descriptor, select.POLLOUT, _MAX_WAIT_SECONDS)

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
        rotated = self._descriptor
        self._open()
        _close(rotated)


def _close(descriptor: int) -> None:
    with suppress(OSError):  # NFS can report a full disk here; the descriptor is still closed
        os.close(descriptor)


def _one_atomic_write(lines: list[bytes]) -> list[bytes]:
    """The lines that the kernel takes all or none of; or else the first alone."""
    size = 0
    for count, line in enumerate(lines):
        if count and (size + len(line)) > ATOMIC_BYTES:
            return lines[:count]
        size += len(line)
    return lines
