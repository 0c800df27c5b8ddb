"""Where the hardware differs from what the config expects, in an operator's words."""

from collections.abc import Iterator

from agent.config.settings import Expectations
from agent.node.root import Root
from agent.records import Topology
from agent.topology.sysfs import lacks_driver
from agent.units import KIB, MIB
from agent.words import counted, size

_NOUNS = {"sockets": "socket", "cores": "core", "threads": "thread", "gpus": "GPU"}


def needs_topology(expect: Expectations) -> bool:
    return bool(expect.gpu_pci_id) or any(getattr(expect, key) is not None for key in _NOUNS)


def hardware_problems(expect: Expectations, topology: Topology | None, root: Root) -> Iterator[str]:
    """What is expected and cannot be counted is a problem too."""
    for key, noun in _NOUNS.items():
        wanted, found = getattr(expect, key), getattr(topology, key, None)
        if wanted is not None and found != wanted:
            outcome = "but cannot count them" if found is None else f"found {found}"
            yield f"expected {counted(wanted, noun)}, {outcome}"
    if not (expect.gpus or expect.gpu_pci_id):
        return
    allowed = " or ".join(expect.gpu_pci_id)
    gpus = (topology.gpu_devices if topology else None) or ()
    if not gpus and expect.gpus is None:
        yield f"expected GPUs that are {allowed}, found none"
    for gpu in gpus:
        if allowed and not {gpu.vendor_id, gpu.pci_id} & set(expect.gpu_pci_id):
            yield f"expected GPU {gpu.address} to be {allowed}, found {gpu.pci_id}"
        if gpu.address and lacks_driver(root, gpu.address):
            yield f"expected a driver on GPU {gpu.address}, found none; is it off the bus?"


def memory_problems(expect: Expectations, mem_total_kb: int | None) -> Iterator[str]:
    if not expect.min_memory:
        return
    least = expect.min_memory * MIB
    if mem_total_kb is None:
        yield f"expected at least {size(least)} of memory, but cannot tell how much there is"
    elif (found := mem_total_kb * KIB) < least:
        amounts = size(least), size(found)
        if amounts[0] == amounts[1]:
            amounts = f"{least // MIB}M", f"{found // MIB}M"
        yield "expected at least {} of memory, found {}".format(*amounts)
