"""The node's memory, and how much of it the jobs hold."""

from agent.collectors.interface import Collector, Fields, NodeFacts
from agent.formats.units import KIB
from agent.jobs.snapshot import JobsSnapshot
from agent.node.meminfo import Meminfo, meminfo


class MemoryCollector(Collector):
    name = "meminfo"

    _meminfo: Meminfo | None = None

    def read_node(self) -> None:
        self._meminfo = None  # if the read fails
        self._meminfo = meminfo(self.context.root)

    def facts(self) -> Fields:
        return {"mem_total_kb": self._meminfo and self._meminfo.total_kb}

    def node_fields(self, node: NodeFacts, jobs: JobsSnapshot) -> Fields:
        total_kb, available_kb = self._meminfo or (None, None)
        limits = [job.mem_limit for job in jobs.allocations or ()]
        is_known = jobs.allocations is not None and None not in limits
        allocated = sum(filter(None, limits))
        return {
            "mem_total_bytes": total_kb and total_kb * KIB,
            "mem_available_bytes": available_kb and available_kb * KIB,
            "mem_allocated_bytes": allocated if is_known else None,
            "mem_free_bytes": max(0, total_kb * KIB - allocated) if is_known and total_kb else None,
        }
