"""How a process ended, which Linux tells anyone who holds a pidfd of it, from 6.15 on."""

import fcntl
import struct
from contextlib import suppress

_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_PIDFD_INFO = struct.Struct("=Q52xi")  # its mask, and the wait status


def wait_status(pidfd: int) -> int | None:
    """None on an older kernel, and until the process's parent has reaped it."""
    with suppress(OSError):
        answer = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
        mask, status = _PIDFD_INFO.unpack(answer)
        return int(status) if mask & _PIDFD_INFO_EXIT else None
    return None
