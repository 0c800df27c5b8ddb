"""The node's size: a step's share of it, and what its jobs leave free."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

from agent.cgroups.files import NO_LIMIT
from agent.formats.units import KIB, MIB
from agent.gpus.inventory import Inventory
from agent.jobs.allocation import Allocation, whole_cpus
from agent.scaling import Bounds, cpu_scaling, mem_scaling

# Each tick asks for every step's shares, and a node has few sizes of step.
_cpu_scaling, _mem_scaling = lru_cache(cpu_scaling), lru_cache(mem_scaling)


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
        return _cpu_scaling(1000 * len(self.online), cpus=millicpus, bounds=self.bounds)

    def mem_share(self, mem_bytes: int | None) -> tuple[int, bool] | tuple[None, None]:
        if not self.mem_total_kb or mem_bytes is None:
            return None, None
        # The rule takes whole MiB, and a limit below one is still a limit.
        mebibytes = 0 if mem_bytes == NO_LIMIT else max(1, mem_bytes // MIB)
        return _mem_scaling(self.mem_total_kb, mebibytes, bounds=self.bounds)


class Totals(NamedTuple):
    jobs: int | None = None
    cpus_allocated: int | None = None
    cpus_free: int | None = None
    mem_allocated_bytes: int | None = None
    mem_free_bytes: int | None = None
    gpus_allocated: int | None = None
    gpus_free: int | None = None


def totals(
    jobs: Sequence[Allocation], node: Capacity, gpus: int | None, inventory: Inventory
) -> Totals:
    """What `jobs` hold together and what is left. One unknown figure makes its total unknown."""
    millicpus = _sum(job.millicpus for job in jobs)
    cpus = None if millicpus is None else whole_cpus(millicpus)
    cpus_free = None
    if cpus is not None and node.online:
        unpinned = node.online.difference(*(job.cpuset for job in jobs if job.cpuset))
        floating = sum(job.millicpus or 0 for job in jobs if not job.cpuset)
        cpus_free = _left(len(unpinned), whole_cpus(floating))
    memory = _sum(job.mem_limit for job in jobs)
    gpus_held = _gpus_held(jobs, gpus, inventory)
    return Totals(
        jobs=len(jobs),
        cpus_allocated=cpus,
        cpus_free=cpus_free,
        mem_allocated_bytes=memory,
        mem_free_bytes=_left(node.mem_bytes, memory),
        gpus_allocated=gpus_held,
        gpus_free=_left(gpus, gpus_held),
    )


def _gpus_held(
    jobs: Sequence[Allocation], node_gpus: int | None, inventory: Inventory
) -> int | None:
    """The physical GPUs of which a job has all, a share or an instance."""
    if any(job.gpu_ids is None for job in jobs):
        return None
    names = {gpu for job in jobs for gpu in job.gpu_names or ()}
    if (named := inventory.resolve(names)) is not None:
        return len({gpu.address for gpu in named})
    # Any number of instances can be on one GPU. More ids than the node has GPUs are those of some.
    ids = {gpu for job in jobs for gpu in job.gpu_ids or ()}
    has_instances = inventory.has_instances or any(gpu.startswith("MIG-") for gpu in names)
    return None if has_instances or 0 < (node_gpus or 0) < len(ids) else len(ids)


def _sum(figures: Iterable[int | None]) -> int | None:
    total = 0
    for figure in figures:
        if figure is None:
            return None
        total += figure
    return total


def _left(total: int | None, taken: int | None) -> int | None:
    return None if total is None or taken is None else max(0, total - taken)
