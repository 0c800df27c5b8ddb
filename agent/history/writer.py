"""Writes and reads the history from the event loop. The file itself is used only on a thread."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from agent.config import Config
from agent.errors import SourceError
from agent.formats.units import MIB
from agent.formats.words import counted
from agent.history.life import Clocks
from agent.history.location import file_of
from agent.history.pending import PendingWrites
from agent.history.store import SavedState, Store
from agent.node.kernel import boot_id
from agent.node.root import Root
from agent.records import JobRecord, Point, StepEnded, StepRecord
from agent.runs.document import Document
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool

TIMEOUT_SECONDS = 3.0
PRUNE_SECONDS = 600.0  # on a node where nothing happens
MAX_BYTES_IN_MEMORY = 4 * MIB

_ENTRIES_AT_ONCE = 512

T = TypeVar("T")


class HistoryWriter:
    """Its caller runs `flush` whenever `needs_flush` is set."""

    def __init__(self, config: Config, sources: Sources) -> None:
        self.config = config
        self.file = file_of(config)
        self.needs_flush = asyncio.Event()
        self.last_end = 0  # its number in the store
        self._sources = sources
        root = Root(config.root)
        is_lost_at_each_stop = not self.file and (root.is_real or not config.history.on_disk)
        self._store = Store(self.file, follows_another=is_lost_at_each_stop)
        self._boot_id = boot_id(root)
        self._pending = PendingWrites()
        self._pool = ThreadPool()
        self._flushing = asyncio.Condition()
        self._adds = self._stored_adds = 0  # calls of `add`, and how many of them are stored
        self._has_recalled = False
        self._has_outage_mark = False  # a file says that ends are waiting
        self._pruned_at = 0.0
        self._newly_logged: int | None = None

    @property
    def error(self) -> str | None:
        return self._sources.failures.get("history")

    def add(self, records: Iterable[JobRecord | StepRecord]) -> None:
        now, self._adds = time.monotonic(), self._adds + 1
        for record in records:
            self._pending.add(record, now)
        if self._pending or now - self._pruned_at > min(PRUNE_SECONDS, self.config.history.keep):
            self.needs_flush.set()

    def add_last_samples(self) -> None:
        """Have the next flush store the very last sample of all that is running."""
        self._pending.add_all_running()

    def note_logged(self, number: int) -> None:
        """The ends up to this number are in the log."""
        self._newly_logged = number
        self.needs_flush.set()

    def timeline_of(self, job_key: str) -> tuple[Point, ...]:
        return self._pending.timeline_of(job_key)

    def running(self) -> dict[str, Document]:
        return self._pending.running()

    def unstored_steps(self) -> list[StepEnded]:
        return [end for end in self._pending.ends() if isinstance(end, StepEnded)]

    async def flush(self, resume: Callable[[SavedState], None], stored: Callable[[], None]) -> None:
        """Store all that is pending, call `stored`, and remove what is too old or too much.

        The first flush that can read the file gives `resume` what the agent's previous run left.
        """
        async with self._flushing:
            with self._sources.collect("history"):
                unreadable = None if self._has_recalled else await self._recall(resume)
                await self._write()
                stored()
                if self._pending.lost:
                    await self._call(partial(self._store.note_loss, time.time()))
                await self._prune()
                if loss := unreadable or self._take_losses():
                    self._sources.report("history", None)  # so that the loss gets its own line
                    raise SourceError(loss)
            if self.error:
                self.needs_flush.set()
            await self._note_waiting_ends()
            self._flushing.notify_all()

    async def close(self) -> None:
        async with self._flushing:
            await self._pool.call(self._store.close)

    def report_unstored(self) -> None:
        """Report the ends that were not stored. Call this at shutdown."""
        if ends := len(self._pending.ends()):
            self._sources.forget("history")  # so that the loss gets its own line
            self._sources.report(
                "history",
                f"{self._store.name}: {counted(ends, 'end')} could not be stored before the stop",
            )

    async def read(self, query: Callable[[Store], T]) -> tuple[T, str | None]:
        """The answer once what is pending is stored, and why it may lack something.

        Raises `SourceError`.
        """

        def ask() -> tuple[T, str | None]:
            self._store.unreadable = None
            return query(self._store), self._store.unreadable

        if self._pending and not self.error:
            adds = self._adds
            async with self._flushing:
                await self._flushing.wait_for(lambda: self.error or self._stored_adds >= adds)
        answer, unreadable = await self._call(ask)
        return answer, self.error or unreadable

    async def _recall(self, resume: Callable[[SavedState], None]) -> str | None:
        """Returns why something of the past is missing."""
        saved = await self._call(partial(self._store.recall, self._clocks()))
        self._has_recalled = True
        self._has_outage_mark |= saved.has_lost_ends
        resume(saved._replace(running=self._pending.resume(saved.running, time.monotonic())))
        if saved.has_lost_ends:
            return (
                f"{self._store.name}: it lacks the ends that were waiting for it at the last stop"
            )
        return self._store.unreadable

    async def _note_waiting_ends(self) -> None:
        are_waiting = bool(self.error and self._pending.ends())
        if self.file and are_waiting != self._has_outage_mark:
            with suppress(SourceError):  # the disk hangs, which has been reported
                await self._call(partial(self._store.note_waiting_ends, are_waiting=are_waiting))
                self._has_outage_mark = are_waiting

    async def _write(self) -> None:
        adds = self._adds
        for _ in range(0, len(self._pending) or 1, _ENTRIES_AT_ONCE):
            entries, logged = self._pending.oldest(_ENTRIES_AT_ONCE), self._newly_logged
            write = partial(self._store.write, entries.values(), logged, time.time())
            self.last_end = await self._call(write)
            self._pending.remove(entries)
            if self._newly_logged == logged:
                self._newly_logged = None
        self._stored_adds = adds

    async def _prune(self) -> None:
        settings = self.config.history
        max_bytes = settings.max_size * MIB
        if not self.file:
            max_bytes = min(max_bytes, MAX_BYTES_IN_MEMORY)
        prune = partial(self._store.prune, has_hub=bool(self.config.hub.url))
        await self._call(partial(prune, self._clocks(), settings.keep, max_bytes))
        self._pruned_at = time.monotonic()

    def _take_losses(self) -> str | None:
        lost, self._pending.lost = self._pending.lost, 0
        gap = f"it lacks {counted(lost, 'record')} from the time that it could not be written"
        return f"{self._store.name}: {gap}" if lost else None

    def _clocks(self) -> Clocks:
        return Clocks(time.time(), time.monotonic(), self._boot_id)

    async def _call(self, function: Callable[[], T]) -> T:
        return await self._pool.within(TIMEOUT_SECONDS, self._store.name, function)
