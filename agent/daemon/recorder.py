"""Gives each record to the history and to the log, in an order that survives `kill -9`.

The two wait for each other, and only here:

- The log's thread writes no line until the history has the starts and ends among them. Otherwise a
  killed agent could leave a start in the log that no later run knows of, and so never ends. A hung
  or failing history is not waited for.
- The history notes which ends have reached the log. The next run writes the others' lines again.
"""

import asyncio
import threading
from collections.abc import Callable

from agent.config import Config
from agent.daemon.output.destination import Destination
from agent.daemon.output.log import Log
from agent.daemon.output.outbox import Outbox
from agent.formats.units import MIB
from agent.history.store import SavedState
from agent.history.writer import HistoryWriter
from agent.records import JobRecord, Record, StepRecord
from agent.runtime.sources import Sources

MAX_WAIT_SECONDS = 3.0  # on a busy node, opening the history alone can take most of a second
RETRY_SECONDS = 2.0

Resume = Callable[[list[JobRecord | StepRecord], list[JobRecord | StepRecord]], None]


class Barrier:
    def __init__(self) -> None:
        self.count = 0  # the starts and ends that the history has been given
        self._stored = 0
        self._is_open = False
        self._changed = threading.Condition()

    def wait(self) -> None:
        """For the thread that writes the log."""
        with self._changed:
            count = self.count
            if not self._changed.wait_for(
                lambda: self._is_open or self._stored >= count, MAX_WAIT_SECONDS
            ):
                self._is_open = True

    def stored(self, count: int) -> None:
        with self._changed:
            self._stored, self._is_open = count, False
            self._changed.notify_all()

    def open(self) -> None:
        """Let lines pass without waiting, until the next write that works."""
        with self._changed:
            self._is_open = True
            self._changed.notify_all()


class Recorder:
    """`resume` is given the running jobs and steps and the unseen ends of the previous run."""

    def __init__(
        self, config: Config, sources: Sources, host: Callable[[], str | None], resume: Resume
    ) -> None:
        self._barrier = Barrier()
        self._resume = resume
        self._has_stored_ends = asyncio.Event()
        self.history = HistoryWriter(config, sources)
        capacity = config.output.buffer * MIB
        self.outbox = Outbox(Destination(config.output.file), capacity, self._barrier.wait)
        self.log = Log(self.outbox, host)

    def emit(self, *records: Record) -> None:
        for record in records:
            if not record.sheddable and isinstance(record, JobRecord | StepRecord):
                self.history.add([record])
                self._barrier.count += self.history.file is not None
        self.log.emit(*records)

    async def keep_history(self) -> None:
        """Store whatever is added, until cancelled."""
        while await self.history.needs_flush.wait():
            self.history.needs_flush.clear()
            await self.flush()
            if self.history.error:
                await asyncio.sleep(RETRY_SECONDS)

    async def follow_log(self) -> None:
        """Tell the history which ends have reached the log, until cancelled."""
        while await self._has_stored_ends.wait():
            self._has_stored_ends.clear()
            number = self.history.last_end
            await self.outbox.drained()
            self.history.note_logged(number)

    async def flush(self) -> None:
        def stored() -> None:
            self._barrier.stored(count)
            if self.history.file and self.history.last_end != last_end:
                self._has_stored_ends.set()

        count, last_end = self._barrier.count, self.history.last_end
        await self.history.flush(self._take, stored)
        if self.history.error:
            self._barrier.open()

    async def save(self) -> None:
        """Store the very last sample of all that is running. The log waits no more after this."""
        self.history.add_last_samples()
        try:
            await self.flush()
        finally:
            self._barrier.open()

    async def close(self, *, is_all_logged: bool) -> None:
        if is_all_logged:
            self.history.note_logged(self.history.last_end)
        await self.flush()
        await self.history.close()

    def _take(self, saved: SavedState) -> None:
        self._resume([entry.record for entry in saved.running], saved.unseen_ends)
        for end in saved.unlogged:
            self.log.emit(end)
