"""The fields that every line has, and a record put inside them."""

import os
import time
from collections.abc import Sequence
from datetime import datetime, timezone

import msgspec

from agent.records import SCHEMA, Record

_encode = msgspec.json.Encoder().encode


class Envelopes:
    """Numbers the lines of one run."""

    def __init__(self) -> None:
        self.run_id = os.urandom(8).hex()
        self._seq = 0
        self._made_for: tuple[object, ...] = ()
        self._head = b""

    def wrap(self, record: Record, host: str | None) -> bytes:
        """The whole line. Those of one millisecond and event differ only from `seq` on."""
        milliseconds = time.time_ns() // 1_000_000
        if (key := (milliseconds, type(record), record.level, host)) != self._made_for:
            self._made_for, self._head = key, self._head_of(record, host, milliseconds)
        self._seq += 1
        fields = _encode(record).partition(b",")[2]  # after its `event`, which the head has
        return b'%b,"seq":%d,%b\n' % (self._head, self._seq, fields)

    def wrap_all(self, records: Sequence[Record], host: str | None) -> bytes:
        """The same for many of one event, made at one moment."""
        if not records:
            return b""
        head = self._head_of(records[0], host, time.time_ns() // 1_000_000)
        numbered = enumerate(records, self._seq + 1)
        self._seq += len(records)
        return b"".join(
            [
                b'%b,"seq":%d,%b\n' % (head, seq, _encode(each).partition(b",")[2])
                for seq, each in numbered
            ]
        )

    def _head_of(self, record: Record, host: str | None, milliseconds: int) -> bytes:
        moment = datetime.fromtimestamp(milliseconds // 1000, timezone.utc)
        fields = {
            "timestamp": f"{moment.isoformat()[:19]}.{milliseconds % 1000:03}Z",
            "level": record.level,
            "event": record.__struct_config__.tag,
            "schema": SCHEMA,
            "host": host,
            "run_id": self.run_id,
        }
        return _encode(fields)[:-1]
