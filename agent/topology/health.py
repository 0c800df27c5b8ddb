"""Checks the hardware against the config's `expect` block, with a message for each mismatch."""

from collections.abc import Iterator

from agent.config.settings import Expectations
from agent.formats.units import KIB, MIB
from agent.formats.words import counted, size
from agent.node.root import Root
from agent.records import Topology
from agent.topology.sysfs import pci_state

_NOUNS = {"sockets": "socket", "cores": "core", "threads": "thread", "gpus": "GPU"}


def needs_topology(expect: Expectations) -> bool:
    return bool(expect.gpu_pci_id) or any(getattr(expect, key) is not None for key in _NOUNS)


def check_hardware(
    expect: Expectations, topology: Topology | None, failure: str | None, root: Root
) -> Iterator[str]:
    """A mismatch starts with "expected". A check that could not run starts with "cannot"."""
    if failure and needs_topology(expect):
        yield f"cannot check the hardware: {failure}"
    if topology is None:
        return
    for key, noun in _NOUNS.items():
        wanted, found = getattr(expect, key), getattr(topology, key)
        if None not in (wanted, found) and found != wanted:
            yield f"expected {counted(wanted, noun)}, found {found}"
        elif wanted is not None and found is None and not failure:
            yield f"cannot count the {noun}s: {topology.source} does not show them"
    if not (expect.gpus or expect.gpu_pci_id):
        return
    allowed = " or ".join(expect.gpu_pci_id)
    if topology.gpus == 0 and expect.gpus is None:
        yield f"expected GPUs that are {allowed}, found none"
    for gpu in topology.gpu_devices or ():
        if allowed and gpu.device_id and not {gpu.vendor_id, gpu.pci_id} & set(expect.gpu_pci_id):
            yield f"expected GPU {gpu.address} to be {allowed}, found {gpu.pci_id}"
        state = pci_state(root, gpu.address) if gpu.address else "unknown"
        if state == "unbound":
            yield f"expected a driver on GPU {gpu.address}, found none; is it off the bus?"
        elif state == "absent" and gpu.device_id is None:
            yield f"expected GPU {gpu.address} on the bus, but only its driver lists it"


def check_memory(expect: Expectations, mem_total_kb: int | None) -> Iterator[str]:
    least = (expect.min_memory or 0) * MIB
    if mem_total_kb is not None and (found := mem_total_kb * KIB) < least:
        amounts = size(least), size(found)
        if amounts[0] == amounts[1]:
            amounts = f"{least // MIB}M", f"{found // MIB}M"
        yield "expected at least {} of memory, found {}".format(*amounts)
