"""Makes a JSON line of each record, through structlog."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import structlog
from structlog.typing import EventDict

from agent.daemon.output.feed import Feed
from agent.daemon.output.outbox import Outbox
from agent.errors import printable
from agent.formats.envelope import Envelopes
from agent.records import InternalError, Record


class Lines:
    def __init__(self, outbox: Outbox, host: Callable[[], str | None]) -> None:
        self._envelopes = Envelopes()
        self.run_id = self._envelopes.run_id
        self.feed: Feed | None = None
        self._outbox = outbox
        self._host = host
        self._has_ended = False
        self._log = structlog.wrap_logger(
            SimpleNamespace(info=self._put, warning=self._put, error=self._put),
            processors=[self._render],
            wrapper_class=structlog.BoundLogger,
            context_class=dict,
        ).bind()

    def emit(self, *records: Record) -> None:
        if self._has_ended or not records:
            return
        if losses := self._outbox.take_losses():
            self.emit(losses)
        getattr(self._log, records[0].level)(records)

    def emit_last(self, record: Record) -> None:
        """The loop runs on for a moment, and a library may yet warn of something."""
        self.emit(record)
        self._has_ended = True

    def capture_logging(self) -> None:
        """Turn warnings of the libraries and of the event loop into lines too."""
        logging.captureWarnings(True)
        logging.basicConfig(handlers=[_Handler(self)], level=logging.WARNING, format="%(message)s")

    def _put(self, records: Sequence[Record], lines: list[bytes]) -> None:
        self._outbox.put(
            lines, sheddable=records[0].sheddable, must_deliver=records[0].must_deliver
        )
        if self.feed:
            self.feed.publish(records, lines)

    def _render(
        self, _: object, level: str, entry: EventDict
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        records = entry["event"]  # a line that is shed has its `seq` all the same, and leaves a gap
        return (records, self._envelopes.wrap(records, self._host())), {}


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
