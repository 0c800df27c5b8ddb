"""Copies of the lines for the followers of `/v1/events`. A follower that lags is cut off."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from agent.daemon.http.replies import Send
from agent.formats.units import MIB
from agent.records import AgentStopped, Record, Viewer

MAX_LAG_BYTES = 4 * MIB  # two ticks of 2,560 steps


@dataclass(eq=False)
class _Follower:
    viewer: Viewer
    wants_samples: bool
    task: asyncio.Task[object]
    lines: asyncio.Queue[bytes] = field(default_factory=asyncio.Queue)
    lag: int = 0

    def wants(self, record: Record) -> bool:
        return self.viewer.sees(record) and (self.wants_samples or not record.sheddable)

    def take(self, line: bytes) -> None:
        self.lag += len(line)
        if self.lag > MAX_LAG_BYTES:
            self.task.cancel()
        else:
            self.lines.put_nowait(line)


class Feed:
    def __init__(self) -> None:
        self._followers: set[_Follower] = set()

    def publish(self, records: Sequence[Record], lines: list[bytes]) -> None:
        for follower in self._followers:
            for record, line in zip(records, lines, strict=True):
                if follower.wants(record):
                    follower.take(line)
                if isinstance(record, AgentStopped):
                    follower.lines.put_nowait(b"")

    async def follow(self, viewer: Viewer, wants_samples: bool, send: Send) -> None:
        """Send every line from now on, until the agent stops."""
        task = asyncio.current_task()
        assert task
        follower = _Follower(viewer, wants_samples, task)
        self._followers.add(follower)
        try:
            await send(b"")
            while line := await follower.lines.get():
                follower.lag -= len(line)
                await send(line if viewer.sees_all else line[:-2] + b',"filtered":true}\n')
        finally:
            self._followers.discard(follower)

    async def finish(self, timeout: float) -> None:
        """Give the followers a moment to get the last line."""
        if self._followers:
            await asyncio.wait([each.task for each in self._followers], timeout=timeout)
