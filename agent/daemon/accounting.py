"""Follows LSF's accounting file, and writes a line for each finished job, at least once.

Where that cannot be done it says so: in a line for each gap, and as the source `lsf_gap`.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from agent.config.settings import LsfSettings
from agent.daemon.output.destination import STDOUT
from agent.daemon.output.journal import is_journal
from agent.daemon.output.outbox import Outbox
from agent.errors import MissingError, SourceError, message_of, printable
from agent.lsf import checkpoint
from agent.lsf.checkpoint import Checkpoint
from agent.lsf.gaps import Gap, with_gap
from agent.lsf.jobs import Accounting, parse_job
from agent.lsf.tail import Batch, next_batch
from agent.monitor.monitor import Monitor
from agent.records import AccountingGap, Emit, JobFinished, RecordRejected
from agent.runtime.threads import ThreadPool

JOURNAL_LINES_PER_SECOND = 200  # journald drops what is over 333, and a backlog is far more
ROTATION_SECONDS = 1.0  # ample for LSF to rename its archives, one by one

T = TypeVar("T")
_Parsed = JobFinished | RecordRejected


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
        self._has_had_checkpoint = False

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
            self._report_recent_gaps()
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
        if self._settings.checkpoint != self._checkpoint_path:
            await self._load(self._settings.checkpoint)
        if batch := await self._next_batch(file):
            lines = self._emit_batch(batch, file)
            await self._wait_for_output()
        await self.save()
        if batch and is_journal(STDOUT) and not self._monitor.config.output.file:
            await asyncio.sleep(lines / JOURNAL_LINES_PER_SECOND)
        return batch is not None

    async def _load(self, path: str) -> None:
        pool = self._checkpoint_pool
        if await self._call(pool, path, partial(checkpoint.has_existed, path)):
            self._has_had_checkpoint = True
        stored = await self._call(pool, path, partial(checkpoint.load, path))
        self._checkpoint_path, self._saved = path, stored
        self._position = stored or self._position
        self._report_recent_gaps()

    async def _next_batch(self, file: str) -> Batch | None:
        """In the middle of a rotation a file seems to be missing, so that is looked at twice."""
        read = partial(next_batch, file, self._position)
        with suppress(MissingError):
            batch = await self._call(self._file_pool, file, read)
            if batch is None or batch.gap is None:
                return batch
        await asyncio.sleep(min(ROTATION_SECONDS, self._settings.interval))
        return await self._call(self._file_pool, file, read)

    async def _wait_for_output(self) -> None:
        timeout = self._settings.timeout
        try:
            await asyncio.wait_for(self._outbox.delivered(), timeout)
        except asyncio.TimeoutError:
            stall = f"lines have waited {timeout:g} s for the log, so no more jobs are read"
            self._monitor.sources.report("lsf", stall)
            await self._outbox.delivered()

    def _emit_batch(self, batch: Batch, file: str) -> int:
        """Emit the batch's lines, and move the position past them. How many lines there were."""
        records = list(_parsed(batch, self._settings))
        lines = self._of_this_host(records) if self._settings.this_host_only else records
        end_times = [each.end_time for each in records if isinstance(each, JobFinished)]
        previous, gap = self._position or batch.checkpoint, batch.gap
        if self._position is None and self._has_had_checkpoint:
            gap = Gap("checkpoint_lost", f"the checkpoint {self._checkpoint_path} is gone")
        self._monitor.sources.report("lsf", None)

        recent, now = previous.gaps, time.time()
        if gap:
            self._emit_gap(gap, file, previous.end_time, next(iter(end_times), None))
            if gap.is_failure:
                recent = with_gap(recent, gap.error, now)
        for line in lines:
            self._emit(line)
            if isinstance(line, RecordRejected):
                # Everyone sees `status`, and the line's own error may quote a user's text.
                recent = with_gap(recent, f"{line.file}: line {line.line} is a bad record", now)
        end_time = end_times[-1] if end_times else previous.end_time
        self._position = replace(batch.checkpoint, end_time=end_time, gaps=recent)
        self._report_recent_gaps()
        return len(lines)

    def _emit_gap(
        self, gap: Gap, file: str, previous_end: int | None, next_end: int | None
    ) -> None:
        self._emit(AccountingGap(printable(file), gap.cause, gap.error, previous_end, next_end))
        if gap.is_failure:
            self._monitor.sources.report_once("lsf", gap.error)

    def _report_recent_gaps(self) -> None:
        position, settings = self._position, self._settings
        recent = position.gaps if position and settings.file else None
        if position and recent and time.time() - recent.last_time > settings.keep_gaps:
            self._position, recent = replace(position, gaps=None), None
        self._monitor.sources.report("lsf_gap", recent.summary() if recent else None)

    def _of_this_host(self, records: list[_Parsed]) -> list[_Parsed]:
        """The jobs that ran here, each with its share of the node, and every bad record."""
        if (host := self._settings.host or self._monitor.host) is None:
            raise SourceError("this host has no name; set lsf.host")
        kept = (self._as_run_here(r, host) if isinstance(r, JobFinished) else r for r in records)
        return [record for record in kept if record]

    def _as_run_here(self, job: JobFinished, host: str) -> JobFinished | None:
        here = sum(count for name, count in job.slots.items() if _is_same_host(name, host))
        if not here or job.start_time is None:
            return None
        percent, clamped = self._monitor.capacity.cpu_share(1000 * here)
        return replace(job, slots_here=here, cpu_scaling=percent, cpu_clamped=clamped)

    async def _call(self, pool: ThreadPool, path: str, function: Callable[[], T]) -> T:
        return await pool.within(self._settings.timeout, path, function)


def _parsed(batch: Batch, settings: LsfSettings) -> Iterator[_Parsed]:
    accounting = Accounting(settings.site, settings.machine, settings.scale_host_factor)
    for line, content in batch.pieces:
        try:
            if job := parse_job(content, accounting):
                yield job
        except ValueError as error:
            yield RecordRejected(file=printable(batch.path), line=line, error=message_of(error))


def _is_same_host(one: str, other: str) -> bool:
    """A short name is the same as any full one that starts with it."""
    one, other = (name.lower().partition("@")[0] + "." for name in (one, other))
    return one.startswith(other) or other.startswith(one)
