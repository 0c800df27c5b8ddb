"""The files of KFD, the compute side of AMD's driver: its devices, and each one's processes."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from agent.collectors.gpus.messages import Process
from agent.errors import SourceError, quoted
from agent.node.root import Root

KFD = "sys/class/kfd/kfd"


class Node(NamedTuple):
    """A GPU, or one partition of it."""

    address: str
    partition: int
    gpu_id: int | None
    minor: int | None  # of its render node
    mem_bytes: int | None


def read_nodes(root: Root, addresses: Collection[str]) -> list[Node]:
    """`addresses` are those of the GPUs on the bus. Raises `SourceError`."""
    nodes = []
    for name in root.names(f"{KFD}/topology/nodes"):
        directory = f"{KFD}/topology/nodes/{name}"
        properties = root.optional(f"{directory}/properties", parse_properties) or {}
        if properties.get("simd_count") and "location_id" in properties:  # or it is a CPU
            location, domain = properties["location_id"], properties.get("domain", 0)
            slot = f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 31:02x}"
            low_bits = location & 7
            # On a partitioned GPU, the bits of the PCI function number the partitions.
            function = low_bits if f"{slot}.{low_bits}" in addresses else 0
            gpu_id = root.optional(f"{directory}/gpu_id", parse_number)
            minor = properties.get("drm_render_minor")
            memory = _memory(root, directory)
            nodes.append(Node(f"{slot}.{function}", low_bits - function, gpu_id, minor, memory))
    return sorted(nodes, key=lambda node: node[:2])


def read_processes(root: Root, gpu_ids: Collection[int]) -> dict[int, list[Process]]:
    """By GPU id. A process has files for each GPU that it may use, whether or not it does."""
    processes: dict[int, list[Process]] = defaultdict(list)
    for pid in filter(str.isdecimal, root.names(f"{KFD}/proc")):
        directory = f"{KFD}/proc/{pid}"
        with suppress(SourceError):  # it has exited, or its files are garbled
            queues = (f"{directory}/queues/{name}" for name in root.names(f"{directory}/queues"))
            with_queue = {root.optional(f"{queue}/gpuid", parse_number) for queue in queues}
            for gpu_id in gpu_ids:
                vram = root.optional(f"{directory}/vram_{gpu_id}", parse_vram)
                if vram or gpu_id in with_queue:
                    processes[gpu_id].append(Process(int(pid), vram))
    return processes


def parse_properties(text: str) -> dict[str, int]:
    pairs = re.findall(r"^(\w+) ([0-9]{1,20})\s*?$", text, re.MULTILINE)
    return {name: int(value) for name, value in pairs}


def parse_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", text.strip()):
        raise ValueError(f"expected a number, found {quoted(text.strip())}")
    return int(text)


def parse_vram(text: str) -> int | None:
    """None if the count has gone below zero: on an APU, KFD subtracts more than it adds."""
    return None if re.fullmatch(r"[0-9]{20}", text.strip()) else parse_number(text)


def _memory(root: Root, node: str) -> int | None:
    bank = root.if_readable(f"{node}/mem_banks/0/properties", parse_properties) or {}
    size = bank.get("size_in_bytes", 0)
    return size if 0 < size < 2**50 else None
