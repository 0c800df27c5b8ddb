"""List the job steps on the node.

  STEP, USER    its id and its owner
  CPUS, MEMORY  what it was given
  CPU SHARE     the scaling percentage: its CPUs as a part of the node's
  MEM SHARE     the same of its memory; a dash if it has no limit
  BUSY          how much of its CPUs it has used since the last sample
  CPU TIME      all that it has used
  USED          its memory now, with cached files
  GPUS          how many its job was given
  GPU BUSY      the mean over the GPUs that it has processes on
  GPU MEM       what its processes hold on them

With --ended:
  ENDED, WALL   when its last task left, and how long it ran
  CPU EFF       its CPU time, as a part of CPUS times WALL
  NEEDED        its highest memory without the caches that it could do without
  MEM EFF       NEEDED as a part of MEMORY
  PEAK          its highest memory with cached files
  GPU PEAK      its highest reading of GPU memory

A dash is an unknown figure. A narrow window leaves out columns, and cuts a name short with a +.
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
