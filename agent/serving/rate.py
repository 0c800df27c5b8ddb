"""Keeps one client from using up a server."""

import asyncio
import time
from http import HTTPStatus
from weakref import WeakValueDictionary

from agent.serving.replies import RefusalError

REQUESTS_PER_SECOND = 20
BURST_SECONDS = 10  # so many seconds' requests may come at once


class RateLimit:
    """A token bucket for each client."""

    def __init__(self, per_second: int = REQUESTS_PER_SECOND) -> None:
        self._per_second = per_second
        self._full_at: dict[str, float] = {}

    def count(self, who: str) -> None:
        """Counts a request. Raises `RefusalError` if it is one too many."""
        now = time.monotonic()
        self._full_at = {client: until for client, until in self._full_at.items() if until > now}
        full_at = self._full_at.get(who, now) + 1 / self._per_second
        if full_at - now > BURST_SECONDS:
            reason = f"over the limit of {self._per_second} requests a second"
            raise RefusalError(HTTPStatus.TOO_MANY_REQUESTS, reason)
        self._full_at[who] = full_at


class Turns:
    """Lets each client have one slow request under way, so that its others hold no thread."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def of(self, who: str) -> asyncio.Lock:
        return self._locks.setdefault(who, asyncio.Lock())
