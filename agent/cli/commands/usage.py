"""Sum the CPU-, memory- and GPU-hours that jobs held and used, the most unused CPU-hours first.

A job counts whole if it ran at any time in the period, and one that is still running counts so far.

  USER          the group, which may also be an ACCOUNT or a PARTITION
  JOBS          how many different ones
  CPU-H HELD    CPUs times hours; in the second table, GPU-H HELD
  USED, UNUSED  the hours of those that were busy, and that were not
  EFFIC.        USED as a part of what was held
  GIB-H HELD    GiB of memory times hours
  NEEDED        the same of each job's peak without cached files
"""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import get_args

import msgspec

from agent.cli import complain, logs, options
from agent.cli.query import ask, ask_pages, print_json
from agent.client import Fields
from agent.formats.words import ONLY_YOUR_JOBS
from agent.runs.log_reader import read_lines
from agent.runs.usage import Group, Grouping, JobLine, usage_of

EXAMPLE = "node-agent usage --by account --since 7d --from /var/log/agents.jsonl*"

_EVENTS = (b"job_started", b"job_sample", b"job_ended")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by", type=str.lower, choices=get_args(Grouping), default="user", help="(default user)"
    )
    options.add_since(parser, "only the jobs that ran")
    parser.add_argument(
        "--ended", action="store_true", help="leave out unfinished jobs, so that periods add up"
    )
    logs.add_from(parser)
    options.add_query(parser)


def run(args: argparse.Namespace) -> int:
    groups, status = _from_files(args) if args.files else _from_node(args)
    if args.json:
        print_json({args.by: group.name, **msgspec.to_builtins(group)} for group in groups)
    elif groups:
        from agent.cli.render.usage import show_usage

        show_usage(args.by, groups)
    if not groups:
        print("No jobs were found.", file=sys.stderr if args.json else sys.stdout)
    return status


def _from_files(args: argparse.Namespace) -> tuple[list[Group], int]:
    parsers = dict.fromkeys(_EVENTS, msgspec.json.Decoder(JobLine).decode)
    with logs.reading(args) as (tally, advance):
        lines = read_lines(args.files, parsers, tally, advance)
        groups = usage_of(lines, args.by, args.since, only_ended=args.ended)
    return groups, 1 if tally.file_errors else 0


def _from_node(args: argparse.Namespace) -> tuple[list[Group], int]:
    running = ask(args, "jobs")  # first, so that a job which ends meanwhile is in one or both
    errors = {running["problem"]}

    def jobs() -> Iterator[Fields]:
        yield from (
            {**job, "read_time": job["read_time"] or time.time()} for job in running["jobs"]
        )
        for page in () if args.root else ask_pages(args, "history", since=args.since):
            errors.add(page["problem"])
            yield from page["jobs"]

    groups = usage_of(
        (msgspec.convert(job, JobLine) for job in jobs()), args.by, only_ended=args.ended
    )
    if running["filtered"]:
        complain(ONLY_YOUR_JOBS)
    for error in filter(None, errors):
        complain(f"jobs may be missing: {error}")
    return groups, 1 if any(errors) else 0
