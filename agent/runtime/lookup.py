"""Answers from a directory service that may hang, such as users' names."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from agent.runtime.threads import ThreadPool

K = TypeVar("K")
V = TypeVar("V")

_KEEP_ANSWER = 3600.0
_KEEP_NO_ANSWER = 60.0
_QUICK = 1.0  # a directory that takes longer than this is not waited for


class Lookup(Generic[K, V]):
    """A cache that fills itself in the background. A late answer is None for now."""

    def __init__(self, fetch: Callable[[K], V | None]) -> None:
        self._fetch = fetch
        self._pool = ThreadPool(threads=2)
        self._answers: dict[K, V] = {}
        self._expiry: dict[K, float] = {}
        self._pending: dict[K, tuple[float, asyncio.Task[None]]] = {}

    def get(self, key: K) -> V | None:
        now = time.monotonic()
        if key not in self._pending and self._expiry.get(key, now) <= now:
            self._pending[key] = (now, asyncio.create_task(self._ask(key)))
        return self._answers.get(key)

    def expects(self, key: K) -> bool:
        """Whether a first answer is on its way, and worth a moment's wait."""
        return (
            self.get(key) is None
            and key not in self._expiry
            and time.monotonic() - self._pending[key][0] < _QUICK
        )

    async def _ask(self, key: K) -> None:
        try:
            answer = await self._pool.call(partial(self._fetch, key))
        finally:
            del self._pending[key]
        if answer is not None:  # an outage does not take away a name that was known
            self._answers[key] = answer
        self._expiry[key] = time.monotonic() + (_KEEP_NO_ANSWER if answer is None else _KEEP_ANSWER)
