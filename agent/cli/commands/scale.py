"""Work out the CPU and memory scaling percentages that a step would get on this node."""

import argparse

from agent.cli import complain, options
from agent.cli.query import ask, print_json
from agent.errors import UsageError

EXAMPLE = "node-agent scale --cpus 8 --mem 32G"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_step_size(parser)
    options.add_query(parser)


def run(args: argparse.Namespace) -> int:
    options.check_step_size(args)
    if args.cpus is args.tasks is args.mem is None:
        raise UsageError("say how large the step is, with --cpus, --tasks or --mem")
    share = ask(
        args,
        "scale",
        cpus=args.cpus,
        tasks=args.tasks,
        cpus_per_task=args.cpus_per_task,
        mem=args.mem,
    )
    if args.json:
        print_json([share])
    else:
        from agent.cli.render.views import show_share

        show_share(share)
    is_unknown = share["mem_scaling"] is None or (share["cpus"] and share["cpu_scaling"] is None)
    if is_unknown:
        complain("the node's CPUs or memory cannot be read; see node-agent status")
    return 1 if is_unknown else 0
