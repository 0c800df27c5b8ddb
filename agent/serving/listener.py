"""Binds the daemon's Unix socket, with a lock that keeps a second daemon off the same path."""

import errno
import fcntl
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from agent.errors import UsageError, cause
from agent.paths import MAX_SOCKET_BYTES

_FLAGS = {"agent": "--socket", "hub": "--state"}


@contextmanager
def listening(path: str, server: str = "agent") -> Iterator[socket.socket]:
    """A socket that anyone may connect to. A stale one is replaced, and a live one refused."""
    if not 0 < (size := len(os.fsencode(path))) <= MAX_SOCKET_BYTES:
        raise UsageError(f"{path}: a socket's path has 1 to {MAX_SOCKET_BYTES} bytes, not {size}")
    with ExitStack() as stack:
        try:
            if os.path.lexists(path) and not stat.S_ISSOCK(os.lstat(path).st_mode):
                raise UsageError(f"{path}: a file that is not a socket is in the way")
            os.makedirs(os.path.dirname(path) or ".", mode=0o755, exist_ok=True)
            # The lock decides which daemon gets the path if two start at the same time.
            lock = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove_stale(path)
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(path)
            stack.callback(_remove, path)
            os.chmod(path, 0o666)
            listener.listen(socket.SOMAXCONN)
        except BlockingIOError:
            raise UsageError(
                f"{path}: another {server} is already running on this socket"
            ) from None
        except OSError as error:
            raise UsageError(
                f"cannot listen on {path}: {cause(error)}; "
                f"choose another path with {_FLAGS[server]}"
            ) from None
        listener.setblocking(False)
        yield listener


def _remove_stale(path: str) -> None:
    if not os.path.lexists(path):
        return
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(path) != errno.ECONNREFUSED:
            raise UsageError(f"{path}: another program is already listening on this socket")
    os.unlink(path)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
