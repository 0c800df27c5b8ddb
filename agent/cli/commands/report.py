"""Say what a job was given, what it used, why it ended, and what to ask for next time.

With no JOB it takes the job that it runs in, so it can be the last line of a batch script.
It covers the job's part on this node; `cluster report` and --from join all its nodes.

  STEP          or in the report of several, a NODE or a TASK
  TIME          how long it ran
  CPUS, MEMORY  what it was given
  BUSY          its CPU TIME, as a part of CPUS times TIME
  NEEDED, PEAK  its highest memory without cached files, and with them
"""

import argparse
import os
import re
from typing import NamedTuple

import msgspec

from agent.advice.report import Report, as_record, report_of
from agent.cli import complain, logs, options
from agent.cli.query import ask_pages, print_json
from agent.errors import AgentError, UsageError, quoted
from agent.records import Run
from agent.runs.ids import as_written

EXAMPLE = "node-agent report 812"

_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID")


class _Found(NamedTuple):
    runs: list[Run]
    status: int
    is_whole: bool | None  # None if the job may have other nodes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job", metavar="JOB", nargs="?", type=parse_job, help="its id: 812, 4_1, or all of array 4"
    )
    logs.add_from(parser)
    options.add_query(parser)


def parse_job(text: str) -> str:
    if not re.fullmatch(r"[^,-][^,]{0,255}", text.strip()) or not text.isprintable():
        raise argparse.ArgumentTypeError(f"expected the id of one job, found {quoted(text)}")
    return text.strip()


def run(args: argparse.Namespace) -> int:
    job = as_written(args.job or _own_job(args))
    runs, status, is_whole = _read(args, job) if args.files else _ask(args, job)
    if not args.job:  # the last task of an array has the array's own id
        runs = [run for run in runs if run.job.job == job] or runs
    if not runs:
        raise AgentError(f"no line of job {job} is in the files")
    report = report_of(runs, is_at_its_end=not (args.job or args.files), is_whole=is_whole)
    print_report(report, as_json=args.json)
    return status


def print_report(report: Report, *, as_json: bool) -> None:
    if as_json:
        parts = (part for own in report.jobs.values() for attempt in own for part in attempt)
        print_json(map(as_record, parts))
    else:
        from agent.cli.render.report import show_report

        show_report(report)


def _own_job(args: argparse.Namespace) -> str:
    if job := next(filter(None, map(os.environ.get, _JOB_VARIABLES)), None):
        index = os.environ.get("LSB_JOBINDEX", "0")
        return job if index == "0" or job != os.environ.get("LSB_JOBID") else f"{job}[{index}]"
    order = ", before --from" if args.files else ""
    raise UsageError(f"give a job's id{order}: none of {', '.join(_JOB_VARIABLES)} is set")


def _read(args: argparse.Namespace, job: str) -> _Found:
    from agent.runs.logs import runs_in

    with logs.reading(args) as (tally, advance):
        try:
            runs = runs_in(args.files, [job], tally, advance)
        except ValueError as error:
            raise AgentError(f"job {job}: {error}; ask for one task or one node") from None
    return _Found(runs, 1 if tally.file_errors else 0, not (tally.file_errors or tally.bad_lines))


def _ask(args: argparse.Namespace, job: str) -> _Found:
    pages = list(ask_pages(args, "runs", job=job))
    try:
        runs = [run for page in pages for run in msgspec.convert(page["runs"], list[Run])]
    except msgspec.ValidationError:
        raise AgentError("the daemon is of another release; restart it") from None
    error = next(filter(None, (page["problem"] for page in pages)), None)
    if not runs:
        whose = " of yours" if pages[0]["filtered"] else ""
        where = f"is running under {args.root}" if args.root else "is known on this node"
        hint = "" if args.root else "; `node-agent cluster report` asks the nodes that it ran on"
        raise AgentError(f"no job {job}{whose} {where}{f': {error}' if error else hint}")
    if error:
        complain(f"part of its history may be missing: {error}")
        return _Found(runs, 1, is_whole=False)
    nodes = None if args.job else os.environ.get("SLURM_JOB_NUM_NODES")
    return _Found(runs, 0, is_whole=nodes == "1" if nodes else None)
