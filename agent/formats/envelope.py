"""The fields that every line has, and a record put inside them."""

import os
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

    def wrap(self, records: Sequence[Record], host: str | None) -> list[bytes]:
        """A line for each of some records of one event. They differ only from `seq` on."""
        if not records:
            return []
        envelope = {
            "timestamp": f"{datetime.now(timezone.utc).isoformat(timespec='milliseconds')[:23]}Z",
            "level": records[0].level,
            "event": records[0].__struct_config__.tag,
            "schema": SCHEMA,
            "host": host,
            "run_id": self.run_id,
        }
        line = _encode(envelope)[:-1].replace(b"%", b"%%") + b',"seq":%d%b\n'
        # A record's own first field is its `event`, which the envelope has.
        past_event = len(_encode({"event": envelope["event"]})) - 1
        numbered = enumerate(records, self._seq + 1)
        self._seq += len(records)
        return [line % (seq, _encode(record)[past_event:]) for seq, record in numbered]
