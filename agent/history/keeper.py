"""Keeps the history up to date from the event loop. The file itself is used only on a thread."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from agent import paths
from agent.config import Config
from agent.errors import SourceError
from agent.formats.units import MIB
from agent.formats.words import counted
from agent.history.backlog import Backlog
from agent.history.barrier import Barrier
from agent.history.life import Clocks
from agent.history.store import Past, Store
from agent.node.kernel import boot_id
from agent.node.root import Root
from agent.records import JobRecord, Point, Record, StepRecord
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool

TIMEOUT_SECONDS = 3.0
RETRY_SECONDS = 2.0
PRUNE_SECONDS = 600.0  # on a node where nothing happens
MAX_BYTES_IN_MEMORY = 4 * MIB

_ENTRIES_AT_ONCE = 256

T = TypeVar("T")


def file_of(config: Config) -> str | None:
    """None if the history is only in memory."""
    if not config.history.on_disk:
        return None
    is_writable = os.access(os.path.dirname(paths.HISTORY), os.W_OK)
    default = paths.HISTORY if is_writable and Root(config.root).is_real else None
    return config.history.file or default


class Keeper:
    """`resume` is given what an earlier run of the agent left, as soon as that can be read."""

    def __init__(
        self, config: Config, sources: Sources, barrier: Barrier, resume: Callable[[Past], None]
    ) -> None:
        self.config = config
        self.file = file_of(config)
        self._barrier = barrier
        self._sources = sources
        self._resume = resume
        root = Root(config.root)
        is_lost_at_each_stop = not self.file and (root.is_real or not config.history.on_disk)
        self._store = Store(self.file, follows_another=is_lost_at_each_stop)
        self._boot_id = boot_id(root)
        self._backlog = Backlog()
        self._pool = ThreadPool()
        self._flushing = asyncio.Lock()
        self._has_news = asyncio.Event()
        self._has_stored = asyncio.Event()
        self._has_resumed = False
        self._is_marked = False  # a file says that ends are waiting
        self._pruned_at = 0.0
        self._last_end = 0  # its number in the store
        self._newly_logged: int | None = None

    @property
    def error(self) -> str | None:
        return self._sources.failures.get("history")

    def add_events(self, records: Iterable[Record]) -> None:
        """Take the starts and ends among these, before their lines are written."""
        for record in records:
            if isinstance(record, JobRecord | StepRecord) and not record.sheddable:
                self._backlog.add(record, time.monotonic())
                self._barrier.count += self.file is not None
                self._has_news.set()

    def add_samples(self, samples: Iterable[JobRecord | StepRecord]) -> None:
        now = time.monotonic()
        for sample in samples:
            self._backlog.add(sample, now)
        if self._backlog or now - self._pruned_at > min(PRUNE_SECONDS, self.config.history.keep):
            self._has_news.set()

    def timeline_of(self, job_key: str) -> tuple[Point, ...]:
        return self._backlog.timeline_of(job_key)

    async def keep(self) -> None:
        """Store whatever is added, until cancelled."""
        while await self._has_news.wait():
            self._has_news.clear()
            await self.flush()
            if self.error:
                await asyncio.sleep(RETRY_SECONDS)

    async def follow_log(self, written: Callable[[], Awaitable[None]]) -> None:
        """Note which ends have reached the log. The next run writes the others' lines again."""
        while await self._has_stored.wait():
            self._has_stored.clear()
            number = self._last_end
            await written()
            self._newly_logged = number
            self._has_news.set()

    async def flush(self) -> None:
        async with self._flushing:
            with self._sources.collect("history"):
                unreadable = None if self._has_resumed else await self._recall()
                count = self._barrier.count
                await self._write()
                self._barrier.stored(count)
                if self._backlog.lost:
                    await self._call(partial(self._store.note_loss, time.time()))
                await self._prune()
                if loss := unreadable or self._take_losses():
                    self._sources.report("history", None)  # so that the loss gets its own line
                    raise SourceError(loss)
            if self.error:
                self._barrier.open()
                self._has_news.set()
            await self._note_waiting_ends()

    async def save(self) -> None:
        """Store the very last sample of all that is running. The log waits no more after this."""
        self._backlog.add_all_running()
        try:
            await self.flush()
        finally:
            self._barrier.open()

    async def close(self, *, is_all_logged: bool) -> None:
        if is_all_logged:
            self._newly_logged = self._last_end
        await self.flush()
        async with self._flushing:
            await self._pool.call(self._store.close)

    def report_unstored(self) -> None:
        """As the agent's last act."""
        if ends := self._backlog.ends:
            self._sources.forget("history")  # so that the loss gets its own line
            self._sources.report(
                "history",
                f"{self._store.name}: {counted(ends, 'end')} could not be stored before the stop",
            )

    async def read(self, query: Callable[[Store], T]) -> tuple[T, str | None]:
        """The answer, and why it may lack something. Raises `SourceError`."""

        def ask() -> tuple[T, str | None]:
            self._store.unreadable = None
            return query(self._store), self._store.unreadable

        if self._backlog and not self.error:
            await self.flush()
        answer, unreadable = await self._call(ask)
        return answer, self.error or unreadable

    async def _recall(self) -> str | None:
        """Returns why something of the past is missing."""
        past = await self._call(
            partial(self._store.recall, self.config.steps.keep_ended, self._clocks())
        )
        self._has_resumed = True
        self._is_marked |= past.has_lost_ends
        self._resume(past._replace(running=self._backlog.resume(past.running, time.monotonic())))
        if past.has_lost_ends:
            return (
                f"{self._store.name}: it lacks the ends that were waiting for it at the last stop"
            )
        return self._store.unreadable

    async def _note_waiting_ends(self) -> None:
        are_waiting = bool(self.error and self._backlog.ends)
        if self.file and are_waiting != self._is_marked:
            with suppress(SourceError):  # the disk hangs, which has been reported
                await self._call(partial(self._store.note_waiting_ends, are_waiting=are_waiting))
                self._is_marked = are_waiting

    async def _write(self) -> None:
        for _ in range(0, len(self._backlog) or 1, _ENTRIES_AT_ONCE):
            entries, logged = self._backlog.oldest(_ENTRIES_AT_ONCE), self._newly_logged
            write = partial(self._store.write, entries.values(), logged, time.time())
            last_end = await self._call(write)
            self._backlog.remove(entries)
            if self._newly_logged == logged:
                self._newly_logged = None
            if last_end != self._last_end and self.file:
                self._last_end = last_end
                self._has_stored.set()

    async def _prune(self) -> None:
        settings = self.config.history
        max_bytes = settings.max_size * MIB
        if not self.file:
            max_bytes = min(max_bytes, MAX_BYTES_IN_MEMORY)
        await self._call(partial(self._store.prune, self._clocks(), settings.keep, max_bytes))
        self._pruned_at = time.monotonic()

    def _take_losses(self) -> str | None:
        lost, self._backlog.lost = self._backlog.lost, 0
        gap = f"it lacks {counted(lost, 'record')} from the time that it could not be written"
        return f"{self._store.name}: {gap}" if lost else None

    def _clocks(self) -> Clocks:
        return Clocks(time.time(), time.monotonic(), self._boot_id)

    async def _call(self, function: Callable[[], T]) -> T:
        return await self._pool.within(TIMEOUT_SECONDS, self._store.name, function)
