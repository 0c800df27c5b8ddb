"""Count the sockets, cores, threads, NUMA nodes and GPUs of this node, or of each FILE.

Columns:
  GPU           its PCI address
  VENDOR        with its PCI ID and its MODEL, where that is known
  NUMA          the NUMA node that it is attached to
"""

import argparse
import os

from agent.cli import complain, options
from agent.cli.query import ask, print_json
from agent.client import Fields
from agent.errors import AgentError, SourceError, UsageError

EXAMPLE = "node-agent topology --root /"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="*",
        help="hwloc XML, Cray BASIL or PBS's Windows text; may be gzipped",
    )
    options.add_query(parser)


def run(args: argparse.Namespace) -> int:
    if args.files and args.root:
        raise UsageError("give either files or --root, not both")
    if args.files:
        return _print_files(args)
    topology = ask(args, "topology")
    _print(topology["host"], topology, args)
    if topology["problem"]:
        raise AgentError(f"that is the last topology, as probing now fails: {topology['problem']}")
    return 0


def _print_files(args: argparse.Namespace) -> int:
    import msgspec

    from agent.collectors.topology.files import read_file

    rule = options.origin(args).load().topology.gpus
    status = 0
    for file in args.files:
        try:
            _print(file, {"file": file, **msgspec.to_builtins(read_file(file, rule))}, args)
        except SourceError as error:
            complain(error)
            status = 1
    return status


def _print(name: str | None, topology: Fields, args: argparse.Namespace) -> None:
    if args.json:
        print_json([topology])
    else:
        from agent.cli.render.drawing import show_topology

        show_topology(name, topology, is_of_pbs=_is_of_pbs(topology, args))


def _is_of_pbs(topology: Fields, args: argparse.Namespace) -> bool:
    has_pbs = os.path.exists(os.path.join(args.root or "/", "etc/pbs.conf"))
    return has_pbs or topology["source"] in ("basil", "windows")
