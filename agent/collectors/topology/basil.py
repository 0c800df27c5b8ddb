"""Cray's BASIL inventory: many nodes in one file, each licensed separately."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from agent.collectors.topology.hardware import NVIDIA, licenses
from agent.collectors.topology.xml import Tag
from agent.errors import printable
from agent.records import Gpu, Topology

MAX_GPUS = 262144

_FIRST_WITH_SOCKETS = (1, 3)  # earlier protocols list no sockets; each node has two


@dataclass
class _Node:
    sockets: int = 0
    gpus: int = 0


def read_basil(response: Tag, tags: Iterable[Tag]) -> Topology:
    """The totals for all nodes in a `<BasilResponse>`. Raises `ValueError`."""
    protocol = re.match(r"\s*([0-9]{1,4})\.([0-9]{1,4})", response.attributes.get("protocol", ""))
    is_old = protocol is not None and (int(protocol[1]), int(protocol[2])) < _FIRST_WITH_SOCKETS
    nodes: list[_Node] = []
    gpus: list[Gpu] = []
    for tag in tags:
        if tag.name == "ResponseData" and tag.attributes.get("status", "").upper() == "FAILURE":
            raise ValueError(f"line {tag.line}: the BASIL response reports a failure")
        if tag.name == "ResponseData" and tag.attributes.get("method", "QUERY").upper() != "QUERY":
            raise ValueError(f"line {tag.line}: the BASIL response is not an inventory")
        if tag.name == "Node":
            nodes.append(_Node())
        elif nodes and tag.name == "Socket":
            nodes[-1].sockets += 1
        elif nodes and _is_gpu(tag):
            nodes[-1].gpus += 1
            gpus.append(_gpu(tag.attributes.get("family", "")))
        if max(len(gpus), len(nodes)) > MAX_GPUS:
            raise ValueError(f"line {tag.line}: over {MAX_GPUS:,} nodes or GPUs")
    for node in nodes:
        node.sockets = node.sockets or (2 if is_old else 0)
    is_known = not nodes or any(node.sockets for node in nodes)  # a down node lists no sockets
    return Topology(
        source="basil",
        sockets=sum(node.sockets for node in nodes) if is_known else None,
        cores=None,
        threads=None,
        numa_nodes=None,
        gpus=len(gpus),
        gpu_devices=tuple(gpus),
        mics=0,
        licenses=sum(licenses(node.sockets + node.gpus) for node in nodes) if is_known else None,
        layout=None,
    )


def _is_gpu(tag: Tag) -> bool:
    return tag.name == "Accelerator" and tag.attributes.get("type", "").upper() == "GPU"


def _gpu(family: str) -> Gpu:
    is_nvidias = family.lower().startswith("tesla")
    return Gpu(
        address=None,
        vendor="nvidia" if is_nvidias else None,
        vendor_id=NVIDIA if is_nvidias else None,
        device_id=None,
        model=printable(family[:200]) or None,
        numa_node=None,
    )
