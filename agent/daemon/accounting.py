"""Follows LSF's accounting file, and writes a line for each finished job, at least once."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from agent.config.settings import LsfSettings
from agent.daemon.output.outbox import Outbox
from agent.errors import SourceError, message_of, printable
from agent.lsf import checkpoint
from agent.lsf.checkpoint import Checkpoint
from agent.lsf.jobs import Accounting, parse_job
from agent.lsf.tail import Batch, next_batch
from agent.monitor.monitor import Monitor
from agent.records import Emit, JobFinished, RecordRejected
from agent.runtime.threads import ThreadPool

JOURNAL_LINES_PER_SECOND = 200  # journald drops what is over 333, and a backlog is far more

T = TypeVar("T")


class LsfFollower:
    def __init__(self, monitor: Monitor, outbox: Outbox, emit: Emit) -> None:
        self._monitor = monitor
        self._outbox = outbox
        self._emit = emit
        self._file_pool, self._checkpoint_pool = ThreadPool(), ThreadPool()
        self._reconfigured = asyncio.Event()
        self._checkpoint_path: str | None = None
        self._position: Checkpoint | None = None  # after the last line that was emitted
        self._saved: Checkpoint | None = None

    @property
    def _settings(self) -> LsfSettings:
        return self._monitor.config.lsf

    def wake(self) -> None:
        self._reconfigured.set()

    async def follow(self) -> None:
        """Until cancelled."""
        sources = self._monitor.sources
        while True:
            self._reconfigured.clear()
            with sources.collect("lsf"):
                while self._settings.file and await self._advance(self._settings.file):
                    sources.report("lsf", None)
            with suppress(asyncio.TimeoutError):
                pause = self._settings.interval if self._settings.file else None
                await asyncio.wait_for(self._reconfigured.wait(), pause)

    async def save(self) -> None:
        """Write the checkpoint, if its lines are really out."""
        path, position = self._checkpoint_path, self._position
        if path and position and position != self._saved and not self._outbox.undelivered:
            with self._monitor.sources.collect(
                "lsf_checkpoint", effect="a restart will repeat jobs"
            ):
                save = partial(checkpoint.save, path, position)
                await self._call(self._checkpoint_pool, path, save)
                self._saved = position

    async def _advance(self, file: str) -> bool:
        """Emit one batch. Whether there may be more."""
        if (path := self._settings.checkpoint) != self._checkpoint_path:
            stored = await self._call(self._checkpoint_pool, path, partial(checkpoint.load, path))
            self._checkpoint_path, self._saved = path, stored
            self._position = stored or self._position
        batch = await self._call(self._file_pool, file, partial(next_batch, file, self._position))
        if batch:
            lines = self._emit_jobs(batch)
            self._position = batch.checkpoint
            await self._outbox.delivered()
        await self.save()
        if batch and "JOURNAL_STREAM" in os.environ and not self._monitor.config.output.file:
            await asyncio.sleep(lines / JOURNAL_LINES_PER_SECOND)
        return batch is not None

    def _emit_jobs(self, batch: Batch) -> int:
        settings = self._settings
        accounting = Accounting(settings.site, settings.machine, settings.scale_host_factor)
        host = settings.host or self._monitor.host
        if settings.this_host_only and host is None:
            raise SourceError("this host has no name; set lsf.host")
        if batch.follows_gap:
            gap = f"{settings.file} was truncated or replaced, or an archive was compressed unread"
            self._monitor.sources.report("lsf", printable(f"{gap}: jobs may be missing"))
        lines = 0
        for line, content in batch.pieces:
            record: JobFinished | RecordRejected | None
            try:
                record = parse_job(content, accounting)
                if record and host and settings.this_host_only:
                    record = self._as_run_here(record, host)
            except ValueError as error:
                record = RecordRejected(
                    file=printable(batch.path), line=line, error=message_of(error)
                )
            if record:
                self._emit(record)
                lines += 1
        return lines

    def _as_run_here(self, job: JobFinished, host: str) -> JobFinished | None:
        here = sum(count for name, count in job.slots.items() if _is_same_host(name, host))
        if not here or job.start_time is None:
            return None
        percent, clamped = self._monitor.capacity.cpu_share(here)
        return replace(job, slots_here=here, cpu_scaling=percent, cpu_clamped=clamped)

    async def _call(self, pool: ThreadPool, path: str, function: Callable[[], T]) -> T:
        return await pool.within(self._settings.timeout, path, function)


def _is_same_host(one: str, other: str) -> bool:
    """A short name is the same as any full one that starts with it."""
    one, other = (name.lower().partition("@")[0] + "." for name in (one, other))
    return one.startswith(other) or other.startswith(one)
