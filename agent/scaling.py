"""A job step's share of a node, in percent, by Slurm's rule.

The figures measure allocation, not use, and the steps of a node need not add up to 100.

>>> cpu_scaling(40, cpus=23)
Scaling(percent=57, clamped=False)
>>> mem_scaling(256 * 1024 * 1024, 512)
Scaling(percent=1, clamped=True)
"""

from dataclasses import dataclass
from typing import NamedTuple

__all__ = ["Bounds", "Scaling", "cpu_scaling", "mem_scaling"]


class Scaling(NamedTuple):
    """A percentage, and whether it was clamped to the bounds."""

    percent: int
    clamped: bool


@dataclass(frozen=True)
class Bounds:
    """The range of a percentage. A step with no memory limit gets `max // max_steps_per_node`."""

    min: int = 1
    max: int = 100
    max_steps_per_node: int = 4

    def __post_init__(self) -> None:
        if not 0 <= self.min <= self.max:
            raise ValueError(f"min ({self.min}) must lie between 0 and max ({self.max})")
        if self.max_steps_per_node < 1:
            raise ValueError(f"max_steps_per_node ({self.max_steps_per_node}) must be 1 or more")


_SLURM_BOUNDS = Bounds()


def cpu_scaling(
    total_cpus: int,
    *,
    cpus: int = 0,
    node_tasks: int = 0,
    cpus_per_task: int = 0,
    bounds: Bounds = _SLURM_BOUNDS,
) -> Scaling:
    """The step's CPUs as a percentage of `total_cpus`.

    The step has `cpus` CPUs or, if `cpus` is 0, `node_tasks` x `cpus_per_task`.

    Raises `ValueError` if the node or the step has no CPUs, or a count is negative.
    """
    if total_cpus <= 0:
        raise ValueError(f"the node has no CPUs online (total_cpus is {total_cpus})")
    if min(cpus, node_tasks, cpus_per_task) < 0:
        raise ValueError("cpus, node_tasks and cpus_per_task cannot be negative")
    held = step_cpus(cpus, node_tasks, cpus_per_task)
    if held == 0:
        raise ValueError("the step has neither CPUs nor tasks")
    # Divide first: Slurm does, and 23 of 40 CPUs must give 57, not 58.
    return _clamp(int(held / total_cpus * 100 + 0.5), bounds)


def mem_scaling(mem_total_kb: int, step_mem_mb: int, *, bounds: Bounds = _SLURM_BOUNDS) -> Scaling:
    """`step_mem_mb` (MiB, 0 for no limit) as a percentage of `mem_total_kb` (KiB), rounded down.

    Raises `ValueError` if the node has no memory, or `step_mem_mb` is negative.
    """
    if mem_total_kb <= 0:
        raise ValueError(f"the node has no memory (mem_total_kb is {mem_total_kb})")
    if step_mem_mb < 0:
        raise ValueError("step_mem_mb cannot be negative")
    if step_mem_mb == 0:
        return _clamp(bounds.max // bounds.max_steps_per_node, bounds)
    return _clamp(step_mem_mb * 1024 * 100 // mem_total_kb, bounds)


def step_cpus(cpus: int, node_tasks: int, cpus_per_task: int) -> int:
    """The step's CPU count under the scaling rule; 0 if it has none."""
    return cpus or node_tasks * (cpus_per_task or 1)


def _clamp(percent: int, bounds: Bounds) -> Scaling:
    within = min(max(percent, bounds.min), bounds.max)
    return Scaling(within, within != percent)
