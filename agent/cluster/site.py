"""The cluster as Slurm's daemons see it, from `slurm.conf` and the topology file together."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from agent.cluster.network import Network
from agent.cluster.partitions import first_partitions
from agent.cluster.slurm_conf import SlurmConf, read_slurm_conf
from agent.cluster.switches import CONF_KEYS, read_switches
from agent.errors import SourceError, UsageError
from agent.formats import hostlist

# The `TopologyParam` that makes each plugin order the nodes by their units.
_RANKINGS = {"tree": "SwitchAsNodeRank", "block": "BlockAsNodeRank"}


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise UsageError(str(error)) from None


class Site:
    """Each file is optional, and the topology is read only if it is needed. Raises `UsageError`.

    `hosts` are the nodes in question. `topology` overrides the file that Slurm would read.
    """

    def __init__(self, hosts: Sequence[str], slurm_conf: str | None, topology: str | None) -> None:
        self._slurm_conf = slurm_conf
        self._topology = topology or file_beside(slurm_conf, "topology.yaml")
        with _as_usage_error():
            self.conf = read_slurm_conf(slurm_conf) if slurm_conf else SlurmConf()
            self.unlisted = [host for host in dict.fromkeys(hosts) if host not in self.conf.weights]
            if slurm_conf and len(self.unlisted) > (places := self.conf.dynamic_places):
                room = f", and room for only {places} more under MaxNodeCount" if places else ""
                raise UsageError(f"{slurm_conf} has no node {hostlist.fold(self.unlisted)}{room}")
            self.conf.give_features(self.conf.dynamic_features, self.unlisted)
            self.partition_of = first_partitions(
                self.conf, self.unlisted, lambda: self.controllers_network
            )

    @property
    def plugin(self) -> str:
        return self.network.plugin if self._topology else self.conf.plugin

    @cached_property
    def network(self) -> Network:
        """The default topology as each slurmd has it, which is without any node's `Topology=`."""
        conf = self.conf if self._slurm_conf else None
        with _as_usage_error():
            if self._topology:
                return read_switches(self._topology, conf)
            if self._slurm_conf and self.conf.plugin in CONF_KEYS:
                path = os.path.join(os.path.dirname(self._slurm_conf), "topology.conf")
                return read_switches(path, conf, self.conf.plugin)
        return Network()

    @cached_property
    def controllers_network(self) -> Network:
        placed = {node: self.conf.placed[node] for node in self.in_order(self.conf.placed)}
        with _as_usage_error():
            return self.network.with_placed(placed) if placed else self.network

    @cached_property
    def table(self) -> dict[str, int]:
        """Each node's place in the controller's table, whose order decides what is consecutive."""
        is_ranked = any(
            self.conf.has_option("TopologyParam", option) and self.plugin == plugin
            for plugin, option in _RANKINGS.items()
        )
        listed = sorted(self.conf.weights, key=self._rank if is_ranked else hostlist.node_order)
        # Dynamic nodes follow in the order in which they joined, which no file tells.
        nodes = [*listed, *sorted(self.unlisted, key=hostlist.node_order)]
        return {node: place for place, node in enumerate(nodes)}

    def in_order(self, nodes: Iterable[str]) -> list[str]:
        return sorted(nodes, key=lambda node: self.table[node])

    def weight_of(self, node: str) -> int:
        return self.conf.weights.get(node, self.conf.dynamic_weight)

    def routes_by_switch(self) -> bool:
        # `RoutePlugin=route/topology` is what 23.02 and earlier call `RouteTree`.
        asked = self.conf.has_option("TopologyParam", "RouteTree") or any(
            self.conf.has_option("RoutePlugin", name) for name in ("topology", "tree")
        )
        return asked and self.plugin == "tree"

    def _rank(self, node: str) -> int:
        homes = self.network.homes.get(node)
        return self.network.index[homes[-1]] if homes else -1


def file_beside(slurm_conf: str | None, name: str) -> str | None:
    """The file of this name in the directory of `slurm_conf`, if there is one."""
    if slurm_conf and os.path.exists(path := os.path.join(os.path.dirname(slurm_conf), name)):
        return path
    return None
