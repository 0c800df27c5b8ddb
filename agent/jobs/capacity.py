"""The node's size, and a job's or a step's share of it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from agent.cgroups.files import NO_LIMIT
from agent.formats.units import KIB, MIB
from agent.scaling import Bounds, cpu_scaling, mem_scaling


class Capacity(NamedTuple):
    online: frozenset[int] | None = None
    mem_total_kb: int | None = None
    bounds: Bounds = Bounds()
    threads_per_core: int | None = None
    cluster: str | None = None  # the config's
    scheduler_clusters: Mapping[str, str] = MappingProxyType({})  # by each scheduler's own config

    @property
    def cpus(self) -> int | None:
        return len(self.online) if self.online else None

    @property
    def mem_bytes(self) -> int | None:
        return self.mem_total_kb * KIB if self.mem_total_kb else None

    def cpu_share(self, millicpus: int | None) -> tuple[int, bool] | tuple[None, None]:
        if not self.online or not millicpus:
            return None, None
        return cpu_scaling(1000 * len(self.online), cpus=millicpus, bounds=self.bounds)

    def mem_share(self, mem_bytes: int | None) -> tuple[int, bool] | tuple[None, None]:
        if not self.mem_total_kb or mem_bytes is None:
            return None, None
        # The rule takes whole MiB, and a limit below one is still a limit.
        mebibytes = 0 if mem_bytes == NO_LIMIT else max(1, mem_bytes // MIB)
        return mem_scaling(self.mem_total_kb, mebibytes, bounds=self.bounds)
