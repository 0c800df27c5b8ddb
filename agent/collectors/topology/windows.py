"""What a PBS MoM on Windows reports: ``sockets:2,gpus:1,mics:0``."""

import re

from agent.collectors.topology.hardware import licenses
from agent.errors import quoted
from agent.records import Topology

_ITEM = re.compile(r"([a-z_]+)\s*:\s*([0-9]{1,9})")


def read_windows(text: str, lines_before: int = 0) -> Topology:
    """Raises `ValueError`."""
    counts: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), lines_before + 1):
        for item in filter(None, map(str.strip, line.split(","))):
            if not (match := _ITEM.fullmatch(item.lower())):
                raise ValueError(
                    f"line {number}: expected XML, or text such as sockets:2,gpus:1,mics:0, "
                    f"found {quoted(item)}"
                )
            if match[1] in counts:
                raise ValueError(f"line {number}: {match[1]} is given twice")
            if match[1] in ("sockets", "gpus", "mics"):
                counts[match[1]] = int(match[2])
    if not counts:
        raise ValueError("has no sockets, gpus or mics" if text.strip() else "the file is empty")
    return Topology(
        source="windows",
        sockets=counts.get("sockets"),
        cores=None,
        threads=None,
        numa_nodes=None,
        gpus=counts.get("gpus"),
        gpu_devices=None,
        mics=counts.get("mics"),
        licenses=licenses(sum(counts.values())) if len(counts) == 3 else None,
        layout=None,
    )
