"""List the job steps on the node.

SHARE is the scaling percentage: how much of the node's CPUs or memory the step was given.
BUSY is how much of its CPUs it has used since the last sample. USED and PEAK include cached
files, and NEEDED is the highest reading without them. A dash is an unknown figure.
GPU BUSY is the mean over the GPUs that it has processes on.
"""

import argparse

from agent.cli import listing, options
from agent.cli.query import ask, print_json
from agent.errors import UsageError

EXAMPLE = "node-agent steps --user alice"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    listing.add_filters(parser, "12, 12.0, 4_1, all of array 4")
    parser.add_argument(
        "--ended", action="store_true", help="the steps that ended lately, oldest first"
    )
    options.add_query(parser)


def run(args: argparse.Namespace) -> int:
    if args.ended and args.root:
        raise UsageError("only the daemon remembers ended steps; leave out --root")
    answer = ask(args, "ended" if args.ended else "steps", job=args.job, user=args.user)
    steps = answer["steps"]
    if args.json:
        print_json({"host": answer["host"], **step} for step in steps)
    elif steps:
        from agent.cli.render.listings import ENDED_STEPS, RUNNING_STEPS, show_listing

        show_listing(ENDED_STEPS if args.ended else RUNNING_STEPS, steps)
    listing.conclude(args, answer, "steps", is_empty=not steps)
    return 0
