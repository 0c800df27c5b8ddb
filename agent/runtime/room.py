"""Whether a pipe or a socket will take a write whole, even if its reader then stalls for good.

The kernel promises that only up to PIPE_BUF bytes. A longer write is whole if the buffer is empty
and large enough, so the buffer is enlarged, as far as the kernel allows.
"""

import fcntl
import os
import select
import socket
import struct
import termios
from collections.abc import Iterator
from contextlib import suppress

ATOMIC_BYTES = select.PIPE_BUF


def pipe_has_room(descriptor: int, size: int) -> bool:
    if size <= ATOMIC_BYTES:
        return True
    if size > fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ):
        with suppress(OSError):  # above fs.pipe-max-size
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, size)
    return _is_drained(descriptor, termios.FIONREAD)


def socket_has_room(descriptor: int, size: int) -> bool:
    if size <= ATOMIC_BYTES:
        return True
    with socket.socket(fileno=os.dup(descriptor)) as connection:
        # The kernel doubles what it is asked for, up to net.core.wmem_max, for its own overhead.
        if 2 * size > connection.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, size)
    return _is_drained(descriptor, termios.TIOCOUTQ)


def recheck_pauses() -> Iterator[float]:
    """The seconds to sleep between checks for room: no event tells that a buffer is empty."""
    pause = 0.0001
    while True:
        yield pause
        pause = min(0.1, 2 * pause)


def is_ready(descriptor: int, events: int, timeout: float) -> bool:
    """Whether one of poll's `events` came in time, or the other end has closed."""
    poller = select.poll()
    poller.register(descriptor, events)
    return bool(poller.poll(timeout * 1000))


def _is_drained(descriptor: int, request: int) -> bool:
    """With no reader it never would be, so that counts too: the write then gives the error."""
    (unread,) = struct.unpack("i", fcntl.ioctl(descriptor, request, bytes(4)))
    return unread == 0 or is_ready(descriptor, events=0, timeout=0)
