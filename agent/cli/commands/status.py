"""Show the agent, its node, and whatever is failing."""

import argparse

from agent.cli import options
from agent.cli.query import ask, print_json

EXAMPLE = "node-agent status"

add_arguments = options.add_query


def run(args: argparse.Namespace) -> int:
    status = ask(args, "status")
    if args.json:
        print_json([status])
    elif status.get("hub"):
        from agent.cli.render.hub import show_hub

        show_hub(status)
    else:
        from agent.cli.render.views import show_status

        show_status(status)
    return 0
