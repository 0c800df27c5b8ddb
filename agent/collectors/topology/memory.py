"""What `doctor` says of the part of MemTotal that is in NUMA nodes without CPUs."""

from agent.collectors.topology.numa import gpu_memory_nodes, read_numa_nodes
from agent.config.settings import Expectations
from agent.formats.units import KIB, MIB
from agent.formats.words import size
from agent.node.cpus import format_cpu_list
from agent.node.meminfo import meminfo
from agent.node.root import Root
from agent.records import Finding


def examine_memory(root: Root, expect: Expectations) -> list[Finding]:
    """Raises `SourceError`."""
    nodes = read_numa_nodes(root)
    cpuless = {node: kb * KIB for node, kb in nodes.cpuless_kb.items() if kb}
    if not cpuless:
        return []
    total = meminfo(root).total_kb * KIB
    findings = []
    if of_gpus := {node: cpuless[node] for node in gpu_memory_nodes(root, nodes) & cpuless.keys()}:
        findings.append(
            Finding(
                "gpu_memory",
                "note",
                f"MemTotal ({size(total)}) includes {size(sum(of_gpus.values()))} of GPU memory, "
                f"in {_named(of_gpus)}",
                "mem_total_bytes and mem_free_bytes count it, and mem_scaling is lower",
            )
        )
    if total - sum(cpuless.values()) < (expect.min_memory or 0) * MIB <= total:
        findings.append(
            Finding(
                "min_memory",
                "note",
                f"expect.min_memory is met only with the memory of {_named(cpuless)}, without CPUs",
                "the node is unhealthy whenever a driver has not put that memory online",
                "the min_memory that `node-agent health --learn` prints",
            )
        )
    return findings


def _named(nodes: dict[int, int]) -> str:
    return f"NUMA node{'s' * (len(nodes) > 1)} {format_cpu_list(nodes)}"
