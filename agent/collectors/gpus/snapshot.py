"""The frozen picture of the GPUs, for the socket, `top` and `doctor`."""

from typing import Literal

from msgspec import Struct

from agent.collectors.gpus.inventory import Inventory
from agent.records import GpuSample

VENDORS = ("nvidia", "amd")  # each has a module in driver/

Mode = Literal["none", "disabled", "unsupported", "paused", "replayed", "idle", "reading"]


class GpusSnapshot(Struct, frozen=True, kw_only=True):
    mode: Mode = "none"
    samples: tuple[GpuSample, ...] = ()
    inventory: Inventory = Inventory()
    problems: tuple[str, ...] = ()  # the health checks that fail
    reader_pid: int | None = None
