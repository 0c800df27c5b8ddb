"""Which GPUs NVML should list. It leaves out one that the driver has failed to start."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from agent.collectors.gpus.messages import Condition, Device
from agent.errors import SourceError
from agent.node import nvidia, pci
from agent.node.root import Root


def expected_gpus(root: Root, on_bus: Iterable[str]) -> list[Device]:
    """Those that the driver has and this process may open, each as it is if NVML leaves it out."""
    bound = (address for address in on_bus if pci.is_bound_to(root, address, "nvidia"))
    return [gpu for address in bound if (gpu := _unlisted(root, address))]


def _unlisted(root: Root, address: str) -> Device | None:
    with suppress(SourceError):
        # A container's /proc has only the container's GPUs.
        if (shown := nvidia.gpus(root)) and address not in shown:
            return None
    information = nvidia.fields(root, address, "information")
    if information.get("GPU Excluded") == "Yes":
        return None
    if minor := re.fullmatch("[0-9]{1,3}", information.get("Device Minor", "")):
        file = root.full(f"dev/nvidia{minor[0]}")
        if not os.path.exists(file):
            return Device(vendor="nvidia", address=address, error=f"{file} is missing")
        if not os.access(file, os.R_OK | os.W_OK):  # which asks the cgroup's device filter too
            return None
    fault = "that it is on the bus, but missing from NVML"
    return Device(vendor="nvidia", address=address, condition=Condition(faults=(fault,)))
