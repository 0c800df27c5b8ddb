"""The list of collectors. A probe gives each the facts that those before it have found."""

from agent.collectors.clusters import ClusterCollector
from agent.collectors.cpu import CpuCollector
from agent.collectors.gpus.collector import GpuCollector
from agent.collectors.interface import Collector
from agent.collectors.memory import MemoryCollector
from agent.collectors.topology.collector import TopologyCollector

COLLECTORS: tuple[type[Collector], ...] = (
    CpuCollector,
    MemoryCollector,
    ClusterCollector,
    TopologyCollector,
    GpuCollector,
)
