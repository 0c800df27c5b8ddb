"""Sources whose files can be slow to read, such as a power meter or a network port.

Each is read on a thread of its own, so one that hangs costs only its own figures.
"""

import asyncio
from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

from agent.collectors.interface import Context
from agent.errors import SourceError
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool

MAX_READ_SECONDS = 2.0

T = TypeVar("T")


class Source(ABC, Generic[T]):
    """`T` has counters that only grow. Both methods may block, and may raise `SourceError`."""

    name: ClassVar[str]
    # For what may come after the agent's start: while this path exists, each tick looks again.
    sign: ClassVar[str | None] = None

    def __init__(self, context: Context) -> None:
        self.root, self.clock = context.root, context.clock

    @abstractmethod
    def find(self) -> bool:
        """Look for its files, and say whether the node has any."""

    @abstractmethod
    def read(self) -> T: ...


class Poller(Generic[T]):
    """Keeps one source's counters at the last two ticks. One that is absent is not read."""

    def __init__(self, source: Source[T], sources: Sources) -> None:
        self.source = source
        self.is_found = False
        self.before: T | None = None
        self.latest: T | None = None
        self.seconds = 0.0  # between the two
        self._sources = sources
        self._pool = ThreadPool()
        self._read_at = 0.0
        self._is_search_due = True
        self._has_timed_out = False

    @property
    def is_due(self) -> bool:
        sign = self.source.sign
        return self.is_found or self._is_search_due or bool(sign and self.source.root.has(sign))

    def search_again(self) -> None:
        self._is_search_due = True

    async def tick(self) -> None:
        before, (latest, read_at) = self.latest, await self.read() or (None, 0.0)
        self.before, self.latest = None if latest is None else before, latest
        self.seconds, self._read_at = read_at - self._read_at, read_at

    def skip(self) -> None:
        """In place of a tick, for a source that is not wanted now."""
        self.before = self.latest = None
        self._sources.report(self.source.name, None)

    async def read(self) -> tuple[T, float] | None:
        """The counters and their time. A read that is stuck is not waited for a second time."""
        if self._has_timed_out and self._pool.is_busy:
            return None
        self._has_timed_out = False
        with self._sources.collect(self.source.name):
            try:
                return await asyncio.wait_for(self._pool.call(self._read), MAX_READ_SECONDS)
            except asyncio.TimeoutError:
                self._has_timed_out = True
                raise SourceError(f"it gave no figures in {MAX_READ_SECONDS:g} s") from None
        return None

    def _read(self) -> tuple[T, float] | None:
        if self._is_search_due or not self.is_found:
            self.is_found, self._is_search_due = self.source.find(), False
        return (self.source.read(), self.source.clock()) if self.is_found else None
