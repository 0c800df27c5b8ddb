"""List the jobs on the node. A job's use includes that of all its steps, however short.

SHARE is the scaling percentage: how much of the node's CPUs or memory the job was given.
BUSY is how much of its CPUs it has used since the last sample. NEEDED is its memory without
cached files: now, or with --ended the highest reading. PEAK includes cached files.
A dash is an unknown figure.
GPU BUSY is the mean over all the GPUs that it was given or uses.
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
