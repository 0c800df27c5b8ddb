"""Checks a reading of the hardware against the config's `expect` block.

A mismatch starts with "expected", and is the only line that the scripts in config/ drain a node
for. A check that could not run starts with "cannot".
"""

from collections.abc import Iterator

from agent.collectors.topology.survey import Survey
from agent.config.settings import Expectations
from agent.formats.units import KIB, MIB
from agent.formats.words import HARDWARE_NOUNS, counted, size
from agent.records import Topology


def counts(topology: Topology) -> dict[str, int | None]:
    """The hardware, by the keys of `expect`.

    NUMA nodes without CPUs are not counted. They come and go with the driver of a GPU or of a CXL
    device, and hwloc's versions differ in which of them they show.
    """
    with_cpus = {domain.numa_node for domain in topology.layout or ()} - {None}
    is_one_node = topology.numa_nodes == 1  # a kernel without NUMA numbers no node
    found = {key: getattr(topology, key) for key in HARDWARE_NOUNS}
    return found | {"numa_nodes": len(with_cpus) or (1 if is_one_node else None)}


def expects_gpus(expect: Expectations) -> bool:
    return bool(expect.gpus or expect.gpu_pci_id)


def check(expect: Expectations, reading: Survey) -> tuple[str, ...]:
    problems = []
    needs_topology = expect.gpu_pci_id or any(
        getattr(expect, key) is not None for key in HARDWARE_NOUNS
    )
    if reading.error and needs_topology:
        problems.append(f"cannot check the hardware: {reading.error}")
    if reading.topology:
        problems += _check_counts(expect, reading, reading.topology)
    if reading.topology and expects_gpus(expect):
        problems += _check_gpus(expect, reading, reading.topology)
    return (*problems, *_check_memory(expect, reading.mem_total_kb))


def mismatches(expect: Expectations, reading: Survey) -> list[str]:
    return [problem for problem in check(expect, reading) if problem.startswith("expected")]


def _check_counts(expect: Expectations, reading: Survey, topology: Topology) -> Iterator[str]:
    for key, found in counts(topology).items():
        wanted, noun = getattr(expect, key), HARDWARE_NOUNS[key]
        if wanted in (None, found):
            continue
        if found is None:
            if not reading.error:
                yield f"cannot count the {noun}s: {topology.source} does not show them"
        elif reading.is_torn and key != "gpus":
            yield (
                f"cannot count the {noun}s: {topology.source} shows "
                f"{counted(topology.threads, 'CPU')}, but the kernel has "
                f"{len(reading.online or ())} online"
            )
        else:
            which = " with CPUs" if key == "numa_nodes" else ""
            yield f"expected {counted(wanted, noun)}{which}, found {found}"


def _check_gpus(expect: Expectations, reading: Survey, topology: Topology) -> Iterator[str]:
    allowed = " or ".join(expect.gpu_pci_id)
    if topology.gpus == 0 and expect.gpus is None:
        yield f"expected GPUs that are {allowed}, found none"
    for gpu in topology.gpu_devices or ():
        if allowed and gpu.device_id and not {gpu.vendor_id, gpu.pci_id} & set(expect.gpu_pci_id):
            yield f"expected GPU {gpu.address} to be {allowed}, found {gpu.pci_id}"
        state = reading.gpu_states.get(gpu.address or "")
        if state == "unbound":
            yield f"expected a driver on GPU {gpu.address}, found none; is it off the bus?"
        elif state == "absent" and gpu.device_id is None:
            yield f"expected GPU {gpu.address} on the bus, but only its driver lists it"


def _check_memory(expect: Expectations, mem_total_kb: int | None) -> Iterator[str]:
    least = (expect.min_memory or 0) * MIB
    if mem_total_kb is not None and (found := mem_total_kb * KIB) < least:
        amounts = size(least), size(found)
        if amounts[0] == amounts[1]:
            amounts = f"{least // MIB}M", f"{found // MIB}M"
        yield "expected at least {} of memory, found {}".format(*amounts)
