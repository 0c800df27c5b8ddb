"""Say what a job was given, what it used, why it ended, and what to ask for next time.

With no JOB it takes the job that it runs in, so it can be the last line of a batch script.
It covers the job's part on this node; `cluster report` and --from join all its nodes.
What the agent was not told of a Slurm job, it asks of sacct.

  STEP          or in the report of several, a NODE or a TASK
  TIME          how long it ran
  CPUS, MEMORY  what it was given
  BUSY          its CPU TIME, as a part of CPUS times TIME
  NEEDED, PEAK  its highest memory without the caches that it could do without, and with them
  PROGRAM       all the processes of one name, with the most PROCESSES and THREADS that it had
  WORKING       how many of its threads usually did the work
  WAITED        the part of their time in which those waited for a CPU
"""

import argparse
import os
import re
import time
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from agent.advice.report import Report, as_record, report_of
from agent.advice.rules import AdviceSettings
from agent.advice.submission import Scope
from agent.cli import complain, job_runs, logs, options
from agent.cli.query import ask_pages, print_json
from agent.client import Fields
from agent.errors import AgentError, UsageError, quoted
from agent.records import Run
from agent.runs.ids import as_written

EXAMPLE = "node-agent report 812"

ENDING_SECONDS = 20.0  # how long to wait for the daemon to learn how a job has just ended

_IDS_AT_ONCE = 200
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID")


class _Found(NamedTuple):
    runs: list[Run]
    scope: Scope
    status: int
    settings: Any = None  # the daemon's section `advice`


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job", metavar="JOB", nargs="?", type=parse_job, help="its id: 812, 4_1, or all of array 4"
    )
    job_runs.add_cluster(parser)
    logs.add_from(parser)
    options.add_query(parser)


def parse_job(text: str) -> str:
    if not re.fullmatch(r"[^,-][^,]{0,255}", text.strip()) or not text.isprintable():
        raise argparse.ArgumentTypeError(f"expected the id of one job, found {quoted(text)}")
    return text.strip()


def run(args: argparse.Namespace) -> int:
    job = as_written(args.job or _own_job(args))
    runs, scope, status, settings = _read(args, job) if args.files else _ask(args, job)
    if not args.job:  # the last task of an array has the array's own id
        runs = [run for run in runs if run.job.job == job] or runs
        scope = scope._replace(is_inside=not args.files)
    if not runs:
        raise AgentError(f"no line of job {job} is in the files")
    runs = job_runs.of_one_cluster(job, runs, args.cluster)
    if settings is None or args.config:
        settings = options.origin(args).load().advice
    print_report(report_of(runs, scope, settings), as_json=args.json)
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
    from agent.runs.log_files import Tally
    from agent.runs.logs import runs_in

    def find_more(ids: Collection[str]) -> list[Run]:
        return runs_in(args.files, ids, Tally())

    can_read_again = all(map(os.path.isfile, args.files))  # unlike a pipe
    try:
        with logs.reading(args) as (tally, advance):
            runs = runs_in(args.files, [job], tally, advance)
        runs, tasks = job_runs.gather(
            job, runs, find_more if can_read_again else None, asks_sacct=True
        )
    except ValueError as error:
        raise AgentError(f"job {job}: {error}; ask for one task or one node") from None
    has_all_sources = not (tally.file_errors or tally.bad_lines)
    return _Found(runs, Scope(has_all_sources, tasks), 1 if tally.may_lack_jobs else 0)


def _ask(args: argparse.Namespace, job: str) -> _Found:
    pages: list[Fields] = []

    def find(ids: Collection[str]) -> list[Run]:
        listed, runs = sorted(ids), dict[str, Run]()
        for start in range(0, len(listed), _IDS_AT_ONCE):
            pages.extend(more := _pages(args, ",".join(listed[start : start + _IDS_AT_ONCE])))
            found = _decoded([run for page in more for run in page["runs"]], list[Run])
            runs |= {run.job.job_key: run for run in found}
        return list(runs.values())

    runs, tasks = job_runs.gather(
        job, find([job]), find, asks_sacct=bool(args.job and not args.root)
    )
    error = next(filter(None, (page["problem"] for page in pages)), None)
    if not runs:
        whose = " of yours" if pages[0]["filtered"] else ""
        where = f"is running under {args.root}" if args.root else "is known on this node"
        hint = "" if args.root else "; `node-agent cluster report` asks the nodes that it ran on"
        raise AgentError(f"no job {job}{whose} {where}{f': {error}' if error else hint}")
    if error:
        complain(f"part of its history may be missing: {error}")
    settings = _decoded(pages[-1].get("advice", {}), AdviceSettings)
    return _Found(runs, Scope(False if error else None, tasks), 1 if error else 0, settings)


def _pages(args: argparse.Namespace, ids: str) -> list[Fields]:
    """The daemon's pages, once the job has ended. The wait is halved for `cluster report`."""
    deadline = time.monotonic() + ENDING_SECONDS / (2 if job_runs.is_local() else 1)
    while True:
        pages = list(ask_pages(args, "runs", job=ids))
        if not pages[-1].get("ending") or time.monotonic() > deadline:
            return pages
        time.sleep(0.5)


def _decoded(answer: object, kind: Any) -> Any:
    try:
        return msgspec.convert(answer, kind)
    except msgspec.ValidationError:
        raise AgentError("the daemon is of another release; restart it") from None
