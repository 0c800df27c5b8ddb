"""The kernel's NUMA nodes, and which of them are GPUs' memory."""

import re
from typing import NamedTuple

from agent.node import nvidia
from agent.node.cpus import parse_cpu_mask
from agent.node.root import Root

NODES = "sys/devices/system/node"

_NAME = re.compile(r"node([0-9]{1,9})")
_MEM_TOTAL = re.compile(r"MemTotal:[ \t]*([0-9]{1,15})[ \t]*kB", re.IGNORECASE)


class NumaNodes(NamedTuple):
    """By node number. A node without CPUs is the memory of a GPU, a CXL device or HBM."""

    cpus: dict[int, frozenset[int]]  # a duplicate, caused by a firmware bug, is left out
    cpuless_kb: dict[int, int | None]  # each one's part of MemTotal; None if it is unreadable

    def node_of_each_cpu(self) -> dict[int, int]:
        return {cpu: node for node, members in self.cpus.items() for cpu in members}


def read_numa_nodes(root: Root) -> NumaNodes:
    """Raises `SourceError`."""
    with_cpus: dict[frozenset[int], int] = {}
    cpuless_kb = {}
    for node in sorted(int(match[1]) for match in map(_NAME.fullmatch, root.names(NODES)) if match):
        if cpus := root.optional(f"{NODES}/node{node}/cpumap", parse_cpu_mask):
            with_cpus.setdefault(cpus, node)
        else:
            cpuless_kb[node] = _mem_total_kb(root, node)
    return NumaNodes({node: cpus for cpus, node in with_cpus.items()}, cpuless_kb)


def gpu_memory_nodes(root: Root, nodes: NumaNodes) -> set[int]:
    """Those that NVIDIA's driver names as a GPU's memory, as on POWER9 and Grace."""
    named = {nvidia.fields(root, gpu, "numa_status").get("Node") for gpu in nvidia.gpus(root)}
    return {node for node in nodes.cpuless_kb if str(node) in named}


def _mem_total_kb(root: Root, node: int) -> int | None:
    match = root.if_readable(f"{NODES}/node{node}/meminfo", _MEM_TOTAL.search)
    return int(match[1]) if match else None
