"""How Slurm splits a list of hosts among forwarders. Each group's first host forwards."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from agent.cluster.switches import Switches

DEFAULT_WIDTH = 16
MAX_WIDTH = 65533

Tree = dict[str, "Tree"]  # maps each host to the subtree that it forwards to


class Route(NamedTuple):
    groups: list[list[str]]
    depth: int


Split = Callable[[Sequence[str]], Route]


def by_width(hosts: Sequence[str], width: int) -> Route:
    size, larger = divmod(len(hosts), width)
    sizes = (size + (group < larger) for group in range(min(len(hosts), width)))
    groups = [list(hosts[start:end]) for start, end in pairwise(accumulate(sizes, initial=0))]
    return Route(groups, _levels(len(hosts), width, first_hop=width))


def by_partition(hosts: Sequence[str], partitions: Iterable[Iterable[str]], width: int) -> Route:
    """`hosts` are in configured order. A host in several partitions goes with the first."""
    unclaimed = dict.fromkeys(hosts)
    routes = [
        by_width(claim, width) for nodes in partitions if (claim := _claim(unclaimed, set(nodes)))
    ]
    groups = [group for route in routes for group in route.groups]
    return Route(groups + [[host] for host in unclaimed], max((r.depth for r in routes), default=1))


def by_switch(hosts: Sequence[str], switches: Switches, width: int) -> Route:
    """`hosts` are in configured order."""
    targets = set(hosts)
    on_leaf = {s.name: len(s.nodes & targets) for s in switches.values() if s.level == 0}
    if not switches or len(targets) in on_leaf.values():
        return by_width(hosts, width)
    chosen = {name for name, count in on_leaf.items() if count}
    highest = 0
    for switch in sorted(switches.values(), key=lambda switch: switch.level):
        if len(chosen & switch.below) > 1:
            chosen = chosen - switch.below | {switch.name}
            highest = switch.level
    unclaimed = dict.fromkeys(hosts)
    branches = (
        child for s in switches.values() if s.name in chosen for child in s.children or [s.name]
    )
    groups = [claim for name in branches if (claim := _claim(unclaimed, switches[name].nodes))]
    depth = _levels(max(on_leaf.values(), default=0), width, first_hop=1) + highest
    return Route(groups + [[host] for host in unclaimed], max(1, depth))


def tree_of(route: Route, split: Split) -> Tree:
    """The whole tree, in which each forwarder splits the rest of its group by `split`."""
    tree: Tree = {}
    pending = [(tree, route)]
    for parent, (groups, _) in pending:
        for first, *rest in groups:
            parent[first] = {}
            if rest:
                pending.append((parent[first], split(rest)))
    return tree


def _claim(unclaimed: dict[str, None], nodes: set[str] | frozenset[str]) -> list[str]:
    claim = [host for host in unclaimed if host in nodes]
    for host in claim:
        del unclaimed[host]
    return claim


def _levels(hosts: int, width: int, *, first_hop: int) -> int:
    """The tree depth needed to reach `hosts`, if each level is `width` times the previous one."""
    levels, reached, level = 0, 0, first_hop
    while reached < hosts:
        levels, reached, level = levels + 1, reached + level, level * width
    return levels
