"""Which partition a node is in first, by the `Nodes=` of each partition and node set."""

import re
from collections.abc import Callable, Iterable, Iterator

from agent.cluster.files import NameQuota
from agent.cluster.network import Network
from agent.cluster.slurm_conf import SlurmConf
from agent.errors import quoted
from agent.formats.slurm_syntax import Line

# Partitions overlap, and their names are not kept, so they may have more than other lines.
MAX_NAMES = 10_000_000

_FUNCTION = re.compile(r"(?:(feature)|(?:switch|block|ring|torus)(with)?)\{(.*)\}")


def first_partitions(
    conf: SlurmConf, dynamic: Iterable[str], network: Callable[[], Network]
) -> dict[str, int]:
    """For each node that has one, the number of its first partition. Raises `SourceError`.

    `network` is called only if a partition is given by its switch, block, ring or torus.
    """
    members = _Members(conf, dynamic, network)
    first: dict[str, int] = {}
    for number, line in enumerate(conf.partitions.values()):
        for node in members.of(line):
            first.setdefault(node, number)
    return first


class _Members:
    """Expands each list, set, feature and unit once: a later partition has no claim on it."""

    def __init__(
        self, conf: SlurmConf, dynamic: Iterable[str], network: Callable[[], Network]
    ) -> None:
        self._conf, self._network = conf, network
        self._nodes = dict.fromkeys([*conf.weights, *dynamic])
        self._all = iter(self._nodes)
        self._sets = dict(conf.node_sets)
        self._quota = NameQuota(MAX_NAMES)
        self._lists: set[str] = set()
        self._features: set[str] = set()
        self._units: set[str] = set()

    def of(self, partition: Line) -> Iterator[str]:
        lines = [partition]
        for line in lines:
            yield from self._with_feature(line.pairs.get("feature", ""), line)
            for name in self._names(line):
                if name in self._nodes:
                    yield name
                elif name in self._sets:
                    lines.append(self._sets.pop(name))
                elif name.upper() == "ALL":
                    yield from self._all
                elif function := _FUNCTION.fullmatch(name):
                    yield from self._of_function(function, line)
                elif name not in self._conf.node_sets and not self._conf.dynamic_places:
                    raise line.error(f"no NodeName or NodeSet is {quoted(name)}")

    def _names(self, line: Line) -> Iterable[str]:
        is_new = _add(self._lists, line.pairs.get("nodes", ""))
        return self._quota.expand(line, "nodes") if is_new else ()

    def _with_feature(self, feature: str, line: Line) -> list[str]:
        nodes = self._conf.with_feature(feature) if _add(self._features, feature) else []
        self._quota.spend(line, len(nodes))
        return nodes

    def _of_function(self, function: re.Match[str], line: Line) -> Iterator[str]:
        is_feature, is_of_node, argument = function.groups()
        if is_feature:
            yield from self._with_feature(argument, line)
            return
        network = self._network()
        if argument not in (self._nodes if is_of_node else network.units):
            raise line.error(f"{quoted(function[0])} names nothing in the default topology")
        units = network.homes.get(argument, []) if is_of_node else [argument]
        self._quota.spend(line, len(units))
        if is_of_node:
            yield argument
        for unit in units:
            yield from network.under(unit, self._units)


def _add(seen: set[str], item: str) -> bool:
    """Add `item`, and say whether it is new."""
    is_new = item not in seen
    seen.add(item)
    return is_new
