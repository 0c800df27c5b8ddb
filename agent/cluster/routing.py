"""How Slurm splits a list of hosts among forwarders. Each group's first host forwards."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from agent.cluster.network import Network
from agent.errors import UsageError

DEFAULT_WIDTH = 16
MAX_WIDTH = 65533
MAX_DEPTH = 64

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


def by_partition(hosts: Iterable[str], partition_of: Mapping[str, int], width: int) -> Route:
    """Groups `hosts`, in the controller's order, by partition. A host in none is alone."""
    claims, alone = defaultdict(list), []
    for host in hosts:
        if host in partition_of:
            claims[partition_of[host]].append(host)
        else:
            alone.append([host])
    routes = [by_width(claims[partition], width) for partition in sorted(claims)]
    groups = [group for route in routes for group in route.groups]
    return Route(groups + alone, max((route.depth for route in routes), default=1))


def by_switch(
    hosts: Sequence[str],
    network: Network,
    in_order: Callable[[Iterable[str]], list[str]],
    width: int,
    on_one_leaf: Split,
) -> Route:
    """Groups distinct `hosts` by switch. `in_order` gives the controller's order.

    The time grows with `hosts` and the switches above them, not with the rest of the network.
    """
    on_leaf = Counter(leaf for host in hosts for leaf in network.homes.get(host, ()))
    if len(hosts) == 1 or list(on_leaf.values()) == [len(hosts)]:
        return on_one_leaf(hosts)
    children = _children_above(on_leaf.keys(), network)
    chosen, highest = _merged(on_leaf.keys(), children, network)

    # A leaf belongs to the first branch that reaches it, and a host to the first of its leaves.
    branch_of: dict[str, int] = {}
    branches = (child for switch in chosen for child in children.get(switch, [switch]))
    for number, branch in enumerate(branches):
        pending = [branch]
        for switch in pending:
            if switch not in branch_of:
                branch_of[switch] = number
                pending += children.get(switch, ())
    groups, alone = defaultdict(list), []
    for host in in_order(hosts):
        if leaves := network.homes.get(host):
            groups[min(branch_of[leaf] for leaf in leaves)].append(host)
        else:
            alone.append([host])
    depth = _levels(max(on_leaf.values(), default=0), width, first_hop=1) + highest
    return Route([groups[number] for number in sorted(groups)] + alone, max(1, depth))


def _children_above(leaves: Iterable[str], network: Network) -> dict[str, list[str]]:
    """For each switch above `leaves`, its children that lead to them, in the file's order."""
    placed = defaultdict(list)
    for switch in network.with_ancestors(leaves):
        for parent, place in network.parents.get(switch, {}).items():
            placed[parent].append((place, switch))
    return {parent: [child for _, child in sorted(each)] for parent, each in placed.items()}


def _merged(
    leaves: Iterable[str], children: Mapping[str, list[str]], network: Network
) -> tuple[list[str], int]:
    """Going up from `leaves`, a switch replaces two or more chosen switches that are below it.

    Returns the switches that remain, in the file's order, and the highest level among them.
    """
    chosen = set(leaves)
    # When a switch has been visited, at most one chosen switch is at or below it.
    survivor = {leaf: leaf for leaf in chosen}
    for switch in sorted(children, key=lambda name: (network.levels[name], network.index[name])):
        below = {survivor[child] for child in children[switch] if child in survivor} & chosen
        if len(below) > 1:
            chosen -= below
            chosen.add(switch)
            survivor[switch] = switch
        elif below:
            survivor[switch] = below.pop()
    highest = max((network.levels[switch] for switch in chosen), default=0)
    return sorted(chosen, key=network.index.__getitem__), highest


def tree_of(route: Route, split: Split) -> Tree:
    """The whole tree, in which each forwarder splits the rest of its group by `split`.

    Raises `UsageError` if it is too deep. By switch it can be deeper than the route's estimate.
    """
    tree: Tree = {}
    pending = deque([(tree, route, 1)])
    while pending:
        parent, (groups, _), depth = pending.popleft()
        if max(depth, route.depth) > MAX_DEPTH:
            raise UsageError(f"the tree is deeper than the limit of {MAX_DEPTH}")
        for first, *rest in groups:
            parent[first] = {}
            if rest:
                pending.append((parent[first], split(rest), depth + 1))
    return tree


def hosts_in(tree: Tree) -> Iterator[str]:
    for host, subtree in tree.items():
        yield host
        yield from hosts_in(subtree)


def depth_of(tree: Tree) -> int:
    return 1 + max(map(depth_of, tree.values())) if tree else 0


def _levels(hosts: int, width: int, *, first_hop: int) -> int:
    """The tree depth needed to reach `hosts`, if each level is `width` times the previous one."""
    levels, reached, level = 0, 0, first_hop
    while reached < hosts:
        levels, reached, level = levels + 1, reached + level, level * width
    return levels
