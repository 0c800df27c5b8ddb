"""Copies of the lines for the followers of `/v1/events`. A follower that lags is cut off."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from agent.formats.units import MIB
from agent.records import AgentStopped, Record
from agent.runtime.room import ATOMIC_BYTES
from agent.serving.replies import Peer

MAX_LAG_BYTES = 4 * MIB  # beyond the two bursts that a follower may be in the midst of

_FILTERED = b',"filtered":true}\n'

_Entry = tuple[Record, bytes]


@dataclass(eq=False)
class _Follower:
    peer: Peer
    wants_samples: bool
    task: asyncio.Task[object]
    pending: deque[_Entry] = field(default_factory=deque)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    lag: int = 0  # the bytes that are pending
    burst: int = 0  # the bytes that the current burst has brought
    largest_burst: int = 0  # since nothing was last pending

    def take(self, entries: list[_Entry]) -> None:
        viewer = self.peer.viewer()
        for entry in entries:
            record, line = entry
            if viewer.sees(record) and (self.wants_samples or not record.sheddable):
                self.pending.append(entry)
                self.lag += len(line)
                self.burst += len(line)
        self.largest_burst = max(self.largest_burst, self.burst)
        if self.lag > MAX_LAG_BYTES + 2 * self.largest_burst:
            self.task.cancel()
        self.has_news.set()

    def next_lines(self) -> bytes:
        """As many as one write takes whole, less those that a reload has since hidden."""
        viewer, data = self.peer.viewer(), b""
        while self.pending:
            record, line = self.pending[0]
            if viewer.sees(record):
                shown = line if viewer.sees_all else line[:-2] + _FILTERED
                if data and len(data) + len(shown) > ATOMIC_BYTES:
                    return data
                data += shown
            self.pending.popleft()
            self.lag -= len(line)
        self.largest_burst = 0
        return data


class Feed:
    """A burst is a tick, or else the lines of one turn of the event loop.

    Nobody can read a burst as fast as it is made, so no burst by itself cuts a follower off.
    """

    def __init__(self) -> None:
        self._followers: set[_Follower] = set()
        self._is_in_tick = False
        self._is_in_burst = False
        self._has_ended = False

    @contextmanager
    def tick(self) -> Iterator[None]:
        """The lines that are published in this block are one burst."""
        self._is_in_tick = True
        try:
            yield
        finally:
            self._is_in_tick = False
            self._end_burst()

    def publish(self, records: Sequence[Record], lines: list[bytes]) -> None:
        self._has_ended |= isinstance(records[-1], AgentStopped)
        if not self._followers:
            return
        if not self._is_in_burst:
            self._is_in_burst = True
            asyncio.get_running_loop().call_soon(self._end_burst)
        entries = list(zip(records, lines, strict=True))  # one copy, however many followers lag
        for follower in self._followers:
            follower.take(entries)

    async def follow(self, wants_samples: bool, peer: Peer) -> None:
        """Send every line from now on, until the agent stops."""
        task = asyncio.current_task()
        assert task
        follower = _Follower(peer, wants_samples, task)
        self._followers.add(follower)
        try:
            await peer.send(b"")
            while follower.pending or not self._has_ended:
                if data := follower.next_lines():
                    await peer.send(data)
                elif not self._has_ended:
                    follower.has_news.clear()
                    await follower.has_news.wait()
        finally:
            self._followers.discard(follower)

    async def finish(self, timeout: float) -> None:
        """Give the followers a moment to get the last line."""
        if self._followers:
            await asyncio.wait([each.task for each in self._followers], timeout=timeout)

    def _end_burst(self) -> None:
        if not self._is_in_tick:
            self._is_in_burst = False
            for follower in self._followers:
                follower.burst = 0
