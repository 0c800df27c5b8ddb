"""Asks the scheduler's accounting about all jobs, so that no node has to."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from agent.hub.store import accounting
from agent.hub.store.database import Database, in_lists
from agent.runs.accounted import Accounted, Wanted
from agent.runs.periods import Period
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool

FIRST_SECONDS = 30 * 86400  # how far back a new hub asks, which is what a node's history has
OVERLAP_SECONDS = 300
WIDEST_SECONDS = 86400  # of one question
# Each hour it asks about the whole past day, for what slurmdbd got late after an outage.
REVIEW_SECONDS = 3600
MAX_ASKED_AGAIN = 500

T = TypeVar("T")

Ask = Callable[[Wanted], Awaitable[list[Accounted]]]


class Poller:
    def __init__(self, database: Database, ask: Ask, interval: float, sources: Sources) -> None:
        self._database, self._ask, self._interval, self._sources = database, ask, interval, sources
        self._pool = ThreadPool()
        self._stored: set[Accounted] = set()  # the last answer, most of which will come again
        self._reviewed_at = time.monotonic()

    async def keep_polling(self) -> None:
        """Until cancelled."""
        while True:
            until = math.inf
            with self._sources.collect("sacct"):
                until = await self.poll()
            is_behind = until < time.time() - WIDEST_SECONDS / 2
            await asyncio.sleep(min(self._interval, 1) if is_behind else self._interval)

    async def poll(self) -> float:
        """Returns up to when the hub now has the jobs."""
        now, read_until = time.time(), await self._read(accounting.read_until)
        if read_until and 0 <= now - read_until < self._interval / 2:  # another hub has just asked
            return read_until
        since = min(read_until or now - FIRST_SECONDS, now) - OVERLAP_SECONDS
        if time.monotonic() - self._reviewed_at > REVIEW_SECONDS:
            since, self._reviewed_at = min(since, now - WIDEST_SECONDS), time.monotonic()
        until = min(now, since + WIDEST_SECONDS)
        entries = await self._ask(Period(since, until))
        # A job whose end came late, with an old time, is in no later period.
        unended = await self._read(accounting.unended_jobs) - {entry.job for entry in entries}
        if unended and until == now:
            entries += await self._ask(sorted(unended)[-MAX_ASKED_AGAIN:])
        news = [entry for entry in entries if entry not in self._stored]
        await self._pool.call(partial(self._store, news, until))
        self._stored = set(entries)
        return until

    def _store(self, entries: Sequence[Accounted], until: float) -> None:
        for some in in_lists(entries, 2000):
            with self._database.writing() as db:
                accounting.store_entries(db, some)
        with self._database.writing() as db:
            accounting.note_read(db, until)

    async def _read(self, query: Callable[[Connection], T]) -> T:
        def read() -> T:
            with self._database.reading() as db:
                return query(db)

        return await self._pool.call(read)
