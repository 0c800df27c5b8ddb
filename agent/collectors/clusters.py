"""Each scheduler's name for its cluster, from the scheduler's own config."""

from contextlib import suppress

from agent.collectors.interface import Collector, Context, Fields, NodeFacts
from agent.config import Config
from agent.errors import SourceError
from agent.runtime.threads import ThreadPool
from agent.schedulers.registry import BUILT_IN


class ClusterCollector(Collector):
    name = "cluster_names"

    def __init__(self, context: Context, config: Config) -> None:
        super().__init__(context, config)
        self._names: dict[str, str] = {}
        self._pool = ThreadPool()

    async def probe(self, node: NodeFacts) -> None:
        with suppress(SourceError):  # a name stands while its file cannot be read
            found = await self._pool.within(self.config.topology.timeout, "etc", self._read)
            self._names = self._names | found

    def facts(self) -> Fields:
        return {"clusters": self._names}

    def _read(self) -> dict[str, str]:
        root = self.context.root.unrecorded()
        return {each.name: name for each in BUILT_IN if (name := each.read_cluster(root))}
