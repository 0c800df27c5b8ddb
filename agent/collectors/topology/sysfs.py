"""The topology from the kernel's own files, by rules that give hwloc's counts."""

import re
from collections.abc import Collection, Iterable
from typing import Literal

from agent.collectors.topology.hardware import NVIDIA, Cpu, Hardware, PciDevice, describe
from agent.collectors.topology.numa import gpu_memory_nodes, read_numa_nodes
from agent.config.settings import GpuSettings
from agent.errors import SourceError, printable, quoted
from agent.node import nvidia
from agent.node.cpus import ONLINE, parse_cpu_list, parse_cpu_mask
from agent.node.pci import PCI_DEVICES
from agent.node.root import Root
from agent.records import Gpu

PciState = Literal["bound", "unbound", "absent", "unknown"]

_CPUS = "sys/devices/system/cpu"
# Ids can be -1, shared or reused on each die, so packages and cores are told apart by their CPUs.
_SAME_PACKAGE = ("package_cpus", "core_siblings")
_SAME_CORE = ("core_cpus", "thread_siblings")


def read_sysfs(root: Root) -> Hardware:
    """Raises `SourceError`. An error in reading PCI devices is returned in `pci_error` instead."""
    online = _online_cpus(root)
    numa = read_numa_nodes(root)
    nodes = {*numa.cpus, *numa.cpuless_kb} - gpu_memory_nodes(root, numa)
    node_of = numa.node_of_each_cpu()
    packages: dict[frozenset[int], int] = {}
    cores, cpus = set(), []
    for cpu in sorted(online):
        directory = f"{_CPUS}/cpu{cpu}/topology"
        package = _cpu_set(root, directory, _SAME_PACKAGE) & online
        socket = packages.setdefault(package, len(packages)) if package else None
        cpus.append(Cpu(cpu, socket, node_of.get(cpu)))
        if siblings := _cpu_set(root, directory, _SAME_CORE) & online:
            # AMD's Bulldozer lists the two cores of a module as siblings.
            cores.add((siblings, root.optional(f"{directory}/core_id", str.strip)))
    pci: tuple[PciDevice, ...] = ()
    pci_error = None
    try:
        pci = _pci_devices(root, only_node=min(nodes) if len(nodes) == 1 else None)
    except SourceError as error:
        pci_error = str(error)
    return Hardware(
        source="sysfs",
        sockets=0 if _overlap(packages) else len(packages),
        cores=0 if _overlap({siblings for siblings, _ in cores}) else len(cores),
        threads=len(cpus),
        numa_nodes=max(1, len(nodes)) if cpus else len(nodes),
        cpus=tuple(cpus),
        pci=pci,
        pci_error=pci_error,
    )


def read_gpus(root: Root, rule: GpuSettings) -> tuple[Gpu, ...]:
    """Without the rest of the topology. Raises `SourceError`."""
    hardware = Hardware("sysfs", 0, 0, 0, 0, (), _pci_devices(root, only_node=None))
    return describe(hardware, rule).gpu_devices or ()


def pci_states(root: Root, addresses: Iterable[str]) -> dict[str, PciState]:
    """Whether sysfs has a device at each address, and a driver bound to it."""
    return {address: _pci_state(root, address) for address in addresses}


def is_virtual_function(root: Root, address: str) -> bool:
    return "physfn" in root.names(f"{PCI_DEVICES}/{address}")


def _pci_state(root: Root, address: str) -> PciState:
    try:
        names = root.names(f"{PCI_DEVICES}/{address}")
        if not names:
            return "absent" if root.names(PCI_DEVICES) else "unknown"
    except SourceError:
        return "unknown"
    return "bound" if "driver" in names else "unbound" if "vendor" in names else "unknown"


def _online_cpus(root: Root) -> frozenset[int]:
    listed = root.optional(ONLINE, parse_cpu_list)
    matches = (re.fullmatch(r"cpu([0-9]{1,9})", name) for name in root.names(_CPUS))
    return frozenset(
        cpu
        for cpu in (int(match[1]) for match in matches if match)
        if (listed is None or cpu in listed)
        and root.optional(f"{_CPUS}/cpu{cpu}/online", str.strip) != "0"
        and root.identity(f"{_CPUS}/cpu{cpu}/topology") is not None
    )


def _cpu_set(root: Root, directory: str, names: tuple[str, ...]) -> frozenset[int]:
    """The CPUs in the first of these files that exists: a CPU list or, on old kernels, a mask."""
    for name in names:
        for file, parse in ((f"{name}_list", parse_cpu_list), (name, parse_cpu_mask)):
            if (cpus := root.optional(f"{directory}/{file}", parse)) is not None:
                return cpus
    return frozenset()


def _overlap(groups: Collection[frozenset[int]]) -> bool:
    """A hot-plug rewrites the CPUs' sibling lists one by one, and they cannot be counted then."""
    return sum(map(len, groups)) > len(frozenset().union(*groups))


def _pci_devices(root: Root, only_node: int | None) -> tuple[PciDevice, ...]:
    devices = {}
    for address in root.names(PCI_DEVICES):
        class_id, vendor_id, device_id = (
            root.optional(f"{PCI_DEVICES}/{address}/{name}", _parse_id)
            for name in ("class", "vendor", "device")
        )
        if class_id and vendor_id and not is_virtual_function(root, address):
            node = root.optional(f"{PCI_DEVICES}/{address}/numa_node", _parse_node)
            devices[address] = PciDevice(
                printable(address),
                class_id,
                vendor_id,
                device_id,
                numa_node=only_node if node is None else node,
            )
    # NVIDIA's driver lists its GPUs even where the PCI files are hidden, and names their model.
    for name in nvidia.gpus(root):
        address = name.lower()
        if not is_virtual_function(root, address):
            device = devices.get(address) or PciDevice(printable(address), "0302", NVIDIA, None)
            devices[address] = device._replace(
                model=nvidia.fields(root, name, "information").get("Model")
            )
    return tuple(devices.values())


def _parse_id(text: str) -> str:
    """The first four digits of ``0x030200`` or ``0x10de``."""
    if not (match := re.fullmatch(r"0x([0-9a-f]{4})(?:[0-9a-f]{2})?", text.strip().lower())):
        raise ValueError(f"expected a hex id such as 0x10de, found {quoted(text.strip())}")
    return match[1]


def _parse_node(text: str) -> int | None:
    """The kernel writes -1 if the firmware gives no NUMA node for the device."""
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text.strip()) else None
