"""hwloc's XML, of any version. The reader counts objects and never checks the version."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from agent.collectors.topology.hardware import Cpu, Hardware, PciDevice
from agent.collectors.topology.xml import Tag
from agent.errors import printable, quoted
from agent.node.cpus import MAX_CPUS
from agent.records import TopologySource

MAX_PCI_DEVICES = 65536

_PCI_TYPE = re.compile(r"\s*([0-9a-f]{4}) +\[([0-9a-f]{4}):([0-9a-f]{4})\]")
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f]")
_INDEX = re.compile(r"[0-9]{1,9}")
_BITMAP = re.compile(r"(0x[0-9a-fA-F]{1,8})?(,(0x[0-9a-fA-F]{1,8})?)*")
_MODEL_INFOS = ("GPUModel", "LevelZeroModel", "PCIDevice")  # the best first


class _Scope(NamedTuple):
    """What an object passes on to the elements inside it."""

    depth: int = -1
    nodes: int = 0  # a bit for each NUMA node of the innermost `nodeset`
    is_in_pci_device: bool = False


def read_hwloc(tags: Iterable[Tag], source: TopologySource) -> Hardware:
    """The hardware below a `<topology>` element. Raises `ValueError`."""
    counts: Counter[str] = Counter()
    cpus: list[Cpu] = []
    devices: list[PciDevice] = []
    models: list[dict[str, str]] = []
    scopes = [_Scope()]
    for tag in tags:
        while scopes[-1].depth >= tag.depth:
            scopes.pop()
        outer = scopes[-1]
        if tag.name == "object":
            kind, nodeset = tag.attributes.get("type", "").lower(), tag.attributes.get("nodeset")
            nodes = _parse_bitmap(nodeset) if nodeset else outer.nodes
            if kind in ("socket", "package", "core", "pu", "numanode", "machine", "system"):
                counts[kind] += 1
            if kind == "pu" and _INDEX.fullmatch(index := tag.attributes.get("os_index", "")):
                if len(cpus) >= MAX_CPUS:
                    raise ValueError(f"line {tag.line}: over {MAX_CPUS:,} CPUs")
                sockets = counts["socket"] + counts["package"]
                # Take the lowest NUMA node: ordinary memory is numbered before HBM.
                node = (nodes & -nodes).bit_length() - 1 if nodes else None
                cpus.append(Cpu(int(index), sockets - 1 if sockets else None, node))
            elif kind == "pcidev":
                if len(devices) >= MAX_PCI_DEVICES:
                    raise ValueError(f"line {tag.line}: over {MAX_PCI_DEVICES:,} PCI devices")
                devices.append(_pci_device(tag, outer.nodes))
                models.append({})
            scopes.append(_Scope(tag.depth, nodes, outer.is_in_pci_device or kind == "pcidev"))
        elif tag.name == "info" and tag.attributes.get("name") in _MODEL_INFOS:
            model = tag.attributes.get("value", "").strip()
            if model and outer.is_in_pci_device:
                models[-1].setdefault(tag.attributes["name"], printable(model[:200]))
    if not counts:
        raise ValueError("the topology has no machine, CPU or memory objects")
    return Hardware(
        source=source,
        sockets=counts["socket"] + counts["package"],
        cores=counts["core"],
        threads=counts["pu"],
        numa_nodes=max(1, counts["numanode"]),  # hwloc 1 omits the NUMA node if there is only one
        cpus=tuple(cpus),
        pci=tuple(
            device._replace(model=next(filter(None, map(named.get, _MODEL_INFOS)), None))
            for device, named in zip(devices, models, strict=True)
        ),
    )


def _pci_device(tag: Tag, nodes: int) -> PciDevice:
    address = tag.attributes.get("pci_busid", "").lower()
    pci_type = tag.attributes.get("pci_type", "").lower()
    if not _ADDRESS.fullmatch(address):
        raise ValueError(f"line {tag.line}: pci_busid is not a PCI address: {quoted(address)}")
    if not (ids := _PCI_TYPE.match(pci_type)):
        raise ValueError(f"line {tag.line}: pci_type is not a class and ids: {quoted(pci_type)}")
    node = nodes.bit_length() - 1 if nodes.bit_count() == 1 else None
    return PciDevice(address, ids[1], ids[2], ids[3], numa_node=node)


def _parse_bitmap(bitmap: str) -> int:
    """The bits of a bitmap such as ``0x00000001,,0x0``; 0 if it is not one."""
    if len(bitmap) > 4096 or not _BITMAP.fullmatch(bitmap):
        return 0
    return int("".join(word.removeprefix("0x").zfill(8) for word in bitmap.split(",")), 16)
