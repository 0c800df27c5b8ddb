"""Show how Slurm would forward a message to these nodes. No node is contacted."""

import argparse
from collections.abc import Iterator
from itertools import groupby

from agent.cli.commands.cluster import reach
from agent.cli.query import print_json
from agent.cluster.routing import Tree
from agent.errors import printable
from agent.formats import hostlist
from agent.formats.words import counted

EXAMPLE = "node-agent cluster route -w 'n[1-14]' --tree-width 3"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="print the first hop's groups, and the depth"
    )
    parser.add_argument(
        "--addresses", action="store_true", help="print each node's SLURM_TOPOLOGY_ADDR instead"
    )
    reach.add_hosts(parser)


def run(args: argparse.Namespace) -> int:
    # Slurm's groups keep a host that is given twice, but a tree has it once.
    hosts = args.hosts if args.json else list(dict.fromkeys(args.hosts))
    site = reach.read_site(args)
    if args.addresses:
        for host, (address, pattern) in zip(hosts, site.network.addresses(hosts), strict=True):
            if args.json:
                place = {"topology_addr": address, "topology_addr_pattern": pattern}
                print_json([{"host": host, **place}])
            else:
                print(printable(f"{address} {pattern}"))
        return 0
    plan = reach.plan(args, site, hosts)
    groups, depth = plan.route
    if args.json:
        print_json([{"groups": [hostlist.fold(group) for group in groups], "depth": depth}])
    else:
        nodes = counted(len(hosts), "node")
        heading = f"{nodes} in {counted(len(groups), 'group')}, depth {depth}"
        print(heading, *_drawn(plan.tree(), ""), sep="\n")
    return 0


def _drawn(tree: Tree, indent: str) -> Iterator[str]:
    """The lines of the drawn tree. Adjacent leaf nodes share one line, as a hostlist."""
    branches: list[tuple[str, Tree]] = []
    for forwards, neighbours in groupby(tree, lambda host: bool(tree[host])):
        hosts = list(neighbours)
        if forwards:
            branches += ((host, tree[host]) for host in hosts)
        else:
            branches.append((hostlist.fold(hosts), {}))
    for number, (label, subtree) in enumerate(branches, 1):
        is_last = number == len(branches)
        yield f"{indent}{'└── ' if is_last else '├── '}{label}"
        yield from _drawn(subtree, indent + ("    " if is_last else "│   "))
