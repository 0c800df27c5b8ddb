"""The flags that select the nodes, the route and the transport, and the function that queries."""

import argparse
import shlex
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from agent.cli import complain, options
from agent.cli.render.progress import progress
from agent.cluster import routing
from agent.cluster.fanout import fan_out
from agent.cluster.outcomes import Outcome, Transport, check_host
from agent.cluster.site import Site, file_beside
from agent.errors import UsageError, message_of
from agent.formats import hostlist
from agent.formats.units import parse_count, parse_duration, parse_positive


class Plan(NamedTuple):
    route: routing.Route
    later_hops: routing.Split

    def tree(self) -> routing.Tree:
        return routing.tree_of(self.route, self.later_hops)


class _AddHosts(argparse.Action):
    """Joins the hostlists of a repeated flag, which share one limit."""

    def __call__(self, parser: Any, args: argparse.Namespace, text: Any, flag: Any = None) -> None:
        hosts = args.hosts = args.hosts or []
        try:
            if len(hosts) + hostlist.count(text) > hostlist.MAX_HOSTS:
                raise ValueError(f"names more than the limit of {hostlist.MAX_HOSTS:,} hosts")
            hosts += parse_hosts(text)
        except ValueError as error:
            raise argparse.ArgumentError(self, str(error)) from None


def parse_hosts(text: str) -> list[str]:
    if not (hosts := hostlist.expand(text)):
        raise ValueError("names no host")
    return list(map(check_host, hosts))


def add_hosts(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument(
        "-w",
        dest="hosts",
        metavar="HOSTLIST",
        action=_AddHosts,
        required=required,
        help="the nodes",
    )
    options.add_config(parser)
    add = parser.add_argument_group("the forwarding tree").add_argument
    add(
        "--tree-width",
        metavar="N",
        type=options.checked(parse_count),
        help="(default TreeWidth, or 16)",
    )
    add(
        "--slurm-conf",
        metavar="FILE",
        help="take the nodes' order, the partitions and the routing from this",
    )
    add(
        "--topology",
        metavar="FILE",
        help="this topology.conf or topology.yaml; a tree is routed by switch",
    )
    add("--by", choices=("width", "partition", "switch"), help="overrides Slurm's files")


def add_transport(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reaching the nodes").add_argument
    defaults = Transport()
    add(
        "--tree",
        action="store_true",
        help="go through forwarders; so does --tree-width, --topology or --by",
    )
    add(
        "--timeout",
        metavar="D",
        type=options.checked(parse_duration),
        default=defaults.timeout,
        help="for one node (default 15s)",
    )
    add(
        "--fanout",
        metavar="N",
        type=options.checked(parse_positive),
        help="nodes asked at once (default clush.conf's)",
    )
    add(
        "--ssh-options",
        metavar="OPTIONS",
        type=options.checked(_check_shell_quoting),
        help="such as '-l admin' (default clush.conf's)",
    )
    add("--program", metavar="PATH", default=defaults.program, help="node-agent on the nodes")
    add("--socket", metavar="PATH", help="the agent's socket on the nodes")
    add(
        "--worker",
        choices=("ssh", "exec"),
        default=defaults.worker,
        help="exec runs here, with each name for %%h",
    )


def _check_shell_quoting(text: str) -> str:
    shlex.split(text)
    return text


def read_site(args: argparse.Namespace) -> Site:
    topology = args.topology
    if args.by == "switch" and not topology:
        beside = partial(file_beside, args.slurm_conf)
        if not (topology := beside("topology.yaml") or beside("topology.conf")):
            raise UsageError(
                "routing by switch needs --topology, or a topology file beside slurm.conf"
            )
    site = Site(args.hosts or [], args.slurm_conf, topology)
    if args.slurm_conf and site.unlisted:
        complain(
            message_of(
                f"{hostlist.fold(site.unlisted)}: not in {args.slurm_conf}, so taken as dynamic; "
                "no file has a dynamic node's own weight, features, topology or place in the order"
            )
        )
    return site


def plan(args: argparse.Namespace, site: Site, hosts: Sequence[str]) -> Plan:
    width = args.tree_width or site.conf.tree_width or routing.DEFAULT_WIDTH
    if width > routing.MAX_WIDTH:
        raise UsageError(f"the tree's width ({width}) is over the limit of {routing.MAX_WIDTH}")
    if args.by == "partition" and not args.slurm_conf:
        raise UsageError("routing by partition needs --slurm-conf")

    def by_partition(hosts: Sequence[str]) -> routing.Route:
        return routing.by_partition(site.in_order(set(hosts)), site.partition_of, width)

    by_width = partial(routing.by_width, width=width)
    if args.by:
        uses_partitions = args.by == "partition"
        uses_switches = args.by == "switch" and site.plugin == "tree"
    else:
        uses_partitions = site.conf.has_option("TopologyParam", "RoutePart")
        uses_switches = site.plugin == "tree" if args.topology else site.routes_by_switch()
    first_hop: routing.Split = by_partition if uses_partitions else by_width
    if not uses_switches:
        return Plan(first_hop(hosts), by_width)
    by_switch = partial(routing.by_switch, in_order=site.in_order, width=width)
    route = by_switch(list(dict.fromkeys(hosts)), site.controllers_network, on_one_leaf=first_hop)
    return Plan(route, partial(by_switch, network=site.network, on_one_leaf=by_width))


def ask(
    args: argparse.Namespace, queries: list[list[str]], site: Site | None = None
) -> list[Outcome]:
    """Each node's outcome, in the order of `-w`. Give `site` if it has been read already."""
    hosts = list(dict.fromkeys(args.hosts))
    tree: routing.Tree = {host: {} for host in hosts}
    if args.tree or args.tree_width is not None or args.topology or args.by:
        tree = plan(args, site or read_site(args), hosts).tree()
    transport = Transport(
        args.worker, args.program, args.socket, args.ssh_options, args.fanout, args.timeout
    )
    outcomes: dict[str, Outcome] = {}
    with progress("Asking", len(hosts)) as advance:

        def note(outcome: Outcome) -> None:
            outcomes[outcome.host] = outcome
            advance(1)

        fan_out(tree, queries, transport, note)
    return [outcomes[host] for host in hosts]
