"""The list of collectors. A probe gives each the facts that those before it have found."""

from agent.collectors.clusters import ClusterNames
from agent.collectors.cpu import Cpu
from agent.collectors.gpus.collector import Gpus
from agent.collectors.interface import Collector
from agent.collectors.memory import Memory
from agent.collectors.topology.collector import Hardware

COLLECTORS: tuple[type[Collector], ...] = (Cpu, Memory, ClusterNames, Hardware, Gpus)
