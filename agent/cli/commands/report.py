"""Say what a job was given, what it used, why it ended, and what to ask for next time.

With no JOB it takes the job that it runs in, so it can be the last line of a batch script, or
outside a job, your latest. On a login node with a hub it covers all the job's nodes. Elsewhere it
covers this node, and `cluster report` or --from joins the others.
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
from collections.abc import Collection

from msgspec import to_builtins

from agent.advice.recent import Recent, recent_advice
from agent.advice.report import Report, as_record, report_of
from agent.advice.submission import Scope
from agent.cli import job_runs, logs, options
from agent.cli.daemon_runs import Found, ask_for, latest_job, similar_to
from agent.cli.query import print_json
from agent.errors import AgentError, UsageError
from agent.records import Run
from agent.runs.ids import as_written

EXAMPLE = "node-agent report 812"

_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job",
        metavar="JOB",
        nargs="?",
        type=options.parse_job,
        help="its id: 812, 4_1, or all of array 4",
    )
    job_runs.add_cluster(parser)
    add_html(parser)
    logs.add_from(parser)
    options.add_query(parser)


def run(args: argparse.Namespace) -> int:
    check_form(args)
    job, is_inside = _wanted_job(args)
    found = _read(args, job) if args.files else ask_for(args, job, is_inside=is_inside)
    runs, scope, settings = found.runs, found.scope, found.settings
    if not args.job:  # the last task of an array has the array's own id
        runs = [run for run in runs if run.job.job == job] or runs
        scope = scope._replace(is_inside=is_inside and not (args.files or found.is_from_hub))
    if not runs:
        raise AgentError(f"no line of job {job} is in the files")
    runs = job_runs.of_one_cluster(job, runs, args.cluster)
    if settings is None or args.config:
        settings = options.origin(args).load().advice
    report, recent = report_of(runs, scope, settings), None
    if found.is_from_hub:
        recent = recent_advice(report.runs, similar_to(args, report.runs), settings)
    print_report(args, report, recent)
    return found.status


def add_html(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", action="store_true", help="print the job's page, as one file")


def check_form(args: argparse.Namespace) -> None:
    if args.html and args.json:
        raise UsageError("give either --html or --json, not both")


def print_report(args: argparse.Namespace, report: Report, recent: Recent | None = None) -> None:
    if args.html:
        from agent.pages.job import job_page

        print(job_page(report, recent).encode("ascii", "xmlcharrefreplace").decode())  # any locale
    elif args.json:
        parts = (part for own in report.jobs.values() for attempt in own for part in attempt)
        of_all = {"nodes_missing": report.scope.nodes_missing, "recent": to_builtins(recent)}
        print_json(as_record(part) | of_all for part in parts)
    else:
        from agent.cli.render.report import show_report

        show_report(report, recent)


def _wanted_job(args: argparse.Namespace) -> tuple[str, bool]:
    """Its id, and whether the command runs inside it."""
    if args.job:
        return as_written(args.job), False
    if job := next(filter(None, map(os.environ.get, _JOB_VARIABLES)), None):
        index = os.environ.get("LSB_JOBINDEX", "0")
        has_no_index = index == "0" or job != os.environ.get("LSB_JOBID")
        return as_written(job if has_no_index else f"{job}[{index}]"), True
    if args.files or args.root:
        order = ", before --from" if args.files else ""
        raise UsageError(f"give a job's id{order}: none of {', '.join(_JOB_VARIABLES)} is set")
    job, cluster = latest_job(args)
    args.cluster = args.cluster or cluster
    return job, False


def _read(args: argparse.Namespace, job: str) -> Found:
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
    return Found(runs, Scope(has_all_sources, tasks), 1 if tally.may_lack_jobs else 0)
