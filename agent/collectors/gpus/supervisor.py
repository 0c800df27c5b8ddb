"""Keeps one reader running for as long as it is wanted, and never more than one."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from agent.collectors.gpus.messages import KernelLog, Reading, Request, Xid
from agent.collectors.gpus.reader import Reader, started
from agent.errors import SourceError
from agent.runtime.sources import Sources

MAX_PAUSE_SECONDS = 300.0  # before another reader, when one after another has failed

_READINGS_TO_RECOVER = 12  # after so many from one reader, earlier failures are forgotten


class Listener(Protocol):
    def add_reading(self, reading: Reading) -> None: ...

    def add_xid(self, xid: Xid) -> None: ...

    def add_kernel_log(self, log: KernelLog) -> None: ...

    def go_stale(self) -> None:
        """The last reading no longer says what the GPUs are doing."""

    def fail(self, error: str) -> None: ...


class Supervisor:
    """`request` says what to read, and how many times; None is that nothing is wanted."""

    def __init__(
        self, request: Callable[[], Request | None], listener: Listener, sources: Sources
    ) -> None:
        self.ended_at = -math.inf  # of the last reader that did not have to be stopped
        self._request = request
        self._listener = listener
        self._sources = sources
        self._task: asyncio.Task[None] | None = None
        self._running: tuple[Reader, Request] | None = None
        self._has_news = asyncio.Event()
        self._started_at = -math.inf
        self._failures = 0

    @property
    def pid(self) -> int | None:
        return self._running[0].pid if self._running else None

    @property
    def is_busy(self) -> bool:
        """Whether a reader is running, or about to."""
        return self._task is not None and not self._task.done()

    def follow(self) -> None:
        """Start or stop the reader, if what is wanted has changed."""
        wanted = self._request()
        self._has_news.set()
        if self._running and self._running[1] != wanted:
            self._running[0].stop()
        if wanted and not self.is_busy:
            self._task = asyncio.create_task(self._run())

    def stop(self) -> None:
        """Another reader follows, if one is still wanted."""
        if self._running:
            self._running[0].stop()

    def start_afresh(self) -> None:
        """Something has changed that may mend what failed."""
        self._failures, self._started_at = 0, -math.inf

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def read(self, request: Request) -> None:
        """One reader's life. If it cannot be killed, it is left behind."""
        was_stopped, has_failed = False, True
        self._started_at = time.monotonic()
        try:
            async with started(request) as reader:
                self._running = reader, request
                if self._task and self._request() != request:  # that changed as it was starting
                    reader.stop()
                readings = await self._listen(reader)
                was_stopped = reader.is_stopping
                has_failed = not was_stopped and readings != request.readings
        except SourceError as error:
            self._listener.fail(str(error))
        finally:
            self._failures = self._failures + 1 if has_failed else 0
            if request.readings and not has_failed:
                self.start_afresh()  # a job that starts just after a health check need not wait
            self.ended_at = self.ended_at if was_stopped else time.monotonic()

    async def _run(self) -> None:
        while request := self._request():
            # Even with no failure, at most one reader is started in each interval.
            pause = min(request.interval * 2 ** min(self._failures, 20), MAX_PAUSE_SECONDS)
            if (wait := self._started_at + pause - time.monotonic()) > 0:
                self._has_news.clear()
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._has_news.wait(), wait)
                continue
            with self._sources.isolate("gpus"):
                await self.read(request)
            self._listener.go_stale()
            if self._running:
                await self._running[0].ended()
            self._running = None

    async def _listen(self, reader: Reader) -> int:
        readings = 0
        async for message in reader.messages():
            if isinstance(message, Reading):
                self._listener.add_reading(message)
                if (readings := readings + 1) == _READINGS_TO_RECOVER:
                    self._failures = 0
            elif isinstance(message, Xid):
                self._listener.add_xid(message)
            elif isinstance(message, KernelLog):
                self._listener.add_kernel_log(message)
            elif message is None:
                self._listener.go_stale()
        return readings
