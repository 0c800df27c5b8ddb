"""Sum the CPU-, memory- and GPU-hours that jobs held and used, the most unused CPU-hours first.

Each run is cut at the edges of the period, so adjacent periods add up. One that is still running
counts so far. The exit status is 1 if jobs may be missing.

  USER          the group, which may also be an ACCOUNT, a PARTITION, a CLUSTER or a PROGRAM
  JOBS          how many different ones
  CPU-H HELD    CPUs times hours; in the second table, GPU-H HELD
  USED, UNUSED  the hours of those that were busy, and that were not
  UNSEEN        the GPU-hours whose use is not known
  EFFIC.        USED as a part of what was held, and seen
  GIB-H HELD    GiB of memory times hours
  NEEDED        the same of each job's peak without cached files
  KWH, KG CO2E  their energy where nodes have a meter, and its carbon where a site gives a factor
"""

import argparse
import sys
from typing import get_args

import msgspec

from agent.cli import logs, options, period
from agent.cli.period_runs import PeriodRuns
from agent.cli.query import print_json
from agent.errors import UsageError
from agent.runs.usage import Grouping

EXAMPLE = "node-agent usage --by account --month 2026-12 --from /var/log/agents.jsonl*"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by", type=str.lower, choices=get_args(Grouping), default="user", help="(default user)"
    )
    period.add_period(parser)
    parser.add_argument(
        "--user", metavar="U", type=options.parse_filter, help="only this user's, by name or uid"
    )
    period.add_groups(parser)
    parser.add_argument("--ended", action="store_true", help="leave out the runs that go on")
    parser.add_argument("--csv", action="store_true", help="print a row for each group")
    logs.add_from(parser)
    options.add_query(parser)


def run(args: argparse.Namespace) -> int:
    if args.csv and args.json:
        raise UsageError("give either --csv or --json, not both")
    runs = PeriodRuns(args)
    groups = runs.usage(args.by)
    if args.json:
        print_json({args.by: group.name, **msgspec.to_builtins(group)} for group in groups)
    elif args.csv:
        from agent.summaries.usage import csv_of

        print(csv_of(args.by, groups), end="")
    elif groups:
        from agent.cli.render.usage import show_usage

        show_usage(args.by, groups)
    if not groups:
        print("No jobs were found.", file=sys.stderr if args.json or args.csv else sys.stdout)
    return runs.status
