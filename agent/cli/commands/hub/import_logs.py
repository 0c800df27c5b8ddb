"""Add the jobs in the agents' log files to the hub, which may be running.

The files may be all that `usage --from` reads. A job that the hub has already is not doubled. The
exit status is 1 if jobs may have been left out.
"""

import argparse
import time
from itertools import chain, islice

from agent.cli import complain, logs
from agent.cli.commands.hub import flags
from agent.formats.words import counted
from agent.runs.log_files import BAD_LINES_NAMED
from agent.runs.logs import documents_in

EXAMPLE = "node-agent hub import /var/log/node-agent-collected.jsonl*"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", metavar="FILE", nargs="+", help="plain or compressed; - is standard input"
    )
    flags.add_database(parser)


def run(args: argparse.Namespace) -> int:
    settings = flags.settings(args)
    with flags.database_of(args, settings):  # so that a wrong flag shows before the files are read
        from agent.hub.receiving import import_runs
        from agent.hub.store.upkeep import keep_up
    with logs.reading(args) as (tally, advance):
        documents = documents_in(args.files, tally, advance)
        first = list(islice(documents, 1))  # it reads them all, which may take root's rights
    with flags.database_of(args, settings) as database:
        runs, with_news, rejected = import_runs(database, chain(first, documents))
        keep_up(database, settings, time.time(), closes_runs=False)
    for message in rejected[:BAD_LINES_NAMED]:
        complain(message)
    left_out = f" Left out {len(rejected)}." if rejected else ""
    print(f"Read {counted(runs, 'run')}; {with_news} had something new for the hub.{left_out}")
    return 1 if tally.may_lack_jobs or rejected else 0
