"""Calls that can block, kept off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from agent.errors import SourceError

T = TypeVar("T")


class ThreadPool:
    """A few daemon threads for one kind of call.

    A stuck call keeps its thread even when its caller gives up, so calls never pile up behind
    it, and exit does not wait for it. There is no thread while there is no call.
    """

    def __init__(self, threads: int = 1) -> None:
        self._free = asyncio.Semaphore(threads)

    @property
    def is_busy(self) -> bool:
        """Whether a call would have to wait for another."""
        return self._free.locked()

    async def within(self, timeout: float, path: str, function: Callable[[], T]) -> T:
        """As `call`, for a function that uses the file at `path`, and may hang on it."""
        try:
            return await asyncio.wait_for(self.call(function), timeout)
        except asyncio.TimeoutError:
            raise SourceError(
                f"{path}: no answer in {timeout:g} s; is its file system hung?"
            ) from None

    async def call(self, function: Callable[[], T]) -> T:
        await self._free.acquire()
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[T] = loop.create_future()

        def deliver(settle: Callable[[], None]) -> None:
            self._free.release()
            if not answer.done():
                settle()

        def work() -> None:
            try:
                settle = partial(answer.set_result, function())
            except Exception as error:
                settle = partial(answer.set_exception, error)
            with suppress(RuntimeError):  # the loop has closed, and nobody waits
                loop.call_soon_threadsafe(deliver, settle)

        try:
            threading.Thread(target=work, daemon=True).start()
        except RuntimeError:
            self._free.release()
            raise
        return await answer
