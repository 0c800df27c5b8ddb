"""Say which nodes a request would get by Slurm's rules, from what is free now or from a file.

It is advice, and allocates nothing. If nothing fits it says why, and exits with 1.
"""

import argparse
from collections.abc import Iterator

import msgspec

from agent.cli import complain, options
from agent.cli.commands.cluster import reach
from agent.cli.query import print_json
from agent.cluster.answers import Health, Resources
from agent.cluster.evaluation import Node, Request
from agent.cluster.fit import NoFitError, fit
from agent.cluster.nodes_file import Listed, read_nodes_file
from agent.cluster.outcomes import Outcome
from agent.cluster.site import Site
from agent.errors import SourceError, UsageError
from agent.formats.by_host import folded
from agent.formats.units import parse_count, parse_positive
from agent.formats.words import counted

EXAMPLE = "node-agent cluster fit -w 'gpu[001-128]' --cpus 96 --gpus 8 --max-nodes 2"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, positive = parser.add_argument, options.checked(parse_positive)
    add(
        "--nodes-file",
        metavar="FILE",
        help="in place of -w: JSON lines of host, free_cpus, free_gpus, weight",
    )
    add("--cpus", metavar="N", type=positive, required=True, help="the total on all nodes")
    count = options.checked(parse_count)
    add("--gpus", metavar="N", type=count, default=0, help="the total on all nodes")
    add("--min-nodes", metavar="N", type=positive, default=1, help="use at least this many")
    add("--max-nodes", metavar="N", type=positive, help="use at most this many")
    add("--tasks", metavar="N", type=positive, help="use no more nodes than this, where possible")
    add(
        "--required",
        metavar="HOSTLIST",
        type=options.checked(reach.parse_hosts),
        default=[],
        help="select these nodes first",
    )
    add("--whole-node", action="store_true", help="take all of each node's free CPUs")
    add("--max-cpus", metavar="N", type=positive, help="take up to this many, if they are free")
    add("--json", action="store_true", help="print the CPUs granted on each node")
    reach.add_hosts(parser, required=False)
    reach.add_transport(parser)


def run(args: argparse.Namespace) -> int:
    if bool(args.hosts) == bool(args.nodes_file):
        raise UsageError("give either -w or --nodes-file")
    if args.nodes_file and args.slurm_conf:
        raise UsageError("--nodes-file gives the order and the weights; leave out --slurm-conf")
    args.required = frozenset(args.required)
    request = Request._make(vars(args)[name] for name in Request._fields)
    site = reach.read_site(args)
    plugin = [] if site.plugin == "flat" else [f"topology/{site.plugin}"]
    if ignored := [*plugin, *site.conf.selection_settings()]:
        complain(f"fit does not model {' or '.join(ignored)}, so Slurm may choose other nodes")
    nodes, status = (list(_live_nodes(args, site)), 0) if args.hosts else _nodes_from_file(args)
    for line in folded((n.host, f"left out: {n.left_out}") for n in nodes if n.left_out):
        complain(line)
    try:
        grants = fit(nodes, request)
    except NoFitError as error:
        if args.json:
            print_json([{"nodes": {}, "reason": str(error)}])
        raise
    if args.json:
        print_json([{"nodes": grants}])
    else:
        print(*folded((host, counted(cpus, "CPU")) for host, cpus in grants.items()), sep="\n")
    return status


def _live_nodes(args: argparse.Namespace, site: Site) -> Iterator[Node]:
    table = site.table  # first, so that a bad file is reported before any node is asked
    queries = [["node", "--json"], ["health", "--json"]]
    outcomes = {outcome.host: outcome for outcome in reach.ask(args, queries, site)}
    for host in table:
        if host in outcomes:
            yield _node_from_outcome(outcomes[host], site.weight_of(host), args.gpus)
        else:  # a node outside -w offers no CPUs, but still splits a run of consecutive nodes
            yield Node(host)


def _node_from_outcome(outcome: Outcome, weight: int, gpus_wanted: int) -> Node:
    if outcome.error:
        return Node(outcome.host, left_out=outcome.error)
    try:
        free, health = msgspec.convert(outcome.records, tuple[Resources, Health])
    except msgspec.ValidationError as error:
        return Node(outcome.host, left_out=f"garbled answer: {error}")
    if not health.healthy:
        return Node(outcome.host, left_out="; ".join(health.problems) or "unhealthy")
    return _node(Listed(outcome.host, free.cpus_free, free.gpus_free, weight), gpus_wanted)


def _nodes_from_file(args: argparse.Namespace) -> tuple[list[Node], int]:
    """The nodes, and the exit status: 1 if a line was left out."""
    try:
        listed, bad_lines = read_nodes_file(args.nodes_file, complain)
    except SourceError as error:
        raise UsageError(str(error)) from None
    return [_node(each, args.gpus) for each in listed], 1 if bad_lines else 0


def _node(listed: Listed, gpus_wanted: int) -> Node:
    if not listed.healthy:
        return Node(listed.host, left_out="unhealthy")
    if listed.free_cpus is None or (gpus_wanted and listed.free_gpus is None):
        unknown = "CPUs" if listed.free_cpus is None else "GPUs"
        return Node(listed.host, left_out=f"its free {unknown} are unknown")
    return Node(listed.host, listed.free_cpus, listed.free_gpus or 0, listed.weight)
