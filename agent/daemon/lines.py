"""Makes a JSON line of each record, through structlog."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from types import SimpleNamespace
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict

from agent.daemon.feed import Feed
from agent.daemon.outbox import Outbox
from agent.envelope import envelope, new_run_id
from agent.errors import printable
from agent.records import InternalError, Record


class Lines:
    def __init__(self, outbox: Outbox, host: Callable[[], str | None]) -> None:
        self.run_id = new_run_id()
        self.feed: Feed | None = None
        self._outbox = outbox
        self._host = host
        self._seq = count(1)
        self._log = structlog.wrap_logger(
            SimpleNamespace(info=self._put, warning=self._put, error=self._put),
            processors=[self._add_envelope, _render],
            wrapper_class=structlog.BoundLogger,
            context_class=dict,
        ).bind()

    def emit(self, record: Record) -> None:
        if losses := self._outbox.take_losses():
            self.emit(losses)
        getattr(self._log, record.level)(record.__struct_config__.tag, record=record)

    def capture_logging(self) -> None:
        """Turn warnings of the libraries and of the event loop into lines too."""
        logging.captureWarnings(True)
        logging.basicConfig(handlers=[_Handler(self)], level=logging.WARNING, format="%(message)s")

    def _put(self, record: Record, line: bytes) -> None:
        self._outbox.put(line, sheddable=record.sheddable, is_owed=record.is_owed)
        if self.feed:
            self.feed.publish(record, line)

    def _add_envelope(self, _: object, level: str, entry: EventDict) -> EventDict:
        seq = next(self._seq)  # a shed line leaves its gap
        entry["line"] = envelope(level, entry["event"], self._host(), self.run_id, seq)
        return entry


def _render(_: object, level: str, entry: EventDict) -> dict[str, Any]:
    record = entry["record"]
    line = msgspec.json.encode(entry["line"] | msgspec.structs.asdict(record)) + b"\n"
    return {"record": record, "line": line}


class _Handler(logging.Handler):
    def __init__(self, lines: Lines) -> None:
        super().__init__()
        self._lines = lines
        self._loop = asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        message = "\n".join(map(printable, self.format(record)[-3000:].split("\n")))
        with suppress(RuntimeError):  # the loop has closed
            error = InternalError(logger=record.name, message=message)
            self._loop.call_soon_threadsafe(self._lines.emit, error)
