"""The node's GPUs as last read, and which of them a scheduler's ids stand for.

A UUID or an address names a GPU. An index is only a place in the scheduler's own list, whose order
can be that of the bus, of the device files, or of its config.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agent.collectors.gpus.messages import Condition, Device, GpuId
from agent.jobs.identity.allocation import Allocation
from agent.node.pci import in_pci_order

Order = tuple[GpuId | None, ...]  # by index; None where that GPU is not on the node


class Inventory(NamedTuple):
    devices: tuple[Device, ...] = ()
    order: Order | None = None  # None if it is not known
    on_bus: int = 0

    @property
    def lists_all(self) -> bool:
        return sum(device.instance is None for device in self.devices) >= self.on_bus

    @property
    def may_hide_work(self) -> bool:
        """Whether some GPU or instance is not among `usable` at all."""
        divided = (device for device in self.devices if device.is_divided)
        return not self.lists_all or any(gpu.error or gpu.condition.faults for gpu in divided)

    @property
    def usable(self) -> list[Device]:
        """What a job can be given: whole GPUs, and the instances of the others."""
        return [device for device in self.devices if not device.is_divided]

    @property
    def has_instances(self) -> bool:
        return any(device.is_divided for device in self.devices)

    def resolve(self, ids: Iterable[str]) -> set[GpuId] | None:
        """None unless each of them is known."""
        by_index = dict(enumerate(self.order or ()))
        found = [by_index.get(int(id_)) if id_.isdecimal() else self._named(id_) for id_ in ids]
        return None if None in found else set(filter(None, found))

    def count_held(self, jobs: Sequence[Allocation], node_gpus: int | None) -> int | None:
        """The physical GPUs of which a job has all, a share or an instance."""
        if any(job.gpu_ids is None for job in jobs):
            return None
        names = {gpu for job in jobs for gpu in job.gpu_names or ()}
        if (named := self.resolve(names)) is not None:
            return len({gpu.address for gpu in named})
        # Any number of instances can be on one GPU, so more ids than GPUs are those of instances.
        ids = {gpu for job in jobs for gpu in job.gpu_ids or ()}
        has_instances = self.has_instances or any(gpu.startswith("MIG-") for gpu in names)
        return None if has_instances or 0 < (node_gpus or 0) < len(ids) else len(ids)

    def ordered(self, setting: Sequence[str], *, has_all: bool) -> "Inventory":
        """By `gpus.order`. `has_all` is false if the scheduler is known to count other GPUs."""
        if tuple(setting) not in ((), ("pci",), ("minor",)):
            return self._replace(order=tuple(map(self._named, setting)))
        # Slurm puts MIG instances last, in the order of device files that NVML does not name.
        gpus = [gpu for gpu in self.usable if gpu.instance is None or gpu.minor is not None]
        by_address = sorted(gpus, key=lambda gpu: (in_pci_order(gpu.address), gpu.instance or 0))
        by_minor = None
        if len(gpus) == 1 or all(gpu.minor is not None for gpu in gpus):
            by_minor = sorted(gpus, key=lambda gpu: gpu.minor or 0)
        if setting:
            chosen = by_address if setting[0] == "pci" else by_minor
        else:
            is_plain = has_all and len({gpu.vendor for gpu in self.devices}) == 1
            chosen = by_address if is_plain and by_address == by_minor else None
        return self._replace(order=None if chosen is None else tuple(gpu.id for gpu in chosen))

    def _named(self, name: str) -> GpuId | None:
        name = name.lower()
        # With a driver that gives instances no UUID, Slurm names one by its GPU's and two numbers.
        if parts := re.fullmatch(r"mig-(gpu-.+)/([0-9]+)/[0-9]+", name):
            gpus = (gpu for gpu in self.devices if parts[1] in _names_of(gpu))
            name = next((f"{gpu.address}/{parts[2]}" for gpu in gpus), name)
        matches = [gpu.id for gpu in self.usable if name in _names_of(gpu)]
        return matches[0] if len(matches) == 1 else None


def completed(devices: Sequence[Device], earlier: Sequence[Device]) -> Iterator[Device]:
    """With what is remembered of each GPU that can no longer say what it is, or is not listed."""
    known = {gpu.address: gpu for gpu in earlier if gpu.instance is None}
    known.pop(None, None)
    for gpu in devices:
        before = known.pop(gpu.address, None) if gpu.instance is None else None
        if before and gpu.uuid is None and (gpu.error or gpu.condition.faults):
            gpu = replace(before.unread(), error=gpu.error, condition=gpu.condition)
        if before and gpu.error and gpu.condition == Condition():  # only a reading clears a fault
            gpu = replace(gpu, condition=before.condition)
        elif before and gpu.condition.is_partial and not gpu.condition.faults:
            gpu = replace(gpu, condition=replace(gpu.condition, faults=before.condition.faults))
        yield gpu
    answering = {gpu.vendor for gpu in devices}
    for gpu in known.values():
        error = "its driver no longer lists it" if gpu.vendor in answering else None
        yield replace(gpu.unread(), error=error, condition=gpu.condition)


def _names_of(gpu: Device) -> set[str]:
    device_file = "/dev/nvidia" if gpu.vendor == "nvidia" else "/dev/dri/renderd"
    return {str(gpu.id), (gpu.uuid or "").lower(), f"{device_file}{gpu.minor}"}
