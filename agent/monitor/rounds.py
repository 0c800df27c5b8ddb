"""Runs the tracker's rounds on the event loop: on inotify's events, exits, wakeups and ticks."""

import asyncio
import time
from collections.abc import Callable, Sequence

from agent.jobs.capacity import Capacity
from agent.jobs.discovery import Discovery
from agent.jobs.observations import Observation
from agent.jobs.tracker import Tracker
from agent.monitor.gpus.watch import GpuWatch
from agent.records import Emit, JobSample
from agent.runtime.sources import Sources

Store = Callable[[Sequence[JobSample]], None]  # takes samples that get no line


class Rounds:
    def __init__(
        self,
        discovery: Discovery,
        tracker: Tracker,
        gpus: GpuWatch,
        sources: Sources,
        emit: Emit,
        store: Store,
    ) -> None:
        self.node = Capacity()
        self._discovery = discovery
        self._tracker = tracker
        self._gpus = gpus
        self._sources = sources
        self._emit = emit
        self._store = store
        self._descriptors: set[int] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._round_done = asyncio.Event()

    async def scan(self) -> None:
        """Catch up with the node, and wait for the starts of the steps that this finds."""
        earlier = self._tracker.starting()
        self._run(lambda: self._discovery.scan(self._tracker.populated()))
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
        self._discovery.close()
        with self._sources.isolate("tracker"):
            for record in self._tracker.stop(self.node):
                self._emit(record)

    def _poll(self) -> None:
        self._run(self._discovery.poll)

    def _run(self, observe: Callable[[], Sequence[Observation]]) -> None:
        loop = asyncio.get_running_loop()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        with self._sources.collect("tracker"):
            self._tracker.read_exits()
            for record in self._tracker.update(observe(), self.node):
                self._emit(record)
            if samples := self._tracker.take_samples_to_store():
                self._store(samples)
            if (wakeup := self._tracker.wakeup) is not None:
                self._timer = loop.call_later(wakeup - time.monotonic(), self._poll)
        with self._sources.isolate("gpus"):
            self._gpus.follow()
        for descriptor in (self._discovery.descriptor, self._tracker.descriptor):
            if descriptor is not None and descriptor not in self._descriptors:
                self._descriptors.add(descriptor)
                loop.add_reader(descriptor, self._poll)
        self._round_done.set()
