"""Writes the `expect` block that a node passes as it is, and would pass after a reboot."""

from agent.collectors.topology import health
from agent.collectors.topology.numa import NODES, read_numa_nodes
from agent.collectors.topology.survey import Survey
from agent.collectors.topology.sysfs import pci_states
from agent.config.settings import Expectations
from agent.formats.units import KIB, MIB
from agent.formats.words import size
from agent.node.root import Root
from agent.records import Topology

# MemTotal varies a little between kernels, and drops by more than this margin when a DIMM is lost.
_MIN_MEMORY_RATIO = 0.99
_WHOLE_GIB_FROM_MIB = 200 * 1024  # from here, rounding down to a GiB costs at most 0.5%


def learn(
    topology: Topology, mem_total_bytes: int | None, root: Root
) -> tuple[dict[str, object], list[str]]:
    """The block, without the values that are unknown, and what to know before using it.

    Raises `SourceError`.
    """
    gpus = topology.gpu_devices or ()
    min_memory, of_memory = _min_memory(mem_total_bytes, root)
    expect = {
        **health.counts(topology),
        "gpu_pci_id": sorted({gpu.pci_id for gpu in gpus if gpu.device_id}) or None,
        "min_memory": min_memory,
    }
    states = pci_states(root, (gpu.address for gpu in gpus if gpu.address))
    reading = Survey(topology=topology, gpu_states=states)
    warnings = [
        f"this node fails that block: {problem}"
        for problem in health.mismatches(Expectations(gpus=topology.gpus), reading)
    ]
    if of_memory:
        warnings.append(of_memory)
    return {key: value for key, value in expect.items() if value is not None}, warnings


def _min_memory(total_bytes: int | None, root: Root) -> tuple[str | None, str | None]:
    """The value and a warning. Memory without CPUs may be offline until its driver has started."""
    if not total_bytes:
        return None, None
    cpuless_bytes = 0
    for node, kb in read_numa_nodes(root).cpuless_kb.items():
        if kb is None:
            return None, f"no min_memory: {root.full(NODES)}/node{node}/meminfo gives no MemTotal"
        cpuless_bytes += kb * KIB
    warning = None
    if cpuless_bytes:
        warning = (
            f"min_memory leaves out the {size(cpuless_bytes)} in NUMA nodes without CPUs, "
            "which can come and go with a driver"
        )
    least = int((total_bytes - cpuless_bytes) * _MIN_MEMORY_RATIO) // MIB
    if least <= 0:
        return None, warning
    return f"{least // 1024}G" if least >= _WHOLE_GIB_FROM_MIB else f"{least}M", warning
