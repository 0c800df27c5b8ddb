"""The fields that every line has."""

import os
from datetime import datetime, timezone
from typing import Any

from agent.records import SCHEMA


def new_run_id() -> str:
    return os.urandom(8).hex()


def envelope(level: str, event: object, host: str | None, run_id: str, seq: int) -> dict[str, Any]:
    now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
    return {
        "timestamp": now.replace("+00:00", "Z"),
        "level": level,
        "event": event,
        "schema": SCHEMA,
        "host": host,
        "run_id": run_id,
        "seq": seq,
    }
