"""The `Hardware` that the hwloc and sysfs readers return, and its conversion to a `Topology`."""

from collections import defaultdict
from typing import NamedTuple

from agent.config.settings import GpuSettings
from agent.node.cpus import format_cpu_list
from agent.node.pci import in_pci_order
from agent.records import Domain, Gpu, Topology, TopologySource

NVIDIA, AMD, INTEL = "10de", "1002", "8086"
DEVICES_PER_LICENSE = 4

_VENDORS = {NVIDIA: "nvidia", AMD: "amd", INTEL: "intel"}
_DISPLAY = "03"
_ACCELERATOR = "1200"  # AMD's MI300; other vendors use the class for FPGAs and NPUs
_CONSOLE_CHIPS = {"1002:515e", "1002:4752", "1002:5159"}  # ATI chips on old server boards
_XEON_PHI = ("0b40", "8086:225")


class PciDevice(NamedTuple):
    """Ids are four lower-case hex digits."""

    address: str
    class_id: str
    vendor_id: str
    device_id: str | None
    model: str | None = None
    numa_node: int | None = None

    @property
    def pci_id(self) -> str:
        return f"{self.vendor_id}:{self.device_id}"


class Cpu(NamedTuple):
    number: int
    socket: int | None  # counted from 0, since sockets' own ids can be missing or repeated
    numa_node: int | None


class Hardware(NamedTuple):
    """A count of 0, or an empty `pci`, means that the source does not show such objects."""

    source: TopologySource
    sockets: int
    cores: int
    threads: int
    numa_nodes: int
    cpus: tuple[Cpu, ...]
    pci: tuple[PciDevice, ...]
    pci_error: str | None = None  # if the PCI devices could not be read


def is_gpu(device: PciDevice, rule: GpuSettings) -> bool:
    if device.pci_id in rule.exclude or device.vendor_id in rule.exclude:
        return False
    if device.pci_id in rule.include:
        return True
    if device.class_id.startswith(_DISPLAY):
        is_gpu_vendor = device.vendor_id in _VENDORS or device.vendor_id in rule.include
        return is_gpu_vendor and device.pci_id not in _CONSOLE_CHIPS
    return device.class_id == _ACCELERATOR and device.vendor_id in (AMD, *rule.include)


def licenses(devices: int) -> int:
    """The PBS licenses needed by a node with this many sockets, GPUs and Xeon Phi cards."""
    return -(-devices // DEVICES_PER_LICENSE)  # rounded up


def describe(hardware: Hardware, rule: GpuSettings) -> Topology:
    devices = sorted(
        {device.address: device for device in hardware.pci}.values(),
        key=lambda device: in_pci_order(device.address),
    )
    gpus = tuple(_gpu(device) for device in devices if is_gpu(device, rule))
    mics = sum((device.class_id, device.pci_id[:-1]) == _XEON_PHI for device in devices)
    is_countable = devices and hardware.sockets
    return Topology(
        source=hardware.source,
        sockets=hardware.sockets or None,
        cores=hardware.cores or None,
        threads=hardware.threads or None,
        numa_nodes=hardware.numa_nodes or None,
        gpus=len(gpus) if devices else None,
        gpu_devices=gpus if devices else None,
        mics=mics if devices else None,
        licenses=licenses(hardware.sockets + len(gpus) + mics) if is_countable else None,
        layout=_layout(hardware.cpus) or None,
    )


def _layout(cpus: tuple[Cpu, ...]) -> tuple[Domain, ...]:
    domains: dict[tuple[int | None, int | None], set[int]] = defaultdict(set)
    for cpu in sorted(cpus, key=lambda cpu: (cpu.socket or 0, cpu.numa_node or 0)):
        domains[cpu.socket, cpu.numa_node].add(cpu.number)
    return tuple(
        Domain(socket=socket, numa_node=node, cpus=format_cpu_list(numbers))
        for (socket, node), numbers in domains.items()
    )


def _gpu(device: PciDevice) -> Gpu:
    return Gpu(
        address=device.address,
        vendor=_VENDORS.get(device.vendor_id),
        vendor_id=device.vendor_id,
        device_id=device.device_id,
        model=device.model,
        numa_node=device.numa_node,
    )
