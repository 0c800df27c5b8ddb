"""Keeps the GPUs' past faults in a file beside the history's, which is used only on a thread."""

import asyncio
import os
from collections.abc import Callable
from functools import partial

import msgspec

from agent.collectors.gpus.faults import PastFaults
from agent.config import Config
from agent.errors import SourceError, cause
from agent.history.location import file_of
from agent.node.root import Root
from agent.runtime.files import write_atomically
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool

NAME = "gpu-faults.json"
SOURCE = "gpu_faults"
TIMEOUT_SECONDS = 3.0


def path_of(config: Config) -> str | None:
    """None if the faults are only in the daemon's memory, or this user has no access to them."""
    history = file_of(config)
    return history and os.path.join(os.path.dirname(os.path.abspath(history)), NAME)


class FaultFile:
    """Only the daemon writes it. `past` gives what is known now."""

    def __init__(
        self, config: Config, past: Callable[[], PastFaults], sources: Sources, *, writes: bool
    ) -> None:
        self._path = path_of(config)
        self._past = past
        self._sources = sources
        self._writes = writes
        self._pool = ThreadPool()
        self._task: asyncio.Task[None] | None = None
        self._saved: bytes | None = _encoded(past())  # with nothing to keep, no file is made

    @property
    def error(self) -> str | None:
        return self._sources.failures.get(SOURCE)

    async def restore(self) -> None:
        """Only the first call reads the file, and it waits for a limited time."""
        if self._path and self._task is None:
            self._task = asyncio.create_task(self._read(self._path))
            await asyncio.wait([self._task], timeout=TIMEOUT_SECONDS)
            if not self._task.done():
                self._sources.report(SOURCE, f"{self._path}: no answer in {TIMEOUT_SECONDS:g} s")

    def save(self) -> None:
        """Start to write what has changed. After a failure, the next call tries again."""
        is_free = self._task is not None and self._task.done()
        if self._path and self._writes and is_free and _encoded(self._past()) != self._saved:
            self._task = asyncio.create_task(self._write(self._path))

    def close(self) -> None:
        self._writes = False
        if self._task:
            self._task.cancel()

    async def _read(self, path: str) -> None:
        empty, self._saved = self._saved, None  # a damaged file is to be replaced
        with self._sources.collect(SOURCE):
            saved = await self._pool.call(partial(_load, path))
            self._saved = _encoded(saved) if saved else empty
            if saved:
                self._past().restore(saved)

    async def _write(self, path: str) -> None:
        with self._sources.collect(SOURCE, effect="a restart would forget the GPUs' errors"):
            while (data := _encoded(self._past())) != self._saved:
                await self._pool.within(TIMEOUT_SECONDS, path, partial(_store, path, data))
                self._saved = data


def _encoded(past: PastFaults) -> bytes:
    return msgspec.json.encode(past, order="deterministic") + b"\n"


def _load(path: str) -> PastFaults | None:
    """Root reads this file from the daemon's directory, and so trusts it no more than a root."""
    if not os.access(path, os.R_OK):
        return None
    directory = Root(os.path.dirname(path))
    return directory.read(NAME, lambda text: msgspec.json.decode(text, type=PastFaults))


def _store(path: str, data: bytes) -> None:
    try:
        write_atomically(path, data)
    except OSError as error:
        raise SourceError(f"cannot write {path}: {cause(error)}") from None
