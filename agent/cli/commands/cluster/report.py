"""Report on a job across all its nodes, and point out a node that lags or idles.

Without -w, the nodes are those that Slurm has for the job. A node that gives no answer is reported
with the cause, and the exit status is then 1.
"""

import argparse
import asyncio

from msgspec.structs import replace

from agent.advice.report import report_of, run_from
from agent.advice.submission import Scope
from agent.cli import complain, job_runs, options
from agent.cli.commands.cluster import reach
from agent.cli.commands.report import add_html, check_form, print_report
from agent.cluster.outcomes import check_host
from agent.errors import AgentError
from agent.formats.by_host import folded
from agent.records import Run
from agent.runs.ids import as_written
from agent.schedulers.slurm.placement import nodes_of

EXAMPLE = "node-agent cluster report 812"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", type=options.parse_job, help="the job's id")
    parser.add_argument("--json", action="store_true", help="print a record for each node's run")
    add_html(parser)
    job_runs.add_cluster(parser)
    reach.add_hosts(parser, required=False)
    reach.add_transport(parser)


def run(args: argparse.Namespace) -> int:
    check_form(args)
    args.hosts = args.hosts or _nodes(args)
    runs: dict[tuple[str | None, str], Run] = {}  # two names may lead to one agent
    errors = []
    for outcome in reach.ask(args, [["report", "--json", args.job]]):
        try:
            for each in map(run_from, outcome.records):
                runs.setdefault((each.host, each.job.job_key), replace(each, host=outcome.host))
        except ValueError as error:
            errors.append((outcome.host, f"garbled answer: {error}"))
        if outcome.error:  # less the node's hint to run this very command
            errors.append((outcome.host, outcome.error.partition("; `node-agent cluster")[0]))
    if runs:
        found, tasks = job_runs.gather(
            as_written(args.job), list(runs.values()), None, asks_sacct=True
        )
        found = job_runs.of_one_cluster(args.job, found, args.cluster)
        report = report_of(found, Scope(not errors, tasks), options.origin(args).load().advice)
        print_report(args, report)
    for line in folded(errors):
        complain(line)
    return 1 if errors else 0


def _nodes(args: argparse.Namespace) -> list[str]:
    settings = options.origin(args).load().controller
    try:
        return list(map(check_host, asyncio.run(nodes_of(args.job, settings))))
    except ValueError as error:
        raise AgentError(f"cannot learn the nodes of job {args.job}: {error}; give -w") from None
