"""Show the hub, the nodes that are silent or unhealthy, and the times of which it lacks jobs.

It asks the hub in DIR, or where there is none, a login node's agent. Exits with 1 if a node is
silent or unhealthy, or a part of the hub is failing.
"""

import argparse
import os

from agent import client
from agent.cli import options
from agent.cli.commands.hub import flags
from agent.cli.query import print_json

EXAMPLE = "node-agent hub status"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="print one JSON record, with every node"
    )
    flags.add_state(parser)
    options.add_socket(parser)
    parser.set_defaults(config=None)


def run(args: argparse.Namespace) -> int:
    is_here = not args.socket and os.path.exists(args.state.directory)
    status = client.ask(args.state.socket if is_here else options.socket_path(args), "/v1/hub")
    if args.json:
        print_json([status])
    else:
        from agent.cli.render.hub import show_hub

        show_hub(status)
    is_well = all(node["state"] in ("ok", "stopped") for node in status["nodes"])
    return 0 if is_well and not status["failed_sources"] else 1
