"""The list of collectors. Each is given the facts and the fields of those before it."""

from agent.collectors.clusters import ClusterCollector
from agent.collectors.conditions import ConditionsCollector
from agent.collectors.cpu import CpuCollector
from agent.collectors.energy.collector import EnergyCollector
from agent.collectors.gpus.collector import GpuCollector
from agent.collectors.idleness import IdlenessCollector
from agent.collectors.interface import Collector
from agent.collectors.io.collector import IoCollector
from agent.collectors.memory import MemoryCollector
from agent.collectors.processes.collector import ProcessCollector
from agent.collectors.topology.collector import TopologyCollector

COLLECTORS: tuple[type[Collector], ...] = (
    CpuCollector,
    MemoryCollector,
    ClusterCollector,
    TopologyCollector,
    GpuCollector,
    ProcessCollector,
    IdlenessCollector,
    ConditionsCollector,
    EnergyCollector,
    IoCollector,
)
