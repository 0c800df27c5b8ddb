"""List the jobs on the node. A job's use includes that of all its steps, however short.

  JOB, USER     its id and its owner
  STARTED       when it began on this node
  CPUS, MEMORY  what it was given
  CPU SHARE     the scaling percentage: its CPUs as a part of the node's
  MEM SHARE     the same of its memory; a dash if it has no limit
  BUSY          how much of its CPUs it has used since the last sample
  CPU TIME      all that it has used
  NEEDED        its memory now, without the caches that it could do without
  GPUS          how many it was given
  GPU BUSY      the mean over all the GPUs that it was given or uses
  GPU MEM       what its processes hold on them

With --ended:
  ENDED, WALL   when its last task left, and how long it ran
  CPU EFF       its CPU time, as a part of CPUS times WALL
  NEEDED        the highest reading of that memory
  MEM EFF       NEEDED as a part of MEMORY
  PEAK          its highest memory with cached files
  GPU PEAK      its highest reading of GPU memory
  STATE         how it ended, where the scheduler told

A dash is an unknown figure. A narrow window leaves out columns, and cuts a name short with a +.
"""

import argparse

from agent.cli import listing, options
from agent.cli.query import ask_pages, print_json
from agent.client import Fields
from agent.errors import UsageError

EXAMPLE = "node-agent jobs --ended --since 2h"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    listing.add_filters(parser)
    parser.add_argument(
        "--ended", action="store_true", help="the jobs in the history, oldest end first"
    )
    options.add_since(parser, "with --ended, only those that ended")
    options.add_query(parser)


def run(args: argparse.Namespace) -> int:
    if args.since is not None and not args.ended:
        raise UsageError("--since needs --ended")
    if args.ended and args.root:
        raise UsageError("only the daemon remembers ended jobs; leave out --root")
    jobs: list[Fields] = []
    is_empty, error = True, None
    route = "history" if args.ended else "jobs"
    for answer in ask_pages(args, route, job=args.job, user=args.user, since=args.since):
        is_empty, error = is_empty and not answer["jobs"], error or answer["problem"]
        if args.json:
            print_json({"host": answer["host"], **job} for job in answer["jobs"])
        else:
            jobs += answer["jobs"]
    if jobs:
        from agent.cli.render.listings import ENDED_JOBS, RUNNING_JOBS, show_listing

        show_listing(ENDED_JOBS if args.ended else RUNNING_JOBS, jobs)
    listing.conclude(args, answer | {"problem": error}, "jobs", is_empty=is_empty)
    return 0
