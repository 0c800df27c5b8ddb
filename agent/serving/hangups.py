"""Notices that a client has left, though nothing is being sent to it."""

import asyncio
import select
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Hangups:
    """A client that has only closed its sending side, as `nc` and `socat` do, has not left.

    The event loop cannot tell the two apart, but epoll, asked for no events, reports only a close.
    """

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, Callable[[], object]] = {}
        asyncio.get_running_loop().add_reader(self._epoll, self.notice)

    @contextmanager
    def watching(self, connection: socket.socket, on_close: Callable[[], object]) -> Iterator[None]:
        descriptor = connection.fileno()
        self._epoll.register(descriptor, select.EPOLLONESHOT)
        self._callbacks[descriptor] = on_close
        try:
            yield
        finally:
            del self._callbacks[descriptor]
            if not self._epoll.closed:
                self._epoll.unregister(descriptor)

    def notice(self) -> None:
        """Call back for each client that has left by now."""
        for descriptor, _ in self._epoll.poll(0):
            self._callbacks[descriptor]()

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._epoll)
        self._epoll.close()
