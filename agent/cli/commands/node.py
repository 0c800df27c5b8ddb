"""Show the node's CPUs, memory and GPUs: total, allocated and free; and its power and I/O."""

import argparse

from agent.cli import options
from agent.cli.query import ask, print_json

EXAMPLE = "node-agent node --json"

add_arguments = options.add_query


def run(args: argparse.Namespace) -> int:
    node = ask(args, "node")
    if args.json:
        print_json([node])
    else:
        from agent.cli.render.views import show_node

        show_node(node)
    return 1 if None in (node["cpus_online"], node["mem_total_bytes"], node["steps"]) else 0
