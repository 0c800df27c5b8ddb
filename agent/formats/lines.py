"""Makes a JSON line of a record, through a chain of structlog processors."""

import os
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import structlog
from msgspec.structs import asdict
from structlog.processors import JSONRenderer, TimeStamper, add_log_level
from structlog.typing import EventDict, Processor

from agent.formats.json_text import json_line
from agent.records import SCHEMA, Record

_ENVELOPE = ("timestamp", "level", "event", "schema", "host", "run_id")


class Lines:
    """Puts each record in the envelope that every line has, and numbers the lines of one run."""

    def __init__(self, host: Callable[[], str | None]) -> None:
        self.run_id = os.urandom(8).hex()
        self._host = host
        self._numbers = count(1)
        envelope: list[Processor] = [
            add_log_level,
            TimeStamper(fmt="%Y-%m-%dT%H:%M:%S.%f", utc=True),
            _cut_to_milliseconds,
            self._add_host,
        ]
        self._line = self._logger(*envelope, self._add_seq, _envelope_first, JSONRenderer(_encode))
        self._envelope = self._logger(*envelope, _envelope_first)

    def line(self, record: Record) -> bytes:
        line: bytes = getattr(self._line, record.level)(record.event, **asdict(record))
        return line

    def batch(self, records: Sequence[Record]) -> list[bytes]:
        """The lines of one tick's samples, for which the chain runs once and not once for each."""
        _, envelope = getattr(self._envelope, records[0].level)(records[0].event)
        start = json_line(envelope).removesuffix(b"}\n")
        # A record's own JSON begins with its event, which the envelope has already.
        skip = len(f'{{"event":"{records[0].event}"')
        numbered = zip(records, self._numbers, strict=False)
        return [b'%s,"seq":%d%s' % (start, seq, json_line(r)[skip:]) for r, seq in numbered]

    def _logger(self, *processors: Processor) -> Any:
        """A logger whose methods return the last processor's result."""
        return structlog.BoundLogger(
            structlog.ReturnLogger(), processors, {"schema": SCHEMA, "run_id": self.run_id}
        )

    def _add_host(self, _logger: object, _level: str, entry: EventDict) -> EventDict:
        return {**entry, "host": self._host()}

    def _add_seq(self, _logger: object, _level: str, entry: EventDict) -> EventDict:
        return {"seq": next(self._numbers), **entry}


def _cut_to_milliseconds(_logger: object, _level: str, entry: EventDict) -> EventDict:
    return {**entry, "timestamp": f"{entry['timestamp'][:-3]}Z"}


def _envelope_first(_logger: object, _level: str, entry: EventDict) -> EventDict:
    return {**dict.fromkeys(_ENVELOPE), **entry}


def _encode(entry: EventDict, **_json_options: object) -> bytes:
    return json_line(entry)
