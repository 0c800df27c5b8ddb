"""Human-readable formatting of counts, sizes, durations and step names."""

from collections.abc import Mapping
from typing import Any

UNKNOWN = "-"
CLAMPED = "* clamped to the bounds of scaling.min and scaling.max"
ONLY_YOUR_OWN = "only your own steps are shown"  # `cluster steps` matches this text on stderr
HARDWARE_NOUNS = {
    "sockets": "socket",
    "cores": "core",
    "threads": "thread",
    "numa_nodes": "NUMA node",
    "gpus": "GPU",
}


def counted(count: int | None, noun: str) -> str:
    """``1 socket``, ``2 sockets`` or ``unknown sockets``."""
    return f"{'unknown' if count is None else count} {noun}{'' if count == 1 else 's'}"


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.0f}"


def percent(value: float | None, clamped: bool | None = False) -> str:
    return UNKNOWN if value is None else f"{'*' if clamped else ''}{value:.0f}%"


def size(size_bytes: float | None) -> str:
    """As Slurm writes sizes: ``512M``, ``1.5G``."""
    if size_bytes is None:
        return UNKNOWN
    for unit in ("", "K", "M", "G", "T", "P"):  # noqa: B007
        if size_bytes < 1023.5:
            break
        size_bytes /= 1024
    return f"{size_bytes:.{1 if size_bytes < 99.95 else 0}f}".removesuffix(".0") + unit


def duration(seconds: float | None) -> str:
    """The two largest units: ``0.4s``, ``12m05s``, ``3d04h``."""
    if seconds is None:
        return UNKNOWN
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    hours, days = minutes // 60, minutes // 1440
    if days:
        return f"{days}d{hours % 24:02}h"
    return f"{hours}h{minutes % 60:02}m" if hours else f"{minutes}m{rest:02}s"


def step_name(step: Mapping[str, Any]) -> str:
    """The step's name as squeue prints it: ``12.batch``, ``4_1.0``."""
    return ".".join(filter(None, (step["array_id"] or step["job"], step["step"])))


def ran_out_of_memory(step: str, kills: int) -> str:
    return f"{step} ran out of memory: {counted(kills, 'OOM kill')}"


def no_steps(schedulers: list[str]) -> str:
    """The message that explains an empty list of steps."""
    if schedulers:
        return (
            f"No steps: the node is idle ({' and '.join(schedulers)} found, with nothing running)."
        )
    return (
        "No steps: no scheduler was found on this node. `node-agent doctor` says where it looked."
    )
