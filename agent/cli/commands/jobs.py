"""List the jobs on the node, or on a login node with a hub, those of the cluster.

A job's use includes that of all its steps, however short.

  JOB, USER     its id and its owner
  HOST          its node, with a hub or --from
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

With --ended, those that ran in the period, and have ended:
  ENDED, WALL   when its last task left, and how long it ran
  CPU EFF       its CPU time, as a part of CPUS times WALL
  NEEDED        the highest reading of that memory
  MEM EFF       NEEDED as a part of MEMORY
  PEAK          its highest memory with cached files
  GPU PEAK      its highest reading of GPU memory
  STATE         how it ended, where the scheduler told
  UNUSED        with --sort, the hours that it left unused in the period, as `usage` counts them

A dash is an unknown figure. A narrow window leaves out columns, and cuts a name short with a +.
"""

import argparse
import json
from itertools import islice

from agent.cli import listing, logs, options, period
from agent.cli.query import ask_pages, print_json
from agent.client import Fields
from agent.errors import AgentError, UsageError

EXAMPLE = "node-agent jobs --ended --month 2026-12 --account physics --sort unused"

MAX_ROWS = 200_000  # of a table

_ORDERS = {"end": None, "unused": "cpu_hours_unused", "unused-gpu": "gpu_hours_unused"}
_OF_ENDED = {"since": "--since", "until": "--until", "month": "--month", "files": "--from"}
_OF_ENDED |= {name: f"--{name}" for name in ("sort", "account", "partition", "cluster")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    listing.add_filters(parser)
    parser.add_argument(
        "--ended", action="store_true", help="the jobs in the history; the next flags need this"
    )
    period.add_period(parser)
    period.add_groups(parser)
    parser.add_argument(
        "--sort",
        type=str.lower,
        choices=_ORDERS,
        help="the oldest end first (default), or the most unused CPU- or GPU-hours",
    )
    logs.add_from(parser)
    options.add_query(parser)


def run(args: argparse.Namespace) -> int:
    if args.ended:
        return _list_ended(args)
    for name, flag in _OF_ENDED.items():
        if getattr(args, name) is not None:
            raise UsageError(f"{flag} needs --ended")
    pages = list(ask_pages(args, "jobs", job=args.job, user=args.user))
    answer, jobs = (
        pages[-1],
        [{"host": page["host"], **job} for page in pages for job in page["jobs"]],
    )
    if args.json:
        print_json(jobs)
    elif jobs:
        from agent.cli.render.listings import HOST, RUNNING_JOBS, show_listing

        job, user, *figures = RUNNING_JOBS
        show_listing([job, user, *[HOST] * ("hub" in answer), *figures], jobs)
    listing.conclude(args, answer, "jobs", is_empty=not jobs)
    return 0


def _list_ended(args: argparse.Namespace) -> int:
    from agent.cli.ended_jobs import EndedJobs
    from agent.runs.grouping import sorted_on_disk

    if args.root and not args.files:
        raise UsageError("only the daemon remembers ended jobs; leave out --root")
    source, order = EndedJobs(args), _ORDERS[args.sort or "end"]
    jobs = source.records()
    if order:
        keyed = ((1 if job[order] is None else -job[order], json.dumps(job)) for job in jobs)
        jobs = map(json.loads, sorted_on_disk(keyed, str))
    if args.json:
        print_json(jobs)
    elif listed := list(islice(jobs, MAX_ROWS + 1)):
        if len(listed) > MAX_ROWS:
            raise AgentError(f"the runs are over a table's limit of {MAX_ROWS:,}; give --json")
        _show(
            listed, has_hosts=bool(args.files) or "hub" in source.last_page, is_sorted=bool(order)
        )
    if not source.status or source.count:
        answer = source.last_page | {"problem": None}  # which has been told
        listing.conclude(args, answer, "jobs", is_empty=not source.count)
    return source.status


def _show(jobs: list[Fields], *, has_hosts: bool, is_sorted: bool) -> None:
    from agent.cli.render.listings import ENDED_JOBS, HOST, UNUSED_HOURS, show_listing

    job, user, *figures = ENDED_JOBS
    show_listing([job, user, *[HOST] * has_hosts, *UNUSED_HOURS * is_sorted, *figures], jobs)
