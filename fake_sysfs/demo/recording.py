"""The jobs that real Slurm ran in the lab, as its agents logged them: see tests/lab/record.py."""

import json
import lzma
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

RECORDING = Path(__file__).with_name("lab-jobs.jsonl.xz")
EXAMPLE_NAME = "simulate"  # of the job to look at first

_TIMES = ("start_time", "read_time", "end_time", "boot_time")


def copy_as_recent(log: Path, now: float) -> str:
    """Writes the lines with only their times changed, to end now. Returns the example's id."""
    with lzma.open(RECORDING, "rt") as recorded:
        lines: list[dict[str, Any]] = list(map(json.loads, recorded))
    shift = int(now - max(line["read_time"] or 0 for line in lines)) - 60
    with log.open("w") as file:
        for line in lines:
            line |= {name: round(line[name] + shift, 3) for name in _TIMES if line.get(name)}
            written = datetime.fromisoformat(line["timestamp"].replace("Z", "+00:00")).timestamp()
            line["timestamp"] = datetime.fromtimestamp(written + shift, timezone.utc).isoformat()
            print(json.dumps(line, separators=(",", ":")), file=file)
    return next(str(line["job"]) for line in lines if line.get("name") == EXAMPLE_NAME)
