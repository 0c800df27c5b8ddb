"""The flags that select the nodes, the route and the transport, and the function that queries."""

import argparse
import errno
import os
import shlex
from functools import partial
from typing import NamedTuple

from agent.cli import options
from agent.cli.render.progress import progress
from agent.cluster import routing
from agent.cluster.outcomes import Outcome, Transport, check_host
from agent.cluster.slurm_conf import SlurmConf, read_slurm_conf
from agent.cluster.switches import Switches, read_switches
from agent.errors import SourceError, UsageError
from agent.formats import hostlist
from agent.formats.units import parse_count, parse_duration, parse_positive

MAX_DEPTH = 64


class Plan(NamedTuple):
    route: routing.Route
    later_hops: routing.Split
    switches: Switches

    def tree(self) -> routing.Tree:
        if self.route.depth > MAX_DEPTH:
            raise UsageError(f"the tree is {self.route.depth} deep, over the limit of {MAX_DEPTH}")
        return routing.tree_of(self.route, self.later_hops)


def parse_hosts(text: str) -> list[str]:
    if not (hosts := hostlist.expand(text)):
        raise ValueError("names no host")
    return list(map(check_host, hosts))


def add_hosts(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    hosts = options.checked(parse_hosts)
    parser.add_argument(
        "-w",
        dest="hosts",
        metavar="HOSTLIST",
        type=hosts,
        action="extend",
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
        help="route by the switches of this topology.conf or topology.yaml",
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


def slurm_conf(args: argparse.Namespace) -> SlurmConf:
    if not args.slurm_conf:
        return SlurmConf()
    try:
        conf = read_slurm_conf(args.slurm_conf)
    except SourceError as error:
        raise UsageError(str(error)) from None
    if unknown := [host for host in args.hosts if host not in conf.weights]:
        raise UsageError(f"{args.slurm_conf} has no node {hostlist.fold(unknown)}")
    return conf


def plan(
    args: argparse.Namespace, conf: SlurmConf, hosts: list[str], *, needs_switches: bool = False
) -> Plan:
    width = args.tree_width or conf.tree_width or routing.DEFAULT_WIDTH
    if width > routing.MAX_WIDTH:
        raise UsageError(f"the tree's width ({width}) is over the limit of {routing.MAX_WIDTH}")
    by = args.by or ("switch" if args.topology else conf.routes_by)
    if by == "partition" and not args.slurm_conf:
        raise UsageError("routing by partition needs --slurm-conf")
    switches: Switches = {}
    if by == "switch" or needs_switches:
        switches = _switches(args, conf, is_needed=by == "switch")

    by_width = partial(routing.by_width, width=width)
    if by == "width":
        return Plan(by_width(hosts), by_width, switches)
    wanted = set(hosts)
    in_order = [host for host in conf.weights if host in wanted] or hostlist.in_order(hosts)
    if by == "partition":
        route = routing.by_partition(in_order, conf.partitions.values(), width)
        return Plan(route, by_width, switches)
    by_switch = partial(routing.by_switch, switches=switches, width=width)
    return Plan(by_switch(in_order), by_switch, switches)


def _switches(args: argparse.Namespace, conf: SlurmConf, *, is_needed: bool) -> Switches:
    names = ["topology.yaml"] if args.slurm_conf else []
    if args.slurm_conf and (is_needed or conf.may_be_tree):
        names.append("topology.conf")
    beside = (os.path.join(os.path.dirname(args.slurm_conf), name) for name in names)
    path = args.topology or next(filter(os.path.exists, beside), None)
    if path is None and is_needed:
        raise UsageError("routing by switch needs --topology, or a topology file beside slurm.conf")
    try:
        return read_switches(path) if path else {}
    except SourceError as error:
        raise UsageError(str(error)) from None


def ask(
    args: argparse.Namespace, queries: list[list[str]], conf: SlurmConf | None = None
) -> list[Outcome]:
    """Each node's outcome, in the order of `-w`. Give `conf` if it has been read already."""
    try:
        from agent.cluster.fanout import fan_out
    except ImportError:
        raise UsageError(
            "this needs ClusterShell: install node-agent with its `cluster` extra"
        ) from None
    hosts = list(dict.fromkeys(args.hosts))
    tree: routing.Tree = {host: {} for host in hosts}
    if args.tree or args.tree_width is not None or args.topology or args.by:
        tree = plan(args, conf or slurm_conf(args), hosts).tree()
    transport = Transport(
        args.worker, args.program, args.socket, args.ssh_options, args.fanout, args.timeout
    )
    outcomes: dict[str, Outcome] = {}
    with progress("Asking", len(hosts)) as advance:

        def note(outcome: Outcome) -> None:
            outcomes[outcome.host] = outcome
            advance(1)

        try:
            fan_out(tree, queries, transport, note)
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            raise UsageError("too many open files: lower --fanout, or raise `ulimit -n`") from None
    return [outcomes[host] for host in hosts]
