"""Copies of the lines for those who follow `/v1/events`. One who lags is cut off."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from agent.daemon.http.replies import Send, Viewer
from agent.formats.units import MIB
from agent.records import (
    AgentStopped,
    JobFinished,
    Record,
    RecordRejected,
    SourceFailed,
    SourceRecovered,
    StepRecord,
)

MAX_LAG_BYTES = 4 * MIB  # two ticks of 2,560 steps


@dataclass(eq=False)
class _Follower:
    viewer: Viewer
    wants_samples: bool
    task: asyncio.Task[object]
    lines: asyncio.Queue[bytes] = field(default_factory=asyncio.Queue)
    lag: int = 0

    def take(self, line: bytes) -> None:
        self.lag += len(line)
        if self.lag > MAX_LAG_BYTES:
            self.task.cancel()
        else:
            self.lines.put_nowait(line)


class Feed:
    def __init__(self, private_sources: set[str]) -> None:
        self._private_sources = private_sources
        self._followers: set[_Follower] = set()

    def publish(self, records: Sequence[Record], lines: list[bytes]) -> None:
        for follower in self._followers:
            for record, line in zip(records, lines, strict=True):
                if self._is_for(follower, record):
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

    def _is_for(self, follower: _Follower, record: Record) -> bool:
        if record.sheddable and not follower.wants_samples:
            return False
        if isinstance(record, RecordRejected):
            return follower.viewer.sees_all
        if isinstance(record, StepRecord | JobFinished):
            return follower.viewer.sees(record.uid)
        if isinstance(record, SourceFailed | SourceRecovered):
            return follower.viewer.sees_all or record.source not in self._private_sources
        return True
