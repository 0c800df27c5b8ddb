"""The node's present state, for the routes, the metrics, `top` and `doctor`."""

from collections.abc import Mapping

from msgspec import Struct

from agent.collectors.gpus.snapshot import GpusSnapshot
from agent.config import Config
from agent.jobs.capacity import Capacity
from agent.jobs.discovery.observer import Coverage
from agent.jobs.snapshot import JobsSnapshot
from agent.monitor.setup import Setup
from agent.records import DaemonStatus, Health, NodeSample, Topology


class Snapshot(Struct, frozen=True, kw_only=True):
    host: str | None
    root: str
    config: Config
    sample_age_seconds: float
    node: NodeSample
    capacity: Capacity
    workload: JobsSnapshot
    coverage: Coverage
    topology: Topology | None
    gpus: GpusSnapshot
    health: Health | None  # None until the first probe ends, if the config expects anything
    failures: Mapping[str, str]  # the error of each failing source
    daemon: DaemonStatus | None = None  # None when a command reads the root itself
    setup: Setup | None = None  # only for `doctor`

    @property
    def node_failures(self) -> list[str]:
        """The failing sources of the whole node. A name such as "step 12.0" is private."""
        return [source for source in self.failures if " " not in source]

    @property
    def cpus_outside_jobs(self) -> float | None:
        """How many were busy since the last tick, on average, and for no known job."""
        node = self.node
        percent = node.cpu_outside_jobs_percent
        if percent is None and not self.workload.jobs:
            percent = node.cpu_used_percent
        if percent is None or not node.cpus_online:
            return None
        return round(percent / 100 * node.cpus_online, 2)
