"""Runs the tracker's rounds on the event loop: on inotify's events, exits, wakeups and ticks."""

import asyncio
import time
from collections.abc import Callable, Sequence

from agent.jobs.capacity import Capacity
from agent.jobs.discovery.observations import Observation
from agent.jobs.discovery.observer import Observer
from agent.jobs.tracker import RoundResult, Tracker
from agent.runtime.sources import Sources


class Rounds:
    """`take` is given the result of each round."""

    def __init__(
        self,
        observer: Observer,
        tracker: Tracker,
        sources: Sources,
        take: Callable[[RoundResult], None],
    ) -> None:
        self.capacity = Capacity()
        self._observer = observer
        self._tracker = tracker
        self._sources = sources
        self._take = take
        self._descriptors: set[int] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._round_done = asyncio.Event()

    async def scan(self) -> None:
        """Catch up with the node, and wait for the starts of the steps that this finds."""
        earlier = self._tracker.starting()
        self._run(self._observer.scan)
        found = self._tracker.starting() - earlier
        while self._timer and found & self._tracker.starting():
            self._round_done.clear()
            await self._round_done.wait()

    def stop(self) -> None:
        """Write the starts and ends that are being held back."""
        self._poll()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._descriptors:
            asyncio.get_running_loop().remove_reader(self._descriptors.pop())
        self._observer.close()
        with self._sources.isolate("tracker"):
            self._take(self._tracker.stop(self.capacity))

    def _poll(self) -> None:
        self._run(self._observer.poll)

    def _run(self, observe: Callable[[], Sequence[Observation]]) -> None:
        loop = asyncio.get_running_loop()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        with self._sources.collect("tracker"):
            self._tracker.read_exits()
            self._take(self._tracker.update(observe(), self.capacity))
            if (wakeup := self._tracker.wakeup) is not None:
                self._timer = loop.call_later(wakeup - time.monotonic(), self._poll)
        for descriptor in (self._observer.descriptor, self._tracker.descriptor):
            if descriptor is not None and descriptor not in self._descriptors:
                self._descriptors.add(descriptor)
                loop.add_reader(descriptor, self._poll)
        self._round_done.set()
