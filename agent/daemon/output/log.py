"""The daemon's log: each record becomes a line, for the outbox and for the followers."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from structlog.processors import format_exc_info
from structlog.stdlib import ProcessorFormatter
from structlog.typing import EventDict

from agent.daemon.output.feed import Feed
from agent.daemon.output.outbox import Outbox
from agent.formats.lines import Lines
from agent.records import Emit, InternalError, Record


class Log:
    def __init__(self, outbox: Outbox, host: Callable[[], str | None]) -> None:
        self._lines = Lines(host)
        self.run_id = self._lines.run_id
        self.feed = Feed()
        self._outbox = outbox
        self._has_ended = False

    def emit(self, *records: Record) -> None:
        """Write one record, or one tick's samples. A line that is shed leaves a gap in `seq`."""
        if self._has_ended or not records:
            return
        if losses := self._outbox.take_losses():
            self.emit(losses)
        first = records[0]
        lines = self._lines.batch(records) if len(records) > 1 else [self._lines.line(first)]
        self._outbox.put(lines, sheddable=first.sheddable, must_deliver=first.must_deliver)
        self.feed.publish(records, lines)

    def emit_last(self, record: Record) -> None:
        """The event loop runs on for a moment, and a library may still log a warning."""
        self.emit(record)
        self._has_ended = True

    def capture_logging(self) -> None:
        """Turn the warnings of libraries and of the event loop into `internal_error` lines."""
        handler = _Handler(self.emit)
        handler.setFormatter(
            ProcessorFormatter(foreign_pre_chain=[format_exc_info], processors=[_with_traceback])
        )
        logging.captureWarnings(True)
        logging.basicConfig(handlers=[handler], level=logging.WARNING)


class _Handler(logging.Handler):
    """Any thread may log, but only the event loop's may emit."""

    def __init__(self, emit: Emit) -> None:
        super().__init__()
        self._emit = emit
        self._loop = asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        error = InternalError.of(record.name, self.format(record))
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._emit, error)


def _with_traceback(_logger: object, _level: str, entry: EventDict) -> str:
    return "\n".join(entry[key] for key in ("event", "exception") if key in entry)
